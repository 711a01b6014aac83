//! Settings that are each valid, but cannot work together on any node.

use chipmedic_nvsentinel::wire::Strategy;

use super::{Config, ConfigError, Mode, Nvsentinel, RecoveryKind};

impl Config {
    /// The mode to run in, if the sections agree with it. The flag wins over the file.
    pub fn checked_mode(&self, flag: Option<Mode>) -> Result<Mode, ConfigError> {
        let mode = flag.unwrap_or(self.mode);
        self.conflict(mode).map_or(Ok(mode), |cause| Err(self.error(cause)))
    }

    fn conflict(&self, mode: Mode) -> Option<&'static str> {
        let declines_plugin = self.ascend.as_ref().is_some_and(|it| it.device_plugin == Some(false));
        let asks_nvsentinel =
            |it: &Nvsentinel| it.strategy.is_none_or(|it| it == Strategy::ExecuteRemediation);
        if self.mindcluster.is_some() && (mode == Mode::Observe || declines_plugin) {
            Some(
                "[mindcluster] withdraws chips, so it needs the mode protect or recover, and the device plugin",
            )
        } else if mode != Mode::Recover {
            None
        } else if self.recovery.policy == RecoveryKind::Jobs && self.mindcluster.is_none() {
            Some(
                "the recovery policy \"jobs\" tells jobs through MindCluster's ConfigMaps; add [mindcluster]",
            )
        } else if self.nvsentinel.as_ref().is_some_and(asks_nvsentinel) {
            Some(
                "the mode recover and NVSentinel would both repair this node; choose another mode, or set \
                 strategy = \"STORE_ONLY\" under [nvsentinel]",
            )
        } else {
            None
        }
    }
}
