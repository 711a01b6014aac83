//! Tells a reboot who is still on the node, from pods that were read behind its cordon. Without a cordon it
//! tells who would have to leave, so that no drain begins against a pod's eviction policy.

use chipmedic_core::{RecoveryId, Update};
use tokio::time::sleep;

use super::Context;
use crate::{PodName, allocations};

pub async fn tell(cx: &Context, own_pod: Option<PodName>) {
    let mut cordons = cx.marks.cordon.subscribe();
    loop {
        let cordon = *cordons.borrow_and_update();
        tokio::select! {
            biased;
            change = cordons.changed() => if change.is_err() { return },
            () = follow(cx, cordon, own_pod.as_ref()) => {}
        }
        // This takes back at once what was said behind a cordon that has gone.
        let pods_to_drain = allocations::pods_to_drain(&cx.node.pods.borrow(), own_pod.as_ref());
        cx.engine.update(Update::Drain(RecoveryId::default(), pods_to_drain)).await;
    }
}

async fn follow(cx: &Context, cordon: Option<RecoveryId>, own_pod: Option<&PodName>) {
    let (mut fresh_pods, mut told) = (cx.node.fresh_pods(), None);
    while cordon.is_some()
        && let Err(pause) = fresh_pods.recount().await
    {
        sleep(pause).await;
    }
    loop {
        let pods = fresh_pods.pods();
        let pods_to_drain = allocations::pods_to_drain(&pods, own_pod);
        if pods.is_listed() && told.as_ref() != Some(&pods_to_drain) {
            told = Some(pods_to_drain.clone());
            cx.engine.update(Update::Drain(cordon.unwrap_or_default(), pods_to_drain)).await;
        }
        fresh_pods.changed().await;
    }
}
