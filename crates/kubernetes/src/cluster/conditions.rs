//! The snapshot as node conditions. It does no I/O.

use std::{cmp::Reverse, time::Duration};

use chipmedic_agent::view::{self, Doubt};
use chipmedic_core::{DeviceView, Fault, SchedulingHold, Sight, Snapshot, Tick, printable};

use super::wording::{self, Weight};
use crate::{
    events::MESSAGE_MAX,
    names::conditions::*,
    node::conditions::{Condition, Conditions, Urgency},
};

pub const KINDS: [&str; 4] = [FAULTY, DEGRADED, REPAIRING, UNMONITORED];
/// Longer than a probe takes to be replaced, or a host engine to restart.
const BLIND_GRACE: Duration = Duration::from_secs(60);

/// A reason and a message.
type Problem = Option<(&'static str, String)>;

/// A report that removes all our conditions.
pub fn none() -> Conditions {
    KINDS.map(|kind| (kind, None)).into()
}

/// Whether something is blind, but not yet for long enough to say so.
pub fn is_in_grace(judged: &Conditions) -> bool {
    !judged.contains_key(UNMONITORED)
}

#[derive(Default)]
pub struct ConditionBuilder {
    blind_since: Option<Tick>,
}

impl ConditionBuilder {
    /// A condition that cannot be judged yet is left out, and so stays as an earlier run wrote it.
    pub fn conditions(&mut self, snapshot: &Snapshot) -> Conditions {
        let paused =
            snapshot.maintenance.as_ref().map(|it| (PAUSED, format!("Paused {}", view::paused_until(it))));
        let blindness = blindness(snapshot).filter(|_| paused.is_none());
        self.blind_since = blindness.as_ref().map(|_| self.blind_since.unwrap_or(snapshot.tick));
        let is_in_grace = self.blind_since.is_some_and(|since| snapshot.tick.since(since) < BLIND_GRACE);
        let faults = |weight, reason| {
            let mut all: Vec<&Fault> =
                snapshot.faults().filter(|fault| wording::weight(fault) == weight).collect();
            all.sort_by_key(|fault| Reverse(fault.level));
            joined(reason, all.into_iter().map(|fault| with_reach(fault, snapshot)))
        };
        let all = [
            (
                FAULTY,
                faults(Weight::Withdraws, FAULT_FOUND),
                NO_FAULT,
                "No device has a fault that bars new work",
            ),
            (DEGRADED, faults(Weight::Degrades, DEGRADATION_FOUND), NO_DEGRADATION, "No device is degraded"),
            (REPAIRING, repair(snapshot), NO_REPAIR, "No repair is under way"),
            (UNMONITORED, paused.or(blindness), ALL_MONITORED, "Every source sees"),
        ];
        let judged = all.into_iter().filter(|(kind, problem, ..)| match *kind {
            UNMONITORED if is_in_grace => false,
            _ => problem.is_some() || snapshot.may_give_all_clear(),
        });
        judged
            .map(|(kind, problem, reason, message)| {
                // The agent's pod may be about to be taken off the node for the work.
                let is_urgent = [FAULTY, REPAIRING].contains(&kind) || matches!(problem, Some((PAUSED, _)));
                let urgency = if is_urgent { Urgency::AtOnce } else { Urgency::CanWait };
                let is_problem = problem.is_some();
                let (reason, message) = problem.unwrap_or((reason, message.to_owned()));
                (kind, Some(Condition { is_problem, reason, message, urgency }))
            })
            .collect()
    }
}

fn joined(reason: &'static str, parts: impl Iterator<Item = String>) -> Problem {
    let parts: Vec<String> = parts.map(|part| printable(&part)).collect();
    (!parts.is_empty()).then(|| (reason, view::fitting(&parts, "; ", MESSAGE_MAX)))
}

/// A fault of a switch or of the node also names the devices that it keeps out.
fn with_reach(fault: &Fault, snapshot: &Snapshot) -> String {
    let is_its = |it: &&DeviceView| it.withdrawn_by.as_ref().is_some_and(|by| by.id == fault.id);
    match names(snapshot.devices.iter().filter(is_its)) {
        names if names.is_empty() => wording::summary(fault),
        names => format!("{}, which bars new work on {names}", wording::summary(fault)),
    }
}

fn names<'a>(devices: impl IntoIterator<Item = &'a DeviceView>) -> String {
    view::list(&devices.into_iter().map(|it| it.device.name.clone()).collect::<Vec<_>>())
}

fn repair(snapshot: &Snapshot) -> Problem {
    let cared_for: Vec<&DeviceView> =
        snapshot.devices.iter().filter(|it| it.hold >= Some(SchedulingHold::Fenced)).collect();
    let parts = cared_for.chunk_by(|a, b| a.waiting_on == b.waiting_on).map(|run| {
        let names = names(run.iter().copied());
        match run.first().and_then(|it| it.waiting_on.as_ref()).filter(|on| !wording::counts_down(on)) {
            None => format!("{names}: under repair"),
            Some(on) => format!("{names}: waiting on {}", view::waiting_on(on, snapshot)),
        }
    });
    joined(if snapshot.recovery.reboot.is_some() { REBOOT_UNDER_WAY } else { REPAIR_UNDER_WAY }, parts)
}

fn blindness(snapshot: &Snapshot) -> Problem {
    let sources = snapshot.sources.iter().filter_map(|(name, sight)| match sight {
        Sight::Seeing | Sight::Paused => None,
        Sight::Starting => Some(format!("{name} has not answered yet")),
        // The cause is left out, since it changes with each new probe.
        Sight::Blind { .. } => Some(format!("{name} is blind")),
    });
    let doubted = |doubt, words: &str| {
        let names =
            names(snapshot.devices.iter().filter(|it| it.is_schedulable() && Doubt::of(it) == Some(doubt)));
        (!names.is_empty()).then(|| format!("{words} {names}"))
    };
    let devices =
        [doubted(Doubt::Unverified, "No sign of the reset of"), doubted(Doubt::NoData, "No data on")];
    let (reason, message) =
        joined(SOURCE_BLIND, sources).or(joined(NO_DATA, devices.into_iter().flatten()))?;
    Some((reason, format!("{message}; `chipmedic status` says more")))
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{BlindCause, SourceName};

    use super::*;

    fn at(builder: &mut ConditionBuilder, seconds: u64, sight: Sight) -> Vec<(&'static str, bool)> {
        let tick = serde_json::from_value((seconds * 1000).into()).unwrap();
        let snapshot =
            Snapshot { tick, sources: [(SourceName::new("dcgm"), sight)].into(), ..Snapshot::default() };
        builder.conditions(&snapshot).into_iter().map(|(kind, it)| (kind, it.unwrap().is_problem)).collect()
    }

    #[test]
    fn a_condition_that_is_too_long_begins_with_the_worst_and_counts_the_rest() {
        let fault = |level: &str| {
            let claim = chipmedic_core::Claim::new("xid:1".parse().unwrap(), "m");
            let report = serde_json::json!({
                "source": "s", "claim": claim, "persistence": chipmedic_core::Persistence::Momentary, "level": level,
                "aspect": "chip", "ends": "reset", "count": 1, "unconfirmed": false, "last_seen": 0,
            });
            let fault = serde_json::json!({
                "id": 1, "code": "xid:1", "level": level, "ends": "reset", "since": "2030-01-01T00:00:00Z",
                "message": "m", "meaning": "Many words ".repeat(10) + "end", "reports": [report],
            });
            serde_json::from_value::<Fault>(fault).unwrap()
        };
        let node_faults = ["reset"; 15].into_iter().chain(["isolate"]).map(fault).collect();
        let conditions =
            ConditionBuilder::default().conditions(&Snapshot { node_faults, ..Snapshot::default() });
        let message = &conditions[FAULTY].as_ref().unwrap().message;
        assert!(message.len() <= 1024 && message.starts_with("node xid:1 (isolate)"), "{message}");
        assert!(message.ends_with("words end and 9 more"), "{message}");
    }

    #[test]
    fn nothing_is_called_well_before_the_first_verdict_nor_blind_within_the_grace() {
        let blind = || Sight::Blind {
            cause: BlindCause::NoData,
            since: Default::default(),
            since_tick: Tick::default(),
        };
        let (builder, rest) =
            (&mut ConditionBuilder::default(), [(DEGRADED, false), (FAULTY, false), (REPAIRING, false)]);
        assert_eq!(at(builder, 0, Sight::Starting), []);
        assert_eq!(at(builder, 59, blind()), rest);
        assert_eq!(at(builder, 60, blind())[3], (UNMONITORED, true));
        assert_eq!(at(builder, 61, Sight::Seeing)[3], (UNMONITORED, false));
        assert_eq!(at(builder, 200, blind()), rest);

        let in_doubt =
            Snapshot { sources: [(SourceName::new("state"), blind())].into(), ..Snapshot::default() };
        assert!(ConditionBuilder::default().conditions(&in_doubt).is_empty());
    }
}
