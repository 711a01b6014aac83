//! Writes to the ConfigMaps that a job's launcher follows. It never creates one.

use chipmedic_ascend::hardware::Hardware;
use chipmedic_core::{Notice, Progress};
use chipmedic_kubernetes::has_status;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};

use super::{
    JobAddress,
    record::{self, JobMessage, Verdict},
};

/// The inner error says why the notice can never be delivered.
pub(crate) async fn deliver(
    client: &kube::Client,
    node: &str,
    hardware: &Hardware,
    notice: &Notice,
    is_new: bool,
) -> kube::Result<Result<(), String>> {
    let Some(job) = JobAddress::parse(&notice.job) else {
        return Ok(Err("its name is not valid".to_owned()));
    };
    let (maps, name) = reset_config(client, &job);
    let Some(map) = maps.get_opt(&name).await? else { return Ok(Err(format!("it has no ConfigMap {name}"))) };
    let (message, now) = (JobMessage::new(notice, node, hardware), jiff::Timestamp::now().as_second());
    let (update, outcome) = match message.judge(&map, now) {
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
            && let Err(cause) = replace(&maps, &name, &message.fault_ranks(&map, now)).await?
        {
            tracing::warn!("job {} is not told its faulty ranks: {cause}", notice.job);
        }
    }
    Ok(outcome)
}

/// A job's new pod must not find what its last one was told.
pub(crate) async fn clear(client: &kube::Client, job: &JobAddress) -> kube::Result<()> {
    let (maps, name) = reset_config(client, job);
    let existing = maps.get_opt(&name).await?;
    if let Some(map) = existing.and_then(|map| record::cleared(&map, jiff::Timestamp::now().as_second()))
        && let Err(cause) = replace(&maps, &name, &map).await?
    {
        tracing::warn!("job {}/{} keeps its last recovery's entries: {cause}", job.namespace(), job.name());
    }
    Ok(())
}

fn reset_config(client: &kube::Client, job: &JobAddress) -> (Api<ConfigMap>, String) {
    (Api::namespaced(client.clone(), job.namespace()), format!("reset-config-{}", job.name()))
}

/// Writes under the version that was read. The inner error is one that a retry cannot fix.
async fn replace(maps: &Api<ConfigMap>, name: &str, map: &ConfigMap) -> kube::Result<Result<(), String>> {
    match maps.replace(name, &PostParams::default(), map).await {
        Err(error) if [400, 403, 413, 422].into_iter().any(|code| has_status(&error, code)) => {
            Ok(Err(format!("its ConfigMap {name} cannot be written: {error}")))
        }
        outcome => outcome.map(|_| Ok(())),
    }
}
