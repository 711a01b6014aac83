//! The chips or the vNPU behind each pod's cores. A claim is stored before the kubelet hears of its vNPU, so
//! a pod keeps its vNPU even if we die before the pod is annotated.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::{PhysicalId, Vnpu, VnpuId};
use chipmedic_kubernetes::{
    DeviceKey, KubeletId, Pod, PodName, PodUid, Pods,
    holders::{Holder, Owner, Table},
};
use serde::{Deserialize, Serialize};

use super::{CoreRequest, per_chip};
use crate::{
    names::{Names, type_suffix},
    plugin::view::{CORE_RESOURCE, HeldDevice, HeldDevices, REAL_DEVICES, View},
};

/// Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims(Vec<Claim>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    pod: PodName,
    uid: Option<PodUid>,
    cores: BTreeSet<KubeletId>,
    #[serde(rename = "lot")]
    backing: Backing,
    /// Made in this run, so no other plugin can have handed out its cores since.
    #[serde(skip)]
    is_fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backing {
    Chips(Vec<PhysicalId>),
    Vnpu(PhysicalId, Vnpu),
}

impl Backing {
    /// A vNPU as `AscendReal` has it, such as `Ascend310P-2c-100-0_0`.
    fn vnpu_name(&self, names: &Names) -> Option<String> {
        let Self::Vnpu(chip, Vnpu { id, template, group }) = self else { return None };
        Some(format!("{}{}-{id}-{chip}_{group}", names.prefix, type_suffix(template)?))
    }

    /// The chip behind the `nth` of its cores.
    fn chip_of_core(&self, nth: usize, per_chip: usize) -> Option<PhysicalId> {
        match self {
            Self::Chips(chips) => chips.get(nth / per_chip).copied(),
            Self::Vnpu(chip, _) => Some(*chip),
        }
    }
}

/// The vNPU that the pod's `AscendReal` names, whatever its prefix, with or without its group.
pub fn recorded_vnpu(pod: &Pod) -> Option<(PhysicalId, VnpuId)> {
    let mut numbers = pod.annotations.get(REAL_DEVICES)?.split('_').next()?.rsplit('-').map(str::parse);
    Some((PhysicalId(numbers.next()?.ok()?), VnpuId(numbers.next()?.ok()?)))
}

impl Claim {
    fn is_of(&self, pod: &Pod) -> bool {
        self.uid.as_ref().map_or_else(|| self.pod == pod.full_name(), |uid| *uid == pod.uid)
    }

    fn is_live(&self, pods: &Pods) -> bool {
        pods.get(&self.pod).is_some_and(|pod| self.is_of(pod) && pod.is_live())
    }

    fn belongs_to(&self, owner: &Owner) -> bool {
        let is_namesake = self.uid.is_some() && owner.uid.is_some() && self.uid != owner.uid;
        self.pod == owner.name && (self.is_fresh || !is_namesake)
    }

    fn holders<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (&'a DeviceKey, &'a Holder)> {
        let key = |id: &KubeletId| DeviceKey { resource: CORE_RESOURCE.into(), id: id.clone() };
        self.cores.iter().filter_map(move |id| table.holders.get_key_value(&key(id)))
    }
}

impl Claims {
    /// The kubelet hands out only what it has taken back, so the cores leave every other claim.
    pub fn give(&mut self, pod: &Pod, cores: &[KubeletId], backing: &Backing) {
        let earlier = self.0.extract_if(.., |claim| claim.is_of(pod) && claim.backing == *backing).next();
        self.0.iter_mut().for_each(|claim| claim.cores.retain(|id| !cores.contains(id)));
        let cores = earlier.into_iter().flat_map(|claim| claim.cores).chain(cores.iter().cloned()).collect();
        let (uid, backing) = (Some(pod.uid.clone()), backing.clone());
        self.0.push(Claim { pod: pod.full_name(), uid, cores, backing, is_fresh: true });
    }

    pub fn covers_pod(&self, pod: &Pod) -> bool {
        self.0.iter().any(|claim| claim.is_of(pod))
    }

    pub fn covers_core(&self, pod: &PodName, core: &KubeletId) -> bool {
        self.0.iter().any(|claim| claim.pod == *pod && claim.cores.contains(core))
    }

    pub fn covers_vnpu(&self, chip: PhysicalId, id: VnpuId) -> bool {
        self.0
            .iter()
            .any(|claim| matches!(&claim.backing, Backing::Vnpu(on, vnpu) if (*on, vnpu.id) == (chip, id)))
    }

    pub fn vnpu_name(&self, pod: &Pod, names: &Names) -> Option<String> {
        self.0.iter().rfind(|claim| claim.is_of(pod))?.backing.vnpu_name(names)
    }

    /// Checks the claims against the kubelet's list, takes over what another plugin granted, and ends those
    /// of pods that are over. Returns the pods that got another pod's devices, each with that pod.
    pub fn reconcile(&mut self, view: &View, table: &Table, pods: &Pods) -> Vec<(PodName, PodName)> {
        if !table.complete || !pods.is_listed() {
            return Vec::new();
        }
        let mut held = BTreeMap::<&PodName, (&Owner, Vec<KubeletId>)>::new();
        for (key, holder) in table.holders.iter().filter(|(key, _)| key.resource.0 == CORE_RESOURCE) {
            let Holder::Pod(owner) = holder else { continue };
            held.entry(&owner.name).or_insert((owner, Vec::new())).1.push(key.id.clone());
        }
        let mut mismatches = Vec::new();
        for (owner, cores) in held.into_values() {
            match self.0.iter_mut().find(|claim| cores.iter().any(|id| claim.cores.contains(id))) {
                Some(claim) if claim.belongs_to(owner) => {}
                Some(claim) if claim.is_fresh || claim.is_live(pods) => {
                    claim.uid.clone_from(&owner.uid);
                    let assigned_to = std::mem::replace(&mut claim.pod, owner.name.clone());
                    mismatches.push((owner.name.clone(), assigned_to));
                }
                _ => {
                    let Some(pod) = pods.get(&owner.name).filter(|pod| owner.is(pod)) else { continue };
                    if let Some(backing) = self.deduce(view, pods, pod) {
                        self.give(pod, &cores, &backing);
                    }
                }
            }
        }
        self.0.retain(|claim| claim.is_live(pods) || claim.holders(table).next().is_some());
        mismatches
    }

    /// What a pod was given by someone else. None unless only one thing fits.
    fn deduce(&self, view: &View, pods: &Pods, pod: &Pod) -> Option<Backing> {
        let (chip, template) = match CoreRequest::of(view, pod).ok()? {
            CoreRequest::Chips(chips) => return Some(Backing::Chips(chips)),
            CoreRequest::Vnpu { chip, template } => (chip, template),
        };
        let is_recorded = |id| pods.iter().any(|it| it.is_live() && recorded_vnpu(it) == Some((chip, id)));
        let mut fitting = view.inventory.hardware.chip(chip)?.vnpus.iter().filter(|vnpu| {
            let is_free = || !self.covers_vnpu(chip, vnpu.id) && !is_recorded(vnpu.id);
            vnpu.template == template && recorded_vnpu(pod).map_or_else(is_free, |it| it == (chip, vnpu.id))
        });
        fitting.next().filter(|_| fitting.next().is_none()).map(|vnpu| Backing::Vnpu(chip, vnpu.clone()))
    }

    /// The real device of a core is its chip, whether the pod has all of that or a vNPU on it.
    pub fn allocations(&self, view: &View, table: &Table) -> HeldDevices {
        // Pods may be left from the static mode, where the kubelet's ids name vNPUs, but not Volcano's chips.
        let is_static_vnpu =
            |key: &DeviceKey| ![CORE_RESOURCE, &view.names.base_resource].contains(&&*key.resource.0);
        let mut allocations = view.held_devices(table, |key| is_static_vnpu(key).then(|| key.id.to_string()));
        let Some(per_chip) = per_chip(&view.inventory.hardware) else { return allocations };
        for claim in &self.0 {
            let mut held: Vec<_> = claim.holders(table).collect();
            held.retain(|(_, holder)| !matches!(holder, Holder::Pod(owner) if !claim.belongs_to(owner)));
            // The kubelet lists the containers that last, and those have the first chips.
            held.sort_by_key(|(_, holder)| **holder == Holder::Granted);
            for (nth, (key, holder)) in held.into_iter().enumerate() {
                let chip =
                    claim.backing.chip_of_core(nth, per_chip).or(claim.backing.chip_of_core(0, per_chip));
                let real = chip.map(|chip| view.names.chip_name(chip));
                allocations.insert(key.clone(), HeldDevice { holder: holder.clone(), real });
            }
        }
        allocations
    }
}
