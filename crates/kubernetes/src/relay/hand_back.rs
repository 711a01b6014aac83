//! Connects the plugin to the kubelet directly, for the time in which no agent runs.

use std::time::Duration;

use tokio::net::UnixStream;
use tracing::{info, warn};

use super::Sockets;
use crate::{Error, error::within, grpc::Connection, wire::plugin as wire};

const DEADLINE: Duration = Duration::from_secs(1);

/// Lasts until the plugin or the kubelet restarts, and returns whether a plugin answered. The kubelet must
/// have seen our own streams end, or it drops both.
pub async fn hand_back(sockets: &Sockets) -> bool {
    let mut has_answered = false;
    for resource in sockets.linked() {
        if UnixStream::connect(sockets.link(&resource)).await.is_err() {
            continue;
        }
        has_answered = true;
        let request = wire::RegisterRequest {
            version: wire::VERSION.to_owned(),
            endpoint: Sockets::endpoint(&resource),
            resource_name: resource.to_string(),
            options: None,
        };
        let call = async { Connection::open(&sockets.kubelet()).await?.call(wire::REGISTER, request).await };
        match within(DEADLINE, call).await {
            Ok(()) => info!("handed {resource} back to the kubelet"),
            Err(error) => warn!("cannot hand {resource} back to the kubelet: {error}"),
        }
    }
    has_answered
}

/// For an uninstall: the plugin's later registrations reach the kubelet too, until that restarts.
pub async fn hand_back_for_good(sockets: &Sockets) -> Result<(), Error> {
    if sockets.listener().symlink_metadata().is_err() {
        return Ok(());
    }
    let failed = |cause| Error::Listen { socket: sockets.announced(), cause };
    sockets.redirect_to_kubelet().map_err(failed)?;
    if !hand_back(sockets).await {
        sockets.announce().map_err(failed)?;
    }
    warn!("take KUBELET_SOCKET out of the device plugin's settings, or it is lost when the kubelet restarts");
    Ok(())
}
