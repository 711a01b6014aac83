//! The `[mindcluster]` section.

use chipmedic_agent::config::{
    Absence, Config, ConfigSection, Mode,
    recovery::{RecoveryKind, RecoverySection},
};
use chipmedic_ascend::backend::AscendSection;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MindclusterSection {
    /// Volcano picks the chips
    pub volcano: bool,
    /// If false, a chip that has recovered waits for an operator
    pub auto_stowing: bool,
}

impl Default for MindclusterSection {
    fn default() -> Self {
        Self { volcano: false, auto_stowing: true }
    }
}

impl ConfigSection for MindclusterSection {
    const NAME: &str = "mindcluster";
    const ABSENCE: Absence = Absence::Off;

    fn conflict(config: &Config, mode: Mode) -> Option<&'static str> {
        match config.get::<Self>() {
            Some(_) if mode == Mode::Observe || !config.or_default::<AscendSection>().device_plugin => Some(
                "[mindcluster] withdraws chips, so it needs the mode protect or recover, and the device plugin",
            ),
            None if mode == Mode::Recover
                && config.or_default::<RecoverySection>().policy == RecoveryKind::Jobs =>
            {
                Some(
                    "the recovery policy \"jobs\" tells jobs through MindCluster's ConfigMaps; add [mindcluster]",
                )
            }
            _ => None,
        }
    }
}
