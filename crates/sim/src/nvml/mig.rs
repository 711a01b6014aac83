//! Making and destroying MIG instances, and switching MIG mode.

use super::{Failure, Gpu, Handle, Outcome, handle, library};
use crate::{
    node::{Event, hardware_log},
    state::nvidia::{
        Architecture, Device, Kind,
        mig::{GpuInstance, Profile, Quirk},
    },
};

/// How far a GPU instance's handle lies from its GPU's, at least. The handles of MIG devices lie below.
const GPU_INSTANCES: usize = 0x10;

/// A GPU instance, as a call finds it.
pub struct Instance {
    pub gpu: Gpu,
    pub state: GpuInstance,
}

pub fn instance_handle(slot: usize, start: u32) -> Handle {
    handle(slot, None) + GPU_INSTANCES + start as usize
}

impl Gpu {
    /// The GPU instances. NVML does not support the question outside MIG mode.
    pub fn gpu_instances(&self) -> Outcome<&[GpuInstance]> {
        self.device().driver.instances.as_deref().ok_or(Failure::NotSupported)
    }

    pub fn create_instance(&self, profile: u32, start: Option<u32>) -> Outcome<Handle> {
        let profile = Profile::with_id(profile).ok_or(Failure::InvalidArgument)?;
        if start.is_some_and(|start| profile.starts().all(|it| it != start)) {
            return Err(Failure::InvalidArgument);
        }
        self.change("create_gpu_instance", |gpu| {
            let all = gpu.driver.instances.as_mut().ok_or(Failure::NotSupported)?;
            let made = GpuInstance::add(all, profile, start).ok_or(Failure::InsufficientResources)?;
            Ok(instance_handle(self.slot, made.start))
        })
    }

    pub fn destroy_compute_instance(&self) -> Outcome {
        let place = self.mig_device()?.1.place;
        self.change("destroy_compute_instance", |gpu| {
            if gpu.driver.mig_devices().any(|it| it.place == place && it.processes > 0) {
                return Err(Failure::InUse);
            }
            gpu.driver
                .instances
                .iter_mut()
                .flatten()
                .for_each(|it| it.compute.retain(|it| it.place != place));
            Ok(())
        })
    }

    /// Switches the mode. An Ampere GPU is reset for that, which any other client prevents.
    pub fn set_mig_mode(&self, is_on: bool) -> Outcome {
        self.change("set_mode", |gpu| {
            let is_ampere = gpu.identity.kind == Kind::Gpu(Architecture::Ampere);
            let is_held = gpu.load() > 0 || is_ampere && gpu.driver.clients.iter().any(Option::is_some);
            match &gpu.driver.instances {
                instances if instances.is_some() == is_on => {}
                instances if is_held || instances.iter().flatten().count() > 0 => return Err(Failure::InUse),
                _ => gpu.driver.instances = is_on.then(Vec::new),
            }
            Ok(())
        })
    }

    fn change<T>(&self, call: &'static str, apply: impl FnOnce(&mut Device) -> Outcome<T>) -> Outcome<T> {
        let node = library::node()?;
        node.update(|state, _| {
            let gpu = &mut state.devices[self.slot];
            let outcome = apply(gpu)?;
            hardware_log::record(&node, Event::MigChanged { device: gpu.name(), call })?;
            Ok(outcome)
        })
    }
}

impl Instance {
    pub fn find(function: &str, instance: Handle) -> Outcome<Self> {
        let offset = instance % Gpu::HANDLES;
        let gpu = Gpu::live(function, instance - offset)?;
        let state = gpu.gpu_instances()?.iter().find(|it| instance_handle(gpu.slot, it.start) == instance);
        Ok(Self { state: state.ok_or(Failure::InvalidArgument)?.clone(), gpu })
    }

    pub fn create_compute_instance(&self, profile: u32, start: Option<u32>) -> Outcome<Handle> {
        self.state.profile().compute_slices(profile).ok_or(Failure::NotSupported)?;
        self.gpu.change("create_compute_instance", |gpu| {
            let fails = gpu.driver.mig_quirks.contains(&Quirk::CreateFails);
            let mut all = gpu.driver.instances.iter_mut().flatten();
            let instance = all.find(|it| it.start == self.state.start).ok_or(Failure::InvalidArgument)?;
            let place = instance.add_compute(profile, start).filter(|_| !fails);
            Ok(handle(self.gpu.slot, Some(place.ok_or(Failure::InsufficientResources)?)))
        })
    }

    pub fn destroy(&self) -> Outcome {
        self.gpu.change("destroy_gpu_instance", |gpu| {
            let all = gpu.driver.instances.as_mut().ok_or(Failure::NotSupported)?;
            let index = all.iter().position(|it| it.start == self.state.start);
            let removed = all.remove(index.ok_or(Failure::InvalidArgument)?);
            removed.compute.is_empty().then_some(()).ok_or(Failure::InUse)
        })
    }
}
