//! A GPU's power, fabric, SRAM and InfoROM.

use std::mem::offset_of;

use super::boundary::{answer, getters, status_of};
use crate::{
    nvml::{
        gpu::{Gpu, Handle},
        library::{Failure, Outcome},
    },
    state::nvidia::fields,
};

const FABRIC_INFO_V2: u32 = 0x0200_0024;
const SRAM_STATUS_V1: u32 = 0x0100_0068;
const FABRIC_COMPLETED: u8 = 3;

#[repr(C)]
#[derive(Default)]
pub struct FabricInfo {
    version: u32,
    cluster: [u8; 16],
    status: i32,
    clique: u32,
    state: u8,
    health: u32,
}

#[repr(C)]
pub struct SramStatus {
    version: u32,
    counts: [u64; 11],
    threshold_exceeded: u32,
}

// These sizes and offsets are those of `nvml.h`, API version 13.
const _: () = {
    assert!(size_of::<FabricInfo>() == 36 && offset_of!(FabricInfo, status) == 20);
    assert!(offset_of!(FabricInfo, state) == 28 && offset_of!(FabricInfo, health) == 32);
    assert!(size_of::<SramStatus>() == 104 && offset_of!(SramStatus, threshold_exceeded) == 96);
};

getters! { name:
    nvmlDeviceGetPowerUsage(gpu: Handle) -> u32 {
        Gpu::live(name, gpu)?.read(fields::POWER_USAGE).map(|watts: u32| watts.saturating_mul(1000))
    }
    nvmlDeviceGetMaxPcieLinkGeneration(gpu: Handle) -> u32 {
        Gpu::live(name, gpu)?.read(fields::PCIE_GENERATION_MAX)
    }
    nvmlDeviceGetUnrepairableMemoryFlag_v1(gpu: Handle) -> u32 {
        Gpu::live(name, gpu)?.read(fields::MEMORY_UNREPAIRABLE)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceValidateInforom(gpu: Handle) -> i32 {
    status_of(|| match Gpu::live("nvmlDeviceValidateInforom", gpu)?.read(fields::INFOROM_VALID)? {
        0_i64 => Err(Failure::CorruptedInforom),
        _ => Ok(()),
    })
}

/// # Safety
/// `out` is null, or points to a struct that starts with its version word.
unsafe fn answer_versioned<T>(out: *mut T, version: u32, body: impl FnOnce() -> Outcome<T>) -> i32 {
    // SAFETY: `answer` checks the pointer before it runs the closure.
    let has_version = || unsafe { out.cast::<u32>().read() } == version;
    // SAFETY: the caller vouches for the pointer.
    unsafe { answer(out, || if has_version() { body() } else { Err(Failure::VersionMismatch) }) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuFabricInfoV(gpu: Handle, info: *mut FabricInfo) -> i32 {
    let read = || {
        let gpu = Gpu::live("nvmlDeviceGetGpuFabricInfoV", gpu)?;
        // The field holds DCGM's fabric states, of which NVML has only the first four.
        let (state, status) = match gpu.read(fields::FABRIC_STATE)? {
            4 => (FABRIC_COMPLETED, Failure::Unknown as i32),
            6 => return Err(Failure::NotSupported),
            state => (state, 0),
        };
        let health = gpu.read(fields::FABRIC_HEALTH)?;
        Ok(FabricInfo { version: FABRIC_INFO_V2, state, status, health, ..FabricInfo::default() })
    };
    // SAFETY: the caller passes the struct.
    unsafe { answer_versioned(info, FABRIC_INFO_V2, read) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetSramEccErrorStatus(gpu: Handle, status: *mut SramStatus) -> i32 {
    let read = || {
        let gpu = Gpu::live("nvmlDeviceGetSramEccErrorStatus", gpu)?;
        let threshold_exceeded = gpu.read(fields::SRAM_THRESHOLD)?;
        Ok(SramStatus { version: SRAM_STATUS_V1, counts: [0; 11], threshold_exceeded })
    };
    // SAFETY: the caller passes the struct.
    unsafe { answer_versioned(status, SRAM_STATUS_V1, read) }
}
