//! Tells jobs of their recoveries, in the ConfigMaps that their launchers follow. It never creates one.

mod address;
pub(crate) mod record;

use std::{collections::BTreeSet, time::Duration};

use chipmedic_ascend::hardware::Hardware;
use chipmedic_core::{Notice, NoticeId, Progress, Update};
use chipmedic_kubernetes::{Retry, has_status};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use record::{Letter, Verdict};

use crate::context::Context;

pub(crate) use address::JobAddress;

/// While a job waits for us, another node or the scheduler may end that.
const RECHECK_EVERY: Duration = Duration::from_secs(2);

pub(crate) async fn publish(cx: &Context, client: kube::Client) {
    let (mut publications, mut health_feed) = (cx.engine.publications.clone(), cx.health_feed.clone());
    let mut retry = Retry::new("write a job's ConfigMap");
    let mut delivered = BTreeSet::<NoticeId>::new();
    loop {
        let hardware = health_feed.take().await.hardware;
        let notices = publications.borrow_and_update().snapshot.recovery.notices.clone();
        delivered.retain(|id| notices.iter().any(|notice| notice.id == *id));
        let mut has_failed = false;
        for notice in &notices {
            // One that has been replaced while we waited for the API server is no longer true.
            if !publications.borrow().snapshot.recovery.notices.iter().any(|latest| latest.id == notice.id) {
                continue;
            }
            let is_new = !delivered.contains(&notice.id);
            match retry.attempt(deliver(&client, &cx.options.node_name, &hardware, notice, is_new)).await {
                Some(Ok(())) if delivered.insert(notice.id) => cx.update(Update::Delivered(notice.id)).await,
                Some(Ok(())) => {}
                Some(Err(cause)) => cx.update(Update::Undeliverable(notice.id, cause)).await,
                None => has_failed = true,
            }
        }
        let ids = |notices: &[Notice]| notices.iter().map(|notice| notice.id).collect::<Vec<_>>();
        let news = publications.wait_for(|latest| ids(&latest.snapshot.recovery.notices) != ids(&notices));
        tokio::select! {
            Ok(_) = async { news.await.map(drop) } => {}
            () = tokio::time::sleep(RECHECK_EVERY), if !notices.is_empty() => {}
            () = std::future::ready(()), if has_failed => {}
            else => return,
        }
    }
}

/// The inner error says why it never can be.
async fn deliver(
    client: &kube::Client,
    node: &str,
    hardware: &Hardware,
    notice: &Notice,
    is_new: bool,
) -> kube::Result<Result<(), String>> {
    let Some(job) = JobAddress::parse(&notice.job) else {
        return Ok(Err("its name is not valid".to_owned()));
    };
    let (maps, name) = (maps_of(client, &job), reset_config(&job));
    let Some(map) = maps.get_opt(&name).await? else { return Ok(Err(format!("it has no ConfigMap {name}"))) };
    let (letter, now) = (Letter::new(notice, node, hardware), jiff::Timestamp::now().as_second());
    let (update, outcome) = match letter.judge(&map, now) {
        Verdict::Stands => (None, Ok(())),
        Verdict::Write(map) => (Some(map), Ok(())),
        Verdict::Clash(map) => (Some(map), Err("the job has a fault on another node too".to_owned())),
        Verdict::Refuse(cause) => (None, Err(cause)),
    };
    match update {
        Some(map) if notice.opens => {
            if let Err(cause) = replace(&maps, &name, &map).await? {
                return Ok(Err(cause));
            }
        }
        // The job is waiting for this, so no refusal is final.
        Some(map) => drop(maps.replace(&name, &PostParams::default(), &map).await?),
        None => {}
    }
    if outcome.is_ok() && is_new && notice.progress == Progress::Unrecovered {
        let name = format!("fault-config-{}", job.name());
        if let Some(map) = maps.get_opt(&name).await?
            && let Err(cause) = replace(&maps, &name, &letter.fault_ranks(&map, now)).await?
        {
            tracing::warn!("job {} is not told its faulty ranks: {cause}", notice.job);
        }
    }
    Ok(outcome)
}

/// A job's new pod must not find what its last one was told.
pub(crate) async fn clear(client: &kube::Client, job: &JobAddress) -> kube::Result<()> {
    let (maps, name) = (maps_of(client, job), reset_config(job));
    let standing = maps.get_opt(&name).await?;
    if let Some(map) = standing.and_then(|map| record::cleared(&map, jiff::Timestamp::now().as_second()))
        && let Err(cause) = replace(&maps, &name, &map).await?
    {
        tracing::warn!("job {}/{} keeps its last recovery's entries: {cause}", job.namespace(), job.name());
    }
    Ok(())
}

fn maps_of(client: &kube::Client, job: &JobAddress) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), job.namespace())
}

fn reset_config(job: &JobAddress) -> String {
    format!("reset-config-{}", job.name())
}

/// Under the version that was read. The inner error is one that trying again cannot mend.
async fn replace(maps: &Api<ConfigMap>, name: &str, map: &ConfigMap) -> kube::Result<Result<(), String>> {
    match maps.replace(name, &PostParams::default(), map).await {
        Err(error) if [400, 403, 413, 422].into_iter().any(|code| has_status(&error, code)) => {
            Ok(Err(format!("its ConfigMap {name} cannot be written: {error}")))
        }
        outcome => outcome.map(|_| Ok(())),
    }
}
