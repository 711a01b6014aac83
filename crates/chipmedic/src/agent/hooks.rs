//! Runs the operator's commands when a device is withdrawn and when it returns, each at least once.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use chipmedic_core::{Care, DeviceId, DeviceRef, DeviceView, Devices, Holdings, News, RecoveryId, Snapshot};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::engine::EngineHandle;
use crate::{external_command::CommandLine, host::Clock, store::Document};

const RETRY_AFTER: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(100);

/// The devices for which the withdraw hook may have run, and the return hook has not.
pub type Memory = Vec<DeviceRef>;

pub struct HookSpec {
    /// None in the mode observe, which only gives back what an earlier run withdrew.
    pub withdraw: Option<CommandLine>,
    pub give_back: Option<CommandLine>,
    pub deadline: Duration,
    /// Whether nothing else keeps new work away.
    pub is_fence: bool,
}

pub struct Hooks {
    spec: HookSpec,
    node_name: String,
    engine: EngineHandle,
    clock: Clock,
    out: Memory,
    /// The withdraw hook has succeeded for these since the agent started, and since they were fenced.
    confirmed: Devices,
    fences: BTreeSet<RecoveryId>,
    /// Each hook has it open, so it stays locked while one lives.
    lock: Option<File>,
    /// The last failure for each device, and when to try again.
    failures: BTreeMap<DeviceId, (String, Instant)>,
}

impl Hooks {
    pub fn new(spec: HookSpec, node_name: String, engine: EngineHandle, clock: Clock, out: Memory) -> Self {
        Self {
            spec,
            node_name,
            engine,
            clock,
            out,
            confirmed: Devices::new(),
            fences: BTreeSet::new(),
            lock: None,
            failures: BTreeMap::new(),
        }
    }

    pub async fn follow(mut self, lock: PathBuf) {
        self.outwait_orphan(&lock).await;
        let mut publications = self.engine.publications.clone();
        let mut told = None;
        loop {
            let latest = publications.borrow_and_update().clone();
            let snapshot = &latest.snapshot;
            self.doubt_for_new_fences(snapshot);
            let is_withdrawn = |view: &&DeviceView| self.spec.withdraw.is_some() && !view.is_schedulable();
            let withdrawn: Vec<&DeviceView> = snapshot.devices.iter().filter(is_withdrawn).collect();
            let holdings = Some(self.holdings(snapshot)).filter(|_| self.spec.is_fence);
            if let Some(holdings) = holdings.filter(|it| told.as_ref() != Some(it)) {
                told = Some(holdings.clone());
                self.engine.hear(News::Holdings(holdings)).await;
            }
            if self.run_next(&withdrawn, snapshot.may_give_all_clear()).await {
                continue;
            }
            let retry = self.failures.values().map(|(_, at)| *at).filter(|at| *at > Instant::now()).min();
            tokio::select! {
                change = publications.changed() => if change.is_err() { return },
                Some(()) = async { sleep_until(retry?).await; Some(()) } => {}
            }
        }
    }

    /// A return hook that the last agent left running could undo what ours does.
    async fn outwait_orphan(&mut self, path: &Path) {
        self.lock = File::options().read(true).write(true).create(true).truncate(true).open(path).ok();
        let until = Instant::now() + self.spec.deadline;
        while self.lock.as_ref().is_some_and(|file| file.try_lock().is_err()) && Instant::now() < until {
            sleep(LOCK_POLL).await;
        }
    }

    /// A device may have been withdrawn long ago, and its node resumed since.
    fn doubt_for_new_fences(&mut self, snapshot: &Snapshot) {
        let earlier = std::mem::replace(&mut self.fences, snapshot.recovery.fences.clone());
        if self.spec.is_fence && !self.fences.is_subset(&earlier) {
            for view in snapshot.devices.iter().filter(|view| view.care >= Some(Care::Fenced)) {
                self.confirmed.remove(&view.device.info.id);
            }
        }
    }

    /// Only the driver knows who uses a device here.
    fn holdings(&self, snapshot: &Snapshot) -> Holdings {
        let mut fenced = snapshot.devices.iter().filter(|view| view.care >= Some(Care::Fenced));
        let is_up = fenced.all(|view| self.confirmed.contains(&view.device.info.id));
        let fences = snapshot.recovery.fences.iter().copied().filter(|_| is_up).collect();
        Holdings { holders: Vec::new(), is_complete: true, fences }
    }

    /// Returns whether a hook was due. What has not been tried comes first, and then what has waited longest.
    /// Among the untried, withdrawals come before returns.
    async fn run_next(&mut self, withdrawn: &[&DeviceView], may_give_back: bool) -> bool {
        let is_withdrawn = |it: &DeviceRef| withdrawn.iter().any(|view| view.device.info.id == it.info.id);
        let going =
            withdrawn.iter().map(|view| &view.device).filter(|it| !self.confirmed.contains(&it.info.id));
        let returning = self.out.iter().filter(|it| may_give_back && !is_withdrawn(it));
        let due_at = |it: &&DeviceRef| self.failures.get(&it.info.id).map(|(_, at)| *at);
        let next = going.chain(returning).min_by_key(due_at).filter(|it| due_at(it) <= Some(Instant::now()));
        let Some(device) = next.cloned() else { return false };
        let id = &device.info.id;
        if is_withdrawn(&device) {
            if self.out.iter().all(|it| it.info.id != *id) {
                self.out.push(device.clone());
                self.engine.save(Document::Hooks, &self.out).await;
            }
            if self.run("withdraw", self.spec.withdraw.clone(), &device, withdrawn).await {
                self.confirmed.insert(id.clone());
            }
        } else {
            self.confirmed.remove(id);
            if self.run("return", self.spec.give_back.clone(), &device, withdrawn).await {
                self.out.retain(|it| it.info.id != *id);
                self.engine.save(Document::Hooks, &self.out).await;
            }
        }
        true
    }

    async fn run(
        &mut self,
        event: &str,
        hook: Option<CommandLine>,
        device: &DeviceRef,
        withdrawn: &[&DeviceView],
    ) -> bool {
        let earlier = self.failures.remove(&device.info.id).map(|(cause, _)| cause);
        let Some(hook) = hook else { return true };
        let view = withdrawn.iter().find(|view| view.device.info.id == device.info.id);
        let fault = view.and_then(|view| view.faults.first());
        let names: Vec<&str> = withdrawn.iter().map(|view| view.device.name.as_str()).collect();
        let input =
            self.lock.as_ref().and_then(|file| file.try_clone().ok()).map_or_else(Stdio::null, Stdio::from);
        let facts = [
            ("CHIPMEDIC_EVENT", event.to_owned()),
            ("CHIPMEDIC_NODE", self.node_name.clone()),
            ("CHIPMEDIC_DEVICE", device.name.clone()),
            ("CHIPMEDIC_DEVICE_ID", chipmedic_core::printable(device.info.id.as_str())),
            ("CHIPMEDIC_PCI", device.info.pci.map(|pci| pci.to_string()).unwrap_or_default()),
            ("CHIPMEDIC_CODE", fault.map(|it| it.code.to_string()).unwrap_or_default()),
            ("CHIPMEDIC_LEVEL", fault.map(|it| it.level.to_string()).unwrap_or_default()),
            ("CHIPMEDIC_MESSAGE", fault.map(|it| it.message.clone()).unwrap_or_default()),
            ("CHIPMEDIC_WITHDRAWN", names.join(" ")),
        ];
        let Err(cause) = hook.run(&facts, input, self.spec.deadline).await.map_err(|cause| cause.to_string())
        else {
            info!("the {event} hook has run for {}", device.name);
            return true;
        };
        if earlier.as_ref() != Some(&cause) {
            warn!("the {event} hook failed for {}: {cause}; will keep trying", device.name);
        }
        self.failures.insert(device.info.id.clone(), (cause, Instant::now() + self.clock.real(RETRY_AFTER)));
        false
    }
}
