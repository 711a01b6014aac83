//! DCGM's structs, as `dcgm_structs.h` lays them out on 64-bit Linux.

use std::mem::offset_of;

use crate::state::dcgm::Entity;

/// A struct that starts with `size | number << 24`.
pub trait Versioned {
    const WORD: u32;
}

/// Gives a struct its version word, and checks its size and offsets against the header's.
macro_rules! layout {
    ($type:ty = $word:literal $(, $field:ident @ $offset:literal)*) => {
        impl Versioned for $type {
            const WORD: u32 = $word;
        }
        const _: () = {
            assert!(size_of::<$type>() == $word & 0x00ff_ffff);
            $(assert!(offset_of!($type, $field) == $offset);)*
        };
    };
}

const _: () = assert!(size_of::<Entity>() == 8);

pub type Text = [u8; 256];

#[repr(C)]
pub struct ConnectParamsV2 {
    version: u32,
    pub persist_after_disconnect: u32,
    pub timeout_ms: u32,
    address_is_unix_socket: u32,
}
layout!(ConnectParamsV2 = 0x0200_0010, timeout_ms @ 8);

#[repr(C)]
pub struct ConnectParamsV3 {
    version: u32,
    pub persist_after_disconnect: u32,
    pub timeout_ms: u32,
}
layout!(ConnectParamsV3 = 0x0100_000c, timeout_ms @ 8);

#[repr(C)]
pub struct VersionInfo {
    version: u32,
    pub pairs: [u8; 512],
}
layout!(VersionInfo = 0x0200_0204);

#[repr(C)]
pub struct HostengineHealth {
    version: u32,
    pub overall: u32,
}
layout!(HostengineHealth = 0x0100_0008);

#[repr(C)]
pub struct GroupInfo<const CAPACITY: usize> {
    version: u32,
    pub count: u32,
    pub name: Text,
    pub entities: [Entity; CAPACITY],
}
layout!(GroupInfo<64> = 0x0200_0308, entities @ 264);
layout!(GroupInfo<1024> = 0x0300_2108, entities @ 264);

#[repr(C)]
pub struct HealthSetParams {
    version: u32,
    pub group: usize,
    pub systems: u32,
    pub interval_us: i64,
    pub keep_seconds: f64,
}
layout!(HealthSetParams = 0x0200_0028, group @ 8, systems @ 16, interval_us @ 24, keep_seconds @ 32);

#[repr(C)]
pub struct RawIncident {
    pub system: u32,
    pub health: i32,
    pub message: [u8; 1024],
    pub code: u32,
    pub entity: Entity,
}
const _: () = assert!(size_of::<RawIncident>() == 1044 && offset_of!(RawIncident, code) == 1032);

#[repr(C)]
pub struct HealthResponse<const CAPACITY: usize> {
    version: u32,
    pub overall: i32,
    pub count: u32,
    pub incidents: [RawIncident; CAPACITY],
}
layout!(HealthResponse<64> = 0x0401_050c, incidents @ 12);
layout!(HealthResponse<1024> = 0x0510_500c, incidents @ 12);

#[repr(C)]
pub struct Policy {
    version: u32,
    rest: [u32; 35],
}
layout!(Policy = 0x0100_0090);

/// A union of 4096 bytes, of which only the leading `i64` or `f64` is ever used here.
#[repr(C)]
pub struct RawValue {
    pub bits: [u8; 8],
    pub rest: [u64; 511],
}

#[repr(C)]
pub struct FieldValueV1 {
    pub version: u32,
    pub field: u16,
    pub field_type: u16,
    pub status: i32,
    pub timestamp: i64,
    pub value: RawValue,
}
layout!(FieldValueV1 = 0x0100_1018, status @ 8, timestamp @ 16, value @ 24);

#[repr(C)]
pub struct FieldValueV2 {
    pub version: u32,
    pub entity: Entity,
    pub field: u16,
    pub field_type: u16,
    pub status: i32,
    pub timestamp: i64,
    pub value: RawValue,
}
layout!(FieldValueV2 = 0x0200_1020, field @ 12, status @ 16, timestamp @ 24, value @ 32);

#[repr(C)]
pub struct DeviceAttributes {
    version: u32,
    clock_sets: [u8; 3084],
    pub slowdown_c: u32,
    pub shutdown_c: u32,
    power_limits: [u8; 28],
    pub brand: Text,
    pub name: Text,
    pub pci_bus_id: Text,
    pub serial: Text,
    pub uuid: Text,
    vbios_and_inforom: [Text; 2],
    pub pci_device_id: u32,
    pci_subsystem_id: u32,
    pub driver_version: Text,
    virtualization_and_bar1: [u32; 3],
    pub frame_buffer_mb: u32,
    memory_in_use: [u32; 3],
    pub persistence_mode: u32,
    mig_and_confidential_modes: [u32; 2],
}
layout!(
    DeviceAttributes = 0x0300_1464, slowdown_c @ 3088, brand @ 3124, name @ 3380, pci_bus_id @ 3636,
    serial @ 3892, uuid @ 4148, pci_device_id @ 4916, driver_version @ 4924, frame_buffer_mb @ 5192,
    persistence_mode @ 5208
);

#[repr(C)]
pub struct EntityLinks<const LINKS: usize> {
    pub id: u32,
    pub states: [i32; LINKS],
}

#[repr(C)]
pub struct LinkStatus<const GPU_LINKS: usize, const SWITCH_LINKS: usize> {
    version: u32,
    pub gpu_count: u32,
    pub gpus: [EntityLinks<GPU_LINKS>; 32],
    pub switch_count: u32,
    pub switches: [EntityLinks<SWITCH_LINKS>; 12],
}
pub type LinkStatusV3 = LinkStatus<18, 64>;
pub type LinkStatusV4 = LinkStatus<18, 256>;
pub type LinkStatusV5 = LinkStatus<36, 256>;
layout!(LinkStatusV3 = 0x0300_15bc, switch_count @ 2440);
layout!(LinkStatusV4 = 0x0400_39bc, switch_count @ 2440);
layout!(LinkStatusV5 = 0x0500_42bc, switch_count @ 4744);
