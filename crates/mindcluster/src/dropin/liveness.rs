//! The liveness endpoint of MindCluster's plugin: `GET /`, with or without TLS.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use axum::{Router, routing::get};
use chipmedic_agent::{
    backend::{Agent, Service},
    outputs::{connections, http},
    usage,
};
use futures_util::future::LocalBoxFuture;
use tokio::{net::TcpListener, task::spawn_local};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tracing::info;

use crate::flags::{Healthz, TlsFiles};

pub const ROUTE: &str = "/";

pub struct Liveness {
    pub flags: Healthz,
    /// None until it has connected.
    pub bound: Option<(TcpListener, Option<TlsAcceptor>)>,
}

impl Service for Liveness {
    fn connect(&mut self) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async {
            let Healthz { ip, port, tls } = &self.flags;
            let tls = tls.as_ref().map(acceptor).transpose().map_err(|cause| usage(format!("{cause:#}")))?;
            // The kubelet probes the pod's address, of either family.
            let every: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
            let ips = ip.map_or(every.to_vec(), |ip| vec![ip]);
            let addresses: Vec<SocketAddr> = ips.into_iter().map(|ip| (ip, *port).into()).collect();
            let bound = TcpListener::bind(&addresses[..]).await;
            let listener =
                bound.with_context(|| format!("-healthz-address: cannot listen on port {port}"))?;
            self.bound = Some((listener, tls));
            Ok(())
        })
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let Some((listener, tls)) = self.bound else { return Ok(()) };
        let (engine, stale_after) = (agent.engine.clone(), agent.stale_after);
        let answer = move || {
            let (status, text) = http::liveness(engine.idle_for(), stale_after);
            std::future::ready((status, text.trim_end().to_owned()))
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        listener.local_addr().iter().for_each(|address| info!("liveness is at {scheme}://{address}/"));
        spawn_local(connections::serve(listener, tls, Router::new().route(ROUTE, get(answer))));
        Ok(())
    }
}

fn acceptor(TlsFiles { certificate, key }: &TlsFiles) -> anyhow::Result<TlsAcceptor> {
    let named = |flag: &str, path: &Path| format!("-{flag} {}", path.display());
    let read = |flag, path| chipmedic_agent::files::text_at_start(path).with_context(|| named(flag, path));
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read("tls-cert-file", certificate)?.as_bytes())
        .collect::<Result<_, _>>()
        .with_context(|| named("tls-cert-file", certificate))?;
    anyhow::ensure!(
        !chain.is_empty(),
        "{}: it holds no PEM certificate",
        named("tls-cert-file", certificate)
    );
    let secret = PrivateKeyDer::from_pem_slice(read("tls-private-key-file", key)?.as_bytes())
        .with_context(|| named("tls-private-key-file", key))?;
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
