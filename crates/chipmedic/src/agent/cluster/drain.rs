//! Tells a reboot who is still on the node, from pods that were read behind its cordon.

use chipmedic_core::{News, RecoveryId};
use chipmedic_kubernetes::{PodName, tenancy};
use tokio::time::sleep;

use super::Context;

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
        cx.engine.hear(News::Drain(RecoveryId::default(), Vec::new())).await;
    }
}

async fn follow(cx: &Context, id: RecoveryId, own_pod: Option<&PodName>) {
    let (mut census, mut told) = (cx.census(), None);
    while let Err(pause) = census.recount().await {
        sleep(pause).await;
    }
    loop {
        let pods = census.pods();
        let lodgers = tenancy::lodgers(&pods, own_pod);
        if pods.is_listed() && told.as_ref() != Some(&lodgers) {
            told = Some(lodgers.clone());
            cx.engine.hear(News::Drain(id, lodgers)).await;
        }
        census.changed().await;
    }
}
