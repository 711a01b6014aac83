//! Finding a C function by its name.

use std::ffi::c_void;

use crate::{calls::find_in, nvml::library};

/// The address of a C function, as `dlsym` would find it.
pub fn symbol(name: &str) -> Option<*const c_void> {
    address_of(name).filter(|_| library::node().is_ok_and(|node| node.has_nvml()))
}

pub(crate) fn address_of(name: &str) -> Option<*const c_void> {
    find_in! { name;
        health: nvmlDeviceGetPowerUsage nvmlDeviceGetMaxPcieLinkGeneration nvmlDeviceValidateInforom
            nvmlDeviceGetGpuFabricInfoV nvmlDeviceGetSramEccErrorStatus nvmlDeviceGetUnrepairableMemoryFlag_v1;
        inventory: nvmlInit_v2 nvmlShutdown nvmlErrorString nvmlDeviceGetCount_v2
            nvmlDeviceGetHandleByIndex_v2 nvmlDeviceGetHandleByPciBusId_v2 nvmlDeviceGetUUID nvmlDeviceGetName
            nvmlDeviceGetPciInfo_v3 nvmlDeviceGetMinorNumber nvmlDeviceGetArchitecture nvmlDeviceGetMigMode
            nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMigDeviceHandleByIndex nvmlDeviceGetGpuInstanceId
            nvmlDeviceGetPersistenceMode nvmlDeviceSetPersistenceMode;
        readings: nvmlDeviceGetFieldValues nvmlDeviceGetCurrentClocksThrottleReasons
            nvmlDeviceGetMarginTemperature nvmlDeviceGetCurrPcieLinkWidth nvmlDeviceGetMaxPcieLinkWidth
            nvmlDeviceGetNvLinkState nvmlDeviceGetNvLinkRemotePciInfo_v2
            nvmlDeviceGetComputeRunningProcesses_v3 nvmlDeviceGetGraphicsRunningProcesses_v3
            nvmlDeviceGetSupportedEventTypes nvmlEventSetCreate nvmlDeviceRegisterEvents nvmlEventSetWait_v2
            nvmlEventSetFree;
    }
}
