//! What a vendor's devices are called in Kubernetes, for the `kubernetes` crate, which knows no vendor.

use std::{collections::BTreeMap, sync::Arc};

use chipmedic_core::{Announcement, DeviceId, Devices, Slice};
use tokio::sync::watch;

use crate::Host;

pub struct KubernetesNames {
    pub is_resource: fn(&str) -> bool,
    /// A label that is "true" on nodes with these devices, even while none is offered.
    pub node_label: Option<&'static str>,
    /// The pods of the vendor's operator select their nodes by labels that begin so.
    pub operator_label_prefix: Option<&'static str>,
    pub operator_clients: &'static [OperatorClient],
    /// Reads from a node's labels what the vendor's operator is doing to the devices, if we must stand back for it.
    pub operator_work: fn(&BTreeMap<String, String>) -> Option<Announcement>,
    /// With this, the node's taint or our shared device plugin withdraws the devices, and the backend must
    /// put its [`ResourceMap`] into `Agent::resources`. Without it, another service has to withdraw them.
    pub plugin: Option<PluginNames>,
    /// It counts only together with `plugin`.
    pub dra: Option<DraNames>,
}

/// The vendor's driver for Dynamic Resource Allocation. It must name its pool after the node.
pub struct DraNames {
    pub driver: &'static str,
    /// The attributes of a device whose values [`ResourceMap::resolve`] may know, the most exact first.
    pub identities: &'static [&'static str],
    /// Its name among the [`OperatorClient`]s.
    pub program: &'static str,
}

/// A program that holds the devices open, and that the vendor's operator stops while its label is not "true".
pub struct OperatorClient {
    pub label: &'static str,
    pub program: &'static str,
}

pub struct PluginNames {
    pub resource: &'static str,
    /// How the names of the resources begin that are these devices, and not the vendor's network cards.
    pub device_resources: &'static [&'static str],
    pub socket: &'static str,
    /// One device, for people: "GPU".
    pub noun: &'static str,
    /// The vendor's own plugin would compete with ours. These are the vendor's name for messages, how that
    /// plugin's sockets begin, and its containers' names.
    pub rival: &'static str,
    pub rival_sockets: &'static [&'static str],
    pub rival_containers: &'static [&'static str],
    pub container_edits: FindEdits,
}

/// It reads files, and may block. It fails if it cannot tell how the runtime is set up.
pub type FindEdits = fn(&Host, &[Offer], Injection) -> Result<EditsByDevice, String>;
/// For each device, what gives it to a container, or why this node would not.
pub type EditsByDevice = Vec<Result<ContainerEdits, String>>;

/// How the container runtime is told which devices to add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    Variable,
    Cdi,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerEdits {
    pub variables: Vec<(String, String)>,
    pub cdi_devices: Vec<String>,
    pub device_nodes: Vec<DeviceNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNode {
    pub on_host: String,
    pub in_container: String,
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
    /// The minor number of its device node.
    pub minor: Option<u32>,
    pub numa_node: Option<u32>,
    /// Why the device cannot be given out whole, as "is in MIG mode". Such a device is not listed.
    pub obstacle: Option<&'static str>,
    /// How many slices it has, if it is split.
    pub slices: Option<usize>,
}
