//! An A5 chip's `levelList`: its addresses at each layer of the network, for jobs' rank tables. Pure.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use chipmedic_ascend::{
    fabric::{Eid, Uplink, Wiring},
    hardware::{CardType, Chip, Hardware, PcieCard},
};
use serde::Serialize;

const CLUSTER_INSTANCE: &str = "CLUSTER1";
const CLUSTER_PLANE: &str = "CLUSTER";
/// The port number of the EID that stands for all of a device's ports.
const PORT_GROUP: u8 = 0x3f;

#[derive(Serialize)]
pub(crate) struct RankLevel {
    level: u8,
    info: BTreeMap<&'static str, Layer>,
}

#[derive(Serialize)]
struct Layer {
    net_layer: u8,
    net_instance_id: String,
    net_type: &'static str,
    net_attr: &'static str,
    rank_addr_list: Vec<Address>,
}

#[derive(Serialize)]
struct Address {
    addr_type: &'static str,
    addr: String,
    ports: Vec<String>,
    plane_id: String,
}

impl Address {
    fn on_bus(eid: Eid, ports: Vec<String>, plane: u8) -> Self {
        let addr = format!("{:032x}", u128::from_be_bytes(eid.0));
        Self { addr_type: "EID", addr, ports, plane_id: plane.to_string() }
    }

    fn in_cluster(address: IpAddr, port: Option<&str>) -> Self {
        Self {
            addr_type: if address.is_ipv4() { "IPV4" } else { "IPV6" },
            addr: address.to_string(),
            ports: port.map(str::to_owned).into_iter().collect(),
            plane_id: CLUSTER_PLANE.to_owned(),
        }
    }
}

/// Empty on other hardware. A level without addresses is left out.
pub(crate) fn of(hardware: &Hardware, chip: &Chip, node_ip: &str) -> Vec<RankLevel> {
    if hardware.card != CardType::A5 {
        return Vec::new();
    }
    let wiring = &chip.wiring;
    let is_pod = hardware.super_pod.is_some_and(|pod| matches!(pod.kind, 1 | 2));
    let super_pod = hardware.super_pod.filter(|pod| {
        let is_super_server = !matches!(pod.kind, 3 | 4) && pod.id != -1 && pod.size != -1;
        hardware.pcie_card().is_none() && (is_pod || is_super_server)
    });
    let is_low = chip.physical.0 % hardware.places_per_node() < hardware.places_per_node() / 2;
    let (inner, outer, ethernet) = match hardware.pcie_card() {
        Some(PcieCard::Atlas350) => Default::default(),
        Some(PcieCard::Atlas350FourWay) => (card_mesh(wiring), Vec::new(), None),
        // MindCluster has the key `UBG` for a pod's level 2, but no address that would go under it.
        None if is_pod => (mesh(wiring, is_low.into()), pod_groups(hardware, wiring, is_low), None),
        None => (mesh(wiring, 0), server_groups(hardware, wiring), over_ethernet(wiring)),
    };
    let place =
        super_pod.map(|pod| format!("{}_{}", pod.id.cast_unsigned(), pod.server_index.cast_unsigned()));
    let levels = [
        ("UB", Some(place.unwrap_or_else(|| node_ip.to_owned())), inner),
        ("UB", super_pod.map(|pod| pod.id.cast_unsigned().to_string()), outer),
        ("UBOE", Some(CLUSTER_INSTANCE.to_owned()), Vec::from_iter(ethernet)),
        ("ROCE", Some(CLUSTER_INSTANCE.to_owned()), uplink(wiring)),
    ];
    let filled = (0..).zip(levels).filter(|(_, (.., addresses))| !addresses.is_empty());
    filled
        .filter_map(|(level, (key, instance, rank_addr_list))| {
            let net_type = if level == 0 { "TOPO_FILE_DESC" } else { "CLOS" };
            let layer = Layer {
                net_layer: level,
                net_instance_id: instance?,
                net_type,
                net_attr: "",
                rank_addr_list,
            };
            Some(RankLevel { level, info: [(key, layer)].into() })
        })
        .collect()
}

/// A URMA device of a server or a pod. Its first EID says what it is.
struct Urma<'a> {
    eids: &'a [Eid],
    die: u8,
    entity: u8,
    is_over_ethernet: bool,
}

impl Urma<'_> {
    fn all(wiring: &Wiring) -> impl Iterator<Item = Urma<'_>> {
        wiring.urma_devices.iter().filter_map(|eids| {
            let first = *eids.first()?;
            let (entity, is_over_ethernet) = (first.0[6] & 0x7f, first.0[7] & 0xc0 == 0xc0);
            Some(Urma { eids, die: die(first), entity, is_over_ethernet })
        })
    }

    fn group(&self, ports: &[u8], plane: u8) -> Option<Address> {
        let eid = self.eids.iter().rfind(|eid| port(**eid) == PORT_GROUP)?;
        Some(Address::on_bus(*eid, ports.iter().map(|port| format!("{}/{port}", self.die)).collect(), plane))
    }
}

fn die(eid: Eid) -> u8 {
    eid.0[5] >> 6
}

fn port(eid: Eid) -> u8 {
    eid.0[5] & 0x3f
}

/// The ports that lead straight to the node's other chips. None is on `outward_die`.
fn mesh(wiring: &Wiring, outward_die: u8) -> Vec<Address> {
    let candidates = Urma::all(wiring).filter(|urma| !urma.is_over_ethernet && urma.die != outward_die);
    let eids = candidates.min_by_key(|urma| Reverse(urma.entity)).map_or(&[][..], |urma| urma.eids);
    let single = eids.iter().copied().filter(|eid| port(*eid) != PORT_GROUP);
    single.map(|eid| Address::on_bus(eid, vec![format!("{}/{}", die(eid), port(eid))], die(eid))).collect()
}

fn pod_groups(hardware: &Hardware, wiring: &Wiring, is_low: bool) -> Vec<Address> {
    let is_wired = matches!(hardware.mainboard_id, Some(0x03 | 0x07));
    let group = |urma: Urma| match (is_low, urma.die) {
        (true, 1) => urma.group(&[0, 1, 2, 3, 5, 6], 0),
        (false, 0) => urma.group(&[0, 1, 2, 3, 4, 5], 0),
        (_, 0 | 1) => urma.group(&[1, 2], 1),
        _ => None,
    };
    let mut groups: Vec<_> =
        Urma::all(wiring).filter(|it| is_wired && it.entity == 2).filter_map(group).collect();
    groups.sort_by_key(|address| Reverse(address.ports.len()));
    groups
}

fn server_groups(hardware: &Hardware, wiring: &Wiring) -> Vec<Address> {
    let is_wired = matches!(hardware.mainboard_id, Some(0x25 | 0x27));
    let outward =
        Urma::all(wiring).filter(|it| is_wired && !it.is_over_ethernet && (it.die, it.entity) == (0, 3));
    outward.filter_map(|urma| urma.group(&[1, 2, 3, 4, 5, 6, 7, 8], 0)).collect()
}

fn over_ethernet(wiring: &Wiring) -> Option<Address> {
    const LINK_LOCAL: u8 = 0xfe;
    let mut eids = Urma::all(wiring).filter(|urma| urma.is_over_ethernet).flat_map(|urma| urma.eids);
    let Eid(bytes) = eids.find(|eid| eid.0[6] != LINK_LOCAL)?;
    Some(Address::in_cluster([bytes[6], bytes[12], bytes[13], bytes[14]].into(), Some("1/8")))
}

/// A card's EIDs have their fields in other places.
fn card_mesh(wiring: &Wiring) -> Vec<Address> {
    let address = |&eid: &Eid| {
        let [.., flags, last] = eid.0;
        let entity = u16::from_be_bytes([eid.0[6], eid.0[7]]) >> 5 & 0x1f;
        let (die, port) = (u8::from(flags & 0x04 != 0), (last & 0x7f) >> 3);
        if entity != 0 || flags & 0x08 != 0 || port > 8 {
            return None;
        }
        let mut to_net: Vec<String> = Vec::new();
        for name in wiring.net_ports.as_ref()? {
            if name.starts_with(&format!("{die}/")) && !to_net.contains(name) {
                to_net.push(name.clone());
            }
        }
        let plane = match last {
            1..=144 => (last - 1) / 9 % 2,
            181..=212 => (last - 181) / 2 % 2,
            _ => 0,
        };
        Some(Address::on_bus(eid, [vec![format!("{die}/{port}")], to_net].concat(), plane))
    };
    wiring.urma_devices.iter().flatten().filter_map(address).collect()
}

fn uplink(wiring: &Wiring) -> Vec<Address> {
    match &wiring.uplink {
        Some(Uplink::NicMapping(address)) => vec![Address::in_cluster(*address, Some("d2h"))],
        Some(Uplink::Dpus(addresses)) => addresses.iter().map(|it| Address::in_cluster(*it, None)).collect(),
        None => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    //! From the simulator's C functions, through the probe, to the levels.

    use std::{
        fs,
        path::PathBuf,
        sync::{Mutex, MutexGuard, PoisonError},
        time::Duration,
    };

    use chipmedic_ascend::dcmi::{Settings, Watcher};
    use chipmedic_core::{Probe, ProbeMessage};
    use tempfile::TempDir;

    use super::*;

    const DPUS_OF_NPU1: &str = "3 ROCE CLUSTER1: IPV4 203.0.113.1  CLUSTER; IPV4 203.0.113.2  CLUSTER";

    struct Rig {
        dir: TempDir,
        watcher: Watcher,
        hardware: Option<Hardware>,
        uptime: Duration,
        /// The simulated library is one to a process.
        _turn: MutexGuard<'static, ()>,
    }

    fn sim(dir: &TempDir, command: &str) {
        let mut words: Vec<_> = command.split(' ').collect();
        words.insert(1, dir.path().to_str().unwrap());
        chipmedic_simulator::run_words(&words).unwrap();
    }

    impl Rig {
        fn new(form: &str) -> Self {
            static TURN: Mutex<()> = Mutex::new(());
            let (turn, dir) =
                (TURN.lock().unwrap_or_else(PoisonError::into_inner), tempfile::tempdir().unwrap());
            sim(&dir, &format!("new --node a5 --form {form}"));
            let node = chipmedic_simulator::Node::open(dir.path()).unwrap();
            let settings =
                Settings { root: node.root_dir(), pci_devices: node.pci_devices_dir(), ..Default::default() };
            chipmedic_simulator::dcmi::attach(node);
            let watcher = Watcher::new(settings, Some(chipmedic_simulator::dcmi::symbol), None);
            Self { dir, watcher, hardware: None, uptime: Duration::ZERO, _turn: turn }
        }

        fn path(&self, below_root: &str) -> PathBuf {
            self.dir.path().join("root").join(below_root)
        }

        /// A minute later. Each level is `LEVEL KEY INSTANCE: TYPE ADDRESS PORTS PLANE; …`, with only the
        /// bytes of an EID that say what it is.
        fn levels(&mut self, chip: usize) -> Vec<String> {
            self.uptime += Duration::from_secs(60);
            self.watcher.poll(self.uptime, &mut |message| {
                if let ProbeMessage::Description(json) = message {
                    self.hardware = serde_json::from_str(&json).unwrap();
                }
            });
            let address = |it: &Address| {
                let is_eid = it.addr_type == "EID";
                let addr =
                    if is_eid { [&it.addr[10..14], &it.addr[28..]].join(".") } else { it.addr.clone() };
                format!("{} {addr} {} {}", it.addr_type, it.ports.join(","), it.plane_id)
            };
            let line = |RankLevel { level, mut info }| {
                let (key, layer) = info.pop_first().unwrap();
                let addresses: Vec<_> = layer.rank_addr_list.iter().map(address).collect();
                format!("{level} {key} {}: {}", layer.net_instance_id, addresses.join("; "))
            };
            let hardware = self.hardware.as_ref().unwrap();
            of(hardware, &hardware.chips[chip], "192.0.2.1").into_iter().map(line).collect()
        }
    }

    fn mesh_line(instance: &str, die: u8) -> String {
        let address = |port: u8| format!("EID {:02x}04.0004 {die}/{port} {die}", die << 6 | port);
        format!("0 UB {instance}: {}", [0, 3, 4, 5, 6, 7, 8].map(address).join("; "))
    }

    #[test]
    fn a_pods_low_and_high_chips_use_opposite_dies() {
        for form in ["pod", "pod-2d"] {
            let mut rig = Rig::new(form);
            let low = "1 UB 5: EID 7f02.0002 1/0,1/1,1/2,1/3,1/5,1/6 0; EID 3f02.0002 0/1,0/2 1";
            assert_eq!(rig.levels(1), [&mesh_line("5_2", 0), low, DPUS_OF_NPU1]);
            let high = "1 UB 5: EID 3f02.0002 0/0,0/1,0/2,0/3,0/4,0/5 0; EID 7f02.0002 1/1,1/2 1";
            assert_eq!(rig.levels(4)[..2], [&mesh_line("5_2", 1), high]);
        }
    }

    #[test]
    fn only_a_super_server_has_level_1_and_every_server_has_level_2() {
        let ethernet = "2 UBOE CLUSTER1: IPV4 198.18.0.2 1/8 CLUSTER";
        for form in ["server", "server-16"] {
            assert_eq!(Rig::new(form).levels(1), [&mesh_line("192.0.2.1", 1), ethernet, DPUS_OF_NPU1]);
        }
        let group = "1 UB 5: EID 3f03.0003 0/1,0/2,0/3,0/4,0/5,0/6,0/7,0/8 0";
        assert_eq!(Rig::new("super-server").levels(1), [&mesh_line("5_2", 1), group, ethernet, DPUS_OF_NPU1]);
    }

    #[test]
    fn only_the_four_way_card_has_a_mesh_and_it_outlasts_a_drop_and_a_bad_topology_file() {
        assert_eq!(Rig::new("card").levels(1), [DPUS_OF_NPU1]);
        let mesh = "0 UB 192.0.2.1: EID 0000.0420 1/4,1/2,1/4 1; EID 0000.0428 1/5,1/2,1/4 0; \
                EID 0000.0430 1/6,1/2,1/4 1; EID 0000.0018 0/3,0/2 0";
        let mut rig = Rig::new("card-4p");
        assert_eq!(rig.levels(1), [mesh, DPUS_OF_NPU1]);
        sim(&rig.dir, "lose npu1");
        fs::write(rig.path("usr/local/Ascend/driver/topo/950/atlas_350_3.json"), "{").unwrap();
        assert_eq!(rig.levels(1), [mesh, DPUS_OF_NPU1]);
    }

    #[test]
    fn the_nic_mapping_gives_its_first_usable_address_and_comes_before_the_dpus() {
        let mut rig = Rig::new("card --shift-physical 8");
        let mapping = rig.path("user/mindx-dl/npu/npu-nic-mapping.json");
        fs::create_dir_all(mapping.parent().unwrap()).unwrap();
        let text = "\u{feff}{\"npuNics\":\r\n[{\"npuId\": 1, \"nicNames\": [\"absent\", \"ens0\", \"ens1\", \"dpu3\"]}]}";
        fs::write(&mapping, text).unwrap();
        sim(&rig.dir, "address ens0 169.254.0.1 fe80::1");
        sim(&rig.dir, "address ens1 fe80::2 2001:db8::7");
        assert_eq!(rig.levels(1), ["3 ROCE CLUSTER1: IPV6 2001:db8::7 d2h CLUSTER"]);
        assert_eq!(rig.levels(0), [DPUS_OF_NPU1]);

        fs::write(&mapping, "{\"npuNics\": [").unwrap();
        sim(&rig.dir, "address ens1");
        assert_eq!(rig.levels(1), ["3 ROCE CLUSTER1: IPV4 203.0.113.4 d2h CLUSTER"]);
        fs::remove_file(&mapping).unwrap();
        sim(&rig.dir, "address dpu0");
        assert_eq!(rig.levels(1), ["3 ROCE CLUSTER1: IPV4 203.0.113.2  CLUSTER"]);
        sim(&rig.dir, "address dpu1");
        assert_eq!(rig.levels(1), [""; 0]);
    }
}
