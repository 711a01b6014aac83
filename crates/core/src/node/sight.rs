//! Tracks which sources are blind.

use crate::{
    BlindCause, Event, EventDetail, Node, Now, Sight, SourceName,
    inventory::{Device, Listing},
    source::STATE_SOURCE,
};

impl Node {
    /// While the stored state may lack something, it counts as a blind source, and no device as healthy.
    pub fn doubt_state(&mut self, now: Now, cause: Option<String>) -> Vec<Event> {
        let source = SourceName::new(STATE_SOURCE);
        let details = match cause {
            Some(cause) => self.lose_sight(now, &source, BlindCause::Unreachable(cause)),
            None => {
                let details = self.regain_sight(now, &source);
                self.sources.remove(&source);
                details
            }
        };
        self.run_recovery(now, details)
    }

    pub(super) fn sees(&self, source: &SourceName) -> bool {
        self.sources.get(source) == Some(&Sight::Seeing)
    }

    pub(super) fn reads(&self, device: &Device) -> bool {
        device
            .listings
            .iter()
            .any(|(by, listing)| self.sees(by) && matches!(listing, Listing::Readable { .. }))
    }

    pub(super) fn blind_sources(&self) -> Vec<SourceName> {
        self.sources.keys().filter(|name| !self.sees(name)).cloned().collect()
    }

    pub(super) fn regain_sight(&mut self, now: Now, source: &SourceName) -> Vec<EventDetail> {
        let tick = self.advance(now).tick;
        match self.sources.insert(source.clone(), Sight::Seeing) {
            Some(Sight::Blind { cause, since_tick, .. }) => {
                vec![EventDetail::SeeingAgain {
                    source: source.clone(),
                    cause,
                    blind_for: tick.since(since_tick),
                }]
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn lose_sight(
        &mut self,
        now: Now,
        source: &SourceName,
        cause: BlindCause,
    ) -> Vec<EventDetail> {
        let moment = self.advance(now);
        // A stall keeps the debounce timers, or a slow source could never raise a fault.
        if !matches!(cause, BlindCause::Stalled { .. }) {
            self.state.ledger.interrupt(source);
            self.state.inventory.mark(source, &[], &Listing::Unknown);
        }
        if self.sees(source) && matches!(cause, BlindCause::Unreachable(_)) {
            self.went_away.insert(source.clone(), moment.tick);
        }
        if !matches!(cause, BlindCause::Stalled { .. } | BlindCause::Hung { .. }) {
            self.hangs.forget(source, &[]);
        }
        let sight = self.sources.entry(source.clone()).or_insert(Sight::Starting);
        let is_hang = |cause: &BlindCause| matches!(cause, BlindCause::Hung { .. });
        let is_new = match sight {
            // Each new probe of a hung driver stalls before it, too, is called hung.
            Sight::Blind { cause: earlier, .. }
                if is_hang(earlier) && matches!(cause, BlindCause::Stalled { .. }) =>
            {
                false
            }
            Sight::Blind { cause: earlier, .. } => {
                let earlier = std::mem::replace(earlier, cause.clone());
                is_hang(&cause) && !is_hang(&earlier)
            }
            _ => {
                *sight = Sight::Blind { cause: cause.clone(), since: moment.wall, since_tick: moment.tick };
                true
            }
        };
        if is_new { vec![EventDetail::Blind { source: source.clone(), cause }] } else { Vec::new() }
    }
}
