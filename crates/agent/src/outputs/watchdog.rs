//! Tells systemd that the agent has its first verdict, and what `/healthz` says.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::{task::spawn_blocking, time::sleep};
use tracing::{error, warn};

use super::http;
use crate::{engine::EngineHandle, environment::Variable};

pub async fn serve(engine: EngineHandle, stale_after: Duration) {
    if Variable::NotifySocket.get().is_none() {
        return;
    }
    let mut publications = engine.publications.clone();
    if publications.wait_for(|latest| latest.snapshot.has_first_verdict()).await.is_err() {
        return;
    }
    notify(NotifyState::Ready).await;
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        match http::liveness(engine.idle_for(), stale_after) {
            (status, _) if status.is_success() => notify(NotifyState::Watchdog).await,
            // The engine may be stuck writing to the log, so this line is logged on another thread.
            (_, cause) => {
                _ = spawn_blocking(move || error!("systemd's watchdog is not fed: {}", cause.trim())).await
            }
        }
        sleep((limit / 4).max(Duration::from_millis(10))).await;
    }
}

/// A send blocks while systemd's queue is full.
async fn notify(state: NotifyState<'static>) {
    if let Ok(Err(cause)) = spawn_blocking(move || sd_notify::notify(&[state])).await {
        warn!("cannot notify systemd: {cause}");
    }
}
