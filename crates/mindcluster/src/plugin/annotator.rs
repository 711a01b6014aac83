//! Patching pods until the watch shows that they have their annotations.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_kubernetes::{Backoff, Pod, PodUid, REQUEST_WITHIN, pods};
use futures_util::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use crate::jobs::{self, JobAddress};

/// It also paces patches that succeed, while the watch is behind or someone undoes them.
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// The annotations that a pod lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    pub pod: Pod,
    pub annotations: BTreeMap<String, String>,
    /// The job whose record of recoveries is emptied first.
    pub clears: Option<JobAddress>,
}

pub type Patches = BTreeMap<PodUid, Patch>;

struct Attempts {
    annotations: BTreeMap<String, String>,
    clears: Option<JobAddress>,
    backoff: Backoff,
    next: Instant,
    has_failed: bool,
}

pub async fn run(client: kube::Client, mut patches: watch::Receiver<Patches>) {
    let mut attempts = BTreeMap::<PodUid, Attempts>::new();
    loop {
        let wanted = patches.borrow_and_update().clone();
        attempts.retain(|uid, it| wanted.get(uid).is_some_and(|patch| patch.annotations == it.annotations));
        let now = Instant::now();
        for (uid, patch) in &wanted {
            attempts.entry(uid.clone()).or_insert_with(|| Attempts {
                annotations: patch.annotations.clone(),
                clears: patch.clears.clone(),
                backoff: RETRY,
                next: now,
                has_failed: false,
            });
        }
        let due = attempts.values_mut().zip(wanted.values()).filter(|(attempts, _)| attempts.next <= now);
        let sending: Vec<_> = due.map(|(attempts, patch)| attempts.send(&client, &patch.pod)).collect();
        join_all(sending).await;

        let next = attempts.values().map(|it| it.next).min();
        tokio::select! {
            changed = patches.changed() => if changed.is_err() { return },
            () = sleep_until(next.unwrap_or(now)), if next.is_some() => {}
        }
    }
}

impl Attempts {
    async fn write(&mut self, client: &kube::Client, pod: &Pod) -> Result<(), String> {
        if let Some(job) = &self.clears {
            let cleared = timeout(REQUEST_WITHIN, jobs::clear(client, job)).await;
            cleared.map_err(|_| "the API server does not answer")?.map_err(|error| error.to_string())?;
            self.clears = None;
        }
        pods::annotate(client, pod, &self.annotations).await.map_err(|error| error.to_string())
    }

    async fn send(&mut self, client: &kube::Client, pod: &Pod) {
        if let Err(error) = self.write(client, pod).await
            && !std::mem::replace(&mut self.has_failed, true)
        {
            tracing::warn!("cannot annotate pod {}: {error}; will keep trying", pod.full_name());
        }
        self.next = Instant::now() + self.backoff.pause();
    }
}
