//! Tells a pod of a slip in its eviction policy as soon as it is on the node, long before a fault.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tokio::sync::watch;

use super::Context;
use crate::{
    events::{Draft, Kind, Lane, Outbox},
    names::reasons,
};

/// Each pod is told once of each slip in one run of the agent.
pub async fn report(cx: &Context, outbox: &watch::Sender<Outbox>) {
    let (mut pods, mut told) = (cx.node.pods.clone(), BTreeSet::new());
    loop {
        let (here, before) = (pods.borrow_and_update().clone(), std::mem::take(&mut told));
        for pod in here.iter().filter(|pod| pod.is_live()) {
            let Some(message) = pod.mistyped_policy() else { continue };
            let slip = (pod.uid.clone(), message.clone());
            if !before.contains(&slip) {
                let (pod, reason) =
                    (Some((pod.full_name(), pod.uid.clone())), reasons::BAD_POLICY.to_owned());
                let draft =
                    Draft { pod, serial: 0, time: Timestamp::now(), kind: Kind::Warning, reason, message };
                outbox.send_modify(|outbox| outbox.push(Lane::MildForPod, draft));
            }
            told.insert(slip);
        }
        if pods.changed().await.is_err() {
            return;
        }
    }
}
