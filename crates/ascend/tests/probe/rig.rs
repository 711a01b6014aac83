//! Runs the probe and the repairer against a simulated node.

use std::{
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use chipmedic_ascend::{
    dcmi::{Repairer, Settings, SymbolTable, Watcher},
    hardware::Hardware,
    source,
};
use chipmedic_core::{
    BlindCause, BootId, Catalog, Input, Node, Now, Policy, Probe, ProbeMessage, Reading, Sight, State,
};
use tempfile::TempDir;

pub const RECONCILE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

/// Time passes only when a test says so.
pub struct Rig {
    pub watcher: Watcher,
    pub core: Node,
    pub description: Option<Hardware>,
    /// What the probe said in its last poll, and how long it then wanted to rest.
    pub said: Vec<ProbeMessage>,
    pub pause: Duration,
    pub settings: Settings,
    uptime: Duration,
    dir: TempDir,
    /// The simulated library and the probe's inbox are one to a process.
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// A node, from the options of `sim new --node`, at which nobody has looked yet.
    pub fn new(options: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let dir = tempfile::tempdir().unwrap();
        let node = sim(&dir, &format!("new --node {options}"));
        let settings = Settings {
            library: None,
            reconcile_interval: RECONCILE,
            root: node.root_dir(),
            pci_devices: node.pci_devices_dir(),
        };
        chipmedic_simulator::dcmi::attach(node);
        let uptime = Duration::from_secs(1000);
        let catalog = Catalog::new(&[&chipmedic_ascend::catalog()]).unwrap();
        let (core, _) = Node::start(
            State::default(),
            catalog,
            Policy::default(),
            [source()],
            BootId::new("1"),
            at(uptime),
        );
        let watcher = Watcher::new(settings.clone(), Some(chipmedic_simulator::dcmi::symbol), None);
        let (said, pause) = Default::default();
        Self { watcher, core, description: None, said, pause, settings, uptime, dir, _turn: turn }
    }

    pub fn started(options: &str) -> Self {
        let mut rig = Self::new(options);
        rig.poll();
        rig.finish_link_questions();
        rig
    }

    /// A new probe, which is handed the last description.
    pub fn restart(&mut self) {
        self.restart_with(chipmedic_simulator::dcmi::symbol);
    }

    pub fn restart_with(&mut self, table: SymbolTable) {
        chipmedic_simulator::dcmi::attach(
            chipmedic_simulator::Node::open(&self.dir.path().join("node")).unwrap(),
        );
        self.watcher = Watcher::new(self.settings.clone(), Some(table), self.description.clone());
        self.poll();
    }

    /// Runs a `sim` command, given without its folder.
    pub fn sim(&self, command: &str) {
        sim(&self.dir, command);
    }

    pub fn subscriptions(&self) -> usize {
        self.logged("dcmi_subscribe").len()
    }

    /// The lines of the hardware's log for one kind of event.
    pub fn logged(&self, event: &str) -> Vec<serde_json::Value> {
        let log =
            chipmedic_simulator::run_words(&["log", self.dir.path().join("node").to_str().unwrap()]).unwrap();
        let lines = log.lines().map(|line| serde_json::from_str(line).unwrap());
        lines.filter(|line: &serde_json::Value| line["event"] == event).collect()
    }

    pub fn repairer(&self) -> Repairer {
        self.repairer_with(chipmedic_simulator::dcmi::symbol, |_| {})
    }

    /// `outdate` turns the description into one from before something changed.
    pub fn repairer_with(&self, table: SymbolTable, outdate: impl FnOnce(&mut Hardware)) -> Repairer {
        let mut hardware = self.hardware().clone();
        outdate(&mut hardware);
        Repairer::open(&self.settings, Some(table), hardware).unwrap()
    }

    pub fn path(&self, below_root: &str) -> PathBuf {
        self.settings.root.join(below_root)
    }

    pub fn poll(&mut self) {
        self.said.clear();
        self.pause = self.watcher.poll(self.uptime, &mut |message| self.said.push(message));
        for message in self.said.clone() {
            match message {
                ProbeMessage::Input(input) => drop(self.core.handle(at(self.uptime), &source(), input)),
                ProbeMessage::Description(json) => self.description = serde_json::from_str(&json).unwrap(),
                _ => {}
            }
        }
        self.core.tick(at(self.uptime));
        let pause_max = Duration::from_secs(if self.blindness().is_some() { 10 } else { 1 });
        assert!(self.pause <= pause_max, "{:?}", self.pause);
    }

    /// Polls whenever the probe asks to be, for so long.
    pub fn pass(&mut self, time: Duration) {
        let end = self.uptime + time;
        while self.uptime < end {
            self.uptime = end.min(self.uptime + self.pause);
            self.poll();
            self.finish_link_questions();
        }
    }

    /// Runs a command, and polls once its event has woken the probe.
    pub fn event(&mut self, command: &str) {
        self.sim(command);
        let began = Instant::now();
        self.watcher.rest(PATIENCE);
        assert!(began.elapsed() < PATIENCE, "no event from {command}");
        self.poll();
    }

    /// While `hccn_tool` runs, the probe asks for a pause of 20 ms.
    pub fn finish_link_questions(&mut self) {
        let began = Instant::now();
        while self.pause == Duration::from_millis(20) {
            assert!(began.elapsed() < PATIENCE);
            self.watcher.rest(Duration::from_millis(2));
            self.poll();
        }
    }

    pub fn hardware(&self) -> &Hardware {
        self.description.as_ref().unwrap()
    }

    pub fn readings(&self) -> Vec<&Reading> {
        let readings = self.said.iter().filter_map(|message| match message {
            ProbeMessage::Input(Input::Reading(reading)) => Some(reading),
            _ => None,
        });
        readings.collect()
    }

    /// The core's faults, each as `npu3 ascend:80E18402 isolate`.
    pub fn faults(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for view in self.core.snapshot().devices {
            let name = &view.device.name;
            lines.extend(view.faults.iter().map(|fault| format!("{name} {} {}", fault.code, fault.level)));
        }
        lines
    }

    pub fn healthy(&self) -> usize {
        self.core.snapshot().devices.iter().filter(|view| view.state.as_str() == "healthy").count()
    }

    pub fn blindness(&self) -> Option<BlindCause> {
        match self.core.snapshot().sources.remove(&source()) {
            Some(Sight::Blind { cause, .. }) => Some(cause),
            _ => None,
        }
    }
}

pub fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

fn at(uptime: Duration) -> Now {
    Now { uptime, wall: Default::default() }
}

fn sim(dir: &TempDir, command: &str) -> chipmedic_simulator::Node {
    let folder = dir.path().join("node");
    let mut words: Vec<&str> = command.split_whitespace().collect();
    words.insert(1, folder.to_str().unwrap());
    chipmedic_simulator::run_words(&words).unwrap();
    chipmedic_simulator::Node::open(&folder).unwrap()
}
