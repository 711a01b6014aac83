//! Finds a node's agent and asks it, and says in the operator's words what stood in the way.
//!
//! No error names the node or its pod, so that nodes with the same trouble can be listed together.

use std::time::Duration;

use anyhow::{anyhow, bail};
use chipmedic_agent::{control::Away, view::roughly};
use chipmedic_kubernetes::{
    Error, PodName,
    cluster::summary::{Home, Summary},
    exec::{Caller, End, Exec},
    fleet::Listed,
};

use super::access::object_name;

const EARLIER_RELEASE: &str = "its agent is of an earlier release, which takes no questions; upgrade it";

/// What a node's object says of the way to its agent.
pub struct Address {
    pub node: String,
    is_lost: bool,
    /// The error says why the summary names no pod.
    pod: Result<PodName, String>,
}

impl Address {
    pub fn of(listed: &Listed) -> Self {
        Self { node: listed.name().to_owned(), is_lost: listed.is_lost(), pod: published_pod(listed) }
    }

    /// Starts to ask. The error is [`Away`] if waiting may cure it.
    pub async fn call(&self, caller: &Caller, namespace: Option<&str>, input: &str) -> anyhow::Result<Exec> {
        if self.is_lost {
            return Err(away("Kubernetes has lost the node"));
        }
        let namespace = match (namespace, &self.pod) {
            (Some(namespace), _) => namespace,
            (None, Ok(pod)) => &pod.namespace,
            (None, Err(cause)) => bail!("{cause}"),
        };
        let start = async |pod: &PodName| caller.start(pod, input).await;
        let published = self.pod.as_ref().ok().filter(|pod| pod.namespace == namespace);
        if let Some(pod) = published {
            match start(pod).await {
                // Its successor may not have published its name yet.
                Err(cause) if cause.status() == Some(404) => {}
                other => return other.map_err(|cause| obstacle(&cause, namespace)),
            }
        }
        match caller.find(namespace, &self.node).await {
            Ok(Some(pod)) => start(&pod).await.map_err(|cause| obstacle(&cause, namespace)),
            _ if published.is_some() => Err(away("its agent's pod is gone, and no new one has reported yet")),
            Ok(None) => Err(away(format!("no agent's pod runs on it in the namespace {namespace}"))),
            Err(cause) => bail!("cannot look for its agent's pod: {cause}"),
        }
    }
}

/// Only the node's agent and the cluster's operators can write the summary, whereas any tenant can label a pod.
fn published_pod(listed: &Listed) -> Result<PodName, String> {
    let summary = listed
        .summary()
        .ok_or("no agent reports on it; if one runs with `report = false`, give --namespace")?;
    match Summary::decode(summary).map_err(|cause| format!("cannot read its agent's summary: {cause}"))?.home
    {
        Some(Home::Pod(pod)) if object_name(&pod.namespace).and(object_name(&pod.name)).is_ok() => Ok(pod),
        Some(Home::Pod(_)) => Err("its agent's summary has no valid name of a pod".to_owned()),
        Some(Home::Host) => Err("its agent runs outside a pod, so run the command on the node".to_owned()),
        None => Err(EARLIER_RELEASE.to_owned()),
    }
}

fn away(cause: impl Into<String>) -> anyhow::Error {
    Away(cause.into()).into()
}

pub fn no_answer(within: Duration) -> anyhow::Error {
    away(format!("no answer within {}", roughly(within)))
}

fn obstacle(cause: &Error, namespace: &str) -> anyhow::Error {
    match cause.status() {
        Some(401) => anyhow!("the API server does not know you: {cause}"),
        // An admission controller's refusal has a reason of its own.
        Some(403) if cause.to_string().contains("cannot impersonate") => anyhow!(
            "you may not ask its agent; that takes the chart's ClusterRole chipmedic-reader, or get and create on \
             pods/exec in the namespace {namespace}"
        ),
        Some(403) => anyhow!("you may not ask its agent: {cause}"),
        _ => away(format!("cannot reach its agent's pod: {cause}")),
    }
}

pub async fn reply(exec: &mut Exec, patience: Duration) -> anyhow::Result<Vec<u8>> {
    exec.reply(patience).await.map_err(|end| match end {
        End::Silence(time) => no_answer(time),
        End::TooLong { bytes_max } => anyhow!("its reply is longer than {} MiB", bytes_max >> 20),
        End::Refused(cause) if cause.contains("unrecognized subcommand") => anyhow!(EARLIER_RELEASE),
        End::Refused(cause) => anyhow!(cause),
        End::Stopped(Some(cause)) => away(format!("its agent does not answer: {cause}")),
        End::Stopped(None) => away("its agent has stopped, or the connection was lost"),
    })
}
