//! The simulated library with single functions replaced, for what the simulator never does.

#![allow(unsafe_code, reason = "these are C functions")]

use std::{ffi::c_void, sync::Mutex};

use chipmedic_core::{Finding, Reading};

use crate::rig::{RECONCILE, Rig, seconds};

macro_rules! replacing {
    ($symbol:literal, $function:expr) => {
        |name| {
            if name == $symbol {
                Some($function as *const c_void)
            } else {
                chipmedic_simulator::dcmi::symbol(name)
            }
        }
    };
}
pub(crate) use replacing;

type Callback = extern "C" fn(*const u8);

#[repr(C)]
struct Filter([u64; 6]);

static CALLBACK: Mutex<Option<Callback>> = Mutex::new(None);

extern "C" fn keep_callback(_: i32, _: i32, _: Filter, callback: Callback) -> i32 {
    *CALLBACK.lock().unwrap() = Some(callback);
    0
}

fn with_events_by_hand() -> Rig {
    let mut rig = Rig::new("910b");
    rig.restart_with(replacing!("dcmi_subscribe_fault_event", keep_callback));
    rig.finish_link_questions();
    rig
}

/// An event whose name has no terminator.
fn send(logic: u8, code: u32, assertion: u8) {
    let mut event = [0; 360];
    event[8..12].copy_from_slice(&code.to_le_bytes());
    (event[12], event[18], event[19]) = (logic, 2, assertion);
    event[40..].fill(b'x');
    CALLBACK.lock().unwrap().unwrap()(event.as_ptr());
}

#[test]
fn an_occurrence_and_its_recovery_in_one_batch_are_both_seen() {
    let mut rig = with_events_by_hand();
    send(3, 0x80E1_8402, 1);
    send(3, 0x80E1_8402, 0);
    rig.poll();
    let lengths =
        |reading: &&Reading| reading.findings.iter().map(|f: &Finding| f.claim.message.len()).collect();
    assert_eq!(rig.readings().iter().map(lengths).collect::<Vec<Vec<_>>>(), [vec![256], vec![]]);
}

#[test]
fn a_recovery_counts_only_once_the_list_agrees() {
    let mut rig = with_events_by_hand();
    rig.sim("fault npu3 ascend:80E18402");
    send(3, 0x80E1_8402, 1);
    send(3, 0x80E1_8402, 0);
    rig.poll();
    rig.sim("clear npu3");
    rig.pass(seconds(1.5));
    assert_eq!(rig.healthy(), 7);
    rig.pass(seconds(1.0));
    assert_eq!(rig.healthy(), 8);
}

#[test]
fn what_a_flood_pushes_out_is_read_from_the_list_at_once() {
    let mut rig = with_events_by_hand();
    rig.sim("fault npu3 ascend:80E18402");
    (0..5000).for_each(|_| send(0, 0x80E2_1007, 1));
    rig.poll();
    assert_eq!(rig.readings()[0].findings.len(), 1);
    assert_eq!(rig.faults(), ["npu0 ascend:80E21007 note", "npu3 ascend:80E18402 isolate"]);
}

#[test]
fn events_that_make_no_sense_raise_nothing() {
    let mut rig = with_events_by_hand();
    CALLBACK.lock().unwrap().unwrap()(std::ptr::null());
    send(200, 0x80E1_8402, 1);
    send(1, 0, 1);
    send(2, 0x80E1_8402, 9);
    rig.poll();
    assert_eq!(rig.healthy(), 8);
}

#[test]
fn an_absurd_count_of_codes_clears_nothing_and_fails_no_other_chip() {
    unsafe extern "C" fn codes(card: i32, _: i32, count: *mut i32, _: *mut u32, _: u32) -> i32 {
        // SAFETY: the probe passes a place for the count.
        unsafe { count.write([i32::MAX, -1].get(card.unsigned_abs() as usize).copied().unwrap_or(0)) };
        0
    }
    let mut rig = Rig::started("910b");
    for chip in 0..3 {
        rig.event(&format!("fault npu{chip} ascend:80E18402"));
    }
    rig.restart_with(replacing!("dcmi_get_device_errorcode_v2", codes));
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), ["npu0 ascend:80E18402 isolate", "npu1 ascend:80E18402 isolate"]);
}

#[test]
fn an_unsupported_chip_is_named() {
    unsafe extern "C" fn chip_info(_: i32, _: i32, info: *mut u8) -> i32 {
        // SAFETY: the struct has 132 bytes. The name ends at the 64th, which stays its terminator.
        unsafe { info.write_bytes(b'Z', 63) };
        0
    }
    let mut rig = Rig::new("910b");
    rig.restart_with(replacing!("dcmi_get_device_chip_info_v2", chip_info));
    assert_eq!(
        rig.blindness().unwrap().to_string(),
        format!("the chip \"{}\" is not supported", "Z".repeat(31))
    );
}

#[test]
fn an_address_is_kept_when_it_cannot_be_read_and_renewed_when_it_can() {
    static ANSWER: Mutex<Option<u8>> = Mutex::new(None);
    unsafe extern "C" fn ip(_: i32, _: i32, _: u32, _: i32, address: *mut u8, _: *mut u8) -> i32 {
        let Some(byte) = *ANSWER.lock().unwrap() else { return -8006 };
        // SAFETY: the struct starts with 16 bytes of address.
        unsafe { address.write_bytes(byte, 4) };
        0
    }
    let mut rig = Rig::started("910b --chips 1");
    rig.restart_with(replacing!("dcmi_get_device_ip", ip));
    assert_eq!(rig.hardware().chips[0].address, Some([198, 51, 100, 1].into()));
    *ANSWER.lock().unwrap() = Some(10);
    rig.pass(seconds(60.0));
    assert_eq!(rig.hardware().chips[0].address, Some([10; 4].into()));
}

#[test]
fn chips_at_one_pci_address_are_not_known_by_it() {
    unsafe extern "C" fn pcie(card: i32, _: i32, info: *mut i32) -> i32 {
        // SAFETY: the bus is the sixth of the struct's 16 words.
        unsafe { info.add(5).write(card + 1) };
        0
    }
    let mut rig = Rig::new("a3 --chips 3");
    rig.restart_with(replacing!("dcmi_get_device_pcie_info_v2", pcie));
    let buses: Vec<_> = rig.readings()[0].devices.iter().map(|it| it.info.pci.map(|pci| pci.bus)).collect();
    assert_eq!(buses, [None, None, Some(2)]);
}
