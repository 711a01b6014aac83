//! The handle of a probe: its description of the hardware, and the way to stop it for a while.

use std::sync::Arc;

use chipmedic_core::SourceName;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_local,
};
use tracing::error;

#[derive(Clone)]
pub struct ProbeHandle {
    pub source: SourceName,
    /// What this source's probes last said of the hardware, as JSON.
    pub description: watch::Sender<Option<String>>,
    pub(super) stops: mpsc::UnboundedSender<StopRequest>,
}

impl ProbeHandle {
    /// Follows the description as a `T`. It holds the stored one from the start.
    pub fn hardware<T: DeserializeOwned + 'static>(&self) -> watch::Receiver<Option<Arc<T>>> {
        let (source, mut descriptions) = (self.source.clone(), self.description.subscribe());
        let read = move |json: &Option<String>| {
            let hardware = serde_json::from_str(json.as_deref()?).map(Arc::new);
            hardware
                .inspect_err(|cause| error!("cannot read {source}'s description of the hardware: {cause}"))
                .ok()
        };
        let (publisher, hardware) = watch::channel(read(&descriptions.borrow_and_update()));
        spawn_local(async move {
            while descriptions.changed().await.is_ok() {
                read(&descriptions.borrow_and_update()).map(|it| publisher.send_replace(Some(it)));
            }
        });
        hardware
    }
}

/// Asks that a probe be stopped until further notice. Its source is not blind for that.
pub(super) struct StopRequest {
    /// Receives whether the process is gone. Either way, its messages are no longer read.
    stopped: oneshot::Sender<bool>,
    resume: oneshot::Receiver<()>,
}

impl StopRequest {
    /// Answers the request, and returns when the probe may start again.
    pub async fn grant(self, is_gone: bool) {
        let _ = self.stopped.send(is_gone);
        let _ = self.resume.await;
    }
}

/// The probes stay stopped while this lives.
pub struct Pause {
    pub has_stuck_probe: bool,
    _resumers: Vec<oneshot::Sender<()>>,
}

/// Asks every probe to stop before it returns, so that two callers never wait for each other. The future
/// ends once all have stopped.
pub fn pause(probes: &[ProbeHandle]) -> impl Future<Output = Pause> + use<> {
    let ask = |probe: &ProbeHandle| {
        let ((stopped, answer), (resumer, resume)) = (oneshot::channel(), oneshot::channel());
        let _ = probe.stops.send(StopRequest { stopped, resume });
        (answer, resumer)
    };
    let (answers, resumers): (Vec<_>, _) = probes.iter().map(ask).unzip();
    async move {
        let mut pause = Pause { has_stuck_probe: false, _resumers: resumers };
        for answer in answers {
            pause.has_stuck_probe |= answer.await == Ok(false);
        }
        pause
    }
}
