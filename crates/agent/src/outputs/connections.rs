//! Serves HTTP within limits. Anyone may reach the port, and the agent needs its descriptors and memory for
//! the devices.

use std::{collections::VecDeque, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, spawn_local, yield_now},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

/// Beyond this the oldest is closed, so that idle clients cannot fail the kubelet's probe.
const CONNECTIONS_MAX: usize = 128;
/// The time for a connection's handshake, its one request and the answer.
const LIFETIME_MAX: Duration = Duration::from_secs(30);
const HEAD_BYTES_MAX: usize = 64 << 10;

pub async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() == CONNECTIONS_MAX {
            open.pop_front().iter().for_each(JoinHandle::abort);
        }
        let (tls, router) = (tls.clone(), router.clone());
        open.push_back(spawn_local(timeout(LIFETIME_MAX, async move {
            match tls {
                Some(tls) => answer(tls.accept(stream).await.ok()?, router).await,
                None => answer(stream, router).await,
            }
        })));
        // Without this, a burst of connections would push each other out before any is served.
        yield_now().await;
    }
}

/// Errors are not logged, since any client could fill the log with them.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> Option<()> {
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(HEAD_BYTES_MAX);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.ok()
}
