//! Joins the NVSentinel output to the engine and, under `compat`, to the probe.

use std::{path::PathBuf, sync::Arc, time::Duration};

use chipmedic_agent::{
    backend::{Agent, Service},
    sources::ProbeFilter,
    store::Store,
};
use chipmedic_core::{Catalog, Input, Statistic};
use chipmedic_nvidia::dcgm;
use tokio::{sync::watch, task::spawn_local};

use crate::{
    metadata::{Metadata, MetadataFile},
    report::{DOCUMENT, Outbox, Reporting, Sender},
    screen::Screen,
};

pub struct NvsentinelService {
    pub reporting: Reporting,
    pub metadata: Option<PathBuf>,
    /// Set only under `compat nvsentinel`.
    pub screen: Option<Screen>,
    pub outbox: Outbox,
}

impl Service for NvsentinelService {
    fn load(&mut self, store: &Store, _: &mut Catalog) -> anyhow::Result<()> {
        self.outbox = store.load(&DOCUMENT)?;
        Ok(())
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let (publisher, metadata) = watch::channel(Arc::default());
        if let Some(file) = self.metadata.map(MetadataFile::new) {
            publisher.send_replace(Arc::new(file.current().clone()));
            spawn_local(follow_metadata(file, publisher));
        }
        let metrics = self.screen.as_ref().map(|screen| screen.metrics.clone()).unwrap_or_default();
        let sender = Sender::new(self.reporting, self.outbox, agent.engine.clone(), metrics.clone());
        spawn_local(sender.run(metadata.clone()));
        if let Some((screen, probe)) = self.screen.zip(agent.probe(&dcgm::vocabulary::source())) {
            probe.filters.push(Box::new(CompatFilter { screen, metadata }));
            agent.foreign_metrics.push(Box::new(move |registry| metrics.register(registry)));
        }
        Ok(())
    }
}

async fn follow_metadata(mut file: MetadataFile, publisher: watch::Sender<Arc<Metadata>>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if file.refresh() {
            publisher.send_replace(Arc::new(file.current().clone()));
        }
    }
}

struct CompatFilter {
    screen: Screen,
    metadata: watch::Receiver<Arc<Metadata>>,
}

impl ProbeFilter for CompatFilter {
    fn admit(&self, input: Input) -> Option<Input> {
        self.screen.admit(input, &self.metadata.borrow())
    }

    fn statistic(&self, statistic: &Statistic) {
        self.screen.metrics.statistic(statistic);
    }

    fn look_took(&self, time: Duration) {
        self.screen.metrics.look_took(time);
    }

    fn hang(&self, operation: &str) {
        self.screen.metrics.hang(operation);
    }
}
