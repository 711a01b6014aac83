//! The `[recovery]` section, which every backend reads.

use std::time::Duration;

use chipmedic_core::{RecoveryPolicy, Scope, Waits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Absence, ConfigSection, Mode,
    values::{Count, Period, Time, Wait, Window, written},
};

const GRACE: &str = "unless MindCluster's GraceTolerance sets it";

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecoverySection {
    /// For NPUs: `idle`, `inference`, or `jobs`, which needs `[mindcluster]`
    pub policy: RecoveryKind,
    /// The resets that one device's faults get within `window`
    attempts: Count,
    /// Counted in uptime, across reboots
    window: Window,
    /// NPUs: the consecutive logic ids that one reset takes down. Too small a number resets chips in use
    #[schemars(extend("x-described" = "as the card's type says"))]
    pub group_size: Option<Count>,
    /// Evict a device's pods for its reset
    #[schemars(extend("x-described" = "true for GPUs, false for NPUs"))]
    pub evict: Option<bool>,
    pub waits: WaitsSection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecoveryKind {
    Idle,
    Jobs,
    Inference,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WaitsSection {
    /// For a fault of the level `retry` to clear
    retry: Wait,
    /// For a job's processes to leave
    drain: Period,
    /// For the fault to clear after that (`WaitFaultSelfHealingTime`)
    #[schemars(extend("x-default" = written(Waits::default().self_healing), "x-unless" = GRACE))]
    self_healing: Option<Wait>,
    /// For a fault on an idle group to clear
    idle: Wait,
    /// For a group to boot (`WaitDeviceResetTime`)
    #[schemars(extend("x-default" = written(Waits::default().boot), "x-unless" = GRACE))]
    boot: Option<Period>,
    /// Between a reset's end and the job's `recovered`; always waited out
    settle: Wait,
    /// Between one ladder of a job and its next (`WaitProcessReadCMTime`); always waited out
    #[schemars(extend("x-default" = written(Waits::default().launcher), "x-unless" = GRACE))]
    launcher: Option<Wait>,
    /// For a third party that was asked for a reset
    pub third_party: Wait,
    /// For the GPU Operator's clients to leave
    clients: Period,
}

/// Waits that something other than our own file may set, such as MindCluster's `GraceTolerance`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grace {
    pub launcher: Option<Duration>,
    pub boot: Option<Duration>,
    pub self_healing: Option<Duration>,
}

impl ConfigSection for RecoverySection {
    const NAME: &str = "recovery";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

impl Default for RecoverySection {
    fn default() -> Self {
        let RecoveryPolicy { attempts, window, .. } = RecoveryPolicy::default();
        Self {
            policy: RecoveryKind::Idle,
            attempts: Count::of(attempts),
            window: Time(window),
            group_size: None,
            evict: None,
            waits: WaitsSection::default(),
        }
    }
}

impl Default for WaitsSection {
    fn default() -> Self {
        let usual = Waits::default();
        Self {
            retry: Time(usual.retry),
            drain: Time(usual.drain),
            self_healing: None,
            idle: Time(usual.idle),
            boot: None,
            settle: Time(usual.settle),
            launcher: None,
            third_party: Time(usual.third_party),
            clients: Time(usual.clients),
        }
    }
}

impl RecoverySection {
    pub fn policy(&self, mode: Mode) -> RecoveryPolicy {
        let scope = match self.policy {
            _ if mode != Mode::Recover => Scope::Rehearsal,
            RecoveryKind::Jobs => Scope::Jobs,
            RecoveryKind::Idle | RecoveryKind::Inference => Scope::Idle,
        };
        let (attempts, window, waits) =
            (self.attempts.0.get(), self.window.0, self.waits.over(Grace::default()));
        RecoveryPolicy { scope, attempts, window, waits, ..RecoveryPolicy::default() }
    }
}

impl WaitsSection {
    /// The file's values win over `grace`, which wins over the defaults.
    pub fn over(self, grace: Grace) -> Waits {
        let usual = Waits::default();
        Waits {
            retry: self.retry.0,
            drain: self.drain.0,
            self_healing: self
                .self_healing
                .map(|it| it.0)
                .or(grace.self_healing)
                .unwrap_or(usual.self_healing),
            idle: self.idle.0,
            boot: self.boot.map(|it| it.0).or(grace.boot).unwrap_or(usual.boot),
            settle: self.settle.0,
            launcher: self.launcher.map(|it| it.0).or(grace.launcher).unwrap_or(usual.launcher),
            third_party: self.third_party.0,
            patience: usual.patience,
            clients: self.clients.0,
        }
    }
}
