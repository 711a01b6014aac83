//! The functions that answer with one value, in their last argument.

use super::{
    inventory::{PciInfo, found},
    readings::SUPPORTED_EVENTS,
};
use crate::{
    misbehave,
    nvml::{Failure, Gpu, Handle, library},
    state::nvidia::fields,
};

/// CUDA 12.8, which goes with the models' driver.
const CUDA_VERSION: i32 = 12_080;
const POWER_CAP_BIT: u64 = 0x4;
const TOPOLOGY_NODE: u32 = 40;
const TOPOLOGY_SYSTEM: u32 = 50;
const P2P_NVLINK: u32 = 2;
const P2P_NOT_SUPPORTED: u32 = 5;

macro_rules! getters {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty $body:block)+) => {
        crate::calls::exports!($(
            fn $name($($argument: $type,)* out: super::boundary::Out<$answer>) -> crate::nvml::Outcome {
                out.answer(|| $body)
            }
        )+);
    };
}
pub(super) use getters;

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
    nvmlDeviceGetModuleId(gpu: Handle) -> u32 { Ok(Gpu::live(NAME, gpu)?.device().identity.number + 1) }
    nvmlDeviceGetArchitecture(gpu: Handle) -> u32 { Ok(Gpu::cached(NAME, gpu)?.architecture()) }
    nvmlDeviceGetIndex(device: Handle) -> u32 { Gpu::cached(NAME, device)?.index() }
    nvmlDeviceGetBrand(gpu: Handle) -> u32 { Ok(Gpu::cached(NAME, gpu)?.brand()) }
    nvmlSystemGetCudaDriverVersion() -> i32 { library::reach(NAME, |_| false).map(|_| CUDA_VERSION) }
    nvmlDeviceGetMemoryInfo(device: Handle) -> [u64; 3] {
        Gpu::live(NAME, device).map(|gpu| gpu.memory_mib() << 20).map(|total| [total, total, 0])
    }
    nvmlDeviceGetTopologyCommonAncestor(one: Handle, other: Handle) -> u32 {
        let numa_node = |gpu| Gpu::cached(NAME, gpu).map(|gpu| gpu.device().identity.number / 4);
        Ok(if numa_node(one)? == numa_node(other)? { TOPOLOGY_NODE } else { TOPOLOGY_SYSTEM })
    }
    nvmlDeviceGetP2PStatus(one: Handle, other: Handle, capability: u32) -> u32 {
        let (one, other) = (Gpu::cached(NAME, one)?, Gpu::cached(NAME, other)?);
        let is_capable = capability != P2P_NVLINK || one.state.are_linked(one.slot, other.slot);
        Ok(if is_capable { 0 } else { P2P_NOT_SUPPORTED })
    }
    nvmlDeviceGetPersistenceMode(gpu: Handle) -> u32 {
        Ok(Gpu::cached(NAME, gpu)?.device().driver.is_persistent.into())
    }
    nvmlDeviceGetCurrentClocksThrottleReasons(gpu: Handle) -> u64 {
        let gpu = Gpu::live(NAME, gpu)?;
        let of_job = if gpu.work().is_power_capped { POWER_CAP_BIT } else { 0 };
        gpu.read(fields::CLOCK_EVENT_REASONS).map(|reasons: u64| reasons | of_job)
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
        let gpu = Gpu::live(NAME, gpu)?;
        let watts: u32 = gpu.read(fields::POWER_USAGE)?;
        Ok(watts.saturating_add(gpu.work().extra_watts).saturating_mul(1000))
    }
    nvmlDeviceGetMaxPcieLinkGeneration(gpu: Handle) -> u32 {
        Gpu::live(NAME, gpu)?.read(fields::PCIE_GENERATION_MAX)
    }
    nvmlDeviceGetUnrepairableMemoryFlag_v1(gpu: Handle) -> u32 {
        Gpu::live(NAME, gpu)?.read(fields::MEMORY_UNREPAIRABLE)
    }
}
