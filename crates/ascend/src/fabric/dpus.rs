//! Finds an A5 node's DPUs in sysfs, and which chips they serve.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use chipmedic_core::printable;

use super::dpu_config::{Config, read_optional};
use crate::hardware::{Chip, Dpu, DpuBus, Dpus, PhysicalId};

const CONFIG_PATH: &str = "user/mindx-dl/dpu/dpu-config.json";

type Mapping = BTreeMap<PhysicalId, Vec<String>>;

pub struct DpuFinder {
    config_path: PathBuf,
    interfaces: PathBuf,
    pci_devices: PathBuf,
    /// The last version of the file that could be read.
    config: Option<Config>,
    found: Option<Dpus>,
    warning: Option<String>,
}

impl DpuFinder {
    pub fn new(root: &Path, pci_devices: &Path) -> Self {
        Self {
            config_path: root.join(CONFIG_PATH),
            interfaces: root.join("sys/class/net"),
            pci_devices: pci_devices.to_owned(),
            config: None,
            found: None,
            warning: None,
        }
    }

    /// Whether the last look found that the operator wants no DPU watched.
    pub fn is_off(&self) -> bool {
        self.config.is_none() && self.warning.is_none()
    }

    pub fn look(&mut self, chips: &[Chip]) -> Option<Dpus> {
        let mut warning = None;
        match read_optional(&self.config_path, Config::parse) {
            Ok(config) if config == self.config => {}
            Ok(config) => (self.config, self.found) = (config, None),
            Err(cause) if self.config.is_some() => {
                warning = Some(format!("{cause}; the last good one stays"))
            }
            Err(cause) => warning = Some(format!("{cause}; DPUs are not watched until it is mended")),
        }
        if let Some(config) = &self.config {
            let found = merge(self.found.take(), self.discover(config, chips));
            if let Some(chip) = chips.iter().find(|chip| !found.of_chip.contains_key(&chip.physical)) {
                warning = warning.or(Some(format!("it selects no DPUs that fit npu{}", chip.physical)));
            }
            self.found = Some(found);
        }
        self.warn(warning);
        let mut dpus = self.found.clone().filter(|dpus| !dpus.of_chip.is_empty())?;
        for dpu in &mut dpus.list {
            dpu.operstate = self.attribute(&dpu.name, "operstate").unwrap_or_else(|| "down".to_owned());
        }
        Some(dpus)
    }

    fn warn(&mut self, warning: Option<String>) {
        if let Some(text) = warning.as_ref().filter(|_| warning != self.warning) {
            writeln!(io::stderr(), "warning: {}: {}", self.config_path.display(), printable(text)).ok();
        }
        self.warning = warning;
    }

    fn discover(&self, config: &Config, chips: &[Chip]) -> Dpus {
        let entries = fs::read_dir(&self.interfaces).into_iter().flatten().flatten();
        let mut list: Vec<Dpu> = entries
            .filter_map(|entry| self.interface(entry.file_name().into_string().ok()?))
            .filter(|dpu| config.selects(dpu))
            .collect();
        list.sort_by(|a, b| a.name.cmp(&b.name));
        let of_chip = match config.bus {
            DpuBus::Ub => self.by_slot(&list, chips),
            DpuBus::Pcie => self.by_pci_root(&list, chips),
        };
        Dpus { bus: config.bus, list, of_chip }.without_idle()
    }

    fn interface(&self, name: String) -> Option<Dpu> {
        let vendor_id = self.attribute(&name, "device/vendor")?;
        let device_id = self.attribute(&name, "device/device")?;
        Some(Dpu { name, operstate: String::new(), vendor_id, device_id })
    }

    fn attribute(&self, interface: &str, file: &str) -> Option<String> {
        fs::read_to_string(self.interfaces.join(interface).join(file)).ok().map(|text| printable(&text))
    }

    fn by_slot(&self, list: &[Dpu], chips: &[Chip]) -> Mapping {
        let in_slots = |slots: [&str; 2]| -> Vec<String> {
            let names = list.iter().map(|dpu| dpu.name.clone());
            names
                .filter(|name| self.attribute(name, "device/slot_id").is_some_and(|id| slots.contains(&&*id)))
                .collect()
        };
        let (low, high) = (in_slots(["1", "9"]), in_slots(["2", "10"]));
        let pair_of = |chip: &Chip| if chip.physical.0 % 8 < 4 { low.clone() } else { high.clone() };
        chips.iter().map(|chip| (chip.physical, pair_of(chip))).filter(|(_, pair)| pair.len() == 2).collect()
    }

    fn by_pci_root(&self, list: &[Dpu], chips: &[Chip]) -> Mapping {
        let roots: Vec<_> = list.iter().map(|dpu| pci_root(&self.interfaces.join(&dpu.name))).collect();
        let mut served = BTreeSet::new();
        let mut choose = |chip: &Chip| {
            let root = pci_root(&self.pci_devices.join(chip.pci?.to_string()))?;
            let near = list.iter().zip(&roots).filter(|(_, other)| other.as_ref() == Some(&root));
            let near: Vec<&Dpu> = near.map(|(dpu, _)| dpu).collect();
            let dpu = if served.insert(root) { near.first() } else { near.get(1).or(near.first()) }?;
            Some((chip.physical, vec![dpu.name.clone()]))
        };
        chips.iter().filter_map(&mut choose).collect()
    }
}

impl Dpus {
    fn without_idle(mut self) -> Self {
        self.list.retain(|dpu| self.of_chip.values().any(|names| names.contains(&dpu.name)));
        self
    }
}

/// A DPU that has vanished is down, and must not be forgotten. One that was only renamed must be.
fn merge(earlier: Option<Dpus>, fresh: Dpus) -> Dpus {
    let Some(mut earlier) = earlier else { return fresh };
    let serves_the_same = earlier.of_chip.keys().all(|chip| fresh.of_chip.contains_key(chip));
    if serves_the_same && fresh.list.len() >= earlier.list.len() {
        return fresh;
    }
    for (chip, names) in fresh.of_chip {
        earlier.of_chip.entry(chip).or_insert(names);
    }
    earlier.list.extend(fresh.list);
    earlier.list.sort_by(|a, b| a.name.cmp(&b.name));
    earlier.list.dedup_by(|a, b| a.name == b.name);
    earlier.without_idle()
}

/// The folder, such as `pci0000:80`, that a link in sysfs leads into.
fn pci_root(link: &Path) -> Option<String> {
    let target = fs::canonicalize(link).ok()?;
    let mut names = target.iter().filter_map(|name| name.to_str());
    names.find(|name| name.starts_with("pci") && name.contains(':')).map(str::to_owned)
}
