//! A third vendor, added without an edit to any crate. Its one chip is two files on a simulated node.
//!
//! The agent runs its own program for every child, so this test is that program too when it is called
//! `chipmedic`, and has a `main` of its own.

#![allow(clippy::unwrap_used)]

use std::{
    env,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use chipmedic_agent::{
    Host,
    backend::{Agent, Backend, Service, Spec},
    child::Handler,
    config::Config,
    repair::{OpRequest, ResetSettings},
    sources::{PROBE_DEADLINE, ProbeSettings, ProbeSpec, ProbeStart, bus::PciFunction},
};
use chipmedic_core::{
    Binding, Boot, BusEntry, Channel, Check, Claim, Code, DeviceId, DeviceIndex, DeviceInfo, DeviceKind,
    Devices, Finding, Group, Input, Level, Method, Occupancy, Outcome, PciAddress, Persistence, Probe,
    ProbeMessage, Reading, ResetDriver, Sighting, SourceName, Subject, Update, Vendor, Verdict, Visibility,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const PCI_VENDOR: u32 = 0x1234;
const ADDRESS: &str = "0000:f0:00.0";

struct Toy;

impl Backend for Toy {
    fn vendor(&self) -> Vendor {
        Vendor::new("toy")
    }

    fn title(&self) -> &'static str {
        "toy chips"
    }

    fn catalog(&self) -> String {
        r#""toy:JAMMED" = { level = "reset", ends = "clears", meaning = "The chip is jammed" }"#.to_owned()
    }

    fn identify(&self, function: &PciFunction) -> Option<BusEntry> {
        (function.vendor == PCI_VENDOR)
            .then(|| BusEntry { info: info(function.address), binding: Binding::Unchecked })
    }

    fn handlers(&self) -> Vec<Handler> {
        vec![Handler::probe::<Chip>(), Handler::request::<OpRequest<Chip>>()]
    }

    fn plan(&self, _: &Config, spec: &mut Spec) -> anyhow::Result<()> {
        let chip = Chip(spec.host.root.clone());
        spec.probes.push(ProbeSpec::new(source(), &chip)?);
        spec.services.push(Box::new(chip));
        Ok(())
    }
}

fn source() -> SourceName {
    SourceName::new("toy")
}

fn info(pci: PciAddress) -> DeviceInfo {
    let (id, index) = (DeviceId::new(pci.to_string()), Some(DeviceIndex(0)));
    DeviceInfo {
        id,
        vendor: Toy.vendor(),
        kind: DeviceKind::Accelerator,
        prefix: "toy".to_owned(),
        index,
        pci: Some(pci),
        model: None,
    }
}

fn the_chip() -> DeviceInfo {
    info(ADDRESS.parse().unwrap())
}

/// The folder with the files `jammed` and `busy`, and the `log` of what was done to it.
#[derive(Clone, Serialize, Deserialize)]
struct Chip(PathBuf);

impl Service for Chip {
    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let group = Group {
            devices: [the_chip().id].into(),
            methods: vec![Method::InBand],
            at_once_from: Some(Level::Reset),
            drains: None,
            evicts: false,
        };
        let (engine, runner) = (agent.engine.clone(), agent.op_runner(&[source()], *self, PROBE_DEADLINE));
        tokio::task::spawn_local(async move {
            engine.update(Update::ResetGroups { backend: Toy.vendor(), groups: vec![group] }).await;
            runner.serve().await;
        });
        Ok(())
    }
}

impl ProbeSettings for Chip {
    fn start(self, _: ProbeStart, _: &Host) -> anyhow::Result<Box<dyn Probe>> {
        Ok(Box::new(self))
    }
}

impl Probe for Chip {
    fn poll(&mut self, _: Duration, tell: &mut dyn FnMut(ProbeMessage)) -> Duration {
        let (info, check) = (the_chip(), Check::new("jam"));
        let jam = self.0.join("jammed").exists().then(|| Finding {
            subject: Subject::Device(info.id.clone()),
            check: check.clone(),
            claim: Claim::new(Code::new("toy", "JAMMED"), "it is jammed"),
            persistence: Persistence::Condition,
        });
        let visibility = Visibility::Readable(Verdict {
            checks: [check].into(),
            clean: jam.is_none(),
            ..Verdict::default()
        });
        let reading = Reading {
            devices: vec![Sighting { info, visibility }],
            findings: jam.into_iter().collect(),
            ..Reading::default()
        };
        [Input::Reading(reading), Input::Seeing].into_iter().map(ProbeMessage::Input).for_each(tell);
        Duration::from_secs(1)
    }

    fn rest(&mut self, pause: Duration) {
        thread::sleep(pause);
    }
}

impl ResetSettings for Chip {
    fn carry_out(request: &OpRequest<Self>, host: &Host, _: &[File]) -> anyhow::Result<Outcome> {
        Ok(request.run(&request.settings, host))
    }
}

impl ResetDriver for Chip {
    fn occupancy(&self, _: &DeviceId) -> Occupancy {
        if self.0.join("busy").exists() { Occupancy::Busy(vec![7]) } else { Occupancy::Idle }
    }

    fn objection(&self, _: &DeviceId, _: &Devices) -> Option<String> {
        None
    }

    fn reset(&self, _: &DeviceId, _: Channel) -> Result<(), String> {
        let logged = fs::write(self.0.join("log"), log(&self.0) + "reset\n");
        logged.and_then(|()| fs::remove_file(self.0.join("jammed"))).map_err(|cause| cause.to_string())
    }

    fn rescan(&self, _: &DeviceId) -> Result<(), String> {
        Ok(())
    }

    fn boot(&self, _: &DeviceId) -> Boot {
        Boot::Ready
    }
}

fn log(root: &Path) -> String {
    fs::read_to_string(root.join("log")).unwrap_or_default()
}

fn main() -> ExitCode {
    if env::args().next().is_some_and(|name| name == "chipmedic") {
        chipmedic::add_backend(&Toy);
        return chipmedic::main();
    }
    // It is quick, so no filter leaves it out.
    if env::args().all(|word| word != "--ignored" && word != "--list") {
        a_toy_backend_is_discovered_faulted_fenced_reset_and_returned();
        println!("test a_toy_backend_is_discovered_faulted_fenced_reset_and_returned ... ok");
    }
    ExitCode::SUCCESS
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn wait_until(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !is_so() {
        assert!(Instant::now() < deadline, "it did not happen in time");
        thread::sleep(Duration::from_millis(20));
    }
}

fn a_toy_backend_is_discovered_faulted_fenced_reset_and_returned() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("node");
    chipmedic_simulator::run_words(&[
        "new",
        dir.to_str().unwrap(),
        "--node",
        "h100",
        "--no-dcgm",
        "--speed",
        "20",
    ])
    .unwrap();
    let node = chipmedic_simulator::Node::open(&dir).unwrap();
    let (root, function) = (node.root_dir(), node.pci_devices_dir().join(ADDRESS));
    fs::create_dir(&function).unwrap();
    for (name, number) in [("vendor", PCI_VENDOR), ("device", 1), ("class", 0x12_0000)] {
        fs::write(function.join(name), format!("{number:#x}\n")).unwrap();
    }
    let hook = [
        "/bin/sh",
        "-c",
        r#"test "$CHIPMEDIC_REPEAT" || echo "$CHIPMEDIC_EVENT $CHIPMEDIC_DEVICE" >>"$0/log""#,
        root.to_str().unwrap(),
    ];
    let config = folder.path().join("config.toml");
    fs::write(
        &config,
        format!("mode = 'recover'\nlisten = '127.0.0.1:0'\n[hooks]\nwithdraw = {hook:?}\nreturn = {hook:?}"),
    )
    .unwrap();
    let chipmedic = |words: &[&str]| {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .arg0("chipmedic")
            .args(words)
            .env_clear()
            .env("CHIPMEDIC_SIM", &dir)
            .env("LOG_LEVEL", "error");
        command.envs(
            ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"]
                .map(|it| (it, dir.join("no-kubelet"))),
        );
        command
    };
    let toy = || {
        let status: Value =
            serde_json::from_slice(&chipmedic(&["status", "--json"]).output().unwrap().stdout)
                .unwrap_or_default();
        status["devices"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == "toy0")
            .cloned()
            .unwrap_or_default()
    };
    let _agent = Running(chipmedic(&["run", "--config", config.to_str().unwrap()]).spawn().unwrap());
    wait_until(|| toy()["state"] == "healthy");

    for file in ["busy", "jammed"] {
        fs::write(root.join(file), "").unwrap();
    }
    wait_until(|| toy()["waiting_kind"] == "process");
    assert_eq!((&toy()["faults"][0]["code"], &toy()["schedulable"]), (&"toy:JAMMED".into(), &false.into()));
    assert!(!log(&root).contains("reset"));

    fs::remove_file(root.join("busy")).unwrap();
    wait_until(|| log(&root).ends_with("return toy0\n"));
    let log = log(&root);
    let mut steps: Vec<&str> = log.lines().collect();
    steps.dedup();
    assert_eq!(steps, ["withdraw toy0", "reset", "return toy0"]);
    assert_eq!(toy()["state"], "healthy");
}
