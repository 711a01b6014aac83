//! What we ask of the API server about pods: list, watch, patch and evict.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use futures_util::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::watcher::{self, Event},
};
use tokio::sync::watch::{Receiver, Sender, channel};

use super::{Pod, Pods, object::PodObject};
use crate::{
    Backoff, Error, PodName, PodUid,
    error::{root_cause, within},
    names::pod_condition,
    retry::FailureLog,
};

const DEADLINE: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Before Kubernetes 1.31 this reads every pod of the cluster from etcd.
    Fresh,
    FromCache,
}

/// When and how a pod's device has failed.
#[derive(Clone, PartialEq)]
pub struct Failure {
    pub time: Timestamp,
    pub message: String,
}

/// The future keeps the receiver current, and never ends.
pub fn watch(
    client: Client,
    node_name: &str,
    start: Start,
) -> (Receiver<Arc<Pods>>, impl Future<Output = ()> + Send + use<>) {
    let (sender, receiver) = channel(Arc::default());
    let config = crate::watching::narrow(&on_node(node_name));
    let config = if start == Start::FromCache { config.any_semantic() } else { config };
    (receiver, follow(Api::all(client), config, sender))
}

/// For a node without an API server: it is never listed, and its sender is gone.
pub fn none() -> Receiver<Arc<Pods>> {
    channel(Arc::default()).1
}

/// Lists the pods afresh, for when the watch may be behind.
pub async fn list(client: &Client, node_name: &str) -> Result<Pods, Error> {
    let api = Api::<PodObject>::all(client.clone());
    let params = ListParams::default().fields(&on_node(node_name));
    Ok(Pods::listed(within(DEADLINE, api.list(&params)).await?.into_iter().map(Pod::from)))
}

pub async fn annotate(
    client: &Client,
    pod: &Pod,
    annotations: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let api = Api::<PodObject>::namespaced(client.clone(), &pod.namespace);
    // With the uid in it, the patch cannot land on a later pod of the same name.
    let patch = serde_json::json!({ "metadata": { "uid": pod.uid.0, "annotations": annotations } });
    let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
    within(DEADLINE, api.patch(&pod.name, &params, &patch)).await.map(drop)
}

/// The patch is merged by the condition's type. With the uid in it, it cannot land on a later pod of the same name.
pub(crate) async fn tell_of_failure(
    client: &Client,
    pod: &PodName,
    uid: &PodUid,
    failure: &Failure,
) -> Result<(), Error> {
    let api = Api::<PodObject>::namespaced(client.clone(), &pod.namespace);
    let condition = serde_json::json!({
        "type": pod_condition::FAILED,
        "status": "True",
        "reason": pod_condition::HARDWARE_FAULT,
        "message": failure.message,
        "lastTransitionTime": Time(failure.time),
    });
    let patch = serde_json::json!({ "metadata": { "uid": uid.0 }, "status": { "conditions": [condition] } });
    let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
    within(DEADLINE, api.patch_status(&pod.name, &params, &patch)).await.map(drop)
}

/// With the uid in it, the eviction cannot hit a later pod of the same name.
pub(crate) async fn evict(client: &Client, pod: &PodName, uid: &PodUid) -> Result<(), Error> {
    let api = Api::<PodObject>::namespaced(client.clone(), &pod.namespace);
    // By this label the chart's admission policy picks our evictions from everyone else's.
    let labels = serde_json::json!({ "app.kubernetes.io/managed-by": crate::AUTHOR });
    let eviction = serde_json::json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "namespace": pod.namespace, "name": pod.name, "labels": labels },
        "deleteOptions": { "preconditions": { "uid": uid.0 } },
    });
    let params = PostParams::default();
    let call = api.create_subresource::<_, serde::de::IgnoredAny>("eviction", &pod.name, &params, &eviction);
    within(DEADLINE, call).await.map(drop)
}

fn on_node(node_name: &str) -> String {
    format!("spec.nodeName={node_name}")
}

async fn follow(api: Api<PodObject>, config: watcher::Config, sender: Sender<Arc<Pods>>) {
    let mut events = crate::watching::watch(api, config);
    let (mut backoff, mut failures) = (RETRY, FailureLog::default());
    let (mut pods, mut pages) = (BTreeMap::new(), Vec::new());
    while let Some(event) = events.next().await {
        match event {
            Err(error) => {
                failures.report(format!("cannot watch this node's pods: {}", root_cause(&error)));
                tokio::time::sleep(backoff.pause()).await;
                continue;
            }
            Ok(Event::Init) => {
                pages.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                pages.push(Pod::from(object));
                continue;
            }
            Ok(Event::InitDone) => pods = Pods::listed(mem::take(&mut pages)).0.unwrap_or_default(),
            Ok(Event::Apply(object)) => {
                let pod = Pod::from(object);
                pods.insert(pod.full_name(), Arc::new(pod));
            }
            Ok(Event::Delete(object)) => {
                pods.remove(&Pod::from(object).full_name());
            }
        }
        backoff.reset();
        failures.end("watching this node's pods again");
        if sender.borrow().0.as_ref() != Some(&pods) {
            sender.send_replace(Arc::new(Pods(Some(pods.clone()))));
        }
    }
}
