//! `SwitchInfoCfg`: an A3's switch faults. The core gives their levels, and the probe their ports.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use chipmedic_ascend::{
    backend::Switches,
    switches::{self, Alarm, Site},
};
use chipmedic_core::{Code, Level, Publication, Snapshot};
use serde::Serialize;
use tokio::{sync::watch, time::timeout};

use crate::{context::Context, faults::SwitchTable, go_json, node_health::NodeHealth};

/// The first write waits for the switch library's report, but the chips' faults must not wait for long.
const FIRST_REPORT_WITHIN: Duration = Duration::from_secs(3);
/// What upstream writes when it does not watch the switches.
const NO_SWITCH_INFO: &str =
    r#"{"FaultCode":null,"FaultLevel":"","UpdateTime":0,"NodeStatus":"","FaultTimeAndLevelMap":null}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum SwitchLevel {
    NotHandle,
    SubHealthFault,
    RestartRequest,
    PreSeparate,
    Separate,
}

impl SwitchLevel {
    fn of(level: Level) -> Self {
        match level {
            Level::Note => Self::NotHandle,
            Level::Degrade => Self::SubHealthFault,
            Level::Retry | Level::Restart => Self::RestartRequest,
            Level::ResetIdle | Level::Retire => Self::PreSeparate,
            Level::Reset | Level::Reboot | Level::Isolate => Self::Separate,
        }
    }

    fn node_status(self) -> &'static str {
        match self {
            Self::NotHandle => "Healthy",
            Self::SubHealthFault => "SubHealthy",
            Self::PreSeparate => "PreSeparate",
            Self::RestartRequest | Self::Separate => "UnHealthy",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SwitchFaults {
    /// The oldest first.
    listed: Vec<(Alarm, SwitchLevel)>,
    /// The worst level of all faults, including those that no table names.
    worst: Option<SwitchLevel>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SwitchInfoCfg {
    fault_code: Vec<String>,
    fault_level: serde_json::Value,
    update_time: i64,
    node_status: &'static str,
    fault_time_and_level_map: BTreeMap<String, TimeAndLevel>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    event_type: u32,
    assembled_fault_code: String,
    peer_port_device: u16,
    peer_port_id: u16,
    switch_chip_id: u16,
    switch_port_id: u16,
    severity: u8,
    assertion: u8,
    alarm_raised_time: i64,
}

#[derive(Serialize)]
struct TimeAndLevel {
    fault_time: i64,
    fault_level: SwitchLevel,
}

impl SwitchFaults {
    fn of(alarms: &[Alarm], snapshot: &Snapshot, table: &SwitchTable) -> Self {
        let level_of = |code: &Code| {
            snapshot.node_faults.iter().find(|fault| fault.code == *code).map(|it| SwitchLevel::of(it.level))
        };
        let is_named = |code: &Code| match table {
            Some(codes) => codes.contains(code),
            None => switches::built_in_levels().any(|(known, _)| known == *code),
        };
        let listed = alarms.iter().filter_map(|alarm| {
            let code = alarm.code().into();
            level_of(&code)
                .filter(|it| *it > SwitchLevel::NotHandle || is_named(&code))
                .map(|it| (*alarm, it))
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by_key(|(alarm, _)| alarm.raised_at_ms);
        let worst = switches::claims(alarms).iter().filter_map(|claim| level_of(&claim.code)).max();
        Self { listed, worst }
    }

    /// A reset takes the chips' links to the switches down, and the scheduler must not act on that.
    pub fn muted_during_reset(mut self, node_health: &NodeHealth) -> Self {
        if node_health.is_resetting {
            let levels = self.listed.iter_mut().map(|(_, level)| level).chain(&mut self.worst);
            levels.for_each(|level| *level = SwitchLevel::NotHandle);
        }
        self
    }
}

pub(super) fn text(faults: Option<&SwitchFaults>, update_time: i64) -> String {
    let Some(SwitchFaults { listed, worst }) = faults else { return NO_SWITCH_INFO.to_owned() };
    let (mut fault_code, mut fault_time_and_level_map) = (Vec::new(), BTreeMap::new());
    for &(alarm, fault_level) in listed {
        let (Site { kind, peer, peer_port, chip, port, .. }, code) = (alarm.site, alarm.code());
        fault_code.push(go_json::to_string(&Entry {
            event_type: kind,
            assembled_fault_code: code.to_string(),
            peer_port_device: peer,
            peer_port_id: peer_port,
            switch_chip_id: chip,
            switch_port_id: port,
            severity: alarm.severity,
            assertion: alarm.assertion,
            alarm_raised_time: alarm.raised_at_ms,
        }));
        fault_time_and_level_map.insert(
            format!("{code}_{chip}_{port}"),
            TimeAndLevel { fault_time: alarm.raised_at_ms, fault_level },
        );
    }
    go_json::to_string(&SwitchInfoCfg {
        fault_code,
        fault_level: worst.map_or_else(|| "".into(), |level| serde_json::json!(level)),
        update_time,
        node_status: worst.unwrap_or(SwitchLevel::NotHandle).node_status(),
        fault_time_and_level_map,
    })
}

/// Follows the switch faults, and tells when they change.
pub(super) struct Follower {
    publications: watch::Receiver<Arc<Publication>>,
    switches: watch::Receiver<Switches>,
    table: watch::Receiver<SwitchTable>,
    taken: Option<SwitchFaults>,
}

impl Follower {
    pub fn new(cx: &Context) -> Self {
        let (switches, table) = (cx.switches.clone(), cx.switch_table.subscribe());
        Self { publications: cx.engine.publications.clone(), switches, table, taken: None }
    }

    fn now(&mut self) -> Option<SwitchFaults> {
        let (publication, table) = (self.publications.borrow_and_update(), self.table.borrow_and_update());
        match &*self.switches.borrow_and_update() {
            Switches::Watched(Some(alarms)) => Some(SwitchFaults::of(alarms, &publication.snapshot, &table)),
            Switches::Watched(None) | Switches::Off => None,
        }
    }

    /// None if the switches are not watched, or have never been seen.
    pub fn take(&mut self) -> Option<SwitchFaults> {
        self.taken = self.now();
        self.taken.clone()
    }

    /// Returns once the faults differ from those last taken.
    pub async fn changed(&mut self) {
        while self.now() == self.taken {
            tokio::select! {
                Ok(()) = self.publications.changed() => {}
                Ok(()) = self.switches.changed() => {}
                Ok(()) = self.table.changed() => {}
                else => std::future::pending().await,
            }
        }
    }

    pub async fn await_first_report(&mut self) {
        let source = switches::source();
        let report = async {
            tokio::select! {
                _ = self.publications.wait_for(|latest| latest.snapshot.sources.contains_key(&source)) => {}
                _ = self.switches.wait_for(|switches| *switches == Switches::Off) => {}
            }
        };
        let _ = timeout(FIRST_REPORT_WITHIN, report).await;
    }
}
