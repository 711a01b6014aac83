//! The functions that answer with one value, in their last argument.

use super::{
    boundary::Out,
    inventory::{PciInfo, found},
    readings::SUPPORTED_EVENTS,
};
use crate::{
    calls::exports,
    misbehave,
    nvml::{Failure, Gpu, Handle, Outcome, handle, library},
    state::nvidia::{INSTANCES_MAX, fields},
};

macro_rules! getters {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty $body:block)+) => {
        exports!($(fn $name($($argument: $type,)* out: Out<$answer>) -> Outcome { out.answer(|| $body) })+);
    };
}

getters! {
    nvmlDeviceGetCount_v2() -> u32 {
        let count = library::slots(&*library::reach(NAME, |_| false)?)?.len();
        count.try_into().map(misbehave::count).map_err(|_| Failure::Unknown)
    }
    nvmlDeviceGetHandleByIndex_v2(index: u32) -> Handle {
        let slots = library::slots(&*library::reach(NAME, |_| false)?)?;
        found(NAME, *slots.get(index as usize).ok_or(Failure::InvalidArgument)?)
    }
    nvmlDeviceGetPciInfo_v3(gpu: Handle) -> PciInfo { Ok(Gpu::cached(NAME, gpu)?.device().identity.pci.into()) }
    nvmlDeviceGetMinorNumber(gpu: Handle) -> u32 { Ok(Gpu::cached(NAME, gpu)?.device().minor()) }
    nvmlDeviceGetArchitecture(gpu: Handle) -> u32 { Ok(Gpu::cached(NAME, gpu)?.architecture()) }
    nvmlDeviceGetMaxMigDeviceCount(gpu: Handle) -> u32 { Gpu::live(NAME, gpu).map(|_| misbehave::count(INSTANCES_MAX)) }
    nvmlDeviceGetMigDeviceHandleByIndex(gpu: Handle, index: u32) -> Handle {
        let (gpu, index) = (Gpu::live(NAME, gpu)?, index as usize);
        gpu.instances().get(index).map(|_| handle(gpu.slot, Some(index))).ok_or(Failure::NotFound)
    }
    nvmlDeviceGetGpuInstanceId(device: Handle) -> u32 {
        let instance = Gpu::cached(NAME, device)?.instance.ok_or(Failure::NotSupported)?;
        (instance + 1).try_into().map_err(|_| Failure::Unknown)
    }
    nvmlDeviceGetPersistenceMode(gpu: Handle) -> u32 {
        Ok(Gpu::cached(NAME, gpu)?.device().driver.is_persistent.into())
    }
    nvmlDeviceGetCurrentClocksThrottleReasons(gpu: Handle) -> u64 {
        Gpu::live(NAME, gpu)?.read(fields::CLOCK_EVENT_REASONS)
    }
    nvmlDeviceGetCurrPcieLinkWidth(gpu: Handle) -> u32 { Gpu::live(NAME, gpu)?.read(fields::PCIE_LANES) }
    nvmlDeviceGetMaxPcieLinkWidth(gpu: Handle) -> u32 { Gpu::live(NAME, gpu)?.read(fields::PCIE_LANES_MAX) }
    nvmlDeviceGetNvLinkState(gpu: Handle, link: u32) -> u32 { Gpu::live(NAME, gpu)?.is_link_up(link).map(Into::into) }
    nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu: Handle, link: u32) -> PciInfo {
        let end = Gpu::live(NAME, gpu)?.device().driver.link_ends.get(link as usize).copied();
        end.flatten().map(Into::into).ok_or(Failure::NotSupported)
    }
    nvmlDeviceGetSupportedEventTypes(gpu: Handle) -> u64 { Gpu::cached(NAME, gpu).map(|_| SUPPORTED_EVENTS) }
    nvmlEventSetCreate() -> usize { library::create_set(NAME) }
    nvmlDeviceGetPowerUsage(gpu: Handle) -> u32 {
        Gpu::live(NAME, gpu)?.read(fields::POWER_USAGE).map(|watts: u32| watts.saturating_mul(1000))
    }
    nvmlDeviceGetMaxPcieLinkGeneration(gpu: Handle) -> u32 {
        Gpu::live(NAME, gpu)?.read(fields::PCIE_GENERATION_MAX)
    }
    nvmlDeviceGetUnrepairableMemoryFlag_v1(gpu: Handle) -> u32 {
        Gpu::live(NAME, gpu)?.read(fields::MEMORY_UNREPAIRABLE)
    }
}
