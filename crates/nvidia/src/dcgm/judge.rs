//! Turns fields and incidents into a reading: what is bad, what is good, and what is unknown.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_core::{
    Claim, Code, DeviceId, Finding, Persistence, Reading, Sighting, Subject, Verdict, Visibility,
};

use super::{
    Settings,
    abi::{self, Entity},
    fields::{Field, Value, Values},
    incidents::Incident,
    session::{Checked, Member, Members, Status},
    trends::Trends,
    vocabulary::{self as words, dcgm},
    wiring::Links,
};
use crate::{
    hardware::Hardware,
    rules::{
        self, Assessment, Restarts, Vitals,
        links::{Ports, Topology},
    },
};

/// Codes that are gone only when their flag has this value. DCGM also omits them when it is blank.
const FLAGS: [(&str, Field, i64); 5] = [
    ("VOLATILE_DBE_DETECTED", Field::DoubleBitErrors, 0),
    ("PENDING_PAGE_RETIREMENTS", Field::RetirementPending, 0),
    ("ROW_REMAP_FAILURE", Field::RemapFailed, 0),
    ("FAULTY_MEMORY", Field::Unrepairable, 0),
    ("CORRUPT_INFOROM", Field::InforomValid, 1),
];

/// Codes that DCGM cannot judge while their counter is blank, or has just gone down.
const COUNTERS: [(&str, Field); 9] = [
    ("PCI_REPLAY_RATE", Field::PcieReplays),
    ("CLOCK_THROTTLE_POWER", Field::PowerThrottleTime),
    ("CLOCK_THROTTLE_THERMAL", Field::ThermalThrottleTime),
    ("NVLINK_ERROR_THRESHOLD", Field::LinkFlitErrors),
    ("NVLINK_ERROR_THRESHOLD", Field::LinkDataErrors),
    ("NVLINK_CRC_ERROR_THRESHOLD", Field::LinkFlitErrors),
    ("NVLINK_CRC_ERROR_THRESHOLD", Field::LinkDataErrors),
    ("NVLINK_ERROR_CRITICAL", Field::LinkReplays),
    ("NVLINK_ERROR_CRITICAL", Field::LinkRecoveries),
];

/// Codes that the rules for both sources decide.
const OVERRULED: [&str; 2] = ["NVLINK_DOWN", "FABRIC_PROBE_STATE"];

const LINK_FAULT_SXID: i64 = 20034;

pub struct Judge<'a> {
    pub settings: &'a Settings,
    pub members: &'a Members,
    pub trends: &'a Trends,
    pub values: &'a Values,
    pub links: &'a Links,
    pub hardware: &'a Hardware,
    pub restarts: &'a BTreeMap<DeviceId, Restarts>,
}

impl Judge<'_> {
    /// Whether the engine is sampling at all. After Xid 119 it stops, for every GPU.
    pub fn has_data(&self) -> bool {
        self.sampled().next().is_some()
    }

    /// The usable GPUs that have fresh samples.
    fn sampled(&self) -> impl Iterator<Item = (&Entity, &Member)> {
        self.members.iter().filter(|(gpu, it)| it.status == Status::Usable && self.trends.is_fresh(**gpu))
    }

    /// What the cheap fields show alone.
    pub fn fields(&self) -> Reading {
        let mut reading = Reading::default();
        for (&entity, member) in self.members {
            let visibility = match member.status {
                Status::Lost => Visibility::Lost,
                Status::Usable if self.trends.is_fresh(entity) => {
                    let found = self.vitals(entity, member);
                    reading.findings.extend(found.findings);
                    Visibility::Readable(found.verdict)
                }
                Status::Usable if entity.group == abi::GROUP_SWITCH && self.has_data() => {
                    Visibility::Readable(Verdict { clean: true, ..Verdict::default() })
                }
                Status::Usable | Status::Unavailable => Visibility::Unreadable,
            };
            reading.devices.push(Sighting { info: member.info.clone(), visibility });
        }
        reading
    }

    fn vitals(&self, gpu: Entity, member: &Member) -> Assessment {
        let vitals = Vitals {
            thermal_margin: self.values.get(gpu, Field::ThermalMargin),
            clock_reasons: self.values.get(gpu, Field::ClockReasons),
            corrected_errors: self.values.get(gpu, Field::CorrectedErrors),
            corrected_history: self.trends.corrected_errors(gpu),
        };
        let mut found = Assessment::new(&member.info.id, gpu.id);
        found.vitals(&vitals, self.settings.thermal_margin_min);
        found
    }

    fn topology(&self) -> Topology<'_> {
        let gpus = self.sampled().map(|(&gpu, member)| {
            let (value, restarts) = (|field| self.values.get(gpu, field), self.restarts.get(&member.info.id));
            Ports {
                info: &member.info,
                links: self.links.of(gpu),
                fabric: value(Field::FabricState),
                is_in_mig_mode: value(Field::MigMode).is_set(),
                running_for: restarts.and_then(|it| it.running_for(self.trends.now, value(Field::Power))),
            }
        });
        Topology { gpus: gpus.collect(), hardware: self.hardware }
    }

    /// The fields and a health check together. `before` holds the fields as they were before the check.
    pub fn health(&self, checked: &Checked, before: &Values) -> Reading {
        let (mut reading, topology) = (self.fields(), self.topology());
        let steady = |entity: Entity, field: Field| self.values.steady_since(before, entity, field);
        let mut shared = BTreeMap::new();
        for ((&entity, member), sighting) in self.members.iter().zip(&mut reading.devices) {
            let Visibility::Readable(verdict) = &mut sighting.visibility else { continue };
            if checked.complete.contains(&entity) {
                verdict.checks.extend(words::watches());
                reading.node_checks.extend(words::watches());
            }
            if entity.group == abi::GROUP_GPU {
                let (found, links_down) =
                    self.by_shared_rules(entity, member, &topology, |it| steady(entity, it));
                verdict.unjudged.extend(self.unjudged(entity, |field| steady(entity, field)));
                verdict.unjudged.extend(found.verdict.unjudged.iter().cloned());
                if self.values.get(entity, Field::DoubleBitErrors) == Value::Missing {
                    verdict.checks.remove(&words::memory_check());
                }
                verdict.clean = is_clean(|field| steady(entity, field));
                verdict.needs_no_repair = found.verdict.needs_no_repair;
                shared.insert(entity, (found, links_down));
            }
        }
        for incident in &checked.incidents {
            let Some(mut finding) = self.finding(incident, |field| steady(incident.entity, field)) else {
                continue;
            };
            // DCGM faults every link that is not up, and every state of the fabric but two. Our rules decide.
            if incident.entity.group == abi::GROUP_GPU && OVERRULED.contains(&incident.code.name()) {
                let Some((found, links_down)) = shared.get(&incident.entity) else { continue };
                let is_of_a_wired_link = incident.link().is_none_or(|link| links_down.contains(&link));
                let Some(ours) = found.finding(&incident.code).filter(|_| is_of_a_wired_link) else {
                    continue;
                };
                finding.claim.variant.clone_from(&ours.claim.variant);
            }
            reading.findings.push(finding);
        }
        for own in shared.into_values().flat_map(|(found, _)| found.findings) {
            if !reading.findings.iter().any(|it| it.subject == own.subject && it.claim.code == own.claim.code)
            {
                reading.findings.push(own);
            }
        }
        reading
    }

    /// DCGM has no rule for a pending remap or for SRAM, and only some releases follow the recovery action.
    /// Also returns the links that are down.
    fn by_shared_rules(
        &self,
        entity: Entity,
        member: &Member,
        topology: &Topology,
        steady: impl Fn(Field) -> Value,
    ) -> (Assessment, BTreeSet<u32>) {
        let mut found = Assessment::new(&member.info.id, entity.id);
        found.pending_remap(self.values.get(entity, Field::RemapPending).flag());
        found.sram_threshold(self.values.get(entity, Field::SramThreshold));
        // An action counts at once, but "none" must have held through the check.
        let action = Some(self.values.get(entity, Field::RecoveryAction)).filter(|action| action.is_set());
        found.recovery_action(action.unwrap_or_else(|| steady(Field::RecoveryAction)));
        let links_down = self.hardware.gpu(&member.info.id).map(|gpu| topology.judge(gpu, &mut found));
        (found, links_down.unwrap_or_default())
    }

    fn finding(&self, incident: &Incident, field: impl Fn(Field) -> Value) -> Option<Finding> {
        let check = words::watch(incident.system)?;
        let entity = incident.entity;
        let (mut claim, mut persistence) = incident.claim(field);
        if incident.code.name() == "NVSWITCH_FATAL_ERROR" && self.is_only_a_link(entity) {
            claim =
                Claim { code: Code::new("sxid", LINK_FAULT_SXID), native_code: Some(claim.code), ..claim };
            (claim.variant, persistence) = (None, Persistence::Latched);
        }
        if entity.group == abi::GROUP_NONE {
            return Some(Finding { subject: Subject::Node, check, claim, persistence });
        }
        let member = self.members.get(&entity)?;
        let mistaken = match incident.code.name() {
            "POWER_UNREADABLE" => {
                let wiring = self.hardware.gpu(&member.info.id).map(|gpu| &gpu.wiring);
                !self.has_data()
                    || wiring.and_then(|it| rules::has_lost_power_reading(Value::Missing, it)) != Some(true)
            }
            // The GPU at the port's other end is judged for it.
            "NVLINK_DOWN" => entity.group == abi::GROUP_SWITCH,
            name if counters_of(name).any(|field| self.trends.fell(entity, field)) => true,
            name if persistence == Persistence::Condition && self.is_xid_in_disguise(entity, name) => true,
            // DCGM matches Xids by id alone, and so repeats GPU n's for switch n.
            _ => entity.group == abi::GROUP_SWITCH && incident.system == abi::WATCH_ALL,
        };
        let subject = Subject::Device(member.info.id.clone());
        (!mistaken).then_some(Finding { subject, check, claim, persistence })
    }

    /// From Hopper on, a switch outlives a link that faults, and the GPU's own Xid and links decide.
    fn is_only_a_link(&self, switch: Entity) -> bool {
        let is_older = |model: &str| ["V100", "A100", "A800"].iter().any(|name| model.contains(name));
        self.values.get(switch, Field::SwitchFatalError) == Value::Number(LINK_FAULT_SXID)
            && !self.members.values().any(|member| member.info.model.as_deref().is_some_and(is_older))
    }

    /// Before 4.6, DCGM repeats Xids 42, 57 and 60 for ever under these codes, with their counter unchanged.
    fn is_xid_in_disguise(&self, gpu: Entity, name: &str) -> bool {
        ["PCI_REPLAY_RATE", "CLOCK_THROTTLE_POWER", "CLOCK_THROTTLE_THERMAL"].contains(&name)
            && counters_of(name).any(|counter| self.trends.is_still(gpu, counter))
    }

    fn unjudged(&self, gpu: Entity, steady: impl Fn(Field) -> Value) -> BTreeSet<Code> {
        let flagged = FLAGS
            .iter()
            .filter(|(_, field, fine)| ![Value::Number(*fine), Value::Unsupported].contains(&steady(*field)));
        let blank = COUNTERS.iter().filter(|(_, field)| self.values.get(gpu, *field) == Value::Missing);
        flagged.map(|(name, ..)| *name).chain(blank.map(|(name, _)| *name)).map(dcgm).collect()
    }
}

/// Whether the GPU reads as it does after a reset that worked.
fn is_clean(steady: impl Fn(Field) -> Value) -> bool {
    let flags = [Field::RemapFailed, Field::RemapPending, Field::Unrepairable];
    [Value::Number(0), Value::Unsupported].contains(&steady(Field::DoubleBitErrors))
        && !flags.into_iter().any(|field| steady(field).is_set())
        && (steady(Field::RecoveryAction) == Value::Missing
            || rules::is_clean_action(steady(Field::RecoveryAction)))
}

fn counters_of(code_name: &str) -> impl Iterator<Item = Field> {
    COUNTERS.into_iter().filter(move |(name, _)| *name == code_name).map(|(_, field)| field)
}

pub fn is_of_a_counter(code: &Code) -> bool {
    COUNTERS.iter().any(|(name, _)| dcgm(name) == *code)
}
