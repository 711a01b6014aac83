//! The one table of who holds which device: from the kubelet's list, the pods, and our own grants.
//! It may use `pods`.

mod checkpoint;
mod ledger;

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use self::ledger::Ledger;
pub use self::ledger::{Holder, Owner, Table};
use crate::{
    Backoff, DeviceKey, Error, KubeletId, Pods, ResourceName,
    pod_resources::{self, Listing},
    retry::FailureLog,
};

/// The kubelet has no watch for this, so we poll: at once when a change is likely, else at these intervals.
const POLL_WITH_GRANT: Duration = Duration::from_millis(250);
const POLL_WITHOUT_PODS: Duration = Duration::from_secs(2);
const POLL_IN_USE: Duration = Duration::from_secs(5);
const POLL_IDLE: Duration = Duration::from_secs(30);
/// Lets the kubelet note our answer, and merges a burst of changes into one request.
const SETTLE: Duration = Duration::from_millis(50);
/// The kubelet forgets an ended pod when it is asked, but rewrites its checkpoint only at a plugin's next list.
/// So we send ours again whenever its pods change, and this often while only the checkpoint has a holder.
const RELIST_EVERY: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));

pub struct Holders {
    socket: PathBuf,
    pods: watch::Receiver<Arc<Pods>>,
    ledger: Mutex<Ledger>,
    table: watch::Sender<Arc<Table>>,
    granted: Notify,
    /// The device plugin folder, if the checkpoint in it is read.
    checkpoint_dir: Option<PathBuf>,
    relist: watch::Sender<()>,
    /// Locked during a request, so that an older answer never lands on a newer one.
    last_asked: tokio::sync::Mutex<Option<KubeletRun>>,
}

type KubeletRun = (u64, i64, i64);

impl Holders {
    /// A device plugin that repairs without an API server passes its folder, and [`Self::relists`] on.
    pub fn new(
        pod_resources_socket: PathBuf,
        pods: watch::Receiver<Arc<Pods>>,
        checkpoint_dir: Option<PathBuf>,
    ) -> Self {
        Self {
            checkpoint_dir,
            relist: watch::Sender::default(),
            socket: pod_resources_socket,
            pods,
            ledger: Mutex::default(),
            table: watch::Sender::default(),
            granted: Notify::new(),
            last_asked: tokio::sync::Mutex::default(),
        }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Table>> {
        self.table.subscribe()
    }

    pub fn relists(&self) -> watch::Receiver<()> {
        self.relist.subscribe()
    }

    /// The table has it when this returns, so before the kubelet can start a container.
    pub fn grant(&self, resource: &ResourceName, ids: &[KubeletId]) {
        let now = Instant::now();
        self.update(|ledger| {
            for id in ids {
                ledger.grant(DeviceKey { resource: resource.clone(), id: id.clone() }, now);
            }
        });
        self.granted.notify_one();
    }

    /// Asks the kubelet now. `pods` must have been read before the call.
    pub async fn ask(&self, pods: &Pods) -> Result<Listing, Error> {
        let mut kubelet = self.last_asked.lock().await;
        let (asked, asked_of) = (Instant::now(), self.kubelet());
        let listing = pod_resources::list(&self.socket).await?;
        if self.kubelet() != asked_of {
            return Err(Error::NewKubelet);
        }
        let record = self.checkpoint_dir.as_deref().map(checkpoint::read).transpose()?;
        let since = self.pods.borrow().clone();
        self.update(|ledger| {
            if std::mem::replace(&mut *kubelet, asked_of) != asked_of {
                ledger.meet_new_kubelet(asked);
            }
            ledger.take_listing(&listing, asked, pods);
            ledger.take_pods(&since);
            ledger.record = record.unwrap_or_default();
        });
        Ok(listing)
    }

    /// Keeps the table current, and never ends.
    pub async fn follow(&self) {
        let mut pods = self.pods.clone();
        let (mut backoff, mut failures) = (RETRY, FailureLog::default());
        let mut relisted: Option<(Listing, Instant)> = None;
        loop {
            let before = pods.borrow().clone();
            let pause = match self.ask(&before).await {
                Err(Error::NewKubelet) => SETTLE,
                Ok(listing) => {
                    backoff.reset();
                    failures.end("the kubelet tells again which pods hold devices");
                    let is_current =
                        |(then, at): &(Listing, Instant)| *then == listing && at.elapsed() < RELIST_EVERY;
                    if !self.table().holders.values().any(|it| matches!(it, Holder::Unlisted(_))) {
                        relisted = None;
                    } else if !relisted.as_ref().is_some_and(is_current) {
                        relisted = Some((listing, Instant::now()));
                        self.relist.send_replace(());
                        sleep(POLL_WITH_GRANT).await;
                        continue;
                    }
                    let pods = pods.borrow().clone();
                    // It may be a kubelet that has just started, and nothing else would tell us of its pods.
                    let is_blank = listing.is_empty() && !pods.is_listed();
                    self.poll_period(&pods).min(if is_blank { POLL_WITHOUT_PODS } else { POLL_IDLE })
                }
                Err(error) => {
                    failures.report(format!("cannot ask the kubelet which pods hold devices: {error}"));
                    backoff.pause()
                }
            };
            tokio::select! {
                () = sleep(pause) => continue,
                () = self.granted.notified() => {}
                Ok(()) = pods.changed() => {}
            }
            let pods = pods.borrow_and_update().clone();
            self.update(|ledger| ledger.take_pods(&pods));
            sleep(SETTLE).await;
        }
    }

    /// Each run of the kubelet makes its socket anew.
    fn kubelet(&self) -> Option<KubeletRun> {
        std::fs::metadata(&self.socket).ok().map(|socket| (socket.ino(), socket.ctime(), socket.ctime_nsec()))
    }

    fn poll_period(&self, pods: &Pods) -> Duration {
        if self.ledger().has_fresh_grant(Instant::now()) {
            POLL_WITH_GRANT
        } else if self.table().holders.is_empty() {
            POLL_IDLE
        } else if pods.is_listed() {
            POLL_IN_USE
        } else {
            POLL_WITHOUT_PODS
        }
    }

    fn update(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger();
        change(&mut ledger);
        crate::update(&self.table, Arc::new(ledger.table()));
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
