//! What `run` has around the node, and which of it keeps new work off a device that is repaired.

use std::num::NonZero;

use chipmedic_core::{Fence, RebootBudget, RecoveryPolicy};
use chipmedic_kubernetes::brake;
use tracing::warn;

use super::{cluster, environment, usage};
use crate::{
    agent::{HookSpec, Integrations, RebootSpec},
    config::{self, Config, Mode, defaults},
};

pub struct Situation {
    pub mode: Mode,
    pub has_gpus: bool,
    pub has_npus: bool,
    pub has_api: bool,
    pub has_kubelet: bool,
    pub is_simulated: bool,
}

impl Situation {
    pub fn new(mode: Mode, has_gpus: bool, has_npus: bool) -> Self {
        let has_kubelet = environment::device_plugin_dir().join("kubelet.sock").exists()
            || environment::pod_resources_socket().exists();
        Self {
            mode,
            has_gpus,
            has_npus,
            has_api: chipmedic_kubernetes::is_configured(),
            has_kubelet,
            is_simulated: false,
        }
    }

    /// One source tells who holds which device, so on a node with both kinds the GPUs are only watched.
    pub fn tends_gpus(&self) -> bool {
        self.has_gpus && !self.has_npus
    }

    pub fn has_kubernetes(&self) -> bool {
        self.has_api || self.has_kubelet
    }
}

/// Also tells the policy what it can count on.
pub fn plan(
    config: &mut Config,
    situation: &Situation,
    unfenced: bool,
    policy: &mut RecoveryPolicy,
) -> anyhow::Result<Integrations> {
    let repairs = situation.mode == Mode::Recover;
    if unfenced && !repairs {
        return Err(usage("--unfenced concerns resets, so it needs the mode recover"));
    }
    if situation.mode != Mode::Observe && situation.has_gpus && situation.has_npus {
        warn!("on a node with NPUs, the GPUs are only watched");
    }
    let cluster = cluster::plan(&config.kubernetes, situation);
    let is_alone = cluster.is_none() && !situation.has_kubernetes() && config.mindcluster.is_none();
    let hooks = config.hooks.take().map(|section| HookSpec {
        withdraw: (situation.mode != Mode::Observe).then_some(section.withdraw),
        give_back: section.give_back,
        deadline: section.deadline.unwrap_or(defaults::HOOK_DEADLINE),
        is_fence: is_alone,
    });
    match (unfenced, is_alone, &hooks) {
        (true, true, None) => {
            warn!("nothing keeps new work off a group that is reset; only its processes are checked");
            policy.fence = Fence::Waived;
        }
        (true, true, Some(_)) => warn!("--unfenced has no effect: the withdraw hook is the fence"),
        (true, false, _) => {
            warn!("--unfenced has no effect: this node has Kubernetes, which may have given devices away")
        }
        (false, true, None) if situation.mode != Mode::Observe && situation.tends_gpus() => {
            warn!(
                "there is neither Kubernetes nor a withdraw hook, so nothing keeps work off a faulty GPU, and none is reset"
            );
        }
        (false, ..) => {}
    }

    let brake =
        (repairs && situation.has_api && config.brake.enabled != Some(false)).then(|| brake(&config.brake));
    if repairs && config.brake.enabled == Some(true) && brake.is_none() {
        return Err(usage("[brake] needs the Kubernetes API: a pod's own account, or KUBECONFIG"));
    }
    // In every mode, since an earlier run may have left its sentinel.
    let reboot = config.reboot.take();
    let may_reboot = repairs && reboot.is_some();
    if may_reboot && !is_alone && !situation.has_api {
        return Err(usage("[reboot] must drain this node, so it needs the Kubernetes API"));
    }
    if may_reboot && situation.has_gpus && situation.has_npus {
        return Err(usage("[reboot] cannot check a node with both GPUs and NPUs for processes"));
    }
    policy.has_brake = brake.is_some();
    policy.can_pause_clients = cluster.as_ref().is_some_and(|cluster| cluster.pauses_operator);
    policy.reboots = reboot.as_ref().filter(|_| may_reboot).map(|section| RebootBudget {
        attempts: section.attempts.map_or(defaults::REBOOT_ATTEMPTS, NonZero::get),
        window: section.window.unwrap_or(defaults::REBOOT_WINDOW),
    });
    let reboot = reboot.map(|section| RebootSpec { handover: section.handover, is_alone });
    let needs_api = repairs || (situation.mode == Mode::Protect && situation.tends_gpus());
    Ok(Integrations { needs_api, cluster, brake, hooks, reboot })
}

fn brake(section: &config::Brake) -> brake::Settings {
    brake::Settings {
        namespace: section.namespace.clone(),
        slots: section.slots.unwrap_or(defaults::BRAKE_SLOTS),
        per_hour: section.disruptions_per_hour.map_or(defaults::BRAKE_PER_HOUR, NonZero::get),
        cool_down: section.cool_down.unwrap_or(defaults::BRAKE_COOL_DOWN),
        hold: section.hold.unwrap_or(defaults::BRAKE_HOLD),
    }
}
