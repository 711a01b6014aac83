//! Finding a C function by its name.

use std::ffi::c_void;

use crate::{calls::find_in, dcgm::library};

/// The address of a C function, as `dlsym` would find it in the node's release of DCGM.
pub fn symbol(name: &str) -> Option<*const c_void> {
    let version = library::version().ok()?;
    address_of(name).filter(|_| version.exports(name))
}

pub(crate) fn address_of(name: &str) -> Option<*const c_void> {
    find_in! { name;
        connection: dcgmInit dcgmShutdown dcgmVersionInfo errorString dcgmConnect_v2 dcgmConnect_v3
            dcgmDisconnect dcgmStartEmbedded dcgmStopEmbedded dcgmEngineRun dcgmHostengineIsHealthy
            dcgmHostengineVersionInfo;
        inventory: dcgmGetEntityGroupEntities dcgmGetGpuStatus dcgmGetDeviceAttributes
            dcgmGetNvLinkLinkStatus;
        groups: dcgmGroupCreate dcgmGroupAddEntity dcgmGroupDestroy dcgmGroupGetInfo
            dcgmFieldGroupCreate dcgmFieldGroupDestroy;
        health: dcgmHealthSet dcgmHealthSet_v2 dcgmHealthCheck dcgmPolicySet;
        values: dcgmWatchFields dcgmUnwatchFields dcgmUpdateAllFields dcgmEntitiesGetLatestValues
            dcgmGetLatestValues dcgmGetValuesSince_v2;
    }
}
