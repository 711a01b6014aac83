//! libdcmi's structs and constants, after `dcmi_interface_api.h`. They are the same on x86-64 and
//! aarch64; text is `u8` because C's `char` is not.

use std::mem::offset_of;

use bytemuck::Zeroable;
use chipmedic_core::printable;

pub const BAD_DEVICE_ID: i32 = -8007;
pub const NO_SUCH_DEVICE: i32 = -8008;
pub const NOT_READY: i32 = -8012;
pub const UNSUPPORTED: i32 = -8255;

pub const INVALID: u32 = u32::MAX;
pub const UNIT_NPU: u32 = 0;
pub const PORT_ROCE: u32 = 1;
pub const IP_V4: u32 = 0;
pub const IP_V6: u32 = 1;
pub const MODE_AMP: u8 = 0;
pub const VDIE: u32 = 1;
pub const DDIE: u32 = 2;
pub const MEMORY_DDR: u32 = 0;
pub const MEMORY_HBM: u32 = 2;

pub const OUT_OF_BAND: u32 = 0;
pub const IN_BAND: u32 = 1;
pub const CHANNEL_USABLE: i32 = 1;
/// The header's enum ends at 3, "finished", but a chip is not usable until this.
pub const BOOTED: u32 = 16;
pub const NETWORK_OK: u32 = 0;
pub const NETWORK_STARTING: u32 = 6;

pub const EVENT_FAULT: u32 = 0;
pub const RECOVERED: u8 = 0;
pub const OCCURRED: u8 = 1;
pub const ONE_OFF: u8 = 2;
pub const SEVERITY_MINOR: u8 = 1;

/// A struct that `dcmi_get_device_info` fills, and the commands that ask for it.
pub trait DeviceInfo: Zeroable {
    const COMMANDS: (u32, u32);
}

/// Declares each struct with the size and offsets that it must have.
macro_rules! structs {
    ($($name:ident, $size:literal, $align:literal { $($offset:literal $field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Zeroable)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        const _: () = {
            assert!(size_of::<$name>() == $size && align_of::<$name>() == $align);
            $(assert!(offset_of!($name, $field) == $offset);)*
        };
    )*};
}

structs! {
    ChipInfo, 100, 4 {
        0 kind: [u8; 32],
        32 name: [u8; 32],
        64 version: [u8; 32],
        96 ai_cores: u32,
    }
    ChipInfoV2, 132, 4 {
        0 info: ChipInfo,
        100 npu_name: [u8; 32],
    }
    BoardInfo, 16, 4 {
        0 board_id: u32,
        4 pcb_id: u32,
        8 bom_id: u32,
        12 slot_id: u32,
    }
    Label, 1280, 1 {
        0 product: [u8; 256],
        256 model: [u8; 256],
        512 manufacturer: [u8; 256],
        768 date: [u8; 256],
        1024 serial: [u8; 256],
    }
    // The struct ends after the counts in some headers, and has two more in others. The rest is room for more.
    EccInfo, 128, 4 {
        0 is_enabled: i32,
        4 counts: [u32; 6],
        28 rest: [u32; 25],
    }
    PcieInfo, 64, 4 {
        0 ids: [u32; 4],
        16 domain: i32,
        20 bus: u32,
        24 device: u32,
        28 function: u32,
        32 reserved: [u8; 32],
    }
    HbmInfo, 32, 8 {
        0 size_mb: u64,
        8 frequency: u32,
        16 used_mb: u64,
        24 temperature: i32,
        28 bandwidth_percent: u32,
    }
    IpAddress, 20, 4 {
        0 bytes: [u8; 16],
        16 kind: u32,
    }
    Process, 16, 8 {
        0 pid: i32,
        8 memory_bytes: u64,
    }
    EventFilter, 48, 8 {
        0 flags: u64,
        8 event_id: u32,
        12 severity: u8,
        13 node_type: u8,
        14 reserved: [u8; 32],
    }
    Event, 360, 8 {
        0 kind: u32,
        8 fault: FaultEvent,
    }
    FaultEvent, 352, 8 {
        0 code: u32,
        4 logic_id: u16,
        6 nodes: [u8; 4],
        10 severity: u8,
        11 assertion: u8,
        12 serial_numbers: [i32; 2],
        24 raised_at: u64,
        32 name: [u8; 256],
        288 detail: [u8; 32],
        320 reserved: [u8; 32],
    }
    EidInfo, 24, 8 {
        0 eid: [u64; 2],
        16 index: u32,
    }
    SwitchFilter, 20, 4 {
        0 fields: [u32; 5],
    }
    SwitchEvent, 112, 8 {
        0 kind: u32,
        4 sub_kind: u32,
        8 peer: u16,
        10 peer_port: u16,
        12 chip: u16,
        14 port: u16,
        16 severity: u8,
        17 assertion: u8,
        18 reserved: [u8; 6],
        24 serial_numbers: [u32; 2],
        32 raised_at_ms: u64,
        40 details: [u8; 72],
    }
    SuperPodInfo, 48, 4 {
        0 super_device_id: u32,
        4 size: u32,
        8 id: u32,
        12 server_index: u32,
        16 rack: u32,
        20 kind: u32,
        24 reserved: [u32; 6],
    }
    BaseResource, 64, 8 {
        0 tokens: [u64; 3],
        24 group: u32,
        28 rest: [u8; 32],
    }
    ComputingResource, 96, 8 {
        0 ai_cores: f32,
        8 rest: [u64; 11],
    }
    TotalResource, 360, 8 {
        0 vnpu_count: u32,
        4 vnpu_ids: [u32; 32],
        132 groups: [u32; 2],
        144 base: BaseResource,
        208 computing: ComputingResource,
        304 media: [u32; 14],
    }
    VnpuWanted, 104, 4 {
        0 id: u32,
        4 group: u32,
        8 template: [u8; 32],
        40 reserved: [u8; 64],
    }
    VnpuCreated, 52, 4 {
        0 id: u32,
        4 pcie: [u32; 3],
        16 group: u32,
        20 reserved: [u8; 32],
    }
    VnpuQuery, 264, 8 {
        0 id: u32,
        4 padding: u32,
        8 template: [u8; 16],
        24 status: u32,
        28 is_in_container: u32,
        32 function_and_group: [u32; 2],
        40 container_id: u64,
        48 base: BaseResource,
        112 computing: ComputingResource,
        208 media: [u32; 14],
    }
}

impl DeviceInfo for SuperPodInfo {
    const COMMANDS: (u32, u32) = (12, 1);
}

impl DeviceInfo for VnpuQuery {
    const COMMANDS: (u32, u32) = (52, 0);
}

impl DeviceInfo for TotalResource {
    const COMMANDS: (u32, u32) = (52, 1);
}

/// The text in an array that it may fill to the end. None if it is empty.
pub fn text(bytes: &[u8]) -> Option<String> {
    let end = bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len());
    Some(printable(&String::from_utf8_lossy(&bytes[..end]))).filter(|text| !text.is_empty())
}

/// Text that says what a device is. Without its terminator it is garbage, and would rename the device.
pub fn name(bytes: &[u8]) -> Option<String> {
    text(bytes).filter(|_| bytes.contains(&0))
}
