//! The liveness endpoint of MindCluster's plugin: `GET /`, with or without TLS.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{Router, routing::get};
use chipmedic_mindcluster::flags::{Healthz, TlsFiles};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};
use tracing::{error, info};

use super::{
    doorman::{Doorman, Guest},
    engine::EngineHandle,
    http,
};
use crate::usage::usage;

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

pub struct Endpoint {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Endpoint {
    pub async fn bind(Healthz { ip, port, tls }: Healthz) -> anyhow::Result<Self> {
        let tls = tls.as_ref().map(acceptor).transpose().map_err(|cause| usage(format!("{cause:#}")))?;
        // The kubelet probes the pod's address, of either family.
        let every: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let ips = ip.map_or(every.to_vec(), |ip| vec![ip]);
        let addresses: Vec<SocketAddr> = ips.into_iter().map(|ip| (ip, port).into()).collect();
        let bound = TcpListener::bind(&addresses[..]).await;
        Ok(Self {
            listener: bound.with_context(|| format!("-healthz-address: cannot listen on port {port}"))?,
            tls,
        })
    }

    pub async fn serve(self, engine: EngineHandle, stale_after: Duration) {
        let answer = move || {
            let (status, text) = http::liveness(engine.idle_for(), stale_after);
            std::future::ready((status, text.trim_end().to_owned()))
        };
        let (router, Self { listener, tls }) = (Router::new().route("/", get(answer)), self);
        let scheme = if tls.is_some() { "https" } else { "http" };
        listener.local_addr().iter().for_each(|address| info!("liveness is at {scheme}://{address}/"));
        let listener = Doorman::new(listener);
        let outcome = match tls {
            Some(acceptor) => {
                axum::serve(TlsListener { listener, acceptor, handshakes: JoinSet::new() }, router).await
            }
            None => axum::serve(listener, router).await,
        };
        outcome.unwrap_or_else(|cause| error!("the liveness endpoint has stopped: {cause}"));
    }
}

fn acceptor(TlsFiles { certificate, key }: &TlsFiles) -> anyhow::Result<TlsAcceptor> {
    let named = |flag: &str, path: &Path| format!("-{flag} {}", path.display());
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| named("tls-cert-file", certificate))?;
    anyhow::ensure!(
        !chain.is_empty(),
        "{}: it holds no PEM certificate",
        named("tls-cert-file", certificate)
    );
    let secret = PrivateKeyDer::from_pem_file(key).with_context(|| named("tls-private-key-file", key))?;
    #[allow(deprecated, reason = "the Kubernetes client uses ring too, and a liveness probe holds no secret")]
    let provider = Arc::new(ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| {
            format!("{} does not go with its certificate", named("tls-private-key-file", key))
        })?;
    Ok(Arc::new(config).into())
}

/// Shakes hands side by side, so that a client that says nothing cannot fail the kubelet's probe.
struct TlsListener {
    listener: Doorman,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<Guest>, SocketAddr)>>,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<Guest>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.listener) => {
                    let handshake = timeout(HANDSHAKE_WITHIN, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => if let Ok(Some(connection)) = done {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        axum::serve::Listener::local_addr(&self.listener)
    }
}
