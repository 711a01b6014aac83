//! Joins the webhook to the agent.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use chipmedic_core::Catalog;
use jiff::Timestamp;
use tokio::task::spawn_local;

use super::{
    client::Client,
    sender::{Metrics, Sender},
    settings::{DOCUMENT, Memory, WebhookSection},
    text::Writer,
};
use crate::{
    backend::{Agent, Examination, Findings, Service, Topic},
    store::Store,
};

pub struct WebhookService {
    /// None if the webhook is off.
    url_file: Option<PathBuf>,
    is_in_cluster: bool,
    started: Timestamp,
    memory: Option<Memory>,
}

impl WebhookService {
    /// It is needed without a section too, to forget how far an earlier run had got.
    pub fn new(section: Option<WebhookSection>, is_in_cluster: bool) -> Self {
        Self {
            url_file: section.map(|it| it.url_file),
            is_in_cluster,
            started: Timestamp::now(),
            memory: None,
        }
    }
}

impl Service for WebhookService {
    fn load(&mut self, store: &Store, _: &mut Catalog) -> anyhow::Result<()> {
        self.memory = store.load(&DOCUMENT)?;
        Ok(())
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let engine = agent.engine.clone();
        let Some(url_file) = self.url_file else {
            // Else turning it on again would send all that has happened in between.
            if self.memory.is_some() {
                spawn_local(async move { engine.save(&DOCUMENT, &None).await });
            }
            return Ok(());
        };
        let (metrics, clock) = (Metrics::default(), agent.host.clock);
        let shown = metrics.clone();
        agent.foreign_metrics.push(Box::new(move |registry| shown.register(registry)));
        let writer = Writer { agent: agent.info.clone(), is_in_cluster: self.is_in_cluster };
        spawn_local(Sender { url_file, writer, engine, clock, metrics }.run(self.memory, self.started));
        Ok(())
    }

    fn doctor(&self, _: &Examination, findings: &mut Findings) {
        let Some(path) = &self.url_file else { return };
        let client = match Client::load(path) {
            Ok(client) => client,
            Err(cause) => {
                let fix = "correct it; the agent reads the URL and the certificates again by itself";
                return findings.fail(Topic::Webhook, format!("{cause:#}"), fix);
            }
        };
        let (file, way) =
            (path.display(), if client.proxy.is_some() { "with a proxy" } else { "without a proxy" });
        findings.ok(Topic::Webhook, format!("{file} holds a URL to be used {way}; it was not tried"));
        if !client.url.is_https() {
            let message = "it is plain HTTP, so the network sees the URL and the names of jobs";
            findings.warn(Topic::Webhook, message, "use https://, unless the receiver is on this node");
        }
        if path.metadata().is_ok_and(|it| it.permissions().mode() & 0o004 != 0) {
            findings.warn(Topic::Webhook, format!("every user may read {file}"), "give it the mode 600");
        }
    }
}
