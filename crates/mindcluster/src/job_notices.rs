//! Tells jobs of their recoveries, and the engine whether that worked.

use std::{collections::BTreeSet, time::Duration};

use chipmedic_core::{Notice, NoticeId, Update};
use chipmedic_kubernetes::Retry;

use crate::{context::Context, jobs::deliver};

/// While a notice is open, another node or the scheduler may rewrite the job's ConfigMap.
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
            // A notice that was replaced while we waited for the API server is no longer true.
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
        let changed = publications.wait_for(|latest| ids(&latest.snapshot.recovery.notices) != ids(&notices));
        tokio::select! {
            Ok(_) = async { changed.await.map(drop) } => {}
            () = tokio::time::sleep(RECHECK_EVERY), if !notices.is_empty() => {}
            () = std::future::ready(()), if has_failed => {}
            else => return,
        }
    }
}
