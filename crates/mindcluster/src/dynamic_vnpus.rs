//! Joins the plugin's dynamic vNPUs to the agent: it stores their claims.

use chipmedic_ascend::hardware::AiCores;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Slicing,
    context::Context,
    plugin::cores::{self, Claims, Link, VnpuDriver},
};

/// In any other mode there is no link, and the future ends at once.
pub(crate) fn link<'a>(cx: &'a Context, driver: VnpuDriver) -> (Option<Link>, impl Future<Output = ()> + 'a) {
    let (store, to_store) = mpsc::channel(1);
    let is_on = cx.options.slicing == Slicing::DynamicVnpus;
    let link = is_on.then(|| Link { driver, claims: cx.recall().vnpu_claims, store });
    (link, async move {
        if is_on {
            tokio::join!(keep_claims(cx, to_store), warn_of_unknown_cores(cx));
        }
    })
}

async fn keep_claims(cx: &Context, mut to_store: mpsc::Receiver<(Claims, oneshot::Sender<()>)>) {
    while let Some((claims, reply)) = to_store.recv().await {
        cx.remember(|memory| memory.vnpu_claims = claims);
        cx.engine.save(&crate::DOCUMENT, &cx.recall()).await;
        let _ = reply.send(());
    }
}

async fn warn_of_unknown_cores(cx: &Context) {
    if cx.health_feed.clone().take().await.hardware.ai_cores == AiCores::Unknown {
        tracing::warn!("{} is not offered until the driver says how many a chip has", cores::RESOURCE);
    }
}
