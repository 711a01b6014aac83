//! From the configuration file, or from upstream's flags, to the services of an Ascend node.

use std::{num::NonZeroU8, path::PathBuf};

use chipmedic_agent::{
    backend::Spec,
    config::{
        Config, Mode,
        recovery::{RecoveryKind, RecoverySection},
        values::Time,
    },
    environment::Variable,
};
use chipmedic_ascend::{
    backend::{AscendSection, NpuService},
    dcmi::DiePolicy,
    device,
    recovery::Style,
};
use chipmedic_kubernetes::{
    ClusterService, PluginCheck, Right,
    environment::{device_plugin_dir, pod_resources_socket},
    pods,
};
use tracing::warn;

use super::{MindclusterSection, liveness::Liveness, service::MindclusterService};
use crate::{
    HotReset, NAMESPACE, Options, Runtime, Slicing, flags::Flags, plugin::recorded, relay::allocator,
};

/// For `run`, once the backends and the cluster are planned. `may_serve` is false where something other than
/// a device plugin keeps work off the chips.
pub fn plan(config: &Config, may_serve: bool, spec: &mut Spec) {
    let (ascend, section) = (config.or_default::<AscendSection>(), config.get::<MindclusterSection>());
    let recovery = config.or_default::<RecoverySection>();
    if spec.service::<NpuService>().is_none() && recovery.group_size.is_some() {
        warn!("group_size under [recovery] is for NPUs; the driver decides which GPUs are reset together");
    }
    let hot_reset = match recovery.policy {
        _ if spec.mode != Mode::Recover => HotReset::Off,
        RecoveryKind::Idle => HotReset::Idle,
        RecoveryKind::Jobs => HotReset::Jobs,
        RecoveryKind::Inference => HotReset::Inference,
    };
    let (usual, publish, section) = (options(spec), section.is_some(), section.unwrap_or_default());
    let options = Options {
        hot_reset,
        publish,
        volcano: section.volcano,
        auto_stowing: section.auto_stowing,
        shares_per_chip: ascend.shares_per_chip.0,
        runtime: ascend
            .runtime
            .map_or(usual.runtime, |has_it| if has_it { Runtime::Ascend } else { Runtime::Plain }),
        config_dir: ascend.config_dir.unwrap_or(usual.config_dir.clone()),
        ..usual
    };
    add(options, may_serve && ascend.device_plugin && spec.mode != Mode::Observe, None, spec);
}

/// For `compat ascend`: fills the empty `spec` from upstream's flags.
pub fn plan_compat(flags: Flags, spec: &mut Spec) -> anyhow::Result<()> {
    let mut recovery = RecoverySection::default();
    recovery.waits.third_party = Time(flags.third_party_wait);
    recovery.policy = match flags.hot_reset {
        HotReset::Inference => RecoveryKind::Inference,
        HotReset::Jobs => RecoveryKind::Jobs,
        HotReset::Idle | HotReset::Off => RecoveryKind::Idle,
    };
    spec.policy.recovery = recovery.policy(spec.mode);
    // MindCluster has frequency rules of its own, so ours on repeat offenders do not apply.
    spec.catalog.drop_rules("device");
    NpuService::plan(
        &AscendSection { reconcile_interval: Time(flags.period), ..Default::default() },
        &recovery,
        spec,
    )?;
    if let Some(npus) = spec.service::<NpuService>() {
        npus.groups.only_training_cards = matches!(flags.hot_reset, HotReset::Jobs | HotReset::Idle);
    }
    let options = Options {
        publish: true,
        volcano: flags.volcano,
        auto_stowing: flags.auto_stowing,
        shares_per_chip: flags.shares_per_chip,
        placement_hints: false,
        hot_reset: flags.hot_reset,
        slicing: flags.slicing,
        // Upstream's manifests of August 2026 all have this flag, and those of May do not.
        labels_accelerator: flags.healthz.is_some(),
        edge: flags.edge,
        slow_node: flags.slow_node,
        ..options(spec)
    };
    spec.services
        .extend(flags.healthz.map(|healthz| Box::new(Liveness { flags: healthz, bound: None }) as _));
    spec.services.push(Box::new(ClusterService::new(&spec.node_name, spec.mode)));
    add(options, true, Some(if flags.single_die { DiePolicy::Single } else { DiePolicy::Together }), spec);
    Ok(())
}

/// MindCluster's fault tables count in every mode, also where the kubelet is not served.
fn add(options: Options, serves: bool, die_policy: Option<DiePolicy>, spec: &mut Spec) {
    let Some(backend) = spec.service::<NpuService>() else { return };
    if serves && options.publish && backend.groups.style == Style::WaitFirst {
        backend.groups.style = Style::WaitFirstThenHandOver;
    }
    let npus = backend.npus.clone();
    let Some(cluster) = spec.service::<ClusterService>() else { return };
    cluster.other_devices.push(recorded::devices_of);
    if let Some(outputs) = &mut cluster.outputs {
        outputs.has_other_plugin = serves;
    }
    let node = serves.then(|| cluster.node.clone());
    if serves {
        require_of(cluster, &options);
        spec.withdraw_in_kubernetes(allocator(), device::vendor());
    }
    spec.services.push(Box::new(MindclusterService {
        options,
        npus,
        node,
        die_policy,
        memory: Default::default(),
        catalogs: None,
    }));
}

fn require_of(cluster: &mut ClusterService, options: &Options) {
    cluster.settings.follows_holders = true;
    cluster.plugins.push(PluginCheck {
        rival_sockets: &["Ascend", "npu"],
        off: "device_plugin = false` under [ascend]",
    });
    if options.uses_api() {
        (cluster.needs_api, cluster.settings.pods) = (true, Some(pods::Start::Fresh));
    }
    if options.publish {
        let right = |resource, verbs, namespace| Right { resource, verbs, namespace };
        cluster.rights.extend([
            right("pods", "list watch patch", None),
            right("nodes/status", "patch", None),
            right("configmaps", "get create update", Some(NAMESPACE)),
            right("events", "create", None),
        ]);
    }
}

/// The options for a device plugin that does nothing else.
fn options(Spec { host, node_name, .. }: &Spec) -> Options {
    // The Ascend runtime sets this in the containers that it starts, ours among them.
    let has_runtime = Variable::AscendDockerRuntime.get().is_some_and(|value| value == "True");
    Options {
        node_name: node_name.to_owned(),
        pod_name: Variable::Hostname.get(),
        root: host.root.clone(),
        config_dir: host.root.join("usr/local"),
        device_plugin_dir: device_plugin_dir(),
        pod_resources_socket: pod_resources_socket(),
        publish: false,
        volcano: false,
        auto_stowing: true,
        shares_per_chip: NonZeroU8::MIN,
        runtime: if has_runtime { Runtime::Ascend } else { Runtime::Plain },
        placement_hints: true,
        hot_reset: HotReset::Off,
        slicing: Slicing::Static,
        labels_accelerator: false,
        edge: false,
        slow_node: false,
        ras_root: Variable::RasNetRootPath.get().map(PathBuf::from),
    }
}
