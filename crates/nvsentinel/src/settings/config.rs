//! Loads the settings. This file has the keys of `config.ini`, with their ranges and defaults.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use chipmedic_core::{Catalog, Code};

use super::{
    FieldWatch, Flags, Problem, Settings,
    file::excerpt,
    ini::{Ini, Located},
    mapping, names,
    value::{self, COUNT_MAX},
};
use crate::wire::Strategy;

const DCGM: &str = "dcgm";
const FIELDS: &str = "dcgmfieldsmonitoring";
const HEALTH: &str = "dcgmhealthcheck";
const CONNECTIVITY: &str = "dcgmconnectivity";
const UPTIME: &str = "uptimelimit";

const POLL_SECONDS_MAX: u32 = 86_400;
const PROCESSOR: &str = "PlatformConnectorEventProcessor";

/// Outlasts a restart of the DCGM pod, which upstream's single failed poll does not.
const FAILURE_AFTER: Duration = Duration::from_secs(120);

/// Keys that upstream never reads, and the details of a watch that is warned about as a whole.
const UNUSED: [(&str, &str); 5] = [
    ("logging", "LogFormat"),
    ("logging", "DateTimeFormat"),
    ("eventprocessors.kubernetes", "ConflictRetryCount"),
    (UPTIME, "AffectedVbiosVersions"),
    (UPTIME, "MaxUptimeHours"),
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] Problem),
    #[error("NODE_NAME is unset or blank; set it to this node's name (spec.nodeName in a pod)")]
    NodeName,
    #[error(
        "--processing-strategy: {0:?} is not a strategy; write one of {all}",
        all = Strategy::ALL.iter().map(|strategy| strategy.name()).collect::<Vec<_>>().join(", ")
    )]
    Strategy(String),
}

impl Settings {
    pub fn load(flags: &Flags, node_name: Option<&str>, catalog: &Catalog) -> Result<Self, SettingsError> {
        let node_name = filled(node_name).ok_or(SettingsError::NodeName)?;
        let strategy = Strategy::from_name(&flags.processing_strategy)
            .ok_or_else(|| SettingsError::Strategy(flags.processing_strategy.clone()))?;

        let mut config = Config::read(&flags.config_file, catalog)?;
        config.check_processors()?;
        let (actions, row_warnings) = mapping::read(&flags.dcgm_error_mapping_config_file, catalog)?;
        Ok(Settings {
            poll: config.poll,
            probe_deadline: config.probe_deadline()?,
            probe_store_only: config.boolean(DCGM, "ProbeStoreOnly")?.unwrap_or(true),
            switch_store_only: config.boolean(DCGM, "NvswitchStoreOnly")?.unwrap_or(true),
            thermal_margin: config.field_watch("gputemplimit")?,
            power_brake: config.field_watch("gpupowerbrake")?,
            suppressed: config.suppressed()?,
            min_duration: config.min_duration()?,
            imex: config.boolean(HEALTH, "ImexMonitoringEnabled")?.unwrap_or(false),
            failure_after: config.polls(CONNECTIVITY, "FailureThreshold", 1)?.unwrap_or(FAILURE_AFTER),
            success_after: config.polls(CONNECTIVITY, "SuccessThreshold", 1)?.unwrap_or_default(),
            escalate_after: config
                .polls(HEALTH, "ConnectivityFailureEscalationThreshold", 0)?
                .filter(|after| !after.is_zero()),
            socket: config.socket()?,
            actions,
            strategy,
            token_path: filled(flags.platform_connector_token_path.as_deref()).map(PathBuf::from),
            node_name: node_name.to_owned(),
            warnings: config.finish()?.iter().chain(&row_warnings).map(Problem::to_string).collect(),
        })
    }
}

fn filled(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

struct Config<'a> {
    ini: Ini,
    catalog: &'a Catalog,
    poll: Duration,
    warnings: Vec<Problem>,
}

impl<'a> Config<'a> {
    fn read(path: &Path, catalog: &'a Catalog) -> Result<Self, Problem> {
        let mut ini = Ini::read(path)?;
        let key = "PollIntervalSeconds";
        let seconds = ini
            .single(DCGM, key, |text| value::whole(text, 1..=POLL_SECONDS_MAX))?
            .ok_or_else(|| ini.missing(DCGM, key, "15"))?;
        let poll = Duration::from_secs(seconds.value.into());
        Ok(Self { ini, catalog, poll, warnings: Vec::new() })
    }

    fn probe_deadline(&mut self) -> Result<Option<Duration>, Problem> {
        let given = self.ini.single(DCGM, "ProbeDeadlineSeconds", value::seconds)?;
        let deadline = given.map_or(self.poll * 3, |given| given.value);
        Ok(Some(deadline).filter(|deadline| !deadline.is_zero()))
    }

    fn field_watch(&mut self, stem: &str) -> Result<Option<FieldWatch>, Problem> {
        let enabled = self.boolean(FIELDS, &format!("{stem}monitoringenabled"))?.unwrap_or(false);
        let store_only = self.boolean(FIELDS, &format!("{stem}storeonly"))?.unwrap_or(false);
        let min_duration = self.polls(FIELDS, &format!("{stem}minconsecutivepolls"), 0)?.unwrap_or_default();
        Ok(enabled.then_some(FieldWatch { store_only, min_duration }))
    }

    fn suppressed(&mut self) -> Result<BTreeSet<Code>, Problem> {
        let items = self.items(HEALTH, "SuppressedErrorCodes")?;
        Ok(items.iter().filter_map(|item| self.code(item.line, &item.value)).collect())
    }

    fn min_duration(&mut self) -> Result<BTreeMap<Code, Duration>, Problem> {
        let key = "MinConsecutivePolls";
        let mut durations = BTreeMap::new();
        for Located { line, value: item } in self.items(HEALTH, key)? {
            let pair = item.split_once(['=', ':']).and_then(|(name, count)| {
                Some((value::unquote(name), value::whole(value::unquote(count), 1..=COUNT_MAX).ok()?))
            });
            let Some((name, count)) = pair else {
                let fix = format!("write CODE=N, with N from 1 to {COUNT_MAX}");
                self.warn(line, format!("{key}: {} is skipped; {fix}", excerpt(&item)));
                continue;
            };
            let Some(code) = self.code(line, name) else { continue };
            let duration = self.poll * count;
            if durations.insert(code, duration).is_some_and(|earlier| earlier != duration) {
                let cause = format!("{key}: {} overrides an earlier count; remove one", excerpt(&item));
                self.warn(line, cause);
            }
        }
        Ok(durations)
    }

    fn socket(&mut self) -> Result<PathBuf, Problem> {
        let (section, key) = ("eventprocessors.platformconnector", "SocketPath");
        let path = self.ini.single(section, key, value::path)?.map(|path| path.value);
        path.ok_or_else(|| self.ini.missing(section, key, "/var/run/nvsentinel.sock"))
    }

    fn check_processors(&mut self) -> Result<(), Problem> {
        let key = "EnabledEventProcessors";
        let list = self.ini.list("cli", key)?.ok_or_else(|| self.ini.missing("cli", key, PROCESSOR))?;
        let (line, cause) = match list.value.iter().find(|item| !item.value.eq_ignore_ascii_case(PROCESSOR)) {
            Some(item) => (item.line, format!("unknown event processor {}", excerpt(&item.value))),
            None if list.value.is_empty() => (list.line, "the list is empty".to_owned()),
            None => return Ok(()),
        };
        Err(self.ini.problem(line, format!("{key}: {cause}; write {PROCESSOR}")))
    }

    /// The warnings, in the file's order. A key that has not been read by now is unknown.
    fn finish(mut self) -> Result<Vec<Problem>, Problem> {
        if let Some(Located { line, value: true }) = self.ini.single(UPTIME, "Enabled", value::boolean)? {
            let cause = "[uptimelimit] is not supported, so uptime is not watched; set Enabled = false";
            self.warn(line, cause.to_owned());
        }
        for (section, key) in UNUSED {
            self.ini.allow(section, key);
        }
        self.warnings.extend(self.ini.unknown_keys());
        self.warnings.sort_by_key(|warning| warning.line);
        Ok(self.warnings)
    }

    fn boolean(&mut self, section: &'static str, key: &str) -> Result<Option<bool>, Problem> {
        Ok(self.ini.single(section, key, value::boolean)?.map(|given| given.value))
    }

    fn polls(&mut self, section: &'static str, key: &str, min: u32) -> Result<Option<Duration>, Problem> {
        let count = self.ini.single(section, key, |text| value::whole(text, min..=COUNT_MAX))?;
        Ok(count.map(|count| self.poll * count.value))
    }

    fn items(&mut self, section: &'static str, key: &str) -> Result<Vec<Located<String>>, Problem> {
        Ok(self.ini.list(section, key)?.map(|list| list.value).unwrap_or_default())
    }

    fn code(&mut self, line: usize, name: &str) -> Option<Code> {
        if let Some(cause) = names::warning(name, self.catalog) {
            self.warn(line, cause);
        }
        names::code(name)
    }

    fn warn(&mut self, line: usize, cause: String) {
        self.warnings.push(self.ini.problem(line, cause));
    }
}
