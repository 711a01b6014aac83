//! Stores each message, and then posts it until the receiver has accepted it.

use std::{path::PathBuf, time::Duration};

use chipmedic_core::{IncidentId, Publication};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use serde::Serialize;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::{
    backlog::{Backlog, Content, Message},
    client::{Client, Failure},
    news::{Progress, Watcher},
    settings::{DOCUMENT, Memory},
    text::Writer,
};
use crate::{
    Clock,
    engine::{EngineHandle, series},
    outputs::metrics::register,
    store::{IncidentQuery, StoreError},
    view::IncidentView,
};

/// Slack takes one message a second.
const GAP: Duration = Duration::from_secs(1);
/// After a burst that covers all of a node's devices, one message goes out in each `PACE`.
const BURST: u32 = 20;
const PACE: Duration = Duration::from_secs(60);
const BACKOFF_MAX: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A later message is tried once the first has been refused this often.
const REFUSALS_MAX: usize = 3;
/// With nothing to send the settings are still read, so that a missing file shows before an incident needs it.
const CHECK_EVERY: Duration = Duration::from_secs(5 * 60);

/// Programs rely on this JSON. Mattermost gives a meaning to `type`, `channel` and `priority`, so avoid those.
#[derive(Serialize)]
struct Body<'a> {
    schema: u32,
    id: &'a str,
    event: &'static str,
    time: Timestamp,
    node: &'a str,
    text: String,
    needs_person: bool,
    left_out: u64,
    incident: Option<IncidentView>,
}

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    failing: Gauge,
    backlog: Gauge,
    delivered: Counter,
    left_out: Counter,
}

impl Metrics {
    pub fn register(&self, root: &mut Registry) {
        let registry = root.sub_registry_with_prefix("chipmedic");
        register(registry, &series::WEBHOOK_FAILING, &self.failing);
        register(registry, &series::WEBHOOK_BACKLOG, &self.backlog);
        register(registry, &series::WEBHOOK_DELIVERED, &self.delivered);
        register(registry, &series::WEBHOOK_LEFT_OUT, &self.left_out);
    }
}

/// When the next attempt may be made. Its times are uptimes.
#[derive(Default)]
struct Schedule {
    not_before: Duration,
    /// When the messages so far would have been sent, had each waited for `PACE`.
    paced_until: Duration,
    backoff: Duration,
    check_at: Duration,
}

impl Schedule {
    fn is_due(&self, now: Duration, has_messages: bool) -> bool {
        now >= self.not_before && (has_messages || now >= self.check_at)
    }

    fn delivered(&mut self, now: Duration) {
        self.paced_until = self.paced_until.max(now) + PACE;
        self.not_before = (now + GAP).max(self.paced_until.saturating_sub(PACE * (BURST - 1)));
    }

    fn succeeded(&mut self, now: Duration) {
        (self.backoff, self.check_at) = (Duration::ZERO, now + CHECK_EVERY);
    }

    fn failed(&mut self, now: Duration, retry_after: Duration) {
        self.backoff = (self.backoff * 2).clamp(GAP * 2, BACKOFF_MAX);
        // Nodes that have failed together should not return together.
        let jitter = (self.backoff / 4).mul_f64(f64::from(now.subsec_micros() % 1000) / 1000.0);
        let wait = self.backoff.max(retry_after.min(RETRY_AFTER_MAX)) + jitter;
        (self.not_before, self.check_at) = (self.not_before.max(now + wait), now);
    }
}

pub struct Sender {
    pub url_file: PathBuf,
    pub writer: Writer,
    pub engine: EngineHandle,
    pub clock: Clock,
    pub metrics: Metrics,
}

/// What the sender knows only while it runs.
#[derive(Default)]
struct Attempts {
    schedule: Schedule,
    /// How often the first message has been refused.
    refusals: usize,
    /// The last that was logged.
    error: Option<String>,
}

impl Sender {
    /// Each tick brings a publication, so nothing here needs a timer.
    pub async fn run(self, mut stored: Option<Memory>, started: Timestamp) {
        let (mut watcher, mut attempts, mut memory) =
            (Watcher::default(), Attempts::default(), stored.clone());
        let (mut publications, mut is_unreadable) = (self.engine.publications.clone(), false);
        while publications.changed().await.is_ok() {
            let latest = publications.borrow_and_update().clone();
            let outcome = self.collect(&mut memory, &mut watcher, &latest, started).await;
            if let Some(cause) = outcome.as_ref().err().filter(|_| !is_unreadable) {
                warn!("the webhook cannot read the incidents: {cause}");
            }
            is_unreadable = outcome.is_err();
            self.save(&memory, &mut stored).await;
            if let Some(Memory { backlog, .. }) = &mut memory
                && attempts.schedule.is_due(self.clock.uptime(), !backlog.0.is_empty())
            {
                let outcome = self.deliver(backlog, &mut attempts).await;
                self.save(&memory, &mut stored).await;
                self.note(outcome, &mut attempts);
            }
        }
    }

    async fn save(&self, memory: &Option<Memory>, stored: &mut Option<Memory>) {
        if memory != stored {
            self.engine.save(&DOCUMENT, memory).await;
            stored.clone_from(memory);
        }
        let length = memory.as_ref().map_or(0, |it| it.backlog.0.len());
        self.metrics.backlog.set(length.try_into().unwrap_or(i64::MAX));
    }

    async fn collect(
        &self,
        memory: &mut Option<Memory>,
        watcher: &mut Watcher,
        latest: &Publication,
        started: Timestamp,
    ) -> Result<(), StoreError> {
        let Memory { progress, backlog } = match memory {
            Some(memory) => memory,
            None => {
                let progress = Progress::starting_at(started, &self.engine).await?;
                memory.insert(Memory { progress, backlog: Backlog::default() })
            }
        };
        let (node, time) = (&self.writer.agent.node, Timestamp::now());
        for news in watcher.news(progress, latest, &self.engine, self.clock.uptime()).await? {
            let Some(view) = IncidentView::of(&news.incident, node, time) else { continue };
            let text = self.writer.of_news(&news, &view, &latest.snapshot);
            let (incident, stage, needs_person) = (view.id, news.stage, news.needs_person);
            // The time tells apart two incidents that have one number, as after the state was deleted.
            let id = format!("{node}/{incident}/{}/{}", view.began.as_second(), stage.as_str());
            let content = Content::News { incident, stage, needs_person, text };
            self.metrics.left_out.inc_by(backlog.push(Message { id, time, content }));
        }
        Ok(())
    }

    /// A wrong URL gets the same 4xx as a body that the receiver will never take. So the first message is given up
    /// only if it is refused both before and after a later one is accepted.
    async fn deliver(&self, backlog: &mut Backlog, attempts: &mut Attempts) -> Result<(), Failure> {
        let file = self.url_file.clone();
        let loaded = spawn_blocking(move || Client::load(&file)).await.unwrap_or_else(|it| Err(it.into()));
        let client = loaded.map_err(|cause| Failure::NoAnswer(format!("{cause:#}")))?;
        let refusal = match self.post(&client, backlog, 0, &mut attempts.schedule).await {
            Err(failure) if failure.is_refusal() => failure,
            outcome => return outcome,
        };
        attempts.refusals += 1;
        let later = backlog.0.len().saturating_sub(1);
        let turn = attempts.refusals.checked_sub(REFUSALS_MAX).and_then(|it| it.checked_rem(later));
        self.post(&client, backlog, 1 + turn.ok_or(refusal)?, &mut attempts.schedule).await?;
        match self.post(&client, backlog, 0, &mut attempts.schedule).await {
            Err(failure) if failure.is_refusal() => {
                let id = backlog.0.front().map_or("", |it| &it.id);
                warn!("the webhook leaves out {id}: {failure}, though it accepts other messages");
                backlog.leave_out(0);
                self.metrics.left_out.inc();
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Takes the message off the backlog if it is accepted.
    async fn post(
        &self,
        client: &Client,
        backlog: &mut Backlog,
        place: usize,
        schedule: &mut Schedule,
    ) -> Result<(), Failure> {
        let Some(Message { id, time, content }) = backlog.0.get(place) else { return Ok(()) };
        let (event, text, needs_person, left_out, incident) = match content {
            Content::News { incident, stage, needs_person, text } => {
                (stage.as_str(), text.clone(), *needs_person, 0, self.view(*incident).await)
            }
            Content::LeftOut(count) => ("left-out", self.writer.of_left_out(*count), false, *count, None),
        };
        // This waits for ever once the engine has stopped, which gives no incident and records no delivery.
        self.engine.until(|_| true).await;
        let node = &self.writer.agent.node;
        let body = Body { schema: 1, id, event, time: *time, node, text, needs_person, left_out, incident };
        client.post(serde_json::to_vec(&body).map_err(|it| Failure::NoAnswer(it.to_string()))?).await?;
        backlog.0.remove(place);
        schedule.delivered(self.clock.uptime());
        self.metrics.delivered.inc();
        Ok(())
    }

    /// None if the history has lost the incident. The text is worth sending even then.
    async fn view(&self, id: IncidentId) -> Option<IncidentView> {
        let incidents = self.engine.incidents(IncidentQuery { from: id, since: None }).await.ok()?;
        IncidentView::of(
            incidents.first().filter(|it| it.id == id)?,
            &self.writer.agent.node,
            Timestamp::now(),
        )
    }

    fn note(&self, outcome: Result<(), Failure>, attempts: &mut Attempts) {
        let (now, error) = (self.clock.uptime(), outcome.as_ref().err().map(ToString::to_string));
        match outcome {
            Ok(()) => {
                attempts.schedule.succeeded(now);
                attempts.refusals = 0;
            }
            Err(Failure::Status { retry_after: Some(wait), .. }) => attempts.schedule.failed(now, wait),
            Err(_) => attempts.schedule.failed(now, Duration::ZERO),
        }
        match &error {
            _ if error == attempts.error => {}
            Some(cause) => warn!("the webhook fails: {cause}; will keep trying"),
            None => info!("the webhook works again"),
        }
        self.metrics.failing.set(error.is_some().into());
        attempts.error = error;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_of_attempts(until: u64, mut attempt: impl FnMut(&mut Schedule, Duration)) -> Vec<u64> {
        let mut schedule = Schedule::default();
        let mut is_made = |now| schedule.is_due(now, true).then(|| attempt(&mut schedule, now)).is_some();
        (0..until).filter(|second| is_made(Duration::from_secs(*second))).collect()
    }

    #[test]
    fn after_a_burst_one_message_goes_out_each_minute() {
        let expected: Vec<u64> = (0..20).chain([60, 120, 180]).collect();
        assert_eq!(seconds_of_attempts(200, Schedule::delivered), expected);
    }

    #[test]
    fn the_wait_doubles_up_to_five_minutes_and_retry_after_counts_up_to_an_hour() {
        let failing = |wait| move |schedule: &mut Schedule, now| schedule.failed(now, wait);
        assert_eq!(
            seconds_of_attempts(1200, failing(Duration::ZERO)),
            [0, 2, 6, 14, 30, 62, 126, 254, 510, 810, 1110]
        );
        assert_eq!(seconds_of_attempts(8000, failing(Duration::MAX)), [0, 3600, 7200]);
    }
}
