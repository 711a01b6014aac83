//! Keeps the list of GPUs by which the kubelet's device ids are resolved.

use std::sync::Arc;

use chipmedic_agent::{
    backend::{Offer, Resolved, ResourceMap, Resources},
    engine::EngineHandle,
};
use chipmedic_core::{Devices, Snapshot};
use tokio::{sync::watch, task::spawn_local};

use super::pace::gpus;
use crate::{
    hardware::{Gpu, Hardware, LatestHardware},
    kubelet,
};

#[derive(Clone, Default, PartialEq)]
struct GpuIndex {
    /// The GPUs whose UUID is known.
    gpus: Vec<Gpu>,
    all: Devices,
}

pub fn follow(engine: &EngineHandle, mut hardware: LatestHardware) -> Resources {
    let (mut publications, mut sent) = (engine.publications.clone(), GpuIndex::default());
    let (sender, receiver) = watch::channel::<Arc<dyn ResourceMap>>(Arc::new(sent.clone()));
    spawn_local(async move {
        loop {
            let index = GpuIndex::of(
                &publications.borrow_and_update().snapshot,
                hardware.borrow_and_update().as_deref(),
            );
            if index != sent {
                sender.send_replace(Arc::new(index.clone()));
                sent = index;
            }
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
    fn of(snapshot: &Snapshot, hardware: Option<&Hardware>) -> Self {
        let infos = || gpus(snapshot).map(|view| &view.device.info);
        let named = infos().filter_map(|info| {
            let (id, index) = (info.own_id()?.clone(), info.index?);
            let described = hardware.and_then(|it| it.gpu(&id)).cloned();
            described.or(Some(Gpu::new(id, index, info.pci)))
        });
        Self { gpus: named.collect(), all: infos().map(|info| info.id.clone()).collect() }
    }
}

impl ResourceMap for GpuIndex {
    fn devices(&self) -> Devices {
        self.all.clone()
    }

    fn resolve(&self, resource: &str, id: &str) -> Resolved<'_> {
        kubelet::resolve(&self.gpus, resource, id)
    }

    fn offers(&self) -> Vec<Offer> {
        self.gpus.iter().map(offer).collect()
    }
}

pub fn offer(gpu: &Gpu) -> Offer {
    Offer {
        id: gpu.id.clone(),
        minor: gpu.minor,
        numa_node: gpu.numa_node,
        obstacle: gpu.instances.as_ref().map(|_| "is in MIG mode"),
        slices: gpu.instances.as_ref().map(Vec::len),
    }
}
