//! The `[nvsentinel]` section, with which `run` sends its faults to NVSentinel too.

use std::path::PathBuf;

use chipmedic_agent::{
    backend::Spec,
    config::{Absence, Config, ConfigSection, Mode},
    view::Withdrawal,
};
use chipmedic_nvidia::{backend::DcgmSection, dcgm};
use schemars::JsonSchema;
use serde::Deserialize;

use super::service::NvsentinelService;
use crate::{report::Reporting, wire::Strategy};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NvsentinelSection {
    /// Of the platform-connector
    socket: PathBuf,
    /// Or `STORE_ONLY`, `STORE_AND_ANALYSE`
    #[schemars(with = "String")]
    strategy: Strategy,
    /// A file with the token that the connector asks for
    token_path: Option<PathBuf>,
    /// NVSentinel's `gpu_metadata.json`, which adds the chassis serial
    metadata: Option<PathBuf>,
}

impl Default for NvsentinelSection {
    fn default() -> Self {
        let socket = "/var/run/nvsentinel/nvsentinel.sock".into();
        Self { socket, strategy: Strategy::ExecuteRemediation, token_path: None, metadata: None }
    }
}

impl ConfigSection for NvsentinelSection {
    const NAME: &str = "nvsentinel";
    const ABSENCE: Absence = Absence::Off;

    fn conflict(config: &Config, mode: Mode) -> Option<&'static str> {
        (mode == Mode::Recover && config.get::<Self>()?.strategy == Strategy::ExecuteRemediation).then_some(
            "the mode recover and NVSentinel would both repair this node; choose another mode, or set \
             strategy = \"STORE_ONLY\" under [nvsentinel]",
        )
    }
}

/// Adds the output, if the configuration has its section.
pub fn plan(config: &Config, spec: &mut Spec) {
    let Some(NvsentinelSection { socket, strategy, token_path, metadata }) = config.get() else { return };
    // An embedded engine restarts with us, and our reset of one GPU may restart any engine.
    let restart_shows_reset = !config.or_default::<DcgmSection>().embedded && spec.mode != Mode::Recover;
    spec.policy.restarted_for_resets = restart_shows_reset.then(dcgm::vocabulary::source);
    if spec.withdrawal == Withdrawal::Nothing {
        spec.withdrawal = Withdrawal::Nvsentinel;
    }
    let reporting = Reporting::by_level(socket, token_path, spec.node_name.clone(), strategy);
    spec.services.push(Box::new(NvsentinelService {
        reporting,
        metadata,
        screen: None,
        outbox: Default::default(),
    }));
}
