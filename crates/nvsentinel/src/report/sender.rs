//! Delivers the plan in order, and keeps trying.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chipmedic_agent::{
    engine::EngineHandle,
    store::{AfterDamage, Document},
};
use chipmedic_core::{Event, Publication, Sight, Tick};
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::{
    Outbox, Reporting,
    alert::Envelope,
    client::{Connection, SendError},
    marker, outage,
    outbox::{Receipt, Sent},
    plan::{Notice, Planner},
};
use crate::{
    metadata::Metadata,
    metrics::{Metrics, Occasion},
    wire::Action,
};

/// After a long outage only the newest of the history is sent, so that live faults do not wait.
const BACKLOG_MAX: usize = 500;
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(2);

pub const DOCUMENT: Document<Outbox> = Document::new("nvsentinel", AfterDamage::Forget);

pub struct Sender {
    reporting: Reporting,
    outbox: Outbox,
    engine: EngineHandle,
    metrics: Metrics,
    seeing_since: Option<Tick>,
}

impl Sender {
    pub fn new(reporting: Reporting, mut outbox: Outbox, engine: EngineHandle, metrics: Metrics) -> Self {
        let hang = outage::envelope(&reporting, outage::UNRESPONSIVE);
        if let Some(strategy) = reporting.marker.as_deref().and_then(marker::read)
            && outbox.on(&hang.topic).next().is_none()
        {
            let envelope = Envelope { strategy: strategy.unwrap_or(hang.strategy), ..hang };
            let code = outage::HANG_CODE.to_owned();
            outbox.sent.push(Sent {
                envelope,
                code,
                action: Action::RestartBm,
                faults: Vec::new(),
                receipt: Receipt::EarlierRun,
            });
        }
        let sender = Self { reporting, outbox, engine, metrics, seeing_since: None };
        sender.set_gauges(true);
        sender
    }

    /// Runs until the agent stops publishing.
    pub async fn run(mut self, metadata: watch::Receiver<Arc<Metadata>>) {
        let mut publications = self.engine.publications.clone();
        if self.outbox.cursor.is_none() {
            self.outbox.cursor = Some(publications.borrow().history_end);
            self.engine.save(&DOCUMENT, &self.outbox).await;
        }
        let mut retry = RETRY_MIN;
        let mut last_complaint: Option<Instant> = None;
        loop {
            let (publication, metadata) =
                (publications.borrow_and_update().clone(), metadata.borrow().clone());
            match self.step(&publication, &metadata).await {
                Ok(sent_something) => {
                    if last_complaint.take().is_some() && sent_something {
                        info!("the platform connector takes events again");
                    }
                    retry = RETRY_MIN;
                    if !sent_something && publications.changed().await.is_err() {
                        return;
                    }
                }
                Err(error) => {
                    if last_complaint.is_none_or(|at| at.elapsed() >= self.reporting.poll) {
                        last_complaint = Some(Instant::now());
                        self.metrics.send_skipped.inc_by(matches!(error, SendError::NoSocket).into());
                        warn!(
                            "events wait for the platform connector at {}: {error}",
                            self.reporting.socket.display()
                        );
                    }
                    let pause =
                        if matches!(error, SendError::Refused(_)) { self.reporting.poll } else { retry };
                    retry = (2 * retry).min(RETRY_MAX);
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }

    /// Sends at most one request, and says whether it did.
    async fn step(&mut self, publication: &Publication, metadata: &Metadata) -> Result<bool, SendError> {
        let reporting = self.reporting.clone();
        let planner = Planner { reporting: &reporting, metadata, snapshot: &publication.snapshot };
        let seeing_for = self.track_sight(planner.sight(), publication.snapshot.tick);
        if *planner.sight() == Sight::Starting {
            return Ok(false);
        }
        // The past goes first: recoveries remove the records that tell what was missed.
        if let Some(cursor) = self.outbox.cursor.filter(|cursor| *cursor < publication.history_end) {
            let history = self.engine.events_for_output(cursor, publication.history_end, BACKLOG_MAX).await;
            let history: Vec<Event> = history.into_iter().map(|(_, event)| event).collect();
            let missed = planner.missed(&self.outbox, &history);
            if !missed.is_empty() {
                match self.deliver(&planner, &missed).await {
                    Err(SendError::Refused(cause)) => {
                        warn!("the platform connector refused {} past faults: {cause}", missed.len())
                    }
                    outcome => outcome?,
                }
                self.outbox.cursor = Some(publication.history_end);
                self.engine.save(&DOCUMENT, &self.outbox).await;
                return Ok(true);
            }
            self.outbox.cursor = Some(publication.history_end);
        }
        let alerts = planner.alerts();
        self.outbox.adopt(&alerts);
        let notices = planner.next(&self.outbox, &alerts, seeing_for);
        if notices.is_empty() {
            return Ok(false);
        }
        self.deliver(&planner, &notices).await?;
        self.confirm(&notices).await;
        Ok(true)
    }

    fn track_sight(&mut self, sight: &Sight, now: Tick) -> Duration {
        self.seeing_since = (*sight == Sight::Seeing).then(|| self.seeing_since.unwrap_or(now));
        let polls_since = |since: Tick| outage::polls(&self.reporting, now.since(since)) + 1;
        let failures = if let Sight::Blind { since_tick, .. } = sight { polls_since(*since_tick) } else { 0 };
        self.metrics.observations(self.seeing_since.map_or(0, polls_since), failures);
        self.seeing_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    async fn deliver(&mut self, planner: &Planner<'_>, notices: &[Notice]) -> Result<(), SendError> {
        let start = Instant::now();
        let outcome = self.attempt(planner, notices).await;
        let occasion = match notices {
            [Notice::Fault(alert)] if alert.code == outage::HANG_CODE => Occasion::Unresponsive,
            [Notice::Fault(alert)] if alert.code == outage::CONNECTIVITY_CODE => Occasion::Connectivity,
            _ => Occasion::Health,
        };
        if !matches!(outcome, Err(SendError::NoSocket)) {
            self.metrics.attempt(occasion, start.elapsed(), outcome.is_ok());
        }
        outcome
    }

    async fn attempt(&mut self, planner: &Planner<'_>, notices: &[Notice]) -> Result<(), SendError> {
        let connection =
            Connection::open(&self.reporting.socket, self.reporting.token_path.as_deref()).await?;
        let known = self.outbox.sent.len();
        self.outbox.intend(notices);
        if self.outbox.sent.len() != known {
            self.engine.save(&DOCUMENT, &self.outbox).await;
        }
        let request = planner.request(notices, Timestamp::now());
        debug!("sending {} health events", request.events.len());
        connection.send(request).await
    }

    async fn confirm(&mut self, notices: &[Notice]) {
        self.set_gauges(false);
        let held_faults = !self.outbox.sent.is_empty();
        self.outbox.confirm(notices);
        self.metrics.active(outage::CONNECTIVITY, None, outage::CONNECTIVITY_CODE, false);
        self.set_gauges(true);
        if let ([notice], Some(path)) = (notices, &self.reporting.marker)
            && notice.envelope().topic.check_name == outage::UNRESPONSIVE
        {
            let outcome = match notice {
                Notice::Fault(alert) => marker::write(path, alert.envelope.strategy),
                _ => marker::remove(path),
            };
            if let Err(error) = outcome {
                warn!("cannot update {}: {error}", path.display());
            }
        }
        if held_faults {
            self.engine.save(&DOCUMENT, &self.outbox).await;
        }
    }

    fn set_gauges(&self, active: bool) {
        for Sent { envelope, code, .. } in self.outbox.delivered() {
            self.metrics.active(&envelope.topic.check_name, envelope.entities.first(), code, active);
        }
    }
}
