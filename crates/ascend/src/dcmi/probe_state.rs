//! Everything that the probe has learnt, and the reading that it amounts to.

use std::collections::BTreeMap;

use chipmedic_core::{
    Claim, DeviceInfo, Finding, Persistence, Reading, Sighting, Subject, Verdict, Visibility,
};

use super::chip::{Check, ChipState, Presence};
use crate::{
    device, dpu_all_down, dpu_one_down,
    hardware::{CardType, Chip, Hardware, LogicId, PhysicalId},
};

pub struct ProbeState {
    pub hardware: Hardware,
    /// The chips that the driver knows of. The core misses the others by itself.
    pub states: BTreeMap<PhysicalId, ChipState>,
    /// No DPU is to be watched, so none is down.
    pub dpus_are_off: bool,
}

impl ProbeState {
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, states: BTreeMap::new(), dpus_are_off: false }
    }

    pub fn chips(&self) -> impl Iterator<Item = (&Chip, &ChipState)> {
        self.hardware.chips.iter().filter_map(|chip| Some((chip, self.states.get(&chip.physical)?)))
    }

    pub fn with_logic_id(&self, logic: LogicId) -> Option<&Chip> {
        self.chips().map(|(chip, _)| chip).find(|chip| chip.logic == logic)
    }

    pub fn put(&mut self, chip: Chip) {
        self.hardware.chips.retain(|other| other.physical != chip.physical);
        self.hardware.chips.push(chip);
        self.hardware.chips.sort_by_key(|chip| chip.physical);
    }

    /// Whether the chips have RoCE ports that `hccn_tool` knows.
    pub fn has_links(&self) -> bool {
        matches!(self.hardware.card, CardType::Ascend910A | CardType::A2 | CardType::A3)
    }

    /// A driver that says of its chips that they are not ready has not gone away, even if it says so of all.
    pub fn shows_working_driver(&self) -> bool {
        self.states.values().any(|state| state.is_read() || state.presence == Presence::Dropped)
    }

    pub fn info(&self, chip: &Chip) -> DeviceInfo {
        let is_shared =
            self.chips().any(|(other, _)| other.physical != chip.physical && other.pci == chip.pci);
        DeviceInfo {
            pci: chip.pci.filter(|_| !is_shared),
            model: Some(self.hardware.chip_name.clone()),
            ..device::numbered(chip.physical)
        }
    }

    pub fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        for (chip, state) in self.chips() {
            let (mut checks, mut claims) = (state.checks(self.has_links()), state.claims());
            let is_readable = !checks.is_empty();
            let clean = state.is_read() && claims.iter().all(|(check, _)| *check == Check::Network);
            if let Some(dpu_claims) = self.judge_dpus(chip.physical) {
                checks.push(Check::Dpu);
                claims.extend(dpu_claims.into_iter().map(|claim| (Check::Dpu, claim)));
            }
            reading.findings.extend(claims.into_iter().map(|(check, claim)| Finding {
                subject: Subject::Device(chip.physical.device_id()),
                check: check.into(),
                claim,
                persistence: Persistence::Condition,
            }));
            let verdict =
                Verdict { checks: checks.into_iter().map(Into::into).collect(), clean, ..Verdict::default() };
            let visibility = if is_readable { Visibility::Readable(verdict) } else { Visibility::Unreadable };
            reading.devices.push(Sighting { info: self.info(chip), visibility });
        }
        reading
    }

    /// None if the chip's DPUs are not known.
    fn judge_dpus(&self, chip: PhysicalId) -> Option<Vec<Claim>> {
        let Some(dpus) = &self.hardware.dpus else { return self.dpus_are_off.then(Vec::new) };
        let names = dpus.of_chip.get(&chip)?;
        let down = dpus.list.iter().filter(|dpu| names.contains(&dpu.name) && dpu.operstate != "up");
        let down: Vec<String> = down.map(|dpu| format!("{} is {}", dpu.name, dpu.operstate)).collect();
        let code = match down.len() {
            0 => return Some(Vec::new()),
            count if count == names.len() => dpu_all_down(),
            _ => dpu_one_down(),
        };
        Some(vec![Claim::new(code, down.join(", "))])
    }
}
