//! The settings that decide which events are sent, and where to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use chipmedic_core::{Check, Code};
use chipmedic_nvidia::dcgm::vocabulary as words;

use super::{alert, marker, outage};
use crate::{
    grading,
    settings::{DcgmMode, Flags, Settings},
    wire::{Action, Strategy},
};

#[derive(Clone, Debug)]
pub struct Reporting {
    pub(super) socket: PathBuf,
    pub(super) token_path: Option<PathBuf>,
    pub(super) node_name: String,
    pub(super) strategy: Strategy,
    /// Codes that are not here get the action of their level.
    pub(super) actions: BTreeMap<Code, Action>,
    /// The field monitors that are on.
    pub(super) field_checks: Vec<Check>,
    /// The names of the checks whose events are sent as `STORE_ONLY`.
    pub(super) store_only: BTreeSet<String>,
    pub(super) switch_store_only: bool,
    pub(super) imex: bool,
    pub(super) poll: Duration,
    /// None if no event is sent when DCGM itself fails.
    pub(super) outage: Option<outage::Rules>,
    pub(super) marker: Option<PathBuf>,
}

impl Reporting {
    /// Reports as the Python monitor does.
    pub fn compat(flags: &Flags, settings: &Settings) -> Self {
        let monitors = [
            (words::thermal_margin_check(), &settings.thermal_margin),
            (words::power_brake_check(), &settings.power_brake),
        ];
        let on = || monitors.iter().filter_map(|(check, watch)| Some((check, watch.as_ref()?)));
        let store_only =
            on().filter(|(_, watch)| watch.store_only).map(|(check, _)| alert::check_name(check));
        Self {
            socket: settings.socket.clone(),
            token_path: settings.token_path.clone(),
            node_name: settings.node_name.clone(),
            strategy: settings.strategy,
            actions: grading::actions(settings),
            field_checks: on().map(|(check, _)| check.clone()).collect(),
            store_only: store_only
                .chain(settings.probe_store_only.then(|| outage::UNRESPONSIVE.to_owned()))
                .collect(),
            switch_store_only: settings.switch_store_only,
            imex: settings.imex,
            poll: settings.poll,
            outage: Some(outage::Rules {
                embedded: matches!(flags.dcgm_mode, DcgmMode::LocalManaged),
                failure_after: settings.failure_after,
                success_after: settings.success_after,
                escalate_after: settings.escalate_after,
            }),
            marker: Some(marker::path(&flags.state_file)),
        }
    }

    /// Reports by our own levels. A blind source then sends no event, since that must not cordon a node.
    pub fn by_level(
        socket: PathBuf,
        token_path: Option<PathBuf>,
        node_name: String,
        strategy: Strategy,
    ) -> Self {
        Self {
            socket,
            token_path,
            node_name,
            strategy,
            actions: BTreeMap::new(),
            field_checks: vec![words::thermal_margin_check(), words::power_brake_check()],
            store_only: BTreeSet::new(),
            switch_store_only: false,
            imex: false,
            poll: Duration::from_secs(15),
            outage: None,
            marker: None,
        }
    }

    /// The checks of a device, in the order in which a batch lists them.
    pub(super) fn checks(&self) -> impl Iterator<Item = Check> {
        words::watches().chain(self.field_checks.iter().cloned())
    }

    pub(super) fn strategy_of(&self, check_name: &str) -> Strategy {
        if self.store_only.contains(check_name) { Strategy::StoreOnly } else { self.strategy }
    }
}
