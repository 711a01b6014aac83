//! Loading the vendors' libraries, which `--sim` otherwise links in.

use std::{
    any::type_name,
    io::{BufRead, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use chipmedic_agent::sources::{Demand, ProbeSettings};
use chipmedic_ascend::backend::SwitchSettings;
use chipmedic_core::{Input, ProbeMessage};
use serde_json::json;

use crate::support::{BINARY, Node, chipmedic, eventually};

fn shared_object() -> PathBuf {
    Path::new(BINARY).with_file_name("deps/libchipmedic_sim.so")
}

/// How many devices a probe lists before it first says that it sees, or why it is blind.
fn first_word<P: ProbeSettings>(node: &Node, settings: &P) -> Result<usize, String> {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut probe = chipmedic()
        .arg("probe")
        .env("CHIPMEDIC_SIM", node.dir())
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let start = json!({"handover": {"after_hang": false}, "demand": Demand::default()});
    writeln!(ours, "{}", json!({"handler": type_name::<P>(), "body": [settings, start]})).unwrap();
    let mut listed = 0;
    let word =
        BufReader::new(ours).lines().find_map(|line| match serde_json::from_str(&line.unwrap()).unwrap() {
            ProbeMessage::Input(Input::Reading(reading)) => {
                listed = reading.devices.len();
                None
            }
            ProbeMessage::Input(Input::Seeing) => Some(Ok(listed)),
            ProbeMessage::Input(Input::Blind(cause)) => Some(Err(cause.to_string())),
            _ => None,
        });
    probe.kill().unwrap();
    probe.wait().unwrap();
    word.unwrap()
}

#[test]
fn libdcgm_of_either_family_is_loaded_at_run_time() {
    let dcgm = |library| chipmedic_nvidia::dcgm::Settings { library: Some(library), ..Default::default() };
    for version in ["3.3.9", "4.6.0"] {
        let node = Node::new(&format!("--node h100 --dcgm {version}"));
        assert_eq!(first_word(&node, &dcgm(shared_object())), Ok(8 + 4));
        assert!(first_word(&node, &dcgm(node.path("absent.so"))).unwrap_err().contains("absent.so"));
    }
}

#[test]
fn nvml_is_loaded_at_run_time() {
    let nvml = |library| chipmedic_nvidia::nvml::Settings { library: Some(library), ..Default::default() };
    let node = Node::new("--node h100");
    assert_eq!(first_word(&node, &nvml(shared_object())), Ok(8));
    assert!(first_word(&node, &nvml(node.path("absent.so"))).unwrap_err().contains("absent.so"));
}

#[test]
fn libdcmi_of_either_generation_is_loaded_at_run_time() {
    for (model, chips) in [("a3", 16), ("a5", 8)] {
        let node = Node::new(&format!("--node {model}"));
        let (root, pci_devices) = (node.dir().join("root"), node.dir().join("pci/devices"));
        let settings = chipmedic_ascend::dcmi::Settings {
            library: Some(shared_object()),
            root,
            pci_devices,
            ..Default::default()
        };
        assert_eq!(first_word(&node, &settings), Ok(chips));
    }
}

#[test]
fn the_switch_library_is_loaded_from_beside_libdcmi() {
    let node = Node::new("--node a3 --switch-library");
    std::os::unix::fs::symlink(shared_object(), node.path("liblingqu-dcmi.so")).unwrap();
    let settings =
        chipmedic_ascend::dcmi::Settings { library: Some(node.path("libdcmi.so")), ..Default::default() };
    assert!(settings.has_switch_library());
    assert_eq!(first_word(&node, &SwitchSettings(settings)), Ok(0));
}

#[test]
fn a_probe_that_stays_blind_is_replaced_so_that_libdcmi_is_opened_afresh() {
    let node = Node::new("--node 910b --speed 20");
    let agent = node.watched();
    node.sim("driver down");
    let series = "chipmedic_probe_restarts_total{source=\"dcmi\",cause=\"blind\"}";
    eventually(|| agent.metric(series).ok_or("a new probe".into()));
    node.sim("driver ok");
    agent.wait_until_seeing();
    assert_eq!(agent.history(), [""; 0]);
}
