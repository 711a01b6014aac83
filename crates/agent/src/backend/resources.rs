//! What a vendor's devices are called in Kubernetes, for the `kubernetes` crate, which knows no vendor.

use std::sync::Arc;

use chipmedic_core::{DeviceId, Devices, Slice};
use tokio::sync::watch;

pub struct KubernetesNames {
    pub is_resource: fn(&str) -> bool,
    /// A label that is "true" on nodes with these devices, even while none is offered.
    pub node_label: Option<&'static str>,
    pub operator_clients: &'static [OperatorClient],
    /// With this, the node's taint or our shared device plugin withdraws the devices, and the backend must
    /// put its [`ResourceMap`] into `Agent::resources`. Without it, another service has to withdraw them.
    pub plugin: Option<PluginNames>,
}

/// A program that holds the devices open, and that the vendor's operator stops while its label is not "true".
pub struct OperatorClient {
    pub label: &'static str,
    pub program: &'static str,
}

pub struct PluginNames {
    pub resource: &'static str,
    pub socket: &'static str,
    /// One device, for people: "GPU".
    pub noun: &'static str,
    /// The vendor's own plugin would compete with ours. These are the vendor's name for messages, how that
    /// plugin's sockets begin, and its containers' names.
    pub rival: &'static str,
    pub rival_sockets: &'static [&'static str],
    pub rival_containers: &'static [&'static str],
    pub container_edits: fn(&[DeviceId], Injection) -> ContainerEdits,
}

/// How the container runtime is told which devices to add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    Variable,
    Cdi,
}

pub struct ContainerEdits {
    pub variables: Vec<(String, String)>,
    pub cdi_devices: Vec<String>,
}

/// The latest map of one vendor's devices. It changes only when the hardware does.
pub type Resources = watch::Receiver<Arc<dyn ResourceMap>>;

/// Translates between the kubelet's ids and one vendor's devices.
pub trait ResourceMap: Send + Sync {
    fn devices(&self) -> Devices;
    fn resolve(&self, resource: &str, id: &str) -> Resolved<'_>;
    /// The devices that a driver has named, for our device plugin.
    fn offers(&self) -> Vec<Offer>;
}

/// What one of the kubelet's ids stands for.
#[derive(Debug, PartialEq)]
pub enum Resolved<'a> {
    On(&'a DeviceId, Option<Slice>),
    /// A bare number under a name that may as well be a network card's.
    PerhapsOn(&'a DeviceId),
    /// The id is not one of this vendor's accelerators.
    Elsewhere,
    Unknown,
}

pub struct Offer {
    pub id: DeviceId,
    pub numa_node: Option<u32>,
    /// Why the device cannot be given out whole, as "is in MIG mode". Such a device is not listed.
    pub obstacle: Option<&'static str>,
}
