//! Which of the outputs run, and for whose devices.

use std::collections::BTreeSet;

use chipmedic_agent::{
    backend::{Backend, DraNames, Injection, KubernetesNames, OperatorClient, PluginNames},
    config::Mode,
};
use chipmedic_core::{AllocatorName, Devices, Vendor};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

use crate::{DeviceKey, Pod, node::marks};

pub struct ClusterSpec {
    /// The agent's own pod, if it runs in one.
    pub(crate) pod_name: Option<String>,
    /// On first use, history from before this time makes no Events.
    pub(crate) began: Timestamp,
    pub(crate) mode: Mode,
    pub(crate) is_simulated: bool,
    pub(crate) reports: bool,
    pub(crate) sets_pod_condition: bool,
    pub(crate) vendors: Vec<KnownVendor>,
    /// What keeps new pods off the withdrawn devices of `vendors`.
    pub(crate) fence: Option<FenceKind>,
    /// The vendor's plugin registers with us, in any mode. The taint is then the fence only while the relay is down.
    pub(crate) relays: bool,
    pub(crate) pauses_operator: bool,
    pub(crate) device_taint_rules: Option<bool>,
    /// Another crate's device plugin runs, and its gate may set the taint `chipmedic/repairing`.
    pub has_other_plugin: bool,
}

/// Tells which devices of some other vendor a pod holds, from the kubelet's list for it.
pub type DevicesOf = fn(&Pod, &[&DeviceKey]) -> Devices;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FenceKind {
    Plugin(Injection),
    Taint,
}

/// A vendor whose devices this crate can withdraw by itself.
#[derive(Clone)]
pub struct KnownVendor {
    pub id: Vendor,
    pub names: &'static KubernetesNames,
    pub plugin: &'static PluginNames,
}

impl KnownVendor {
    pub fn of(backend: &dyn Backend) -> Option<Self> {
        let names = backend.kubernetes_names()?;
        Some(Self { id: backend.vendor(), names, plugin: names.plugin.as_ref()? })
    }

    pub fn allocator(&self) -> AllocatorName {
        AllocatorName::new(self.plugin.resource)
    }
}

impl ClusterSpec {
    pub(crate) fn repairs(&self) -> bool {
        self.mode == Mode::Recover
    }

    pub(crate) fn operator_clients(&self) -> impl Iterator<Item = &'static OperatorClient> {
        self.vendors.iter().flat_map(|vendor| {
            // A relayed plugin has no device open, and the others could get no pod while it was away.
            let is_relayed =
                |it: &OperatorClient| self.relays && vendor.plugin.rival_containers.contains(&it.program);
            vendor.names.operator_clients.iter().filter(move |it| !is_relayed(it))
        })
    }

    pub(crate) fn dra_drivers(&self) -> Vec<&'static DraNames> {
        self.vendors.iter().filter_map(|vendor| vendor.names.dra.as_ref()).collect()
    }

    /// The programs that the labels of this node can stop.
    pub(crate) fn pausable_programs(&self, node: &Node) -> BTreeSet<String> {
        self.operator_clients()
            .filter(|it| marks::can_pause(node, it.label))
            .map(|it| it.program.to_owned())
            .collect()
    }
}
