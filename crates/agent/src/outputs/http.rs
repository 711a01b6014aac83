//! `/metrics`, `/healthz` and `/readyz`. Nothing here changes anything.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{connections, metrics};
use crate::{
    backend::{ForeignMetrics, Listen, ReadinessCheck},
    engine::EngineHandle,
    view::AgentInfo,
};

pub const ROUTES: [&str; 3] = ["/metrics", "/healthz", "/readyz"];

impl Listen {
    pub(crate) async fn bind(self) -> anyhow::Result<Option<TcpListener>> {
        let (Listen::Required(address) | Listen::IfFree(address)) = self else { return Ok(None) };
        match (TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}")), self)
        {
            (Err(cause), Listen::IfFree(_)) => {
                warn!("{cause:#}; no metrics are served, unless --listen names another address");
                Ok(None)
            }
            (bound, _) => bound.map(Some),
        }
    }
}

pub struct Site {
    pub agent: AgentInfo,
    pub engine: EngineHandle,
    /// With any of these, every unknown path serves the metrics too, as a Python program's server does.
    pub foreign_metrics: Vec<ForeignMetrics>,
    pub checks: Vec<ReadinessCheck>,
    pub stale_after: Duration,
}

pub async fn serve(listener: TcpListener, site: Arc<Site>) {
    site.agent.listen.iter().for_each(|address| info!("metrics are at http://{address}/metrics"));
    let [metrics, healthz, readyz] = ROUTES;
    let mut router =
        Router::new().route(metrics, get(scrape)).route(healthz, get(health)).route(readyz, get(readiness));
    if !site.foreign_metrics.is_empty() {
        router = router.fallback(get(scrape));
    }
    connections::serve(listener, None, router.with_state(site)).await;
}

async fn scrape(State(site): State<Arc<Site>>) -> Response {
    let mut registry = metrics::registry(&site.agent, &site.engine.latest().snapshot, &site.engine.counters);
    site.foreign_metrics.iter().for_each(|register| register(&mut registry));
    let mut text = String::new();
    match prometheus_text::encode(&mut text, &registry) {
        Ok(()) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn health(State(site): State<Arc<Site>>) -> (StatusCode, String) {
    liveness(site.engine.idle_for(), site.stale_after)
}

/// A blind source does not fail it: the agent replaces its own probe, and a restart would cure nothing.
pub fn liveness(idle_for: Duration, stale_after: Duration) -> (StatusCode, String) {
    if idle_for <= stale_after {
        return (StatusCode::OK, "ok\n".to_owned());
    }
    let (idle, limit) = (idle_for.as_secs(), stale_after.as_secs());
    (
        StatusCode::SERVICE_UNAVAILABLE,
        format!("polling loop stale: last iteration {idle}s ago, threshold {limit}s\n"),
    )
}

async fn readiness(State(site): State<Arc<Site>>) -> (StatusCode, String) {
    let snapshot = &site.engine.latest().snapshot;
    let starting = (!snapshot.has_first_verdict()).then(|| "starting".to_owned());
    match starting.or_else(|| site.checks.iter().find_map(|check| check(snapshot))) {
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_without_progress_is_not_alive() {
        let after = |seconds| liveness(Duration::from_secs(seconds), Duration::from_secs(45));
        assert_eq!(after(45), (StatusCode::OK, "ok\n".to_owned()));
        let stale = "polling loop stale: last iteration 46s ago, threshold 45s\n".to_owned();
        assert_eq!(after(46), (StatusCode::SERVICE_UNAVAILABLE, stale));
    }
}
