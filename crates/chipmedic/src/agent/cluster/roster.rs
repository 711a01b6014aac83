//! The node's GPUs, as far as the kubelet's ids need them.

use std::sync::Arc;

use chipmedic_core::{DeviceKind, DeviceView, Devices, Snapshot};
use chipmedic_kubernetes::{
    DeviceKey, ResourceName,
    allocations::{Meaning, Naming},
    update,
};
use chipmedic_nvidia::{
    device,
    hardware::{Gpu, Hardware, Wiring},
    kubelet::{self, Place},
};
use tokio::{sync::watch, task::spawn_local};

use crate::agent::engine::EngineHandle;

#[derive(Clone, Default, PartialEq)]
pub struct GpuIndex {
    /// Those that a driver has named.
    pub gpus: Vec<Gpu>,
    all: Devices,
}

pub fn is_gpu(view: &DeviceView) -> bool {
    view.device.info.kind == DeviceKind::Accelerator && view.device.info.vendor == device::vendor()
}

pub fn follow(
    engine: &EngineHandle,
    mut hardware: watch::Receiver<Option<Arc<Hardware>>>,
) -> watch::Receiver<GpuIndex> {
    let (mut publications, (sender, receiver)) =
        (engine.publications.clone(), watch::channel(GpuIndex::default()));
    spawn_local(async move {
        loop {
            let (latest, described) =
                (publications.borrow_and_update().clone(), hardware.borrow_and_update().clone());
            update(&sender, GpuIndex::of(&latest.snapshot, described.as_deref()));
            tokio::select! {
                change = publications.changed() => if change.is_err() { return },
                Ok(()) = hardware.changed() => {}
            }
        }
    });
    receiver
}

impl GpuIndex {
    /// Without NVML's description, UUIDs and indices are all that is known.
    pub fn of(snapshot: &Snapshot, hardware: Option<&Hardware>) -> Self {
        let infos = || snapshot.devices.iter().filter(|view| is_gpu(view)).map(|view| &view.device.info);
        let gpus = infos().filter_map(|info| {
            let (id, index) = (info.own_id()?.clone(), info.index?);
            let described = hardware.and_then(|it| it.gpus.iter().find(|gpu| gpu.id == id)).cloned();
            described.or(Some(Gpu {
                id,
                index,
                pci: info.pci,
                minor: None,
                numa_node: None,
                instances: None,
                wiring: Wiring::default(),
            }))
        });
        Self { gpus: gpus.collect(), all: infos().map(|info| info.id.clone()).collect() }
    }

    pub fn place(&self, key: &DeviceKey) -> Place<'_> {
        if self.is_ours(&key.resource) {
            kubelet::place(&self.gpus, &key.resource.0, &key.id.0)
        } else {
            Place::Elsewhere
        }
    }
}

impl Naming for GpuIndex {
    fn is_ours(&self, resource: &ResourceName) -> bool {
        kubelet::is_resource(&resource.0)
    }

    fn all(&self) -> Devices {
        self.all.clone()
    }

    fn meaning(&self, key: &DeviceKey) -> Meaning {
        match self.place(key) {
            Place::On(gpu, _) => Meaning::Surely([gpu.clone()].into()),
            Place::PerhapsOn(gpu) => Meaning::Perhaps([gpu.clone()].into()),
            Place::Elsewhere => Meaning::Surely(Devices::new()),
            Place::Unknown => Meaning::Perhaps(self.all()),
        }
    }
}
