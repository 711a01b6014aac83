//! Removing the quota folders that no pod needs any more. In any doubt they stay.

use std::{sync::Arc, time::Duration};

use chipmedic_kubernetes::{
    Pod, Pods,
    holders::{Holder, Table},
    pods,
};
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

use super::disk::{self, Folder};
use crate::{Options, Slicing};

/// A burst of changes gets only one sweep.
const SETTLE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);

/// Never ends while chips are softly shared. No folder is being made while `allocate_lock` is held.
pub async fn sweep(
    options: &Options,
    client: Option<&kube::Client>,
    mut watched: watch::Receiver<Arc<Pods>>,
    mut table: watch::Receiver<Arc<Table>>,
    allocate_lock: &Mutex<()>,
) {
    let (Slicing::SoftShares { .. }, Some(client)) = (&options.slicing, client) else { return };
    let mut last_trouble = None;
    loop {
        let (pods, holders) = (watched.borrow_and_update().clone(), table.borrow_and_update().clone());
        let mut folders = disk::existing(options);
        folders.retain(|folder| is_abandoned(folder, &pods, &holders));
        let trouble = remove(options, client, &folders, &holders, allocate_lock).await.err();
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != last_trouble) {
            tracing::warn!("cannot remove the quotas of pods that have ended, and will keep trying: {cause}");
        }
        last_trouble = trouble;
        tokio::select! {
            Ok(()) = watched.changed() => {}
            Ok(()) = table.changed() => {}
            () = sleep(RETRY), if last_trouble.is_some() => {}
            else => return,
        }
        sleep(SETTLE).await;
    }
}

/// The watch may be behind, so the API server decides. It knows the pod of every folder that was
/// found before it was asked.
async fn remove(
    options: &Options,
    client: &kube::Client,
    folders: &[Folder],
    holders: &Table,
    allocate_lock: &Mutex<()>,
) -> Result<(), String> {
    if folders.is_empty() {
        return Ok(());
    }
    let pods = pods::list(client, &options.node_name).await.map_err(|error| error.to_string())?;
    let _guard = allocate_lock.lock().await;
    let mut outcome = Ok(());
    for folder in folders.iter().filter(|folder| is_abandoned(folder, &pods, holders)) {
        let removed = disk::remove(folder).map_err(|error| format!("{}: {error}", folder.path.display()));
        outcome = outcome.and(removed);
    }
    outcome
}

fn is_abandoned(folder: &Folder, pods: &Pods, table: &Table) -> bool {
    let is_user = |pod: &Pod| match &folder.pod {
        Some(uid) => pod.uid == *uid,
        None => disk::job_of(pod).as_ref() == Some(&folder.job),
    };
    // A pod that was deleted by force may still run, and then only the kubelet knows of it.
    let may_be_user = |holder: &Holder| {
        matches!(holder, Holder::Pod(owner)
            if owner.name.namespace == folder.job.namespace() && pods.get(&owner.name).is_none())
    };
    pods.is_listed()
        && table.complete
        && !pods.iter().any(|pod| pod.is_live() && is_user(pod))
        && !table.holders.values().any(may_be_user)
}
