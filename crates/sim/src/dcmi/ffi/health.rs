//! A chip's health: its faults, their events, its link and its processes.

use bytemuck::Zeroable;

use super::{
    abi::{self, EventFilter, FaultEvent, Process},
    boundary::{Out, driver_calls},
};
use crate::{
    ascend::{events::Event, files},
    dcmi::{Address, Failure, Outcome, View, library, subscription},
    misbehave::padded,
    state::{
        SECOND,
        ascend::{LINK_DOWN, ProcessList},
    },
};

const NETWORK_OK: u32 = 0;
const NETWORK_UNREACHABLE: u32 = 3;

const BY_CODE: u64 = 1;
const BY_SEVERITY: u64 = 2;
const BY_NODE_TYPE: u64 = 4;

type Callback = Option<unsafe extern "C" fn(*mut abi::Event)>;

driver_calls! {
    chip {
        dcmi_get_device_health | dcmiv2_get_device_health => health(out: Out<u32>);
        dcmi_get_device_errorcode_v2 | dcmiv2_get_device_error_code_list
            => codes(count: Out<i32>, list: Out<u32>, capacity: u32);
        dcmi_get_device_network_health | dcmiv2_get_device_network_health => network_health(out: Out<u32>);
        dcmi_get_device_resource_info | dcmiv2_get_device_proc_mem_info
            => processes(list: Out<Process>, count: Out<i32>);
        dcmi_subscribe_fault_event | dcmiv2_subscribe_fault_event
            => subscribe(filter: EventFilter, callback: Callback);
    }
}

fn health(view: &View, address: Address, out: Out<u32>) -> Outcome {
    let chip = view.listed_chip(address)?;
    if !chip.answers() {
        return Err(Failure::NotReady);
    }
    out.put(chip.faults.iter().map(|fault| fault.severity.into()).max().unwrap_or(0))
}

fn codes(view: &View, address: Address, count: Out<i32>, list: Out<u32>, capacity: u32) -> Outcome {
    let faults = view.chip(address)?.faults.iter().take(capacity as usize);
    let codes: Vec<_> = faults.map(|fault| fault.code).collect();
    list.put_all(&codes, capacity)?;
    count.put_count(codes.len())
}

fn network_health(view: &View, address: Address, out: Out<u32>) -> Outcome {
    view.not_on_310_family()?;
    out.put(if view.chip(address)?.has(LINK_DOWN) { NETWORK_UNREACHABLE } else { NETWORK_OK })
}

/// The function has no capacity argument: its caller must have room for however many there are.
fn processes(view: &View, address: Address, list: Out<Process>, count: Out<i32>) -> Outcome {
    let chip = view.chip(address)?;
    if chip.process_list == ProcessList::Fails {
        return Err(Failure::Ioctl);
    }
    let process = |pid| Process { pid, padding: 0, memory_bytes: 256 << 20 };
    let processes: Vec<_> = files::pids(chip).map(process).collect();
    list.put_all(&processes, processes.len())?;
    count.put_count(processes.len())
}

fn subscribe(view: &View, address: Address, filter: EventFilter, callback: Callback) -> Outcome {
    view.not_on_310_family()?;
    let callback = callback.ok_or(Failure::BadArgument)?;
    let only_chip = match address {
        Address::OnCard { card: -1, die: -1 } | Address::Logic(-1) => None,
        _ => Some(view.chip(address)?.logic),
    };
    let mut serial = 0_i32;
    library::keep(subscription::start(view.node, move |event| {
        serial = serial.wrapping_add(1);
        let mut raw = abi::Event { fault: raw_event(event, serial), ..abi::Event::zeroed() };
        if only_chip.is_none_or(|logic| logic == event.logic) && passes(&filter, &raw.fault) {
            // SAFETY: the subscriber vouches for its callback, and the event outlives the call.
            unsafe { callback(&raw mut raw) };
        }
    })?);
    Ok(())
}

fn raw_event(event: Event, serial: i32) -> FaultEvent {
    FaultEvent {
        code: event.code,
        logic_id: event.logic.into(),
        severity: event.severity,
        assertion: event.assertion as u8,
        event_serial: serial,
        notify_serial: serial,
        raised_at: (event.time / SECOND).unsigned_abs(),
        name: padded(&format!("simulated fault {:08X}", event.code)),
        ..FaultEvent::zeroed()
    }
}

fn passes(filter: &EventFilter, event: &FaultEvent) -> bool {
    let ignores = |flag| filter.flags & flag == 0;
    (ignores(BY_CODE) || event.code == filter.code)
        && (ignores(BY_SEVERITY) || event.severity >= filter.severity)
        && (ignores(BY_NODE_TYPE) || event.node_type == filter.node_type)
}
