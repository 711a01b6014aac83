//! Hands a reboot over, to kured or to a command.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use chipmedic_core::{RebootBudget, RebootView, Snapshot, Update};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{
    task::{spawn_blocking, spawn_local},
    time::sleep,
};
use tracing::warn;

use crate::{
    backend::{Agent, Examination, Findings, Service, Topic},
    config::{
        Absence, ConfigSection, Mode,
        values::{Count, Time, Window},
    },
    engine::EngineHandle,
    files::{
        can_write_in,
        command::{CommandLine, Failure},
    },
};

const COMMAND_WITHIN: Duration = Duration::from_secs(300);
const CHECK_PAUSE: Duration = Duration::from_secs(2);
/// This text marks the sentinel as ours. The package manager creates the same file.
const SENTINEL_TEXT: &str = "chipmedic: an accelerator needs a reboot\n";

/// What the reboot command finds in its environment.
pub const NODE_VARIABLE: &str = "CHIPMEDIC_NODE";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RebootSection {
    /// The file to write for kured
    #[schemars(extend("x-described" = "required, unless there is a command"))]
    sentinel: Option<PathBuf>,
    /// The command that reboots the node
    #[schemars(extend("x-described" = "required, unless there is a sentinel"))]
    command: Option<CommandLine>,
    /// The reboots that the node gets within `window`
    attempts: Count,
    /// Counted in uptime
    window: Window,
}

impl Default for RebootSection {
    fn default() -> Self {
        Self { sentinel: None, command: None, attempts: Count::of(2), window: Time(Duration::from_hours(24)) }
    }
}

impl ConfigSection for RebootSection {
    const NAME: &str = "reboot";
    const ABSENCE: Absence = Absence::Off;

    fn check(&self) -> Result<(), String> {
        self.handover().map(drop).map_err(String::from)
    }
}

impl RebootSection {
    pub fn handover(&self) -> Result<Handover, &'static str> {
        match (self.sentinel.clone(), self.command.clone()) {
            (Some(path), None) if path.is_absolute() => Ok(Handover::Sentinel(path)),
            (Some(_), None) => Err("the sentinel must be an absolute path"),
            (None, Some(command)) => Ok(Handover::Command(command)),
            _ => Err("[reboot] needs either `sentinel` or `command`"),
        }
    }

    pub fn budget(&self) -> RebootBudget {
        RebootBudget { attempts: self.attempts.0.get(), window: self.window.0 }
    }
}

#[derive(Clone, Debug)]
pub enum Handover {
    Sentinel(PathBuf),
    Command(CommandLine),
}

pub struct RebootService {
    pub handover: Handover,
    /// Without a cluster there is nothing to cordon or drain.
    pub is_alone: bool,
}

impl Service for RebootService {
    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let (node_name, engine) = (agent.node_name.clone(), agent.engine.clone());
        spawn_local(async move {
            tokio::join!(self.watch_obstacles(&engine), self.hand_over(node_name, &engine))
        });
        Ok(())
    }

    fn doctor(&self, examination: &Examination, findings: &mut Findings) {
        match (&self.handover, self.handover.check()) {
            _ if !examination.tries_repair || examination.spec.mode != Mode::Recover => {}
            (Handover::Command(command), _) => findings.program(Topic::Reboot, command),
            (Handover::Sentinel(path), Ok(())) => {
                findings.ok(Topic::Reboot, format!("{} can be made", path.display()))
            }
            (_, Err(cause)) => findings.fail(
                Topic::Reboot,
                cause,
                "make its folder; a container needs the host's, and writable",
            ),
        }
    }
}

impl RebootService {
    /// Checks at the start and while a device is out, so that no node is drained for a reboot that cannot come.
    async fn watch_obstacles(&self, engine: &EngineHandle) {
        let (mut publications, mut sent) = (engine.publications.clone(), None);
        let has_device_out = |snapshot: &Snapshot| snapshot.devices.iter().any(|it| !it.is_schedulable());
        loop {
            let obstacle = self.handover.check().err();
            if std::mem::replace(&mut sent, obstacle.clone()) != obstacle {
                engine.update(Update::RebootObstacle(obstacle)).await;
            }
            if has_device_out(&engine.latest().snapshot) {
                sleep(CHECK_PAUSE).await;
            } else if publications.wait_for(|latest| has_device_out(&latest.snapshot)).await.is_err() {
                return;
            }
        }
    }

    async fn hand_over(&self, node_name: String, engine: &EngineHandle) {
        let mut publications = engine.publications.clone();
        loop {
            let reboot = publications.borrow_and_update().snapshot.recovery.reboot;
            if let Some(RebootView { id, .. }) = reboot.filter(|_| self.is_alone) {
                engine.update(Update::Drain(id, Vec::new())).await;
            }
            let asked = reboot.filter(|it| it.is_asked);
            match (self.handover.set(asked.is_some(), &node_name).await, asked) {
                (Err(cause), Some(asked)) => engine.update(Update::RebootFailed(asked.id, cause)).await,
                (Err(cause), None) => warn!("{cause}"),
                (Ok(()), _) => {}
            }
            if publications.wait_for(|latest| latest.snapshot.recovery.reboot != reboot).await.is_err() {
                return;
            }
        }
    }
}

impl Handover {
    /// Finds what would make a request fail, without making one.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Handover::Command(command) => command.locate().map(drop),
            Handover::Sentinel(path) if path.exists() => Ok(()),
            Handover::Sentinel(path) => can_write_in(path.parent().unwrap_or(path))
                .map_err(|cause| format!("cannot make {}: {cause}", path.display())),
        }
    }

    pub async fn set(&self, is_asked: bool, node_name: &str) -> Result<(), String> {
        match self {
            Handover::Sentinel(path) => {
                let file = path.clone();
                let change = if is_asked { create_sentinel } else { remove_sentinel };
                let outcome =
                    spawn_blocking(move || change(&file)).await.unwrap_or_else(|cause| Err(cause.into()));
                outcome.map_err(|cause| format!("cannot change {}: {cause}", path.display()))
            }
            Handover::Command(command) if is_asked => {
                match command
                    .run(&[(NODE_VARIABLE, node_name.to_owned())], Stdio::null(), COMMAND_WITHIN)
                    .await
                {
                    Err(Failure::Refused(cause) | Failure::NotYet(cause)) => Err(cause),
                    // The shutdown itself may have ended it.
                    Err(Failure::CutShort(cause)) => {
                        warn!("{cause}; the reboot may still come");
                        Ok(())
                    }
                    Ok(()) => Ok(()),
                }
            }
            Handover::Command(_) => Ok(()),
        }
    }
}

fn create_sentinel(path: &Path) -> io::Result<()> {
    match fs::File::create_new(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        file => file?.write_all(SENTINEL_TEXT.as_bytes()),
    }
}

fn remove_sentinel(path: &Path) -> io::Result<()> {
    let is_ours = fs::read(path).is_ok_and(|text| text == SENTINEL_TEXT.as_bytes());
    if is_ours { fs::remove_file(path) } else { Ok(()) }
}
