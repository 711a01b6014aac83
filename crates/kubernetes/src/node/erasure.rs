//! Takes everything of ours off the node, for an uninstall.

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{OwnNode, marks};
use crate::{Error, names::ANNOTATION_PREFIX};

/// The kubelet writes the node too, and may come between our read and our write.
const ATTEMPTS: usize = 5;

impl OwnNode {
    pub async fn erase(&self, condition_types: impl Iterator<Item = &str>) -> Result<(), Error> {
        // These go first, since only their annotations tell our cordon from a person's.
        for attempt in 1..=ATTEMPTS {
            let Some(patch) = marks::undoing(&*self.read().await?) else { break };
            match self.patch(patch).await {
                Err(error) if error.status() == Some(409) && attempt < ATTEMPTS => {}
                Err(error) => return Err(error),
                Ok(_) => break,
            }
        }
        let node = self.read().await?;
        let ours = node.annotations().keys().filter(|key| key.starts_with(ANNOTATION_PREFIX));
        let annotations: Map<String, Value> = ours.map(|key| (key.clone(), Value::Null)).collect();
        let conditions: Vec<Value> =
            condition_types.map(|kind| json!({"type": kind, "$patch": "delete"})).collect();
        let patch = json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
        self.patch_status(patch).await.map(drop)
    }
}
