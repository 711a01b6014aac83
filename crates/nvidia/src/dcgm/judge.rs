//! Turns fields and incidents into a reading: what is bad, what is good, and what is unknown.

use std::collections::BTreeSet;

use chipmedic_core::{Code, Finding, Persistence, Reading, Sighting, Subject, Verdict, Visibility};

use super::{
    Settings, Unbridged,
    abi::{self, Entity},
    fields::{Field, Value, Values},
    incidents::Incident,
    session::{Checked, Member, Roster, Standing},
    trends::Trends,
    vocabulary::{self as words, dcgm},
};
use crate::rules::{self, Patient, Vitals};

/// Codes that are gone only when their flag has this value. DCGM also omits them when it is blank.
const FLAGS: [(&str, Field, i64); 10] = [
    ("VOLATILE_DBE_DETECTED", Field::DoubleBitErrors, 0),
    ("PENDING_PAGE_RETIREMENTS", Field::RetirementPending, 0),
    ("ROW_REMAP_FAILURE", Field::RemapFailed, 0),
    ("PENDING_ROW_REMAP", Field::RemapPending, 0),
    ("FAULTY_MEMORY", Field::Unrepairable, 0),
    ("CORRUPT_INFOROM", Field::InforomValid, 1),
    ("GPU_RECOVERY_RESET", Field::RecoveryAction, 0),
    ("GPU_RECOVERY_REBOOT", Field::RecoveryAction, 0),
    ("GPU_RECOVERY_DRAIN_P2P", Field::RecoveryAction, 0),
    ("GPU_RECOVERY_DRAIN_RESET", Field::RecoveryAction, 0),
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

pub struct Judge<'a> {
    pub settings: &'a Settings,
    pub roster: &'a Roster,
    pub trends: &'a Trends,
    pub values: &'a Values,
}

impl Judge<'_> {
    /// Whether the engine is sampling at all. After Xid 119 it stops, for every GPU.
    pub fn has_data(&self) -> bool {
        self.roster
            .iter()
            .any(|(entity, member)| member.standing == Standing::Usable && self.trends.is_fresh(*entity))
    }

    /// What the cheap fields show alone.
    pub fn fields(&self) -> Reading {
        let mut reading = Reading::default();
        for (&entity, member) in self.roster {
            let visibility = match member.standing {
                Standing::Lost => Visibility::Lost,
                Standing::Usable if self.trends.is_fresh(entity) => {
                    Visibility::Readable(self.judge_fields(entity, member, &mut reading.findings))
                }
                Standing::Usable if entity.group == abi::GROUP_SWITCH && self.has_data() => {
                    Visibility::Readable(Verdict { clean: true, ..Verdict::default() })
                }
                Standing::Usable | Standing::Withheld => Visibility::Unreadable,
            };
            reading.devices.push(Sighting { info: member.info.clone(), visibility });
        }
        reading
    }

    fn judge_fields(&self, gpu: Entity, member: &Member, findings: &mut Vec<Finding>) -> Verdict {
        let vitals = Vitals {
            thermal_margin: self.values.get(gpu, Field::ThermalMargin),
            clock_reasons: self.values.get(gpu, Field::ClockReasons),
            corrected_errors: self.values.get(gpu, Field::CorrectedErrors),
            corrected_rise: self.trends.corrected_errors(gpu),
        };
        patient(gpu, member).vitals(&vitals, self.settings.thermal_margin_min, findings)
    }

    /// The fields and a health check together. `before` holds the fields as they were before the check.
    pub fn health(&self, checked: &Checked, before: &Values) -> Reading {
        let mut reading = self.fields();
        let steady = |entity: Entity, field: Field| self.values.steady_since(before, entity, field);
        for incident in &checked.incidents {
            reading.findings.extend(self.finding(incident, |field| steady(incident.entity, field)));
        }
        for ((&entity, member), sighting) in self.roster.iter().zip(&mut reading.devices) {
            let Visibility::Readable(verdict) = &mut sighting.visibility else { continue };
            if checked.complete.contains(&entity) {
                verdict.checks.extend(words::watches());
                reading.node_checks.extend(words::watches());
            }
            if entity.group == abi::GROUP_GPU {
                verdict.unjudged = self.unjudged(entity, member, |field| steady(entity, field));
                if self.values.get(entity, Field::DoubleBitErrors) == Value::Missing {
                    verdict.checks.remove(&words::memory_check());
                }
                verdict.clean = is_clean(|field| steady(entity, field));
                let unlisted = |own: &Finding| {
                    !reading
                        .findings
                        .iter()
                        .any(|other| other.subject == own.subject && other.claim.code == own.claim.code)
                };
                let own: Vec<Finding> = self.flags_without_rule(entity, member).filter(unlisted).collect();
                reading.findings.extend(own);
            }
        }
        reading
    }

    fn finding(&self, incident: &Incident, field: impl Fn(Field) -> Value) -> Option<Finding> {
        let check = words::watch(incident.system)?;
        let (claim, persistence) = incident.claim(field);
        if incident.entity.group == abi::GROUP_NONE {
            return Some(Finding { subject: Subject::Node, check, claim, persistence });
        }
        let member = self.roster.get(&incident.entity)?;
        let mistaken = match incident.code.name() {
            "POWER_UNREADABLE" => !self.has_data(),
            "FABRIC_PROBE_STATE" if incident.is_of_unread_fabric() => true,
            "NVLINK_DOWN" | "FABRIC_PROBE_STATE" => self.is_unbridged(incident.entity, member),
            name if COUNTERS
                .iter()
                .any(|(code, field)| *code == name && self.trends.fell(incident.entity, *field)) =>
            {
                true
            }
            name if persistence == Persistence::Condition
                && self.is_xid_in_disguise(incident.entity, name) =>
            {
                true
            }
            // DCGM matches Xids by id alone, and so repeats GPU n's for switch n.
            _ => incident.entity.group == abi::GROUP_SWITCH && incident.system == abi::WATCH_ALL,
        };
        (!mistaken).then(|| Finding {
            subject: Subject::Device(member.info.id.clone()),
            check,
            claim,
            persistence,
        })
    }

    /// Before 4.6, DCGM repeats Xids 42, 57 and 60 for ever under these codes. Only their still counter tells.
    fn is_xid_in_disguise(&self, gpu: Entity, name: &str) -> bool {
        ["PCI_REPLAY_RATE", "CLOCK_THROTTLE_POWER", "CLOCK_THROTTLE_THERMAL"].contains(&name)
            && COUNTERS.iter().any(|(code, counter)| *code == name && self.trends.is_still(gpu, *counter))
    }

    /// DCGM has no rule for a pending remap, and only some releases follow the recovery action.
    fn flags_without_rule(&self, gpu: Entity, member: &Member) -> impl Iterator<Item = Finding> {
        let remap = patient(gpu, member).pending_remap(self.values.get(gpu, Field::RemapPending));
        let recovery = patient(gpu, member).recovery_action(self.values.get(gpu, Field::RecoveryAction));
        remap.into_iter().chain(recovery)
    }

    fn unjudged(&self, gpu: Entity, member: &Member, steady: impl Fn(Field) -> Value) -> BTreeSet<Code> {
        let flagged = FLAGS
            .iter()
            .filter(|(_, field, fine)| ![Value::Number(*fine), Value::Unsupported].contains(&steady(*field)));
        let blank = COUNTERS.iter().filter(|(_, field)| self.values.get(gpu, *field) == Value::Missing);
        let mut names: Vec<&str> =
            flagged.map(|(name, ..)| *name).chain(blank.map(|(name, _)| *name)).collect();
        // Not excused outright: an earlier probe may have seen this card's links up.
        if self.is_unbridged(gpu, member) {
            names.push("NVLINK_DOWN");
        }
        let rate_known = rules::is_rate_known(self.trends.corrected_errors(gpu));
        if !rate_known && self.values.get(gpu, Field::CorrectedErrors) != Value::Unsupported {
            names.push("VOLATILE_SBE_DETECTED");
        }
        names.into_iter().map(dcgm).collect()
    }

    fn is_unbridged(&self, entity: Entity, member: &Member) -> bool {
        let is_card = rules::takes_bridge(member.info.model.as_deref());
        self.settings.unbridged == Unbridged::Excuse && is_card && !self.trends.had_link(entity)
    }
}

/// Whether the GPU reads as it does after a reset that worked.
fn is_clean(steady: impl Fn(Field) -> Value) -> bool {
    let flags = [Field::RemapFailed, Field::RemapPending, Field::Unrepairable, Field::RecoveryAction];
    [Value::Number(0), Value::Unsupported].contains(&steady(Field::DoubleBitErrors))
        && !flags.into_iter().any(|field| steady(field).is_set())
}

pub fn is_of_a_counter(code: &Code) -> bool {
    COUNTERS.iter().any(|(name, _)| dcgm(name) == *code)
}

fn patient(gpu: Entity, member: &Member) -> Patient<'_> {
    Patient { id: &member.info.id, number: gpu.id }
}
