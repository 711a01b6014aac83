//! Health watches and the rules of a health check, which judges cached samples and consumes nothing.

use super::{
    View,
    incident::{
        Health::{self, Fail, Warn},
        Incident, plain_finding, system,
    },
    xid,
};
use crate::{
    nvidia::codes::*,
    state::{
        LinkState, Micros, SECOND,
        dcgm::{Entity, GroupId, Outcome, Pace, Purpose, Version, Watch},
        nvidia::{Architecture, Effect, Kind, Reading, fields::*},
    },
};

const WINDOW_SECONDS: i64 = 60;
const CRC_ERRORS_PER_SECOND_LIMIT: f64 = 100.0;

/// The fields that each health system watches, and the shortest interval that it allows.
const WATCHED: [(u32, &[FieldId], Micros); 13] = [
    (system::ALL, &[XID], 0),
    (system::PCIE, &[PCIE_REPLAYS], 0),
    (system::NVLINK, &[NVLINK_FLIT_CRC, NVLINK_DATA_CRC, NVLINK_REPLAYS, NVLINK_RECOVERIES], 0),
    (system::NVLINK, &[FABRIC_STATE, FABRIC_HEALTH, NVLINK5_RECOVERIES], 0),
    (system::MEMORY, &[RETIRED_FOR_SBE, RETIRED_FOR_DBE, REMAPPED_UNCORRECTABLE], 30 * SECOND),
    (system::MEMORY, &[VOLATILE_DBE], 0),
    (system::MEMORY, &[RETIREMENT_PENDING, REMAP_FAILED, MEMORY_UNREPAIRABLE], 30 * SECOND),
    (system::INFOROM, &[INFOROM_VALID], 3600 * SECOND),
    (system::THERMAL, &[THERMAL_VIOLATION], 30 * SECOND),
    (system::POWER, &[POWER_VIOLATION, POWER_USAGE], 30 * SECOND),
    (system::DRIVER, &[RECOVERY_ACTION], 0),
    (system::SWITCH_NON_FATAL, &[SWITCH_NON_FATAL], 0),
    (system::SWITCH_FATAL, &[SWITCH_FATAL], 0),
];

pub fn default_pace() -> Pace {
    Pace::new(30 * SECOND, 600.0, 0)
}

/// The watches that setting `systems` on a group asks for.
pub fn watches(view: &View, group: GroupId, systems: u32, pace: Pace) -> Outcome<Vec<Watch>> {
    let members = checked_members(view, group)?;
    let wanted = WATCHED.iter().filter(|(system, ..)| systems & system != 0);
    let watches = wanted.map(|(system, fields, floor)| {
        let kind = match *system {
            system::SWITCH_NON_FATAL | system::SWITCH_FATAL => Entity::SWITCH,
            _ => Entity::GPU,
        };
        Watch {
            owner: view.connection,
            group,
            purpose: Purpose::Health { systems },
            entities: members.iter().copied().filter(|entity| entity.group == kind).collect(),
            fields: fields.to_vec(),
            pace: pace.no_faster_than(*floor),
            since: view.now,
        }
    });
    Ok(watches.collect())
}

/// Every incident, in DCGM's order. The caller cuts the list to what its response holds.
pub fn check(view: &View, group: GroupId) -> Outcome<Vec<Incident>> {
    let members = checked_members(view, group)?;
    let systems = view.engine.health_systems(group);
    let mut incidents = Vec::from_iter(global_incident(view));
    for entity in members {
        incidents.extend(EntityCheck { view, entity, incidents: Vec::new() }.run());
    }
    incidents.retain(|incident| incident.system & systems != 0);
    Ok(incidents)
}

/// The members that a check covers. From 4.5 on, DCGM skips a lost GPU, which therefore looks healthy.
fn checked_members(view: &View, group: GroupId) -> Outcome<Vec<Entity>> {
    let mut members = view.members(group)?;
    members.retain(|entity| match view.version() {
        Version::V3_3_9 => view.device(*entity).is_some(),
        _ => view.is_usable(*entity),
    });
    Ok(members)
}

fn global_incident(view: &View) -> Option<Incident> {
    let mut effects = view.state.devices.iter().flat_map(|device| device.effects(view.now));
    let is_raised = effects.any(|effect| effect == Effect::Incident(IMEX_UNHEALTHY));
    is_raised.then(|| Incident::raw(Entity::GLOBAL, IMEX_UNHEALTHY))
}

/// The health check of one entity.
struct EntityCheck<'a> {
    view: &'a View<'a>,
    entity: Entity,
    incidents: Vec<Incident>,
}

impl EntityCheck<'_> {
    fn run(mut self) -> Vec<Incident> {
        let Some(device) = self.view.device(self.entity) else { return Vec::new() };
        self.latched_xids();
        match device.identity.kind {
            Kind::Gpu(architecture) => {
                self.pcie(architecture);
                self.nvlink_counters();
                self.links(system::NVLINK);
                self.fabric();
                self.memory();
                self.inforom();
                self.thermal_and_power();
                self.recovery_action();
            }
            Kind::NvSwitch => self.switch(),
        }
        for effect in device.effects(self.view.now) {
            if let Effect::Incident(code) = effect
                && code != IMEX_UNHEALTHY
            {
                self.incidents.push(Incident::raw(self.entity, code));
            }
        }
        // DCGM lists `system::ALL` first, then the systems by bit. A stable sort keeps Xids ahead.
        self.incidents.sort_by_key(|incident| (incident.system != system::ALL, incident.system));
        self.incidents
    }

    fn latched_xids(&mut self) {
        let version = self.view.version();
        let latched = self.view.engine.latched_xids.iter().rev();
        for &(gpu, xid) in latched.filter(|(gpu, _)| *gpu == self.entity.id) {
            let Some(incident) = xid::incident(gpu, xid, version) else { continue };
            // 4.6.0 matches these on the id alone, so switch n repeats those of GPU n.
            let matches_any_kind = version == Version::V4_6_0 && incident.system == system::ALL;
            if incident.entity == self.entity || matches_any_kind {
                self.incidents.push(Incident { entity: self.entity, ..incident });
            }
        }
    }

    fn pcie(&mut self, architecture: Architecture) {
        // 0.06 × GT/s × 16 lanes, rounded up, for PCIe 4 and PCIe 5.
        let limit = match architecture {
            Architecture::Volta => 8,
            Architecture::Ampere => 16,
            Architecture::Hopper => 31,
        };
        let (gpu, replays) = (self.entity.id, self.change(PCIE_REPLAYS));
        if replays > limit {
            let finding =
                format!("Detected more than {limit} PCIe replays per minute for GPU {gpu} : {replays}");
            self.report(system::PCIE, Warn, PCI_REPLAY_RATE, finding);
        }
    }

    fn nvlink_counters(&mut self) {
        let gpu = self.entity.id;
        for (field, name) in [
            (NVLINK_FLIT_CRC, "flit_crc"),
            (NVLINK_DATA_CRC, "data_crc"),
            (NVLINK_REPLAYS, "replay"),
            (NVLINK_RECOVERIES, "recovery"),
            (NVLINK5_RECOVERIES, "link_recovery"),
        ] {
            let errors = self.change(field);
            if errors == 0 {
                continue;
            }
            let what = format!("nvlink_{name}_error_count_total NvLink errors");
            let detected = format!("Detected {errors} {what} on GPU {gpu}'s NVLink");
            let rate = errors as f64 / WINDOW_SECONDS as f64;
            if matches!(field, NVLINK_REPLAYS | NVLINK_RECOVERIES | NVLINK5_RECOVERIES) {
                let finding = format!("{detected} (should be 0)");
                self.report(system::NVLINK, Fail, NVLINK_ERROR_CRITICAL, finding);
            } else if rate >= CRC_ERRORS_PER_SECOND_LIMIT {
                let finding = format!(
                    "{rate:.1} {what} found occuring per second on GPU {gpu}, \
                     exceeding the limit of 100 per second."
                );
                self.report(system::NVLINK, Fail, NVLINK_CRC_ERROR_THRESHOLD, finding);
            } else {
                let finding = format!("{detected} which exceeds threshold of 1");
                self.report(system::NVLINK, Warn, NVLINK_ERROR_THRESHOLD, finding);
            }
        }
    }

    fn links(&mut self, system: u32) {
        // With MIG mode on anywhere, DCGM calls a GPU's dead link disabled.
        let has_mig = self.view.state.devices.iter().any(|device| device.driver.instances.is_some());
        if has_mig && self.entity.group == Entity::GPU {
            return;
        }
        for (link, state) in self.view.links(self.entity).into_iter().enumerate() {
            if state == LinkState::Down {
                // DCGM says "GPU" of a switch too.
                let id = self.entity.id;
                let finding = format!("GPU {id}'s NvLink link {link} is currently down");
                self.report(system, Fail, NVLINK_DOWN, finding);
            }
        }
    }

    fn fabric(&mut self) {
        // Four flags of two bits each, where 1 is bad, and then the configuration, where only 0 and 1 are good.
        let is_bad = |mask: &i64| (0..4).any(|flag| mask >> (2 * flag) & 3 == 1) || mask >> 8 & 0xf > 1;
        if let Some(mask) = self.positive(FABRIC_HEALTH).filter(is_bad) {
            let finding = format!("Detected {mask} Fabric Health for GPU {}", self.entity.id);
            self.report(system::NVLINK, Fail, FIELD_VIOLATION, finding);
        }
        let Some(state) = self.positive(FABRIC_STATE) else { return };
        let (health, name) = match state {
            1 => (Fail, "Not Started"),
            2 => (Warn, "In Progress"),
            3 => return,
            4 => (Fail, "Failed"),
            5 => (Fail, "Unrecognized"),
            6 => (Fail, "NvmlTooOld"),
            _ => (Fail, "Unknown"),
        };
        let finding = format!("GPU {}: Fabric State is {name} ({state}).", self.entity.id);
        self.report(system::NVLINK, health, FABRIC_PROBE_STATE, finding);
    }

    fn memory(&mut self) {
        let gpu = self.entity.id;
        if let Some(count) = self.positive(VOLATILE_DBE) {
            let finding = format!("Detected {count} volatile double-bit ECC error(s) in GPU {gpu}.");
            self.report(system::MEMORY, Fail, VOLATILE_DBE_DETECTED, finding);
        }
        if self.positive(RETIREMENT_PENDING).is_some() {
            self.report_plain(system::MEMORY, Warn, PENDING_PAGE_RETIREMENTS);
        }
        let retired = [RETIRED_FOR_SBE, RETIRED_FOR_DBE].map(|field| self.positive(field).unwrap_or(0));
        if retired[0].saturating_add(retired[1]) >= 63 {
            self.report_plain(system::MEMORY, Fail, RETIRED_PAGES_LIMIT);
        }
        if self.view.version() >= Version::V4_6_0 && self.positive(REMAPPED_UNCORRECTABLE) >= Some(512) {
            self.report_plain(system::MEMORY, Warn, UNCORRECTABLE_ROW_REMAP_LIMIT);
        }
        if self.positive(REMAP_FAILED).is_some() {
            // DCGM prints garbage for the GPU's number here, and it changes between checks.
            let garbage = u32::try_from(self.view.now & 0x7fff_ffff).unwrap_or(0) | 1 << 31;
            let finding = plain_finding(ROW_REMAP_FAILURE, garbage);
            self.report(system::MEMORY, Fail, ROW_REMAP_FAILURE, finding);
        }
        if let Some(count) = self.positive(MEMORY_UNREPAIRABLE) {
            let finding = format!("Found {count} faulty memory elements on GPU {gpu}");
            self.report(system::MEMORY, Fail, FAULTY_MEMORY, finding);
        }
    }

    fn inforom(&mut self) {
        if self.latest(INFOROM_VALID) == Some(Reading::Number(0)) {
            self.report_plain(system::INFOROM, Warn, CORRUPT_INFOROM);
        }
    }

    fn thermal_and_power(&mut self) {
        if self.change(THERMAL_VIOLATION) > 0 {
            self.report_plain(system::THERMAL, Warn, CLOCK_THROTTLE_THERMAL);
        }
        if self.latest(POWER_USAGE) == Some(Reading::Blank) {
            self.report_plain(system::POWER, Warn, POWER_UNREADABLE);
        }
        if self.change(POWER_VIOLATION) > 0 {
            self.report_plain(system::POWER, Warn, CLOCK_THROTTLE_POWER);
        }
    }

    fn recovery_action(&mut self) {
        let (health, code) = match self.positive(RECOVERY_ACTION) {
            Some(1) => (Fail, GPU_RECOVERY_RESET),
            Some(2) => (Fail, GPU_RECOVERY_REBOOT),
            Some(3) => (Warn, GPU_RECOVERY_DRAIN_P2P),
            Some(4) => (Fail, GPU_RECOVERY_DRAIN_RESET),
            _ => return,
        };
        self.report_plain(system::DRIVER, health, code);
    }

    fn switch(&mut self) {
        if self.positive(SWITCH_NON_FATAL).is_some() {
            self.report_plain(system::SWITCH_NON_FATAL, Warn, NVSWITCH_NON_FATAL_ERROR);
        }
        if self.positive(SWITCH_FATAL).is_some() {
            self.report_plain(system::SWITCH_FATAL, Fail, NVSWITCH_FATAL_ERROR);
        }
        self.links(system::SWITCH_FATAL);
    }

    fn latest(&self, field: FieldId) -> Option<Reading> {
        self.view.latest(self.entity, field).ok().map(|sample| sample.reading)
    }

    fn positive(&self, field: FieldId) -> Option<i64> {
        self.latest(field)?.number().filter(|number| *number > 0)
    }

    /// The absolute difference between the first and last sample of the window.
    fn change(&self, field: FieldId) -> u64 {
        let window_start = self.view.now - WINDOW_SECONDS * SECOND;
        let oldest = self.view.since(self.entity, field, window_start, 1);
        let first = oldest.first().and_then(|sample| sample.reading.number());
        let last = self.latest(field).and_then(Reading::number);
        first.zip(last).map_or(0, |(first, last)| first.abs_diff(last))
    }

    fn report(&mut self, system: u32, health: Health, code: u32, finding: String) {
        self.incidents.push(Incident { entity: self.entity, system, health, code, finding });
    }

    fn report_plain(&mut self, system: u32, health: Health, code: u32) {
        self.report(system, health, code, plain_finding(code, self.entity.id));
    }
}
