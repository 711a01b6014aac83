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
        let (turn, dir) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), tempfile::tempdir().unwrap());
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
            let addr = if is_eid { [&it.addr[10..14], &it.addr[28..]].join(".") } else { it.addr.clone() };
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
