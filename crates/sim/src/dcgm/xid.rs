//! What each release of DCGM makes of an Xid.

use super::incident::{
    Health::{Fail, Warn},
    Incident, plain_finding, system,
};
use crate::{
    nvidia::codes::*,
    state::dcgm::{Entity, Version},
};

pub(super) fn incident(gpu: u32, xid: u32, version: Version) -> Option<Incident> {
    let (system, health, code) = match (version, xid) {
        (Version::V3_3_9, 95) => (system::MEMORY, Fail, UNCONTAINED_ERROR),
        (Version::V3_3_9, _) => return None,
        (Version::V4_6_0, 94) => (system::ALL, Warn, CONTAINED_ERROR),
        (Version::V4_6_0, 64) => (system::MEMORY, Fail, ROW_REMAP_FAILURE),
        (Version::V4_6_0, 42) => (system::PCIE, Warn, XID_ERROR),
        (Version::V4_6_0, 62) => (system::THERMAL, Warn, XID_ERROR),
        (Version::V4_6_0, 67) => (system::NVLINK, Warn, XID_ERROR),
        // 4.6.0 reports this Xid only on Volta, and the simulator leaves that case out.
        (Version::V4_6_0, 93) => return None,
        (_, 79) => (system::ALL, Fail, FALLEN_OFF_BUS),
        (_, 95) => (system::ALL, Fail, UNCONTAINED_ERROR),
        (_, 48 | 74 | 94 | 119 | 120 | 140) => (system::ALL, Fail, XID_ERROR),
        (_, 31 | 32 | 43) => (system::MEMORY, Warn, XID_ERROR),
        (_, 63) => (system::MEMORY, Warn, PENDING_PAGE_RETIREMENTS),
        (_, 64) => (system::MEMORY, Warn, ROW_REMAP_FAILURE),
        (_, 38 | 39) => (system::PCIE, Warn, XID_ERROR),
        (_, 42) => (system::PCIE, Warn, PCI_REPLAY_RATE),
        (_, 60) => (system::THERMAL, Warn, CLOCK_THROTTLE_THERMAL),
        (_, 61) => (system::THERMAL, Warn, XID_ERROR),
        (_, 62) => (system::THERMAL, Warn, THERMAL_VIOLATIONS),
        (_, 54 | 56 | 58 | 78) => (system::POWER, Warn, XID_ERROR),
        (_, 57) => (system::POWER, Warn, CLOCK_THROTTLE_POWER),
        (_, 73 | 121 | 137) => (system::NVLINK, Warn, XID_ERROR),
        (_, 67) => (system::NVLINK, Warn, NVLINK_ERROR_THRESHOLD),
        (_, 93) => (system::INFOROM, Warn, CORRUPT_INFOROM),
        _ => return None,
    };
    let finding = match code {
        XID_ERROR => format!("Detected XID {xid} for GPU {gpu}"),
        _ => plain_finding(code, gpu),
    };
    Some(Incident { entity: Entity::gpu(gpu), system, health, code, finding })
}
