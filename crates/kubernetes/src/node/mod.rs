//! This node's own object, and what we write to it: conditions, marks and answers to an operator's orders.
//! It uses no other folder.

pub mod conditions;
pub mod marks;
pub mod orders;

use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::watcher::Event,
};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    AUTHOR, Error,
    error::{root_cause, within},
    retry::{DEADLINE, Retry},
};

pub(crate) const URL: &str = "/api/v1/nodes";

/// The newest version of this node that the watch, or the answer to any of our requests, has shown.
pub struct OwnNode {
    api: Api<Node>,
    name: String,
    latest: watch::Sender<Option<Arc<Node>>>,
}

impl OwnNode {
    pub fn new(client: Client, name: String) -> Self {
        Self { api: Api::all(client), name, latest: watch::Sender::default() }
    }

    /// None until the node has been read.
    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Node>>> {
        self.latest.subscribe()
    }

    /// Watches the node, and never ends.
    pub async fn follow(&self) {
        let config = crate::watching::narrow(&format!("metadata.name={}", self.name));
        let mut events = crate::watching::watch(self.api.clone(), config);
        let mut retry = Retry::new("watch this node");
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {}
                Ok(Event::InitDone) => retry.succeeded(),
                // Taken whatever its version, since versions go back when etcd is restored.
                Ok(Event::InitApply(node)) => _ = self.latest.send_replace(Some(Arc::new(node))),
                Ok(Event::Apply(node)) => {
                    retry.succeeded();
                    self.take(node);
                }
                Ok(Event::Delete(_)) => _ = self.latest.send_replace(None),
                Err(error) => tokio::time::sleep(retry.failed(&Error::Api(root_cause(&error)))).await,
            }
        }
    }

    fn take(&self, node: Node) -> Arc<Node> {
        let version = |node: &Node| node.metadata.resource_version.as_ref()?.parse::<u128>().ok();
        let is_as_new =
            |known: &Arc<Node>| version(known).zip(version(&node)).is_some_and(|(known, it)| known >= it);
        let known = self.latest.borrow().clone();
        known.filter(is_as_new).unwrap_or_else(|| {
            let node = Arc::new(node);
            self.latest.send_replace(Some(node.clone()));
            node
        })
    }

    /// Makes a request that answers with the node, and records the answer.
    async fn call(&self, request: impl Future<Output = kube::Result<Node>>) -> Result<Arc<Node>, Error> {
        Ok(self.take(within(DEADLINE, request).await?))
    }

    async fn read(&self) -> Result<Arc<Node>, Error> {
        self.call(self.api.get(&self.name)).await
    }

    async fn known_or_read(&self) -> Result<Arc<Node>, Error> {
        let known = self.latest.borrow().clone();
        match known {
            Some(node) => Ok(node),
            None => self.read().await,
        }
    }

    async fn patch(&self, patch: Value) -> Result<Arc<Node>, Error> {
        self.call(self.api.patch(&self.name, &params(), &Patch::Merge(patch))).await
    }

    /// Sets an annotation, or removes it.
    pub(crate) async fn annotate(&self, key: &str, value: Option<&str>) -> Result<(), Error> {
        self.patch(serde_json::json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
    }

    async fn patch_status(&self, patch: Value) -> Result<Arc<Node>, Error> {
        self.call(self.api.patch_status(&self.name, &params(), &Patch::Strategic(patch))).await
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(AUTHOR.to_owned()), ..PatchParams::default() }
}
