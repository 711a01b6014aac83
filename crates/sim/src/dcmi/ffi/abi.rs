//! DCMI's structs. They are the same on x86-64 and aarch64; padding is spelt out.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

/// Defines each struct as `Name: size, alignment { offset field: type, … }`, and checks those numbers.
macro_rules! layouts {
    ($($name:ident: $size:literal, $align:literal { $($offset:literal $field:ident: $type:ty,)+ })+) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)+
        }

        const _: () = {
            assert!(size_of::<$name>() == $size && align_of::<$name>() == $align);
            $(assert!(offset_of!($name, $field) == $offset);)+
        };
    )+};
}

layouts! {
    ChipInfo: 100, 4 {
        0 kind: [u8; 32],
        32 name: [u8; 32],
        64 version: [u8; 32],
        96 ai_cores: u32,
    }
    ChipInfoV2: 132, 4 {
        0 chip: ChipInfo,
        100 npu_name: [u8; 32],
    }
    BoardInfo: 16, 4 {
        0 board_id: u32,
        4 pcb_id: u32,
        8 bom_id: u32,
        12 slot_id: u32,
    }
    PcieInfo: 64, 4 {
        0 vendor: u32,
        4 subvendor: u32,
        8 device: u32,
        12 subdevice: u32,
        16 domain: u32,
        20 bus: u32,
        24 slot: u32,
        28 function: u32,
        32 reserved: [u8; 32],
    }
    Label: 1280, 1 {
        0 product: [u8; 256],
        256 model: [u8; 256],
        512 manufacturer: [u8; 256],
        768 date: [u8; 256],
        1024 serial: [u8; 256],
    }
    EccInfo: 36, 4 {
        0 is_enabled: i32,
        4 errors: [u32; 2],
        12 lifetime_errors: [u32; 2],
        20 isolated_pages: [u32; 2],
        28 pages_to_isolate: [u32; 2],
    }
    DieId: 20, 4 {
        0 words: [u32; 5],
    }
    HbmInfo: 32, 8 {
        0 size_mb: u64,
        8 frequency_mhz: u32,
        12 padding: u32,
        16 used_mb: u64,
        24 temperature_c: i32,
        28 bandwidth_percent: u32,
    }
    IpAddress: 20, 4 {
        0 bytes: [u8; 16],
        16 kind: u32,
    }
    Process: 16, 8 {
        0 pid: u32,
        4 padding: u32,
        8 memory_bytes: u64,
    }
    EventFilter: 48, 8 {
        0 flags: u64,
        8 code: u32,
        12 severity: u8,
        13 node_type: u8,
        14 reserved: [u8; 34],
    }
    Event: 360, 8 {
        0 kind: u32,
        4 padding: u32,
        8 fault: FaultEvent,
    }
    FaultEvent: 352, 8 {
        0 code: u32,
        4 logic_id: u16,
        6 node_type: u8,
        7 node_id: u8,
        8 sub_node_type: u8,
        9 sub_node_id: u8,
        10 severity: u8,
        11 assertion: u8,
        12 event_serial: i32,
        16 notify_serial: i32,
        20 padding: u32,
        24 raised_at: u64,
        32 name: [u8; 256],
        288 additional_info: [u8; 32],
        320 reserved: [u8; 32],
    }
    EidInfo: 24, 8 {
        0 eid: [u64; 2],
        16 index: u32,
        20 padding: u32,
    }
    SwitchFilter: 20, 4 {
        0 flags: u32,
        4 rest: [u32; 4],
    }
    SwitchEvent: 112, 8 {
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
    SuperPodInfo: 48, 4 {
        0 super_device_id: u32,
        4 size: u32,
        8 id: u32,
        12 server: u32,
        16 rack: u32,
        20 kind: u32,
        24 reserved: [u32; 6],
    }
    BaseResource: 64, 8 {
        0 tokens_and_timeout: [u64; 3],
        24 group: u32,
        28 rest: [u8; 36],
    }
    ComputingResource: 96, 8 {
        0 ai_cores: f32,
        4 vector_cores: f32,
        8 queues: [u16; 8],
        24 memory_mb: u64,
        32 rest: [u8; 64],
    }
    Resources: 216, 8 {
        0 base: BaseResource,
        64 computing: ComputingResource,
        160 media: [u8; 56],
    }
    TotalResource: 360, 8 {
        0 vnpu_count: u32,
        4 vnpu_ids: [u32; 32],
        132 group_count: u32,
        136 group_bitmap: u32,
        140 padding: u32,
        144 resources: Resources,
    }
    FreeResource: 224, 8 {
        0 group_count: u32,
        4 group_bitmap: u32,
        8 resources: Resources,
    }
    VnpuRequest: 104, 4 {
        0 id: u32,
        4 group: u32,
        8 template: [u8; 32],
        40 reserved: [u8; 64],
    }
    VnpuCreated: 52, 4 {
        0 id: u32,
        4 pcie: [u32; 3],
        16 group: u32,
        20 reserved: [u8; 32],
    }
    VnpuQuery: 264, 8 {
        0 id: u32,
        4 padding: u32,
        8 template: [u8; 16],
        24 status: u32,
        28 is_in_container: u32,
        32 function: u32,
        36 group: u32,
        40 container_id: u64,
        48 resources: Resources,
    }
}
