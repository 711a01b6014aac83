//! A DCMI client that knows only the published sizes and offsets, none of the simulator's structs.

#![allow(unsafe_code)]

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, Sender, channel},
    },
    time::Duration,
};

use chipmedic_simulator::dcmi;

use crate::Sim;

/// Calls a DCMI function by name, with each argument given as `value => C type`.
macro_rules! call {
    ($name:expr $(, $value:expr => $type:ty)*) => {{
        let address = dcmi::symbol($name).unwrap();
        // SAFETY: each use spells out the function's signature from DCMI's header.
        let function: extern "C" fn($($type),*) -> i32 = unsafe { std::mem::transmute(address) };
        function($($value),*)
    }};
}

/// A chip as a card and a device id (v1), or as a logic id (v2).
#[derive(Clone, Copy)]
pub enum Chip {
    V1(i32, i32),
    V2(i32),
}

macro_rules! call_on {
    ($chip:expr, $name:expr $(, $value:expr => $type:ty)*) => {
        match $chip {
            Chip::V1(card, die) => call!($name, card => i32, die => i32 $(, $value => $type)*),
            Chip::V2(logic) => call!($name, logic => i32 $(, $value => $type)*),
        }
    };
}

impl Chip {
    fn pick(self, v1: &'static str, v2: &'static str) -> &'static str {
        if matches!(self, Self::V1(..)) { v1 } else { v2 }
    }
}

/// The library is process-wide, so only one test at a time may use it.
pub fn attach(options: &str) -> (Sim, MutexGuard<'static, ()>) {
    static LOCK: Mutex<()> = Mutex::new(());
    let lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let sim = Sim::new(options);
    dcmi::attach(sim.node.clone());
    assert_eq!(call!(if options.contains("a5") { "dcmiv2_init" } else { "dcmi_init" }), 0);
    (sim, lock)
}

#[derive(Debug, PartialEq)]
pub struct Bytes(Vec<u8>);

impl Bytes {
    pub fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0[offset..offset + 4].try_into().unwrap())
    }

    pub fn text(&self, offset: usize) -> String {
        self.0[offset..].iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte)).collect()
    }
}

fn checked<T>(status: i32, value: T) -> Result<T, i32> {
    if status == 0 { Ok(value) } else { Err(status) }
}

/// Has `function` fill a struct that starts with `first_word`, and checks that it writes no further.
fn filled(size: usize, first_word: u32, function: impl FnOnce(*mut u8) -> i32) -> Result<Bytes, i32> {
    let mut bytes = [vec![0; size], vec![0xAA; 8]].concat();
    bytes[..4].copy_from_slice(&first_word.to_le_bytes());
    let status = function(bytes.as_mut_ptr());
    assert_eq!(bytes[size..], [0xAA; 8]);
    checked(status, Bytes(bytes))
}

pub fn query(chip: Chip, function: &str, size: usize) -> Result<Bytes, i32> {
    filled(size, 0, |out| call_on!(chip, function, out => *mut u8))
}

pub fn device_info(chip: Chip, main: u32, sub: u32, mut size: u32, id: u32) -> Result<Bytes, i32> {
    let name = chip.pick("dcmi_get_device_info", "dcmiv2_get_device_info");
    filled(
        size as usize,
        id,
        |out| call_on!(chip, name, main => u32, sub => u32, out => *mut u8, &mut size => &mut u32),
    )
}

pub fn health(chip: Chip) -> Result<u32, i32> {
    query(chip, chip.pick("dcmi_get_device_health", "dcmiv2_get_device_health"), 4).map(|out| out.word(0))
}

pub fn codes(chip: Chip) -> Result<Vec<u32>, i32> {
    let (mut count, mut list) = (0, [0; 128]);
    let name = chip.pick("dcmi_get_device_errorcode_v2", "dcmiv2_get_device_error_code_list");
    let status = call_on!(chip, name, &mut count => &mut u32, &mut list => &mut [u32; 128], 128 => u32);
    checked(status, list[..count as usize].to_vec())
}

pub fn process_count(chip: Chip) -> Result<u32, i32> {
    let mut count = 0;
    let name = chip.pick("dcmi_get_device_resource_info", "dcmiv2_get_device_proc_mem_info");
    filled(64 * 16, 0, |list| call_on!(chip, name, list => *mut u8, &mut count => &mut u32))?;
    Ok(count)
}

pub fn reset(chip: Chip, channel: u32) -> Result<(), i32> {
    checked(call_on!(chip, chip.pick("dcmi_set_device_reset", "dcmiv2_reset_device"), channel => u32), ())
}

pub fn channel_state(chip: Chip) -> Result<u32, i32> {
    let name = chip.pick("dcmi_get_device_outband_channel_state", "dcmiv2_get_device_outband_channel_state");
    query(chip, name, 4).map(|out| out.word(0))
}

pub fn pre_reset(chip: Chip) -> Result<(), i32> {
    checked(call_on!(chip, chip.pick("dcmi_pre_reset_soc", "dcmiv2_pre_reset_device")), ())
}

pub fn rescan(chip: Chip) -> Result<(), i32> {
    checked(call_on!(chip, chip.pick("dcmi_rescan_soc", "dcmiv2_rescan_device")), ())
}

pub fn boot_status(chip: Chip) -> Result<u32, i32> {
    let name = chip.pick("dcmi_get_device_boot_status", "dcmiv2_get_device_boot_status");
    query(chip, name, 4).map(|out| out.word(0))
}

pub fn physical_id(logic: u32) -> Result<u32, i32> {
    let mut physical = 0;
    let status = call!("dcmi_get_device_phyid_from_logicid", logic => u32, &mut physical => &mut u32);
    checked(status, physical)
}

pub fn ip(chip: Chip, family: u8) -> Result<[u8; 20], i32> {
    let (mut ip, mut mask) = ([0; 20], [0; 20]);
    ip[16] = family;
    let name = chip.pick("dcmi_get_device_ip", "dcmiv2_get_device_ip");
    let status =
        call_on!(chip, name, 1 => u32, 0 => i32, &mut ip => &mut [u8; 20], &mut mask => &mut [u8; 20]);
    checked(status, ip)
}

pub fn cards(capacity: i32) -> Result<Vec<i32>, i32> {
    let (mut count, mut list) = (0, [0; 64]);
    let status =
        call!("dcmi_get_card_list", &mut count => &mut u32, &mut list => &mut [i32; 64], capacity => i32);
    checked(status, list[..count as usize].to_vec())
}

/// The v2 device list, and how long it should be.
pub fn devices() -> (Vec<i32>, u32) {
    let (mut count, mut expected, mut list) = (0, 0, [0; 64]);
    assert_eq!(
        call!("dcmiv2_get_device_list", &mut list => &mut [i32; 64], &mut count => &mut u32, 64 => i32),
        0
    );
    assert_eq!(call!("dcmiv2_get_all_device_count", &mut expected => &mut u32), 0);
    (list[..count as usize].to_vec(), expected)
}

/// Card, device, logic and physical id of each chip, by the v1 walk.
pub fn enumerate() -> Vec<[i32; 4]> {
    let mut chips = Vec::new();
    for card in cards(64).unwrap() {
        let (mut count, mut logic, mut physical) = (0, 0, 0);
        assert_eq!(call!("dcmi_get_device_num_in_card", card => i32, &mut count => &mut i32), 0);
        for die in 0..count {
            assert_eq!(call!("dcmi_get_device_logic_id", &mut logic => &mut i32, card => i32, die => i32), 0);
            assert_eq!(
                call!("dcmi_get_device_phyid_from_logicid", logic => i32, &mut physical => &mut i32),
                0
            );
            chips.push([card, die, logic, physical]);
        }
    }
    chips
}

/// Code, logic id, severity and assertion.
pub type Event = (u32, u8, u8, u8);

pub struct Events(Receiver<Event>);

impl Events {
    pub fn next(&self) -> Event {
        self.0.recv_timeout(Duration::from_secs(10)).unwrap()
    }
}

pub fn subscribe(chip: Chip, least_severity: Option<u8>) -> Result<Events, i32> {
    #[repr(C)]
    struct Filter([u64; 6]);
    type Callback = extern "C" fn(&[u8; 360]);
    static INBOX: Mutex<Option<Sender<Event>>> = Mutex::new(None);
    extern "C" fn receive(raw: &[u8; 360]) {
        let event = (Bytes(raw.to_vec()).word(8), raw[12], raw[18], raw[19]);
        INBOX.lock().unwrap().as_ref().unwrap().send(event).ok();
    }
    let (sender, receiver) = channel();
    *INBOX.lock().unwrap() = Some(sender);
    let filter = Filter(least_severity.map_or([0; 6], |least| [2, u64::from(least) << 32, 0, 0, 0, 0]));
    let name = chip.pick("dcmi_subscribe_fault_event", "dcmiv2_subscribe_fault_event");
    checked(call_on!(chip, name, filter => Filter, receive => Callback), Events(receiver))
}
