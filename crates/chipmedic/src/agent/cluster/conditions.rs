//! The snapshot as node conditions. Pure.

use std::time::Duration;

use chipmedic_core::{Care, DeviceKind, DeviceState, DeviceView, Sight, Snapshot, Tick, printable};
use chipmedic_kubernetes::node::conditions::{Condition, Conditions, Urgency};

use super::wording::{self, Weight};
use crate::view;

const FAULTY: &str = "AcceleratorFaulty";
const DEGRADED: &str = "AcceleratorDegraded";
const REPAIRING: &str = "AcceleratorRepairing";
const UNMONITORED: &str = "AcceleratorUnmonitored";
pub const KINDS: [&str; 4] = [FAULTY, DEGRADED, REPAIRING, UNMONITORED];
/// Longer than a probe takes to be replaced, or a host engine to restart.
const BLIND_GRACE: Duration = Duration::from_secs(60);

/// A reason and a message.
type Problem = Option<(&'static str, String)>;

/// Removes them all.
pub fn none() -> Conditions {
    KINDS.map(|kind| (kind, None)).into()
}

/// Whether something is blind, but not yet for long enough to say so.
pub fn is_in_grace(judged: &Conditions) -> bool {
    !judged.contains_key(UNMONITORED)
}

#[derive(Default)]
pub struct Judge {
    blind_since: Option<Tick>,
}

impl Judge {
    /// One that cannot be judged yet is left out, and so stays as an earlier run wrote it.
    pub fn conditions(&mut self, snapshot: &Snapshot) -> Conditions {
        let blindness = blindness(snapshot);
        self.blind_since = blindness.as_ref().map(|_| self.blind_since.unwrap_or(snapshot.tick));
        let is_in_grace = self.blind_since.is_some_and(|since| snapshot.tick.since(since) < BLIND_GRACE);
        let faults = |weight, reason| {
            let all = snapshot.faults().filter(|fault| wording::weight(fault) == weight);
            joined(reason, all.map(wording::summary))
        };
        let all = [
            (
                FAULTY,
                faults(Weight::Withdraws, "FaultFound"),
                "NoFault",
                "No device has a fault that bars new work",
            ),
            (
                DEGRADED,
                faults(Weight::Degrades, "DegradationFound"),
                "NoDegradation",
                "No device is degraded",
            ),
            (REPAIRING, repair(snapshot), "NoRepair", "No repair is under way"),
            (UNMONITORED, blindness, "AllMonitored", "Every source sees"),
        ];
        let judged = all.into_iter().filter(|(kind, problem, ..)| match *kind {
            UNMONITORED if is_in_grace => false,
            _ => problem.is_some() || snapshot.may_give_all_clear(),
        });
        judged
            .map(|(kind, problem, reason, message)| {
                let urgency =
                    if [FAULTY, REPAIRING].contains(&kind) { Urgency::AtOnce } else { Urgency::CanWait };
                let is_problem = problem.is_some();
                let (reason, message) = problem.unwrap_or((reason, message.to_owned()));
                (kind, Some(Condition { is_problem, reason, message, urgency }))
            })
            .collect()
    }
}

fn joined(reason: &'static str, parts: impl Iterator<Item = String>) -> Problem {
    let parts: Vec<String> = parts.map(|part| printable(&part)).collect();
    (!parts.is_empty()).then(|| (reason, parts.join("; ")))
}

fn names<'a>(devices: impl IntoIterator<Item = &'a DeviceView>) -> String {
    view::list(&devices.into_iter().map(|it| it.device.name.clone()).collect::<Vec<_>>())
}

fn repair(snapshot: &Snapshot) -> Problem {
    let cared_for: Vec<&DeviceView> =
        snapshot.devices.iter().filter(|it| it.care >= Some(Care::Fenced)).collect();
    let parts = cared_for.chunk_by(|a, b| a.waiting_on == b.waiting_on).map(|run| {
        let names = names(run.iter().copied());
        match run.first().and_then(|it| it.waiting_on.as_ref()).filter(|on| !wording::counts_down(on)) {
            None => format!("{names}: under repair"),
            Some(on) => format!("{names}: waiting on {}", view::waiting_on(on, snapshot)),
        }
    });
    joined(if snapshot.recovery.reboot.is_some() { "RebootUnderWay" } else { "RepairUnderWay" }, parts)
}

fn blindness(snapshot: &Snapshot) -> Problem {
    let sources = snapshot.sources.iter().filter_map(|(name, sight)| match sight {
        Sight::Seeing => None,
        Sight::Starting => Some(format!("{name} has not answered yet")),
        // Its cause changes with each new probe.
        Sight::Blind { .. } => Some(format!("{name} is blind")),
    });
    let is_unread =
        |it: &&DeviceView| it.state == DeviceState::Unknown && it.device.info.kind == DeviceKind::Accelerator;
    let unread = Some(names(snapshot.devices.iter().filter(is_unread))).filter(|names| !names.is_empty());
    let (reason, message) =
        joined("SourceBlind", sources).or(unread.map(|it| ("NoData", format!("No data on {it}"))))?;
    Some((reason, format!("{message}; `chipmedic status` says more")))
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{BlindCause, SourceName};

    use super::*;

    fn at(judge: &mut Judge, seconds: u64, sight: Sight) -> Vec<(&'static str, bool)> {
        let tick = serde_json::from_value((seconds * 1000).into()).unwrap();
        let snapshot =
            Snapshot { tick, sources: [(SourceName::new("dcgm"), sight)].into(), ..Snapshot::default() };
        judge.conditions(&snapshot).into_iter().map(|(kind, it)| (kind, it.unwrap().is_problem)).collect()
    }

    #[test]
    fn f4_f6_nothing_is_called_well_before_the_first_verdict_nor_blind_within_the_grace() {
        let blind = || Sight::Blind {
            cause: BlindCause::NoData,
            since: Default::default(),
            since_tick: Tick::default(),
        };
        let (judge, rest) = (&mut Judge::default(), [(DEGRADED, false), (FAULTY, false), (REPAIRING, false)]);
        assert_eq!(at(judge, 0, Sight::Starting), []);
        assert_eq!(at(judge, 59, blind()), rest);
        assert_eq!(at(judge, 60, blind())[3], (UNMONITORED, true));
        assert_eq!(at(judge, 61, Sight::Seeing)[3], (UNMONITORED, false));
        assert_eq!(at(judge, 200, blind()), rest);

        let in_doubt =
            Snapshot { sources: [(SourceName::new("state"), blind())].into(), ..Snapshot::default() };
        assert!(Judge::default().conditions(&in_doubt).is_empty());
    }
}
