//! libdcgm's structs and constants, after `dcgm_structs.h` of 3.3 and 4.x. They are the same on
//! x86-64 and aarch64.

use bytemuck::Zeroable;

pub(super) use crate::rules::vocabulary::WATCH_ALL;

pub const GROUP_NONE: i32 = 0;
pub const GROUP_GPU: i32 = 1;
pub const GROUP_SWITCH: i32 = 3;

pub const HEALTH_FAIL: i32 = 20;
pub const STATUS_LOST: i32 = 4;
pub const LINK_UNSUPPORTED: i32 = 0;
pub const LINK_UP: i32 = 3;

/// Values from here on are not data: blank, not found, not supported, no permission.
pub const BLANK_INT: i64 = 0x7fff_ffff_ffff_fff0;
pub const BLANK_FLOAT: f64 = 140_737_488_355_328.0;

pub const GPUS_MAX: usize = 32;

/// The word that starts a versioned struct.
#[allow(clippy::cast_possible_truncation, reason = "the sizes are asserted below, and fit in 24 bits")]
pub const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | (number << 24)
}

#[repr(C)]
pub struct ConnectParams {
    pub version: u32,
    pub persist_after_disconnect: u32,
    pub timeout_ms: u32,
    pub address_is_unix_socket: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
pub struct Entity {
    pub group: i32,
    pub id: u32,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Incident {
    pub system: u32,
    pub health: i32,
    pub message: [u8; 1024],
    pub code: u32,
    pub entity: Entity,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct HealthResponse<const CAP: usize> {
    pub version: u32,
    pub overall: i32,
    pub count: u32,
    pub incidents: [Incident; CAP],
}

/// A union, of which we read the numbers.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Payload {
    pub bits: i64,
    rest: [u8; 4088],
}

#[repr(C)]
pub struct FieldValueV1 {
    pub version: u32,
    pub field: u16,
    pub kind: u16,
    pub status: i32,
    pub time_us: i64,
    pub payload: Payload,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct FieldValueV2 {
    pub version: u32,
    pub entity: Entity,
    pub field: u16,
    pub kind: u16,
    pub status: i32,
    pub time_us: i64,
    pub payload: Payload,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct DeviceAttributes {
    pub version: u32,
    clocks_and_limits: [u32; 780],
    brand: [u8; 256],
    pub name: [u8; 256],
    pub pci_bus_id: [u8; 256],
    serial: [u8; 256],
    pub uuid: [u8; 256],
    rest: [u32; 204],
}

#[repr(C)]
pub struct HostengineHealth {
    pub version: u32,
    pub overall: u32,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct VersionInfo {
    pub version: u32,
    pub text: [u8; 512],
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Links<const COUNT: usize> {
    pub id: u32,
    pub states: [i32; COUNT],
}

#[repr(C)]
#[derive(Zeroable)]
pub struct LinkStatus<const PER_GPU: usize, const PER_SWITCH: usize> {
    pub version: u32,
    pub gpu_count: u32,
    pub gpus: [Links<PER_GPU>; GPUS_MAX],
    switch_count: u32,
    switches: [Links<PER_SWITCH>; 12],
}

crate::linking::assert_layout! {
    ConnectParams = 16 { persist_after_disconnect: 4, timeout_ms: 8, address_is_unix_socket: 12 }
    Entity = 8 { group: 0, id: 4 }
    Incident = 1044 { system: 0, health: 4, message: 8, code: 1032, entity: 1036 }
    HealthResponse<64> = 66_828 { overall: 4, count: 8, incidents: 12 }
    HealthResponse<1024> = 1_069_068 { overall: 4, count: 8, incidents: 12 }
    FieldValueV1 = 4120 { field: 4, kind: 6, status: 8, time_us: 16, payload: 24 }
    FieldValueV2 = 4128 { entity: 4, field: 12, kind: 14, status: 16, time_us: 24, payload: 32 }
    DeviceAttributes = 5220 { brand: 3124, name: 3380, pci_bus_id: 3636, serial: 3892, uuid: 4148 }
    HostengineHealth = 8 { overall: 4 }
    VersionInfo = 516 { text: 4 }
    LinkStatus<18, 64> = 5564 { gpu_count: 4, gpus: 8, switch_count: 2440, switches: 2444 }
    LinkStatus<18, 256> = 14_780 { gpu_count: 4, gpus: 8, switch_count: 2440, switches: 2444 }
    LinkStatus<36, 256> = 17_084 { gpu_count: 4, gpus: 8, switch_count: 4744, switches: 4748 }
}
