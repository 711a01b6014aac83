//! A GPU's fabric, SRAM and InfoROM.

use std::mem::offset_of;

use super::boundary::Out;
use crate::{
    calls::exports,
    nvml::{Failure, Gpu, Handle, Outcome},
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

exports!(
    fn nvmlDeviceValidateInforom(gpu: Handle) -> Outcome {
        match Gpu::live(NAME, gpu)?.read(fields::INFOROM_VALID)? {
            0_i64 => Err(Failure::CorruptedInforom),
            _ => Ok(()),
        }
    }

    fn nvmlDeviceGetGpuFabricInfoV(gpu: Handle, info: Out<FabricInfo>) -> Outcome {
        info.answer_versioned(FABRIC_INFO_V2, || {
            let gpu = Gpu::live(NAME, gpu)?;
            // The field holds DCGM's fabric states, of which NVML has only the first four.
            let (state, status) = match gpu.read(fields::FABRIC_STATE)? {
                4 => (FABRIC_COMPLETED, Failure::Unknown as i32),
                6 => return Err(Failure::NotSupported),
                state => (state, 0),
            };
            let health = gpu.read(fields::FABRIC_HEALTH)?;
            Ok(FabricInfo { version: FABRIC_INFO_V2, state, status, health, ..FabricInfo::default() })
        })
    }

    fn nvmlDeviceGetSramEccErrorStatus(gpu: Handle, status: Out<SramStatus>) -> Outcome {
        status.answer_versioned(SRAM_STATUS_V1, || {
            let gpu = Gpu::live(NAME, gpu)?;
            let threshold_exceeded = gpu.read(fields::SRAM_THRESHOLD)?;
            // Every uncorrectable error is one of parity, in an SM.
            let count = |field| gpu.read(field).unwrap_or(0);
            let (ever, lately) = (count(fields::SRAM_LIFETIME_DBE), count(fields::SRAM_VOLATILE_DBE));
            let corrected = [fields::SRAM_LIFETIME_SBE, fields::SRAM_VOLATILE_SBE].map(count);
            let counts = [ever, 0, corrected[0], lately, 0, corrected[1], 0, ever, 0, 0, 0];
            Ok(SramStatus { version: SRAM_STATUS_V1, counts, threshold_exceeded })
        })
    }
);
