//! Remembers which processes were on which device, since a job that a fault kills is gone before anyone can ask.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use chipmedic_core::{DeviceId, DeviceProcesses, Snapshot, Workload};
use jiff::Timestamp;
use tokio::sync::watch;

use super::{
    KEPT_FOR, Place, Strike,
    identity::{self, Identifier, Identity},
    was_there,
};
use crate::update;

/// A driver's list comes too seldom to tell when a process ended.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// As many as an incident lists.
const PROCESSES_PER_DEVICE_MAX: usize = 64;
const STAYS_MAX: usize = 4096;

/// One process's time on one device.
#[derive(Clone, Debug, PartialEq)]
pub struct Stay {
    pub workload: Workload,
    /// The UIDs of the pods that the process is in.
    pub pods: Vec<String>,
    place: Place,
    pid: i32,
    birth: Option<Duration>,
    came: Timestamp,
    left: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stays(Vec<Stay>);

pub enum News {
    Listed(Vec<DeviceProcesses>, Timestamp),
    /// A fault's message names this process.
    Named {
        strike: Box<Strike>,
        pid: i32,
        name: String,
    },
}

pub struct Recorder {
    identifier: Identifier,
    stays: Stays,
    /// When each device's processes were last listed.
    listed: BTreeMap<DeviceId, Timestamp>,
}

impl Stays {
    pub fn struck_by(&self, strike: &Strike, snapshot: &Snapshot) -> impl Iterator<Item = &Stay> {
        self.0
            .iter()
            .filter(|it| was_there(it.came, it.left, strike.time) && strike.hits(&it.place, snapshot))
    }
}

impl Recorder {
    pub fn new(identifier: Identifier) -> Self {
        Self { identifier, stays: Stays::default(), listed: BTreeMap::new() }
    }

    /// It reads `/proc`, so it needs a thread of its own. It ends with the channel.
    pub fn run(mut self, news: &Receiver<News>, stays: &watch::Sender<Stays>) {
        loop {
            match news.recv_timeout(if self.stays.0.is_empty() { Duration::MAX } else { CHECK_INTERVAL }) {
                Ok(News::Listed(devices, time)) => {
                    devices.into_iter().for_each(|it| self.take_list(it, time))
                }
                Ok(News::Named { strike, pid, name }) => self.take_name(&strike, pid, &name),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.check(Timestamp::now());
            update(stays, self.stays.clone());
        }
    }

    fn take_list(&mut self, DeviceProcesses { device, processes }: DeviceProcesses, time: Timestamp) {
        if !self.identifier.sees_host() {
            return;
        }
        let last_list = self.listed.insert(device.clone(), time);
        let mut new: Vec<_> = (processes.into_iter().take(PROCESSES_PER_DEVICE_MAX))
            .map(|(pid, slice)| (pid, slice, self.identifier.birth(pid)))
            .collect();
        for stay in self.stays.0.iter_mut().filter(|it| it.place.0 == device && it.left.is_none()) {
            if new.extract_if(.., |it| *it == (stay.pid, stay.place.1, stay.birth)).count() == 0 {
                stay.left = Some(time);
            }
        }
        for (pid, slice, birth) in new {
            let Some(Identity { workload, pods }) = self.identifier.identify(pid) else { continue };
            // It came after its own start, and after the last list, which lacked it.
            let came = birth.map_or(time, identity::start_time).max(last_list.unwrap_or(Timestamp::MIN));
            let place = (device.clone(), slice);
            self.stays.0.push(Stay { workload, pods, place, pid, birth, came, left: None });
        }
    }

    /// The process in a driver's message may only have asked about the device, so it is the last resort.
    fn take_name(&mut self, strike: &Strike, pid: i32, name: &str) {
        let is_known = self.stays.struck_by(strike, &Snapshot::default()).next().is_some();
        let Some(device) = strike.fault.device.as_ref().filter(|_| !is_known) else { return };
        let (device, time) = (device.info.id.clone(), strike.time);
        let birth = self.identifier.birth(pid).filter(|_| self.identifier.sees_host());
        let found = if birth.is_some_and(|it| identity::start_time(it) <= time) {
            self.identifier.identify(pid)
        } else {
            let workload = Workload::Process { pid, name: identity::name(name), user: None };
            (!self.identifier.is_daemon(name)).then(|| Identity { workload, pods: Vec::new() })
        };
        let Some(Identity { workload, pods }) = found else { return };
        // A fault from before the agent's start may be older than any stay that is kept.
        let (place, left) = ((device, None), Some(Timestamp::now()));
        self.stays.0.push(Stay { workload, pods, place, pid, birth, came: time, left });
    }

    fn check(&mut self, now: Timestamp) {
        let stays = &mut self.stays.0;
        for stay in stays.iter_mut() {
            // A time that is yet to come dates from before the clock was set back.
            stay.came = stay.came.min(now);
            if stay.left.is_none() && !self.identifier.exists(stay.pid) {
                stay.left = Some(now);
            }
        }
        self.listed.retain(|_, time| *time <= now);
        let mut excess = stays.len().saturating_sub(STAYS_MAX);
        stays.retain(|it| match it.left {
            Some(_) if excess > 0 => {
                excess -= 1;
                false
            }
            left => left.is_none_or(|left| left <= now && now.duration_since(left) < KEPT_FOR),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use serde_json::json;

    use super::*;

    #[test]
    fn a_fault_hits_a_process_that_has_just_ended_but_none_that_left_long_before_or_came_later() {
        let root = tempfile::tempdir().unwrap();
        for pid in [1, 2] {
            let folder = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(&folder).unwrap();
            symlink(format!("/bin/job{pid}"), folder.join("exe")).unwrap();
            fs::write(folder.join("stat"), format!("{pid} (job) S {}", "0 ".repeat(20))).unwrap();
        }
        let (mut recorder, start) =
            (Recorder::new(Identifier::new(root.path().into(), vec![])), Timestamp::now());
        let at = |second| start + Duration::from_secs(second);
        let mut list = |pids: &[i32], second| {
            let processes = pids.iter().map(|pid| (*pid, None)).collect();
            recorder.take_list(DeviceProcesses { device: DeviceId::new("a"), processes }, at(second));
        };
        // Both have run since the boot, but the second opens the device only later.
        list(&[1], 0);
        list(&[1], 30);
        list(&[1, 2], 40);
        fs::remove_dir_all(root.path().join("proc/1")).unwrap();
        recorder.check(at(41));
        let hit = |device: &str, second| {
            let info = json!({"id": device, "vendor": "v", "kind": "accelerator", "prefix": ""});
            let report = json!({
                "source": "s", "claim": {"code": "a:1", "message": ""}, "persistence": "momentary", "level": "reset",
                "aspect": "chip", "ends": "reset", "count": 1, "unconfirmed": false, "last_seen": chipmedic_core::Tick::default(),
            });
            let fault = json!({
                "id": 1, "device": {"name": "", "info": info}, "code": "a:1", "level": "reset", "ends": "reset",
                "since": start, "message": "", "meaning": "", "reports": [report],
            });
            let strike =
                Strike { fault: serde_json::from_value(fault).unwrap(), time: at(second), incident: None };
            recorder.stays.struck_by(&strike, &Snapshot::default()).map(|it| it.pid).collect::<Vec<_>>()
        };
        assert_eq!(
            [hit("a", 29), hit("a", 50), hit("a", 51), hit("b", 50)],
            [vec![1], vec![1, 2], vec![2], vec![]]
        );
    }
}
