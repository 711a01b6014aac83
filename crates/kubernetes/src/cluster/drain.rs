//! Tells a reboot who is still on the node, from pods that were read behind its cordon.

use chipmedic_core::{RecoveryId, Update};
use tokio::time::sleep;

use super::Context;
use crate::{PodName, allocations};

pub async fn tell(cx: &Context, own_pod: Option<PodName>) {
    let mut cordons = cx.marks.cordon.subscribe();
    loop {
        let cordon = *cordons.borrow_and_update();
        let follow = async {
            match cordon {
                Some(id) => follow(cx, id, own_pod.as_ref()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            change = cordons.changed() => if change.is_err() { return },
            () = follow => {}
        }
        // No reboot has this id, so it takes back what was said behind a cordon that has gone.
        cx.engine.update(Update::Drain(RecoveryId::default(), Vec::new())).await;
    }
}

async fn follow(cx: &Context, id: RecoveryId, own_pod: Option<&PodName>) {
    let (mut fresh_pods, mut told) = (cx.node.fresh_pods(), None);
    while let Err(pause) = fresh_pods.recount().await {
        sleep(pause).await;
    }
    loop {
        let pods = fresh_pods.pods();
        let pods_to_drain = allocations::pods_to_drain(&pods, own_pod);
        if pods.is_listed() && told.as_ref() != Some(&pods_to_drain) {
            told = Some(pods_to_drain.clone());
            cx.engine.update(Update::Drain(id, pods_to_drain)).await;
        }
        fresh_pods.changed().await;
    }
}
