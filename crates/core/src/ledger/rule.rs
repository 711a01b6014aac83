//! What the ledger's rules take and return.

use serde::{Deserialize, Serialize};

use crate::{
    Catalog, Check, Claim, Code, DeviceId, EndReason, Grade, Policy, Report, SourceName, Subject,
    fault::Entry, time::Moment,
};

/// The identity of a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    pub subject: Subject,
    pub source: SourceName,
    pub check: Option<Check>,
    pub code: Code,
}

impl Key {
    pub(super) fn of(subject: &Subject, report: &Report) -> Self {
        let (source, check, code) = (report.source.clone(), report.check.clone(), report.claim.code.clone());
        Self { subject: subject.clone(), source, check, code }
    }

    pub(super) fn names(&self, subject: &Subject, report: &Report) -> bool {
        self.subject == *subject
            && self.source == report.source
            && self.check == report.check
            && self.code == report.claim.code
    }
}

/// What every rule needs to know.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub now: Moment,
    pub booting: bool,
    pub catalog: &'a Catalog,
    pub policy: &'a Policy,
    /// Whether a reset is changing what the device reports.
    pub is_in_flux: &'a dyn Fn(&DeviceId) -> bool,
}

impl Context<'_> {
    pub(super) fn grade(&self, claim: &Claim) -> Grade {
        self.catalog.grade(&claim.code, claim.variant.as_ref())
    }
}

/// What it means that a source did not mention a code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Silence {
    Unknown,
    Absent,
    /// Absent, and the device reads as it would after a reset.
    AbsentAndClean,
}

pub(crate) enum Change {
    Raised(Entry),
    Regraded(Entry),
    Ended(Entry, EndReason),
}
