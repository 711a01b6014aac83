//! MIG profiles, GPU instances and compute instances. A compute instance's handle is its MIG device's.

use std::mem::offset_of;

use super::{boundary::require, getters::getters};
use crate::{
    misbehave,
    nvml::{
        Failure, Gpu, Handle, Outcome, handle,
        mig::{Instance, instance_handle},
    },
    state::nvidia::mig::{INSTANCES_MAX, PROFILES, Profile},
};

const GPU_PROFILES: u32 = 18;
const COMPUTE_PROFILES: u32 = 9;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Placement {
    start: u32,
    size: u32,
}

#[repr(C)]
pub struct GpuProfileInfo {
    id: u32,
    has_p2p: u32,
    slices: u32,
    instances_max: u32,
    multiprocessors: u32,
    engines: [u32; 5],
    memory_mib: u64,
}

#[repr(C)]
pub struct ComputeProfileInfo {
    id: u32,
    slices: u32,
    instances_max: u32,
    multiprocessors: u32,
    engines: [u32; 5],
}

#[repr(C)]
pub struct GpuInstanceInfo {
    device: Handle,
    id: u32,
    profile: u32,
    placement: Placement,
}

#[repr(C)]
pub struct ComputeInstanceInfo {
    device: Handle,
    gpu_instance: Handle,
    id: u32,
    profile: u32,
    placement: Placement,
}

#[repr(C)]
pub struct Attributes {
    multiprocessors: u32,
    engines: [u32; 5],
    gpu_slices: u32,
    compute_slices: u32,
    memory_mib: u64,
}

// These sizes and offsets are those of `nvml.h`, API version 13.
const _: () = {
    assert!(size_of::<GpuProfileInfo>() == 48 && offset_of!(GpuProfileInfo, memory_mib) == 40);
    assert!(size_of::<ComputeProfileInfo>() == 36);
    assert!(size_of::<GpuInstanceInfo>() == 24 && offset_of!(GpuInstanceInfo, placement) == 16);
    assert!(size_of::<ComputeInstanceInfo>() == 32 && offset_of!(ComputeInstanceInfo, placement) == 24);
    assert!(size_of::<Attributes>() == 40 && offset_of!(Attributes, gpu_slices) == 24);
};

/// Copy engines, decoders, encoders, JPEG decoders and optical flow accelerators.
fn engines(profile: &Profile) -> [u32; 5] {
    [profile.slices, profile.slices, 0, profile.slices, (profile.instances_max == 1).into()]
}

fn multiprocessors(profile: &Profile, slices: u32) -> u32 {
    profile.multiprocessors * slices / profile.slices
}

getters! {
    nvmlDeviceGetMaxMigDeviceCount(gpu: Handle) -> u32 { Gpu::live(NAME, gpu).map(|_| misbehave::count(INSTANCES_MAX)) }
    nvmlDeviceGetMigDeviceHandleByIndex(gpu: Handle, index: u32) -> Handle {
        let gpu = Gpu::live(NAME, gpu)?;
        let device = gpu.device().driver.mig_devices().nth(index as usize).ok_or(Failure::NotFound)?;
        Ok(handle(gpu.slot, Some(device.place)))
    }
    nvmlDeviceIsMigDeviceHandle(device: Handle) -> u32 { Ok(Gpu::cached(NAME, device)?.place.is_some().into()) }
    nvmlDeviceGetGpuInstanceId(device: Handle) -> u32 { Ok(Gpu::cached(NAME, device)?.mig_device()?.0.id()) }
    nvmlDeviceGetComputeInstanceId(device: Handle) -> u32 { Ok(Gpu::cached(NAME, device)?.mig_device()?.1.id) }
    nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device: Handle) -> Handle {
        let gpu = Gpu::cached(NAME, device)?;
        gpu.place.map(|_| handle(gpu.slot, None)).ok_or(Failure::InvalidArgument)
    }
    nvmlDeviceGetAttributes_v2(device: Handle) -> Attributes {
        let gpu = Gpu::live(NAME, device)?;
        let (profile, slices) = gpu.mig_device().map(|(instance, compute)| (instance.profile(), compute.slices))?;
        Ok(Attributes {
            multiprocessors: multiprocessors(profile, slices),
            engines: engines(profile),
            gpu_slices: profile.slices,
            compute_slices: slices,
            memory_mib: profile.memory_mib,
        })
    }
    nvmlDeviceSetMigMode(gpu: Handle, mode: u32) -> i32 {
        let gpu = Some(Gpu::live(NAME, gpu)?).filter(|it| it.device().has_mig()).ok_or(Failure::NotSupported)?;
        // The call succeeds even if the mode does not take effect. Its answer says whether it has.
        Ok(gpu.set_mig_mode(mode != 0).map_or_else(|failure| failure as i32, |()| 0))
    }
    nvmlDeviceGetGpuInstanceProfileInfo(gpu: Handle, index: u32) -> GpuProfileInfo {
        let has_mig = Gpu::live(NAME, gpu)?.device().has_mig();
        let absent = if index < GPU_PROFILES { Failure::NotSupported } else { Failure::InvalidArgument };
        let profile = PROFILES.iter().find(|it| has_mig && it.index == index).ok_or(absent)?;
        let Profile { id, slices, instances_max, multiprocessors, memory_mib, .. } = *profile;
        let engines = engines(profile);
        Ok(GpuProfileInfo { id, has_p2p: 0, slices, instances_max, multiprocessors, engines, memory_mib })
    }
    nvmlDeviceGetGpuInstancePossiblePlacements_v2(gpu: Handle, profile: u32, list: *mut Placement) -> u32 {
        Gpu::live(NAME, gpu)?;
        let profile = Profile::with_id(profile).ok_or(Failure::InvalidArgument)?;
        let placements = profile.starts().map(|start| Placement { start, size: profile.size });
        if list.is_null() {
            return placements.count().try_into().map_err(|_| Failure::Unknown);
        }
        // SAFETY: the caller passes room for every placement of the profile.
        unsafe { put_list(list, placements) }
    }
    nvmlDeviceGetGpuInstances(gpu: Handle, profile: u32, list: *mut Handle) -> u32 {
        let gpu = Gpu::live(NAME, gpu)?;
        let instances = gpu.gpu_instances()?.iter().filter(|it| it.profile().id == profile);
        // SAFETY: the caller passes room for as many as the profile allows.
        unsafe { put_list(list, instances.map(|it| instance_handle(gpu.slot, it.start))) }
    }
    nvmlDeviceGetGpuInstanceById(gpu: Handle, id: u32) -> Handle {
        let gpu = Gpu::live(NAME, gpu)?;
        let instance = gpu.gpu_instances()?.iter().find(|it| it.id() == id).ok_or(Failure::NotFound)?;
        Ok(instance_handle(gpu.slot, instance.start))
    }
    nvmlDeviceCreateGpuInstance(gpu: Handle, profile: u32) -> Handle { Gpu::live(NAME, gpu)?.create_instance(profile, None) }
    nvmlDeviceCreateGpuInstanceWithPlacement(gpu: Handle, profile: u32, placement: *const Placement) -> Handle {
        require(placement)?;
        // SAFETY: it is aligned and not null, and the caller passes a placement.
        let Placement { start, size } = unsafe { placement.read() };
        Profile::with_id(profile).filter(|it| it.size == size).ok_or(Failure::InvalidArgument)?;
        Gpu::live(NAME, gpu)?.create_instance(profile, Some(start))
    }
    nvmlGpuInstanceGetInfo(instance: Handle) -> GpuInstanceInfo {
        let Instance { gpu, state } = Instance::find(NAME, instance)?;
        let placement = Placement { start: state.start, size: state.profile().size };
        Ok(GpuInstanceInfo { device: handle(gpu.slot, None), id: state.id(), profile: state.profile().id, placement })
    }
    nvmlGpuInstanceGetComputeInstanceProfileInfo(instance: Handle, id: u32, engine: u32) -> ComputeProfileInfo {
        let profile = Instance::find(NAME, instance)?.state.profile();
        if id >= COMPUTE_PROFILES || engine != 0 {
            return Err(Failure::InvalidArgument);
        }
        let slices = profile.compute_slices(id).ok_or(Failure::NotSupported)?;
        let (instances_max, multiprocessors) = (profile.slices / slices, multiprocessors(profile, slices));
        Ok(ComputeProfileInfo { id, slices, instances_max, multiprocessors, engines: engines(profile) })
    }
    nvmlGpuInstanceGetComputeInstances(instance: Handle, profile: u32, list: *mut Handle) -> u32 {
        let Instance { gpu, state } = Instance::find(NAME, instance)?;
        let compute = state.compute.iter().filter(|it| it.profile == profile);
        // SAFETY: the caller passes room for as many as the profile allows.
        unsafe { put_list(list, compute.map(|it| handle(gpu.slot, Some(it.place)))) }
    }
    nvmlGpuInstanceGetComputeInstanceById(instance: Handle, id: u32) -> Handle {
        let Instance { gpu, state } = Instance::find(NAME, instance)?;
        state.compute.iter().find(|it| it.id == id).map(|it| handle(gpu.slot, Some(it.place))).ok_or(Failure::NotFound)
    }
    nvmlGpuInstanceCreateComputeInstance(instance: Handle, profile: u32) -> Handle {
        Instance::find(NAME, instance)?.create_compute_instance(profile, None)
    }
    nvmlGpuInstanceCreateComputeInstanceWithPlacement(instance: Handle, profile: u32, at: *const Placement) -> Handle {
        require(at)?;
        // SAFETY: it is aligned and not null, and the caller passes a placement.
        Instance::find(NAME, instance)?.create_compute_instance(profile, Some(unsafe { at.read() }.start))
    }
    nvmlComputeInstanceGetInfo_v2(compute: Handle) -> ComputeInstanceInfo {
        let gpu = Gpu::live(NAME, compute)?;
        let (instance, compute) = gpu.mig_device()?;
        Ok(ComputeInstanceInfo {
            device: handle(gpu.slot, None),
            gpu_instance: instance_handle(gpu.slot, instance.start),
            id: compute.id,
            profile: compute.profile,
            placement: Placement { start: compute.place - instance.start, size: compute.slices },
        })
    }
}

/// Writes the entries, and returns their number.
///
/// # Safety
/// `list` is null or has room for them all.
unsafe fn put_list<T>(list: *mut T, entries: impl Iterator<Item = T>) -> Outcome<u32> {
    require(list)?;
    let mut count = 0;
    for entry in entries {
        // SAFETY: it is aligned and not null, and has room.
        unsafe { list.add(count as usize).write(entry) };
        count += 1;
    }
    Ok(misbehave::count(count))
}
