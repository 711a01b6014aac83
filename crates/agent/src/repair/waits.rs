//! Repeats an answer that said "not now", so that a long wait starts few processes.

use std::{fs, path::Path, time::Duration};

use chipmedic_core::{DeviceOp, Occupancy, Outcome};

/// The longest that an answer is repeated while its processes live, since one may close the device and go on.
const WHILE_THEY_LIVE: Duration = Duration::from_secs(60);
/// With no process to watch, an answer is repeated for a quarter of the wait so far, up to this long.
const UNWATCHED_MAX: Duration = Duration::from_secs(30);
/// A survey is always run afresh for this long, because a stale answer could make a job miss its deadline.
const SURVEYS_FRESH_FOR: Duration = Duration::from_secs(300);
/// A wait is over once the core has not asked for this long.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// Times are the node's uptime.
#[derive(Default)]
pub struct Waits(Vec<Wait>);

struct Wait {
    op: DeviceOp,
    answer: Outcome,
    /// The processes in the answer. Empty unless `/proc` showed them all.
    watched: Vec<i32>,
    began: Duration,
    asked_at: Duration,
    good_until: Duration,
}

impl Waits {
    pub fn repeat(&mut self, op: &DeviceOp, root: &Path, now: Duration) -> Option<Outcome> {
        self.0.retain(|wait| now < wait.asked_at + FORGET_AFTER);
        let wait = self.0.iter_mut().find(|wait| wait.op == *op)?;
        wait.asked_at = now;
        (now < wait.good_until && wait.watched.iter().all(|pid| lives(root, *pid)))
            .then(|| wait.answer.clone())
    }

    pub fn note(&mut self, op: DeviceOp, answer: &Outcome, root: &Path, now: Duration) {
        let earlier = self.0.extract_if(.., |wait| wait.op == op).next();
        let Some(mut watched) = in_the_way(&op, answer) else { return };
        // A different answer is progress, so the wait starts anew.
        let began = earlier.filter(|wait| wait.answer == *answer).map_or(now, |wait| wait.began);
        if !watched.iter().all(|pid| lives(root, *pid)) {
            watched.clear();
        }
        let waited = now.saturating_sub(began);
        let good_for = match op {
            DeviceOp::Survey(_) if waited < SURVEYS_FRESH_FOR => Duration::ZERO,
            _ if watched.is_empty() => (waited / 4).min(UNWATCHED_MAX),
            _ => WHILE_THEY_LIVE,
        };
        let answer = answer.clone();
        self.0.push(Wait { op, answer, watched, began, asked_at: now, good_until: now + good_for });
    }
}

/// The processes in the way. None if the answer must not be repeated, since the core might reset or reboot on it.
fn in_the_way(op: &DeviceOp, answer: &Outcome) -> Option<Vec<i32>> {
    let pids = |occupancy: &Occupancy| match occupancy {
        Occupancy::Busy(pids) => pids.clone(),
        Occupancy::Held(clients) => clients.iter().map(|client| client.pid).collect(),
        Occupancy::Idle | Occupancy::Dropped | Occupancy::NotReady | Occupancy::Unknown(_) => Vec::new(),
    };
    match answer {
        Outcome::Objected(_) => Some(Vec::new()),
        Outcome::Surveyed(devices) => {
            let may_repeat = match op {
                DeviceOp::Foresee { .. } => true,
                DeviceOp::Inspect { .. } => devices.values().any(|it| *it == Occupancy::NotReady),
                _ => false,
            };
            Some(devices.values().flat_map(pids).collect::<Vec<_>>())
                .filter(|it| may_repeat || !it.is_empty())
        }
        _ => None,
    }
}

/// A zombie counts as gone: it has no `exe` link.
fn lives(root: &Path, pid: i32) -> bool {
    fs::read_link(root.join(format!("proc/{pid}/exe"))).is_ok()
}

#[cfg(test)]
mod tests {
    use chipmedic_core::DeviceId;

    use super::*;

    #[test]
    fn only_an_obstacle_is_repeated_and_only_while_its_processes_live() {
        let (root, id, at) = (tempfile::tempdir().unwrap(), DeviceId::new("0"), Duration::from_secs);
        let (root, mut waits) = (root.path(), Waits::default());
        fs::create_dir_all(root.join("proc/7")).unwrap();
        std::os::unix::fs::symlink("python3", root.join("proc/7/exe")).unwrap();
        let op = DeviceOp::Inspect { culprit: id.clone(), group: [id.clone()].into() };
        let answer = |occupancy| Outcome::Surveyed([(id.clone(), occupancy)].into());

        for occupancy in [Occupancy::Idle, Occupancy::Dropped, Occupancy::Unknown(String::new())] {
            for time in [0, 20] {
                waits.note(op.clone(), &answer(occupancy.clone()), root, at(time));
            }
            assert_eq!(waits.repeat(&op, root, at(20)), None);
        }
        let ahead = DeviceOp::Foresee { culprit: None, group: [id.clone()].into(), leaving: [].into() };
        for (op, occupancy) in [(&op, Occupancy::NotReady), (&ahead, Occupancy::Idle)] {
            for time in [0, 20] {
                waits.note(op.clone(), &answer(occupancy.clone()), root, at(time));
            }
            assert_eq!([24, 25].map(|time| waits.repeat(op, root, at(time)).is_some()), [true, false]);
        }
        waits.note(op.clone(), &answer(Occupancy::Busy(vec![7])), root, at(0));
        assert_eq!([20, 40, 60].map(|time| waits.repeat(&op, root, at(time)).is_some()), [true, true, false]);
        waits.note(op.clone(), &answer(Occupancy::Busy(vec![7])), root, at(60));
        fs::remove_file(root.join("proc/7/exe")).unwrap();
        assert_eq!(waits.repeat(&op, root, at(61)), None);
    }
}
