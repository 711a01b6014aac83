//! Reads the part of the chips' wiring that is in files and network interfaces, not in libdcmi.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::{Path, PathBuf},
};

use chipmedic_core::printable;
use serde::{Deserialize, de::DeserializeOwned};

use super::{dpu_config::read_optional, interfaces::Interfaces};
use crate::hardware::{Hardware, PcieCard, Uplink};

const NIC_MAPPING: &str = "/user/mindx-dl/npu/npu-nic-mapping.json";

/// Which network interfaces serve each chip, the best first.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NicMapping {
    npu_nics: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    npu_id: u32,
    nic_names: Vec<String>,
}

impl NicMapping {
    fn interfaces(&self, place: u32) -> impl Iterator<Item = &str> {
        let entry = self.npu_nics.iter().find(|entry| entry.npu_id == place);
        entry.into_iter().flat_map(|entry| &entry.nic_names).map(|name| name.trim())
    }
}

#[derive(Deserialize)]
struct Topology {
    edge_list: Vec<Edge>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edge {
    net_layer: i64,
    link_type: String,
    local_a: i64,
    local_a_ports: Option<Vec<String>>,
}

pub struct WiringReader {
    root: PathBuf,
    /// The last version of the file that could be read.
    mapping: Option<NicMapping>,
    /// The last look's warnings, so that none is logged twice.
    warnings: BTreeSet<String>,
}

impl WiringReader {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), mapping: None, warnings: BTreeSet::new() }
    }

    /// Whatever cannot be read keeps its earlier value.
    pub fn look(&mut self, hardware: &mut Hardware) {
        let outcomes = [self.read_net_ports(hardware), self.read_uplinks(hardware)];
        let warnings: BTreeSet<String> = outcomes.into_iter().filter_map(Result::err).collect();
        for warning in warnings.difference(&self.warnings) {
            writeln!(io::stderr(), "warning: {}", printable(warning)).ok();
        }
        self.warnings = warnings;
    }

    fn read_net_ports(&self, hardware: &mut Hardware) -> Result<(), String> {
        let is_needed = hardware.pcie_card() == Some(PcieCard::Atlas350FourWay);
        let Some(path) = hardware.topology_file().filter(|_| is_needed) else { return Ok(()) };
        let topology: Topology = self.load(&path)?.ok_or_else(|| format!("{} is missing", path.display()))?;
        for chip in &mut hardware.chips {
            let edges = topology.edge_list.iter().filter(|edge| {
                (edge.net_layer, edge.link_type.as_str(), edge.local_a)
                    == (0, "PEER2NET", chip.physical.0.into())
            });
            chip.wiring.net_ports =
                Some(edges.flat_map(|edge| &edge.local_a_ports).flatten().cloned().collect());
        }
        Ok(())
    }

    fn read_uplinks(&mut self, hardware: &mut Hardware) -> Result<(), String> {
        let loaded = self.load(Path::new(NIC_MAPPING)).map(|mapping| self.mapping = mapping);
        if self.mapping.is_none() {
            // The stored addresses may be from a version of the file that was good.
            loaded.clone()?;
        }
        let interfaces = Interfaces::read(&self.root)
            .map_err(|cause| format!("cannot list the network interfaces: {cause}"))?;
        let (places, mut lacking) = (hardware.places_per_node(), Vec::new());
        for chip in &mut hardware.chips {
            let mut mapped =
                self.mapping.iter().flat_map(|mapping| mapping.interfaces(chip.physical.0 % places));
            let dpus = hardware.dpus.iter().filter_map(|dpus| dpus.of_chip.get(&chip.physical)).flatten();
            let of_dpus: Vec<_> = dpus.filter_map(|name| interfaces.address(name)).collect();
            chip.wiring.uplink = match mapped.find_map(|name| interfaces.address(name)) {
                Some(address) => Some(Uplink::NicMapping(address)),
                None => (!of_dpus.is_empty()).then_some(Uplink::Dpus(of_dpus)),
            };
            lacking.extend(chip.wiring.uplink.is_none().then(|| format!("npu{}", chip.physical)));
        }
        loaded.map_err(|cause| format!("{cause}; the last good version stays in use"))?;
        if lacking.is_empty() || (self.mapping.is_none() && hardware.dpus.is_none()) {
            return Ok(());
        }
        Err(format!(
            "no DPU or mapped interface has an address for {}; a pod sees them only with hostNetwork",
            lacking.join(", ")
        ))
    }

    /// None if there is no such file.
    fn load<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, String> {
        let path = self.root.join(path.strip_prefix("/").unwrap_or(path));
        let parsed = read_optional(&path, |text| serde_json::from_str(text).map_err(|it| it.to_string()));
        parsed.map_err(|cause| format!("{}: {cause}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use chipmedic_fuzz as fuzz;
    use serde_json::json;

    use super::*;

    const TOPOLOGY: &str = r#"{"edge_list": [
        {"net_layer": 0, "link_type": "PEER2NET", "local_a": 0, "local_a_ports": ["1/4", "1/5"]},
        {"net_layer": 0, "link_type": "PEER2PEER", "local_a": 0, "local_a_ports": null}]}"#;
    const MAPPING: &str = r#"{"npuNics": [{"npuId": 0, "nicNames": ["eth9", " eth0"]}]}"#;

    #[test]
    fn fuzz_a_file_that_is_refused_is_named_and_changes_no_wiring() {
        let chips = json!([{"physical": 0, "logic": 0, "vnpus": []}]);
        let mut wired: Hardware = serde_json::from_value(json!({
            "card": "A5", "chip_name": "", "ai_cores": "Unknown", "board_id": 0x1a, "mainboard_id": 0x6c, "chips": chips
        }))
        .unwrap();
        let root = tempfile::tempdir().unwrap();
        let write = |path: &Path, bytes: &[u8]| {
            let path = root.path().join(path.strip_prefix("/").unwrap());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        };
        write(Path::new("/run/addresses"), b"eth0 192.0.2.1");
        let files = [(wired.topology_file().unwrap(), TOPOLOGY), (NIC_MAPPING.into(), MAPPING)];
        files.iter().for_each(|(path, text)| write(path, text.as_bytes()));
        WiringReader::new(root.path()).look(&mut wired);
        assert_eq!(wired.chips[0].wiring.net_ports, Some(vec!["1/4".to_owned(), "1/5".to_owned()]));
        assert_eq!(wired.chips[0].wiring.uplink, Some(Uplink::NicMapping([192, 0, 2, 1].into())));

        for (path, sample) in files {
            let look = |bytes: &[u8]| {
                write(&path, bytes);
                let (mut reader, mut hardware) = (WiringReader::new(root.path()), wired.clone());
                let outcome = reader.read_net_ports(&mut hardware).and(reader.read_uplinks(&mut hardware));
                (outcome, hardware)
            };
            fuzz::mutations(&[sample], |bytes| match look(bytes) {
                (Ok(()), _) => {}
                (Err(cause), hardware) if cause.contains(path.to_str().unwrap()) => {
                    assert_eq!(hardware, wired)
                }
                (Err(cause), _) => assert!(cause.starts_with("no DPU or mapped interface"), "{cause}"),
            });
            fuzz::cases(|rng| assert_eq!(look(&fuzz::saved(sample, rng)), (Ok(()), wired.clone())));
        }
    }
}
