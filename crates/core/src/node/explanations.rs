//! Handles codes that several sources report as a bare number, while only one source's log line gives the
//! severity. The bare number waits a moment for that line, and counts only if none comes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Code, Cursor, EventDetail, Finding, Node, Now, Occurrence, PciAddress, Persistence, Sight, SourceName,
    Subject, Tick, ledger::Key,
};

/// The driver writes its line before it sends its event, so this covers only our own delay in reading.
const WAIT: Duration = Duration::from_secs(5);
/// A source that polls may report an occurrence this long after its log line.
const LAG_MAX: Duration = Duration::from_secs(60);

/// The log lines seen, and the bare numbers that wait for one. A reboot clears it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Explanations {
    /// When each device's latest line of each such code was written.
    lines: Vec<(PciAddress, Code, Tick)>,
    held: Vec<Held>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Held {
    source: SourceName,
    occurrence: Occurrence,
    /// When it happened, or None if its source does not know.
    at: Option<Tick>,
}

impl Explanations {
    fn has_line(&self, pci: Option<PciAddress>, code: &Code, at: Option<Tick>) -> bool {
        self.lines.iter().any(|(its_pci, its_code, written)| {
            (Some(*its_pci), its_code) == (pci, code) && at.is_none_or(|at| at.since(*written) <= LAG_MAX)
        })
    }

    fn holds(&self, source: &SourceName, pci: Option<PciAddress>, code: &Code) -> bool {
        self.held.iter().any(|Held { source: its, occurrence, .. }| {
            (its, occurrence.device.pci, &occurrence.claim.code) == (source, pci, code)
        })
    }
}

impl Node {
    pub(super) fn occur(
        &mut self,
        now: Now,
        source: &SourceName,
        occurrence: Occurrence,
    ) -> Vec<EventDetail> {
        let Some(key) = self.locate(source, &occurrence) else { return Vec::new() };
        if let Some(explainer) = self.explainer(&key.code)
            && let Some(pci) = occurrence.device.pci
        {
            let at = self.advance(now).earlier_by(occurrence.age).tick;
            let explanations = &mut self.state.explanations;
            if explainer != *source {
                if !explanations.holds(source, Some(pci), &key.code) {
                    explanations.held.push(Held { source: source.clone(), occurrence, at: Some(at) });
                }
                return self.settle_held(now);
            }
            explanations.lines.retain(|(its_pci, code, _)| (*its_pci, code) != (pci, &key.code));
            explanations.lines.push((pci, key.code.clone(), at));
        }
        self.apply(now, |ledger, cx| ledger.occur(cx, &key, occurrence.claim, occurrence.age))
    }

    /// Keeps a latched finding from counting if a log line explains it, or may still do so.
    pub(super) fn hold_latched(&mut self, source: &SourceName, findings: &[Finding]) {
        for Finding { subject, check, claim, .. } in
            findings.iter().filter(|finding| finding.persistence == Persistence::Latched)
        {
            let mut devices = self.state.inventory.devices().iter().map(|device| &device.info);
            let Some(device) = devices.find(|info| *subject == Subject::Device(info.id.clone())) else {
                continue;
            };
            let Some(explainer) = self.explainer(&claim.code) else { continue };
            let explanations = &mut self.state.explanations;
            let is_told = explanations.has_line(device.pci, &claim.code, None)
                || explanations.holds(source, device.pci, &claim.code);
            if !is_told && self.sources.get(&explainer) != Some(&Sight::Starting) {
                continue;
            }
            let (subject, check, code) = (subject.clone(), Some(check.clone()), claim.code.clone());
            let is_new = self.state.ledger.mark_counted(Key { subject, source: source.clone(), check, code });
            if is_new && !is_told {
                let (device, claim) = (device.clone(), claim.clone());
                let occurrence = Occurrence { device, claim, age: Duration::ZERO, cursor: Cursor(0) };
                explanations.held.push(Held { source: source.clone(), occurrence, at: None });
            }
        }
    }

    /// Drops the bare numbers whose line has come, and files those whose line will not.
    pub(super) fn settle_held(&mut self, now: Now) -> Vec<EventDetail> {
        let (tick, mut details) = (self.advance(now).tick, Vec::new());
        for held in std::mem::take(&mut self.state.explanations.held) {
            let Occurrence { device, claim, .. } = &held.occurrence;
            let age = held.at.map(|at| tick.since(at));
            let may_come = match self.explainer(&claim.code).and_then(|it| self.sources.get(&it)) {
                Some(Sight::Starting) => true,
                Some(Sight::Seeing) => age.is_some_and(|age| age < WAIT),
                Some(Sight::Blind { .. } | Sight::Paused) | None => false,
            };
            if self.state.explanations.has_line(device.pci, &claim.code, held.at) {
                self.unsaved = true;
            } else if may_come {
                self.state.explanations.held.push(held);
            } else if let Some(id) = self.state.inventory.resolve(device) {
                let (subject, code) = (Subject::Device(id), claim.code.clone());
                let key = Key { subject, source: held.source, check: None, code };
                let (claim, age) = (claim.clone(), age.unwrap_or_default());
                details.extend(self.apply(now, |ledger, cx| ledger.occur(cx, &key, claim, age)));
                self.unsaved = true;
            }
        }
        details
    }

    fn explainer(&self, code: &Code) -> Option<SourceName> {
        self.catalog.grade(code, None).explained_by
    }
}
