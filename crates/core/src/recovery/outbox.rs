//! The notices to jobs. A notice outlives its recovery until it is delivered.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobName, Notice, NoticeId, Progress, RecoveryId, Tick};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Posted {
    pub notice: Notice,
    pub delivered: Option<Tick>,
    /// This notice or an earlier one of its recovery has been delivered.
    is_opened: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outbox {
    last: NoticeId,
    posted: Vec<Posted>,
}

impl Posted {
    pub fn is_open(&self) -> bool {
        self.notice.progress == Progress::Unrecovered
    }
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.posted.is_empty()
    }

    pub fn of(&self, recovery: RecoveryId) -> Option<&Posted> {
        self.posted.iter().find(|posted| posted.notice.recovery == recovery)
    }

    /// A job hears of one recovery at a time.
    pub fn is_free(&self, job: &JobName) -> bool {
        self.posted.iter().all(|posted| posted.notice.job != *job)
    }

    /// Replaces the recovery's earlier notice, and fills in `id` and `opens`.
    pub fn post(&mut self, mut notice: Notice) {
        notice.id = self.last.increment();
        let is_opened = self.of(notice.recovery).is_some_and(|earlier| earlier.is_opened);
        notice.opens = notice.progress == Progress::Unrecovered && !is_opened;
        self.posted.retain(|posted| posted.notice.recovery != notice.recovery);
        self.posted.push(Posted { notice, delivered: None, is_opened });
    }

    /// Records the delivery, and returns whether it was still awaited.
    pub fn delivered(&mut self, id: NoticeId, now: Tick) -> bool {
        let awaited = self.posted.iter_mut().find(|it| it.notice.id == id && it.delivered.is_none());
        let Some(posted) = awaited else { return false };
        (posted.delivered, posted.is_opened, posted.notice.opens) = (Some(now), true, false);
        true
    }

    pub fn withdraw(&mut self, id: NoticeId) -> Option<RecoveryId> {
        self.posted
            .extract_if(.., |posted| posted.notice.id == id)
            .next()
            .map(|posted| posted.notice.recovery)
    }

    /// Forgets the endings that launchers have had time to read, and says whether there were any.
    pub fn expire(&mut self, now: Tick, reading_time: Duration) -> bool {
        let is_read =
            |it: &mut Posted| !it.is_open() && it.delivered.is_some_and(|at| now >= at.plus(reading_time));
        self.posted.extract_if(.., is_read).count() > 0
    }

    /// Others may have changed what the jobs see while the agent was away.
    pub fn doubt_deliveries(&mut self) {
        self.posted.iter_mut().filter(|posted| posted.is_open()).for_each(|posted| posted.delivered = None);
    }

    pub fn standing(&self) -> impl Iterator<Item = &Notice> {
        let standing = self.posted.iter().filter(|posted| posted.is_open() || posted.delivered.is_none());
        standing.map(|posted| &posted.notice)
    }
}
