//! The node at one instant, by public names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chipmedic_ascend::hardware::{Hardware, PhysicalId, Usage};
use chipmedic_core::RecoveryId;
use chipmedic_kubernetes::{
    DeviceKey, Pod, ResourceName,
    holders::{Holder, Table},
};

use crate::{
    Options, Slicing,
    names::{Names, PublicDevice},
    node_health::ChipCondition,
};

/// The real devices of a pod, for Volcano, ClusterD and our own next start.
pub const REAL_DEVICES: &str = "huawei.com/AscendReal";
/// When Volcano placed the pod, in nanoseconds.
pub const PREDICATE_TIME: &str = "predicate-time";
/// The predicate time of a pod that has been served.
pub const SERVED: &str = "18446744073709551615";
/// The resource of AI cores, with dynamic vNPUs.
pub const CORE_RESOURCE: &str = "huawei.com/npu-core";
/// The ids that the kubelet sees for each softly shared chip.
pub const PER_CHIP: usize = 100;

/// The node's chips, and the verdict on each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChipInventory {
    pub hardware: Arc<Hardware>,
    pub usage: Usage,
    pub node_ip: Option<String>,
    /// A chip without an entry is usable.
    pub condition: BTreeMap<PhysicalId, ChipCondition>,
    /// The recoveries that are under way.
    pub fences: BTreeSet<RecoveryId>,
    /// The recoveries that the scheduler knows of, and whose chips `condition` withdraws.
    pub closed_fences: BTreeSet<RecoveryId>,
    /// False until the node's label has been read.
    pub is_usage_known: bool,
}

pub struct View<'a> {
    pub options: &'a Options,
    pub inventory: Arc<ChipInventory>,
    pub names: Names,
}

/// The held devices of our own resources, by the kubelet's ids.
pub type HeldDevices = BTreeMap<DeviceKey, HeldDevice>;

pub struct HeldDevice {
    pub holder: Holder,
    /// None if Volcano chose it and we cannot tell what it chose.
    pub real: Option<String>,
}

impl View<'_> {
    pub fn base_resource(&self) -> ResourceName {
        let is_dynamic = self.options.slicing == Slicing::DynamicVnpus;
        if is_dynamic { CORE_RESOURCE } else { &self.names.base_resource }.into()
    }

    /// Whether the kubelet's ids only stand for a count. Volcano does not pick static vNPUs.
    pub fn is_mapped(&self, resource: &ResourceName) -> bool {
        self.options.volcano && resource.0 == self.names.base_resource
    }

    /// Whether each of the kubelet's ids stands for a percent of a chip.
    pub fn is_softly_shared(&self, resource: &ResourceName) -> bool {
        matches!(self.options.slicing, Slicing::SoftShares { .. }) && self.is_mapped(resource)
    }

    /// True for the other modes' resources too: pods outlive a change of flags, and keep their chips.
    pub fn is_ours(&self, resource: &ResourceName) -> bool {
        let kind = resource.0.strip_prefix("huawei.com/").unwrap_or_default();
        kind.starts_with("Ascend")
            || ["npu", "npu-core", "davinci-mini"].contains(&kind)
            || self.is_offered(resource)
    }

    /// The held devices of our own resources. `real` names the device behind each.
    pub fn held_devices(&self, table: &Table, real: impl Fn(&DeviceKey) -> Option<String>) -> HeldDevices {
        let ours = table.holders.iter().filter(|(key, _)| self.is_ours(&key.resource));
        ours.map(|(key, holder)| (key.clone(), HeldDevice { holder: holder.clone(), real: real(key) }))
            .collect()
    }

    pub fn is_offered(&self, resource: &ResourceName) -> bool {
        resource.0 == self.names.base_resource
            || *resource == self.base_resource()
            || self.devices_of(resource).next().is_some()
    }

    pub fn devices_of(&self, resource: &ResourceName) -> impl Iterator<Item = &PublicDevice> {
        self.names.devices.iter().filter(|device| device.resource == resource.0)
    }

    pub fn device(&self, name: &str) -> Option<&PublicDevice> {
        self.names.devices.iter().find(|device| device.name == name)
    }

    pub fn condition(&self, chip: PhysicalId) -> ChipCondition {
        self.inventory.condition.get(&chip).copied().unwrap_or(ChipCondition::Usable)
    }

    /// What the pod's own record says it holds. None if it has none, or names an unknown device.
    pub fn recorded_devices(&self, pod: &Pod) -> Option<Vec<String>> {
        let names = pod.annotations.get(REAL_DEVICES)?.split(',');
        names.map(|name| self.names.chip_of_name(name).map(|_| name.to_owned())).collect()
    }
}

impl HeldDevice {
    pub fn is_of(&self, pod: &Pod) -> bool {
        matches!(&self.holder, Holder::Pod(owner) if owner.is(pod))
    }

    /// The real device, or else the kubelet's id as the best guess.
    pub fn device<'a>(&'a self, key: &'a DeviceKey) -> &'a str {
        self.real.as_ref().unwrap_or(&key.id.0)
    }
}
