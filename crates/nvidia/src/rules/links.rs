//! NVLinks and the fabric. Only a link that should be up can be down, and only a GPU that needs a fabric can lack one.

use std::{collections::BTreeSet, time::Duration};

use chipmedic_core::DeviceInfo;

use super::{
    Assessment, Value,
    vocabulary::{self as words, dcgm},
};
use crate::hardware::{Gpu, Hardware, Wiring};

/// The states of a GPU's registration with Fabric Manager, by DCGM's numbers.
pub const FABRIC_NOT_STARTED: i64 = 1;
pub const FABRIC_IN_PROGRESS: i64 = 2;
pub const FABRIC_JOINED: i64 = 3;
pub const FABRIC_FAILED: i64 = 4;

/// How long the links of a GPU that has just been started or reset may take to train.
const TRAINING: Duration = Duration::from_secs(120);
/// Without persistence mode, each poll may find a GPU that it has itself just started.
pub const REGISTRATION: Duration = Duration::from_secs(15);

impl Wiring {
    pub(crate) fn learn(&mut self, links: &[Value], fabric: Value, power: Value) {
        self.links.extend((0..).zip(links).filter(|(_, link)| link.is_set()).map(|(number, _)| number));
        self.is_on_switches |= fabric == Value::Number(FABRIC_JOINED);
        self.reports_power |= power.number().is_some();
    }
}

/// The current link and fabric states of one GPU that gives data.
pub struct Ports<'a> {
    pub info: &'a DeviceInfo,
    /// 1 for each link that is up.
    pub links: &'a [Value],
    pub fabric: Value,
    pub is_in_mig_mode: bool,
    pub running_for: Option<Duration>,
}

impl Ports<'_> {
    fn is_training(&self) -> bool {
        self.running_for.is_some_and(|time| time < TRAINING)
    }
}

fn is_named(info: &DeviceInfo, words: &[&str]) -> bool {
    let model = info.model.as_deref().unwrap_or_default().to_ascii_uppercase();
    model.split([' ', '-']).any(|word| words.contains(&word))
}

/// Modules for a baseboard are named SXM or HBM, or carry no form at all. The rest take a bridge.
fn is_card(info: &DeviceInfo) -> bool {
    is_named(info, &["PCIE", "NVL", "RTX", "QUADRO", "TITAN", "ACTIVE", "A30", "A40", "L40", "L40S"])
}

pub fn is_module(info: &DeviceInfo) -> bool {
    info.model.is_some() && !is_card(info)
}

/// The GPUs that give data now, and the remembered wiring of all GPUs.
pub struct Topology<'a> {
    pub gpus: Vec<Ports<'a>>,
    pub hardware: &'a Hardware,
}

impl Topology<'_> {
    fn ports_of(&self, gpu: &Gpu) -> Option<&Ports<'_>> {
        self.gpus.iter().find(|ports| ports.info.id == gpu.id)
    }

    /// Judges a GPU's links and fabric, and returns the links that are down.
    pub fn judge(&self, gpu: &Gpu, found: &mut Assessment) -> BTreeSet<u32> {
        let Some(ports) = self.ports_of(gpu) else {
            found.verdict.unjudged.extend(["NVLINK_DOWN", "FABRIC_PROBE_STATE"].map(dcgm));
            return BTreeSet::new();
        };
        fabric(gpu, ports, found);

        let wired = self.wired_links(gpu, ports);
        let state = |link: &u32| ports.links.get(*link as usize).and_then(|state| state.flag());
        let mut down: BTreeSet<u32> =
            wired.iter().copied().filter(|link| state(link) == Some(false)).collect();
        let far_ends: Vec<Option<&Ports>> = self.far_ends(gpu).map(|end| self.ports_of(end)).collect();
        // The driver calls the links of a GPU in MIG mode down at both ends, and GPUs that have that mode are
        // never joined by a single link. A peer without data has its own fault.
        let explains = |end: &Option<&Ports>| end.is_none_or(|it| it.is_in_mig_mode && down.len() > 1);
        let is_excused = ports.is_in_mig_mode || far_ends.iter().any(explains);
        let is_down = if down.is_empty() {
            let has_links = ports.links.iter().any(|state| state.number().is_some());
            (has_links && wired.iter().all(|link| state(link).is_some())).then_some(false)
        } else {
            (!is_excused).then_some(true)
        };
        down.retain(|_| !is_excused);

        let numbers: Vec<String> = down.iter().map(u32::to_string).collect();
        let what = format_args!("has these NVLinks down: {}", numbers.join(", "));
        found.judge(words::nvlink_check(), dcgm("NVLINK_DOWN"), is_down, what);
        if ports.is_training() || far_ends.iter().flatten().any(|end| end.is_training()) {
            found.qualify(&dcgm("NVLINK_DOWN"), "training");
        }
        found.verdict.needs_no_repair &= down.is_empty();
        down
    }

    /// Bridges are optional and some boards leave links unwired, so a GPU misses only links that it has had. But
    /// modules since Ampere that share a board are wired alike, so one that has had fewer than another lacks some.
    fn wired_links(&self, gpu: &Gpu, ports: &Ports) -> BTreeSet<u32> {
        let is_wired_alike = is_module(ports.info) && !is_named(ports.info, &["P100", "V100"]);
        let is_sibling =
            |other: &&Gpu| self.ports_of(other).is_some_and(|it| it.info.model == ports.info.model);
        let siblings = self.hardware.gpus.iter().filter(|_| is_wired_alike).filter(is_sibling);
        let links = siblings.chain([gpu]).map(|it| &it.wiring.links);
        let mut wired = links.max_by_key(|links| links.len()).cloned().unwrap_or_default();
        if wired.len() < gpu.wiring.links_min {
            // Only their number is known, so any link that is down may be one of them.
            wired.extend((0..).zip(ports.links).filter(|(_, it)| it.flag().is_some()).map(|(link, _)| link));
        }
        wired
    }

    /// The GPUs that this one's links may lead to. DCGM gives no addresses.
    fn far_ends<'a>(&'a self, gpu: &'a Gpu) -> impl Iterator<Item = &'a Gpu> {
        let has_addresses = gpu.wiring.peers.iter().any(Option::is_some);
        self.hardware.gpus.iter().filter(move |other| {
            let has_links =
                other.wiring.link_count() > 0 || self.ports_of(other).is_some_and(|it| it.is_in_mig_mode);
            let is_ruled_out =
                gpu.wiring.is_on_switches || other.pci.is_some_and(|pci| gpu.wiring.not_peers.contains(&pci));
            other.id != gpu.id && if has_addresses { gpu.links_to(other) } else { has_links && !is_ruled_out }
        })
    }
}

fn fabric(gpu: &Gpu, ports: &Ports, found: &mut Assessment) {
    let state = ports.fabric.number();
    let what = match state {
        Some(FABRIC_NOT_STARTED) => "has not begun to register with Fabric Manager",
        Some(FABRIC_IN_PROGRESS) => "has had no answer from Fabric Manager",
        _ => "has failed to register with Fabric Manager",
    };
    // A guest may see no switch. There, a GPU with links that tries to register shows that it needs to.
    let tries = state != Some(FABRIC_NOT_STARTED) && !gpu.wiring.links.is_empty();
    let needs_fabric = (gpu.wiring.is_on_switches || tries) && !is_card(ports.info) && !ports.is_in_mig_mode;
    let is_new = ports.running_for.is_some_and(|time| time < REGISTRATION);
    let is_out = match state {
        Some(0 | FABRIC_JOINED) => Some(false),
        Some(FABRIC_NOT_STARTED | FABRIC_IN_PROGRESS) if needs_fabric && is_new => {
            found.is_registering = true;
            None
        }
        Some(FABRIC_NOT_STARTED | FABRIC_IN_PROGRESS | FABRIC_FAILED) => Some(needs_fabric),
        // DCGM has more states, for what it cannot read, as with any driver older than R550.
        _ => None,
    };
    found.judge(words::nvlink_check(), dcgm("FABRIC_PROBE_STATE"), is_out, what);
    if ports.is_training() {
        found.qualify(&dcgm("FABRIC_PROBE_STATE"), "training");
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceIndex, DeviceKind};

    use super::*;

    #[test]
    fn a_link_without_a_state_is_not_taken_to_be_up_even_if_it_is_the_last() {
        let info = crate::device::numbered(DeviceKind::Accelerator, DeviceIndex(0));
        let mut gpu = Gpu::new(info.id.clone(), DeviceIndex(0), None);
        gpu.wiring.links = [0, 1].into();
        let up = Value::Number(1);
        for (links, is_judged) in [(&[up, up][..], true), (&[Value::Missing, up], false), (&[up], false)] {
            let ports = Ports {
                info: &info,
                links,
                fabric: Value::Missing,
                is_in_mig_mode: false,
                running_for: None,
            };
            let mut found = Assessment::new(&info.id, 0);
            Topology { gpus: vec![ports], hardware: &Hardware::default() }.judge(&gpu, &mut found);
            assert_eq!(!found.verdict.unjudged.contains(&dcgm("NVLINK_DOWN")), is_judged, "{links:?}");
        }
    }
}
