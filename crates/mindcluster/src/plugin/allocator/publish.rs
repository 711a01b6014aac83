//! Works out what the kubelet is offered, who holds which chip, and which annotations pods lack.

use std::time::Duration;

use chipmedic_agent::update;
use chipmedic_core::{Allocations, HolderId};
use chipmedic_kubernetes::{
    Pod, Pods,
    gate::{self, Counts},
    holders::{Holder, Table},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{NpuAllocator, cores::Cores, sweep::PendingCleanup};
use crate::{
    HotReset,
    jobs::JobAddress,
    names::Names,
    node_health::ChipCondition,
    plugin::{
        allocations::allocations,
        annotations,
        annotator::Patch,
        cores,
        offer::{self, InUse},
        view::{HeldDevice, HeldDevices, PREDICATE_TIME, REAL_DEVICES, SERVED, View},
        volcano::IdMap,
    },
};

/// How long the first device list may wait to learn the holders, when a chip's health depends on them.
pub const HOLDERS_WAIT: Duration = Duration::from_secs(3);

/// Where the plugin says who holds what.
pub(crate) struct Occupancy {
    /// None while the holders are unknown.
    pub in_use: watch::Sender<Option<InUse>>,
    /// The fences in it were in the inventory before its holders were read.
    pub allocations: watch::Sender<Allocations>,
    pub counts: watch::Sender<Counts>,
    /// Only with dynamic vNPUs.
    pub vnpus: Option<cores::VnpuLink>,
}

impl NpuAllocator {
    pub(super) async fn keep_publishing(&self) {
        let (mut inventory, mut pods, mut table) =
            (self.inventory.clone(), self.pods.clone(), self.holders.subscribe());
        loop {
            let is_early = Instant::now() < self.offer_by;
            self.view().iter().for_each(|view| self.publish(view));
            tokio::select! {
                Ok(()) = inventory.changed() => {}
                Ok(()) = pods.changed() => {}
                _ = table.changed() => {}
                () = sleep_until(self.offer_by), if is_early => {}
            }
        }
    }

    pub(super) fn publish(&self, view: &View) {
        let (pods, table, now) = (self.pods.borrow().clone(), self.holders.table(), Instant::now());
        let (mut id_map, mut vnpus) = (self.id_map(), self.cores.as_ref().map(Cores::state));
        let held = if let Some(state) = &mut vnpus {
            // With dynamic vNPUs, the id map only records which pods have been served.
            id_map.reconcile(view, &Table::default(), &pods, now);
            for (given_to, assigned_to) in state.claims.reconcile(view, &table, &pods) {
                tracing::error!(
                    "pod {given_to} got what Volcano had assigned to pod {assigned_to}; delete both pods to have them placed anew"
                );
            }
            state.claims.allocations(view, &table)
        } else {
            for it in id_map.reconcile(view, &table, &pods, now) {
                tracing::error!(
                    "pod {} got {}, which Volcano had assigned to pod {}; delete both pods to have them placed anew",
                    it.given_to,
                    it.real,
                    it.assigned_to
                );
            }
            view.held_devices(&table, |key| {
                if view.is_mapped(&key.resource) { id_map.real(&key.id) } else { Some(key.id.to_string()) }
            })
        };
        let is_known = table.complete && !held.values().any(|device| awaits_its_pod(device, &pods));
        let all_usable = view.inventory.condition.values().all(|&it| it == ChipCondition::Usable);
        let is_decided = view.inventory.condition.values().all(|&it| it != ChipCondition::Undecided);
        let may_offer = is_decided && (is_known || all_usable || now >= self.offer_by);
        if may_offer || !self.resources.borrow().is_empty() {
            let resources = match vnpus {
                Some(_) => Vec::from_iter(cores::resource(view, &held)),
                None => offer::resources(view, &held),
            };
            // Where Volcano picks the chips, it goes by the ConfigMap.
            let counts = gate::counts(resources.iter().filter(|it| !view.is_mapped(&it.name)));
            update(&self.occupancy.counts, counts);
            update(&self.resources, resources);
        }

        let mut in_use = offer::in_use(view, &held, &pods);
        if vnpus.is_some() {
            let split = view.inventory.hardware.chips.iter().filter(|chip| !chip.vnpus.is_empty());
            in_use.devices.extend(split.map(|chip| view.names.chip_name(chip.physical)));
        }
        update(&self.occupancy.in_use, is_known.then_some(in_use));
        if self.options.hot_reset != HotReset::Off {
            let is_known = is_known && (pods.is_listed() || self.client.is_none());
            let mut allocations = allocations(view, &held, &pods, is_known);
            let busy = vnpus.as_ref().and_then(|state| state.busy);
            allocations.holders.extend(busy.map(|chip| chipmedic_core::Holder {
                id: HolderId::new("vnpu-job"),
                name: "the work on a vNPU".to_owned(),
                job: None,
                is_evictable: false,
                protection: Default::default(),
                devices: [chip.device_id()].into(),
            }));
            update(&self.occupancy.allocations, allocations);
        }
        if self.options.publish {
            // A pod's annotations name the chip of its dynamic vNPU. Only `AscendReal` names the vNPU.
            let names = Names::lasting(&view.inventory.hardware, &self.options, &self.customization);
            let view = View { options: view.options, inventory: view.inventory.clone(), names };
            let patches = pods.iter().filter(|pod| pod.is_live()).filter_map(|pod| {
                let mut patch = patch(&view, &held, &id_map, pod)?;
                if let Some(vnpu) = vnpus.as_ref().and_then(|state| state.claims.vnpu_name(pod, &view.names))
                {
                    patch.annotations.entry(REAL_DEVICES.to_owned()).and_modify(|real| *real = vnpu);
                }
                Some((pod.uid.clone(), patch))
            });
            update(&self.patches, patches.collect());
        }
        if let Some((cores, state)) = self.cores.as_ref().zip(vnpus) {
            update(&cores.cleanup, PendingCleanup::of(view, &state));
        }
    }
}

/// Whether its real device is unknown only because we have not seen its pod yet.
fn awaits_its_pod(device: &HeldDevice, pods: &Pods) -> bool {
    let (None, Holder::Pod(owner)) = (&device.real, &device.holder) else { return false };
    !pods.is_listed() || pods.get(&owner.name).is_some_and(|pod| !owner.is(pod))
}

fn patch(view: &View, held: &HeldDevices, id_map: &IdMap, pod: &Pod) -> Option<Patch> {
    let mut annotations = annotations::of_pod(view, held, pod).unwrap_or_default();
    if view.options.volcano && id_map.should_mark(view, held, pod) {
        annotations.insert(PREDICATE_TIME.to_owned(), SERVED.to_owned());
    }
    annotations.retain(|key, value| pod.annotations.get(key) != Some(value));
    let is_new_pod = view.options.hot_reset == HotReset::Jobs && annotations.contains_key(REAL_DEVICES);
    let clears = JobAddress::of(pod).filter(|_| is_new_pod);
    (!annotations.is_empty()).then(|| Patch { pod: pod.clone(), annotations, clears })
}
