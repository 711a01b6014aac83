//! What `run` and `compat ascend` set up alike for recovery.

use chipmedic_ascend::recovery::Style;
use chipmedic_core::{RecoveryPolicy, Scope};
use chipmedic_mindcluster::{HotReset, Options};

use crate::{agent::NpuRecovery, config};

pub fn hot_reset(kind: config::RecoveryKind) -> HotReset {
    match kind {
        config::RecoveryKind::Idle => HotReset::Idle,
        config::RecoveryKind::Jobs => HotReset::Jobs,
        config::RecoveryKind::Inference => HotReset::Inference,
    }
}

pub fn policy(section: &config::Recovery, hot_reset: HotReset) -> RecoveryPolicy {
    let usual = RecoveryPolicy::default();
    RecoveryPolicy {
        scope: match hot_reset {
            HotReset::Off => Scope::Rehearsal,
            HotReset::Inference | HotReset::Idle => Scope::Idle,
            HotReset::Jobs => Scope::Jobs,
        },
        attempts: section.attempts.map_or(usual.attempts, Into::into),
        window: section.window.unwrap_or(usual.window),
        waits: section.waits.over(Default::default()),
        ..usual
    }
}

pub fn of_npus(section: &config::Recovery, mindcluster: Option<&Options>) -> NpuRecovery {
    let style = match section.policy {
        config::RecoveryKind::Inference => Style::Inference,
        _ if mindcluster.is_some_and(|options| options.publish) => Style::WaitFirstThenHandOver,
        _ => Style::WaitFirst,
    };
    NpuRecovery {
        style,
        group_size: section.group_size,
        waits: section.waits,
        evicts: section.evict == Some(true),
        only_training_cards: false,
    }
}
