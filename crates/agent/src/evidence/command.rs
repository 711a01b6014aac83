//! Runs the configured command, one run at a time, and lets a repair wait for it.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use chipmedic_core::{Devices, Incident, IncidentKind, Milestone, Publication, Snapshot};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, Shared, join_all},
};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::Mutex,
    task::spawn_local,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    Recorder,
    archive::{Key, Run},
    recorder::is_serious,
};
use crate::{child::RunCommand, files::command::CommandLine};

/// A run that has ended this lately also serves the repair.
const FRESH_FOR: SignedDuration = SignedDuration::from_mins(10);
const MEASURE_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct CommandState {
    turn: Mutex<()>,
    /// An incident's repairs wait only once, however often the core asks.
    waits: RefCell<BTreeMap<Key, Shared<LocalBoxFuture<'static, ()>>>>,
}

/// A fault has withdrawn the device, and nothing has erased its traces yet.
fn is_untouched_fault(incident: &Incident) -> bool {
    is_serious(incident) && incident.kind() == IncidentKind::Fault && repairs(incident) == 0
}

fn repairs(incident: &Incident) -> usize {
    let steps = incident.actions.iter().map(|it| &it.milestone);
    steps.filter(|it| matches!(it, Milestone::Resetting { .. } | Milestone::Rebooting)).count()
}

/// A job that waits for its reset, and clients that are paused, have deadlines that the command could outlast.
fn is_urgent(snapshot: &Snapshot) -> bool {
    !snapshot.recovery.notices.is_empty() || snapshot.recovery.pauses_clients
}

impl Recorder {
    pub(super) async fn run_command_at_faults(self: Rc<Self>) {
        let (mut publications, mut seen) = (self.engine.publications.clone(), BTreeSet::new());
        let faults = |latest: &Publication| -> BTreeSet<Key> {
            latest.open_incidents.iter().filter(|it| is_untouched_fault(it)).map(Key::of).collect()
        };
        while self.plan.section.command.is_some() {
            let Ok(latest) =
                publications.wait_for(|it| !faults(it).is_subset(&seen)).await.map(|it| it.clone())
            else {
                return;
            };
            seen = faults(&latest);
            self.run_command(BTreeSet::new()).await;
        }
    }

    /// What the repair of the group, or a reboot, must wait for. It ends within the command's deadline.
    pub(crate) fn command_before_repair(
        self: &Rc<Self>,
        group: Option<&Devices>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        self.plan.section.command.as_ref().filter(|_| !is_urgent(&self.engine.latest().snapshot))?;
        let keys = |group| BTreeSet::from_iter(self.serious_incidents(group).iter().map(Key::of));
        let (own, open, mut waits) = (keys(group), keys(None), self.command.waits.borrow_mut());
        waits.retain(|key, _| open.contains(key));
        let new: BTreeSet<Key> = own.iter().filter(|key| !waits.contains_key(key)).copied().collect();
        if !new.is_empty() {
            let (recorder, repaired) = (self.clone(), new.clone());
            let run = spawn_local(async move { recorder.run_command(repaired).await });
            let wait = timeout(self.host.clock.real(self.plan.section.deadline.0), run).map(drop);
            let wait = wait.boxed_local().shared();
            waits.extend(new.into_iter().map(|key| (key, wait.clone())));
        }
        let (all, engine) =
            (join_all(own.iter().filter_map(|key| waits.get(key).cloned())), self.engine.clone());
        Some(async move {
            tokio::select! {
                _ = all => {}
                () = engine.until(is_urgent) => {}
            }
        })
    }

    /// One run serves every fault that has had none, and those about to be repaired that have no fresh one.
    async fn run_command(&self, repaired: BTreeSet<Key>) {
        let Some(command) = &self.plan.section.command else { return };
        let before = self.serious_incidents(None);
        let _turn = self.command.turn.lock().await;
        self.until_driver_is_free().await;
        let mut due = Vec::new();
        for incident in self.serious_incidents(None) {
            let (key, now) = (Key::of(&incident), Timestamp::now());
            let runs = self.archive.evidence(key).await.runs;
            let is_fresh = |it: &Run| !it.has_yielded && now.duration_since(it.ended) < FRESH_FOR;
            // The repair may have stopped waiting, and a run after it would show nothing.
            let still_waits = before.iter().any(|it| Key::of(it) == key && repairs(it) == repairs(&incident));
            if (runs.is_empty() && is_untouched_fault(&incident))
                || (repaired.contains(&key) && still_waits && !runs.iter().any(is_fresh))
            {
                due.push(key);
            }
        }
        if due.is_empty() {
            return;
        }
        match self.run_once(command).await {
            Ok(run) => {
                for key in due {
                    let run = run.clone();
                    self.archive.change(key, |evidence| evidence.add_run(run)).await;
                }
            }
            Err(cause) => warn!("{} is not run, since its files could not be kept: {cause}", command.program),
        }
    }

    async fn run_once(&self, command: &CommandLine) -> std::io::Result<Run> {
        let (folder, path) = self.archive.begin_run(Timestamp::now()).await?;
        self.until_driver_is_free().await;
        let (user, has_yielded) = (self.engine.driver_users.count(), Cell::new(false));
        let overfills = async {
            while !self.archive.is_overfull(folder.clone()).await {
                sleep(MEASURE_EVERY).await;
            }
        };
        let stop = async {
            tokio::select! {
                () = self.until_must_yield() => has_yielded.set(true),
                () = overfills => {}
            }
        };
        info!("{} saves evidence in {}", command.program, path.display());
        let request =
            RunCommand::new(command.clone(), Vec::new(), self.plan.section.deadline.0).in_folder(path);
        let exited = request.call(&self.host, stop).await;
        drop(user);
        let is_overfull = self.archive.is_overfull(folder.clone()).await;
        let outcome = match &exited {
            _ if is_overfull => "wrote more than is kept".to_owned(),
            Ok(exited) => format!("exited with {}", exited.code),
            Err(_) if has_yielded.get() => "was stopped for a reset or a pause".to_owned(),
            Err(cause) => cause.clone(),
        };
        let outcome = format!("{} {outcome}", command.program);
        if is_overfull || !exited.as_ref().is_ok_and(|it| it.code == 0) {
            warn!("{outcome}");
        }
        let printed = exited.map(|it| vec![("stdout.txt", it.stdout), ("stderr.txt", it.stderr)]);
        if let Err(cause) = self.archive.end_run(folder.clone(), printed.unwrap_or_default()).await {
            warn!("cannot trim the files of {}: {cause}", command.program);
        }
        Ok(Run { folder, ended: Timestamp::now(), outcome, has_yielded: has_yielded.get() })
    }
}
