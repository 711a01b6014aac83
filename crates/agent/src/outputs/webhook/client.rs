//! Makes one POST, on a connection of its own. It follows no redirect, and reads only the head of the answer.

use std::{error::Error, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    client::conn::http1,
    header, rt,
    service::Service,
};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    service::TowerToHyperService,
};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use tokio::time::timeout;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

use super::url::SecretUrl;

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const HEAD_BYTES_MAX: usize = 64 << 10;

type Answer = Result<Response<Incoming>, Box<dyn Error + Send + Sync>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    NoAnswer(String),
    #[error("the receiver answers {status}{}", if status.is_redirection() { ", and no redirect is followed" } else { "" })]
    Status { status: StatusCode, retry_after: Option<Duration> },
}

impl Failure {
    /// Whether the receiver objects to the request itself: to its URL, or to its body.
    pub fn is_refusal(&self) -> bool {
        let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        matches!(self, Self::Status { status, .. } if status.is_client_error() && !passing.contains(status))
    }
}

pub struct Client {
    pub url: SecretUrl,
    pub proxy: Option<Intercept>,
    tls: Arc<ClientConfig>,
}

impl Client {
    /// Reads the URL and the system's certificates, so it may block.
    pub fn load(url_file: &Path) -> anyhow::Result<Self> {
        let url = SecretUrl::read(url_file)?;
        let proxy = Matcher::from_env().intercept(&url.uri);
        let proxy_scheme = proxy.as_ref().and_then(|it| it.uri().scheme_str());
        ensure!(matches!(proxy_scheme, None | Some("http" | "https")), "a SOCKS proxy cannot be used");
        #[allow(deprecated, reason = "the Kubernetes client uses ring too, and one provider is enough")]
        let tls = ClientConfig::builder_with_provider(ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions()?;
        let tls = match url.is_https() || proxy_scheme == Some("https") {
            true => tls.with_native_roots().context("install ca-certificates, or set SSL_CERT_FILE")?,
            false => tls.with_root_certificates(RootCertStore::empty()),
        };
        Ok(Self { url, proxy, tls: tls.with_no_client_auth().into() })
    }

    pub async fn post(&self, json: Vec<u8>) -> Result<(), Failure> {
        let response = match timeout(ANSWER_WITHIN, self.request(json)).await {
            Ok(Ok(response)) => response,
            Ok(Err(cause)) => {
                let cause = format!("{:#}", anyhow::Error::from_boxed(cause));
                return Err(Failure::NoAnswer(self.url.redact(&cause)));
            }
            Err(_) => return Err(Failure::NoAnswer(format!("no answer within {ANSWER_WITHIN:?}"))),
        };
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok());
        let retry_after = retry_after.and_then(|it| wait_in(it, Timestamp::now()));
        let status = response.status();
        if status.is_success() { Ok(()) } else { Err(Failure::Status { status, retry_after }) }
    }

    async fn request(&self, json: Vec<u8>) -> Answer {
        let uri = &self.url.uri;
        let mut request = Request::post(uri.path_and_query().map_or("/", |it| it.as_str()))
            .header(header::HOST, uri.authority().map_or("", |it| it.as_str()))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, format!("chipmedic/{}", crate::VERSION))
            .body(Full::from(json))?;
        request.headers_mut().extend(self.url.authorization.clone().map(|it| (header::AUTHORIZATION, it)));

        // It resolves names on another thread, for which a stop does not wait.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let direct = HttpsConnector::from((tcp, self.tls.clone()));
        let mut first_hop = uri;
        if let Some(proxy) = &self.proxy {
            let password = proxy.basic_auth().cloned().map(|it| (header::PROXY_AUTHORIZATION, it));
            if self.url.is_https() {
                let tunnel =
                    Tunnel::new(proxy.uri().clone(), direct).with_headers(password.into_iter().collect());
                let connector = TowerToHyperService::new(HttpsConnector::from((tunnel, self.tls.clone())));
                return exchange(connector.call(uri.clone()).await?, request).await;
            }
            // Proxies commonly allow a tunnel only to port 443, so plain HTTP is handed to them whole.
            (first_hop, *request.uri_mut()) = (proxy.uri(), uri.clone());
            request.headers_mut().extend(password);
        }
        exchange(TowerToHyperService::new(direct).call(first_hop.clone()).await?, request).await
    }
}

async fn exchange(stream: impl rt::Read + rt::Write + Unpin, request: Request<Full<Bytes>>) -> Answer {
    let (mut sender, connection) =
        http1::Builder::new().max_buf_size(HEAD_BYTES_MAX).handshake(stream).await?;
    let mut response = std::pin::pin!(sender.send_request(request));
    // A connection that ends has handed over the response, or its error.
    Ok(tokio::select! {
        response = &mut response => response,
        _ = connection => response.await,
    }?)
}

/// `Retry-After` has seconds or a date.
fn wait_in(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let until_date =
        || DateTimeParser::new().parse_timestamp(retry_after).ok()?.duration_since(now).try_into().ok();
    retry_after.parse().ok().map(Duration::from_secs).or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_has_seconds_or_a_date() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let values = ["120", "Tue, 01 Jan 2030 00:01:30 GMT", "Mon, 31 Dec 2029 00:00:00 GMT", "-1", "soon"];
        let seconds = values.map(|it| wait_in(it, now).map(|it| it.as_secs()));
        assert_eq!(seconds, [Some(120), Some(90), None, None, None]);
    }
}
