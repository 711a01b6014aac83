//! The engine's queue, as other threads and tasks use it.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use chipmedic_core::{
    Annotation, Catalog, Code, Event, EventId, Incident, IncidentId, Input, MaintenanceOrder, OwnGrades,
    Publication, Refusal, Snapshot, SourceName, TestId, TestOrder, Update,
};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::error;

use super::Counters;
use crate::{
    store::{Document, IncidentQuery, StoreError},
    tasks::Tally,
    view::{CodeExplanation, EventView},
};

const STOP_WITHIN: Duration = Duration::from_secs(5);

/// What an operator can order for a device.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Isolate,
    Release,
    Reset,
}

pub(super) type History = Result<Vec<(EventId, Event)>, StoreError>;

pub(super) enum Command {
    Input(SourceName, Box<Input>),
    Update(Update),
    Tick,
    Events {
        after: EventId,
        until: EventId,
        limit: usize,
        reply: oneshot::Sender<History>,
    },
    Incidents(IncidentQuery, oneshot::Sender<Result<Vec<Incident>, StoreError>>),
    Annotate(IncidentId, Annotation),
    Save(String, serde_json::Value, oneshot::Sender<()>),
    Order {
        verb: Verb,
        device: String,
        reason: String,
        reply: oneshot::Sender<Result<Vec<EventView>, Refusal>>,
    },
    Test {
        devices: Vec<String>,
        order: TestOrder,
        reply: oneshot::Sender<Result<TestId, Refusal>>,
    },
    Maintain(MaintenanceOrder, oneshot::Sender<Vec<EventView>>),
    Grade(Code, oneshot::Sender<Result<CodeExplanation, String>>),
    /// Replaces the catalog, but keeps the operator's own grades.
    Regrade(Box<Catalog>),
    SetOwnGrades(OwnGrades),
    /// Answered once all that came before it is stored and published.
    Settle(oneshot::Sender<()>),
    /// Answered once the store is closed. No later command is handled.
    Stop(oneshot::Sender<()>),
}

/// All that a source or an output needs of the agent.
#[derive(Clone)]
pub struct EngineHandle {
    pub(super) commands: mpsc::Sender<Command>,
    pub publications: watch::Receiver<Arc<Publication>>,
    pub counters: Counters,
    /// The processes that have the driver open for evidence. The core does not know of them.
    pub(crate) driver_users: Tally,
    pub(super) last_progress: watch::Receiver<Instant>,
}

impl EngineHandle {
    pub async fn input(&self, source: &SourceName, input: Input) {
        let _ = self.commands.send(Command::Input(source.clone(), input.into())).await;
    }

    /// Breaks once the engine has stopped.
    pub(crate) fn input_blocking(&self, source: &SourceName, input: Input) -> ControlFlow<()> {
        let sent = self.commands.blocking_send(Command::Input(source.clone(), input.into()));
        sent.map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }

    pub async fn update(&self, update: Update) {
        let _ = self.commands.send(Command::Update(update)).await;
    }

    pub async fn tick(&self) {
        let _ = self.commands.send(Command::Tick).await;
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.ok()?;
        answer.await.ok()
    }

    /// The newest `limit` events after `after`, up to and including `until`, the oldest first.
    pub async fn events(&self, after: EventId, until: EventId, limit: usize) -> History {
        self.ask(|reply| Command::Events { after, until, limit, reply }).await.unwrap_or(Ok(Vec::new()))
    }

    /// As [`Self::events`], but logs an error and gives no events, so that the output can go on.
    pub async fn events_for_output(
        &self,
        after: EventId,
        until: EventId,
        limit: usize,
    ) -> Vec<(EventId, Event)> {
        self.events(after, until, limit).await.inspect_err(|cause| error!("{cause}")).unwrap_or_default()
    }

    /// The oldest first.
    pub async fn incidents(&self, query: IncidentQuery) -> Result<Vec<Incident>, StoreError> {
        self.ask(|reply| Command::Incidents(query, reply)).await.unwrap_or(Ok(Vec::new()))
    }

    /// The incident may have ended already.
    pub async fn annotate(&self, id: IncidentId, annotation: Annotation) {
        let _ = self.commands.send(Command::Annotate(id, annotation)).await;
    }

    /// Returns once the document is on disk, or the store has refused it.
    pub async fn save<T: serde::Serialize>(&self, document: &Document<T>, value: &T) {
        match serde_json::to_value(value) {
            Ok(value) => _ = self.ask(|reply| Command::Save(document.name.to_string(), value, reply)).await,
            Err(cause) => error!("cannot encode {}: {cause}", document.name),
        }
    }

    /// Returns once all that was sent before is stored and published.
    pub async fn settle(&self) {
        self.ask(Command::Settle).await;
    }

    pub async fn regrade(&self, catalog: Catalog) {
        let _ = self.commands.send(Command::Regrade(catalog.into())).await;
        self.settle().await;
    }

    pub async fn set_own_grades(&self, grades: OwnGrades) {
        let _ = self.commands.send(Command::SetOwnGrades(grades)).await;
        self.settle().await;
    }

    pub async fn order(
        &self,
        verb: Verb,
        device: String,
        reason: String,
    ) -> Option<Result<Vec<EventView>, Refusal>> {
        self.ask(|reply| Command::Order { verb, device, reason, reply }).await
    }

    /// Returns once the snapshot has the test, unless it has ended at once.
    pub(crate) async fn test(
        &self,
        devices: Vec<String>,
        order: TestOrder,
    ) -> Option<Result<TestId, Refusal>> {
        self.ask(|reply| Command::Test { devices, order, reply }).await
    }

    /// Returns the events that it caused, or None if the agent is stopping.
    pub async fn maintain(&self, order: MaintenanceOrder) -> Option<Vec<EventView>> {
        self.ask(|reply| Command::Maintain(order, reply)).await
    }

    /// Waits for such a snapshot. Once the engine has stopped, it waits for ever.
    pub async fn until(&self, holds: impl Fn(&Snapshot) -> bool) {
        let mut publications = self.publications.clone();
        if publications.has_changed().is_err()
            || publications.wait_for(|it| holds(&it.snapshot)).await.is_err()
        {
            std::future::pending().await
        }
    }

    pub async fn grade(&self, code: Code) -> Option<Result<CodeExplanation, String>> {
        self.ask(|reply| Command::Grade(code, reply)).await
    }

    pub async fn stop(&self) {
        let _ = tokio::time::timeout(STOP_WITHIN, self.ask(Command::Stop)).await;
    }

    pub fn latest(&self) -> Arc<Publication> {
        self.publications.borrow().clone()
    }

    pub fn idle_for(&self) -> Duration {
        self.last_progress.borrow().elapsed()
    }
}
