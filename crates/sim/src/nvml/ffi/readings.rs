//! A GPU's readings, processes and events.

use std::{mem::offset_of, time::Duration};

use super::boundary::{Out, require};
use crate::{
    calls::exports,
    misbehave,
    nvml::{Failure, Gpu, Handle, Outcome, handle, library},
    state::nvidia::fields,
};

const TYPE_UNSIGNED_INT: u32 = 1;
const TYPE_UNSIGNED_LONG_LONG: u32 = 3;
const MARGIN_V1: u32 = 0x0100_0008;
const XID_EVENT: u64 = 0x8;
/// Both kinds of ECC error, and Xids.
pub const SUPPORTED_EVENTS: u64 = 0x1 | 0x2 | XID_EVENT;
const NO_INSTANCES: [u32; 2] = [u32::MAX; 2];

#[repr(C)]
pub struct FieldValue {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    kind: u32,
    status: i32,
    value: u64,
}

#[repr(C)]
pub struct ProcessInfo {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

#[repr(C)]
pub struct EventData {
    device: Handle,
    kind: u64,
    data: u64,
    instances: [u32; 2],
}

// These sizes and offsets are those of `nvml.h`, API version 13.
const _: () = {
    assert!(size_of::<FieldValue>() == 40 && offset_of!(FieldValue, status) == 28);
    assert!(size_of::<ProcessInfo>() == 24 && offset_of!(ProcessInfo, instances) == 16);
    assert!(size_of::<EventData>() == 32 && offset_of!(EventData, instances) == 24);
};

exports!(
    fn nvmlDeviceGetFieldValues(gpu: Handle, count: i32, values: *mut FieldValue) -> Outcome {
        require(values)?;
        let count = count.try_into().map_err(|_| Failure::InvalidArgument)?;
        let gpu = Gpu::live(NAME, gpu)?;
        // SAFETY: it is aligned and not null, and the caller passes that many.
        for value in unsafe { std::slice::from_raw_parts_mut(values, count) } {
            let number = gpu.field(value.id, value.scope);
            (value.timestamp, value.latency) = (gpu.state.clock.now(), 0);
            value.status = number.map_or_else(|failure| failure as i32, |_| 0);
            // A 32-bit value leaves the rest of the union undefined, so it is filled with garbage.
            (value.kind, value.value) = match (value.id, number.unwrap_or(u64::MAX)) {
                (3..=6 | 38..=83 | 138 | 139 | 161..=163 | 215..=222, number) => {
                    (TYPE_UNSIGNED_LONG_LONG, number)
                }
                (_, number) => (TYPE_UNSIGNED_INT, number | 0xdead << 32),
            };
        }
        Ok(())
    }

    fn nvmlDeviceGetMarginTemperature(gpu: Handle, margin: Out<[u32; 2]>) -> Outcome {
        margin.answer_versioned(MARGIN_V1, || {
            let celsius: i32 = Gpu::live(NAME, gpu)?.read(fields::THERMAL_MARGIN)?;
            Ok([MARGIN_V1, celsius.cast_unsigned()])
        })
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(
        device: Handle,
        count: *mut u32,
        list: *mut ProcessInfo,
    ) -> Outcome {
        let pids = || Ok(Gpu::live(NAME, device)?.processes());
        // SAFETY: the caller passes a list and its size.
        unsafe { put_processes(count, list, pids) }
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(
        device: Handle,
        count: *mut u32,
        list: *mut ProcessInfo,
    ) -> Outcome {
        let pids = || match Gpu::live(NAME, device)?.place {
            Some(_) => Err(Failure::NotSupported),
            None => Ok(Vec::new()),
        };
        // SAFETY: the caller passes a list and its size.
        unsafe { put_processes(count, list, pids) }
    }

    fn nvmlDeviceRegisterEvents(gpu: Handle, kinds: u64, set: usize) -> Outcome {
        let gpu = Gpu::cached(NAME, gpu)?;
        match kinds {
            _ if kinds & !SUPPORTED_EVENTS != 0 => Err(Failure::NotSupported),
            _ if kinds & XID_EVENT == 0 => Ok(()),
            _ => library::register(set, gpu.slot, &gpu.state),
        }
    }

    fn nvmlEventSetWait_v2(set: usize, data: Out<EventData>, timeout_ms: u32) -> Outcome {
        data.answer(|| {
            let event = library::wait(set, Duration::from_millis(timeout_ms.into()))?;
            let (device, instances) = (handle(event.slot, None), event.instances.unwrap_or(NO_INSTANCES));
            Ok(EventData { device, kind: XID_EVENT, data: event.xid.into(), instances })
        })
    }

    fn nvmlEventSetFree(set: usize) -> Outcome {
        library::free_set(set)
    }
);

/// # Safety
/// `count` is null or says how many entries `list` has room for.
unsafe fn put_processes(
    count: *mut u32,
    list: *mut ProcessInfo,
    pids: impl FnOnce() -> Outcome<Vec<u32>>,
) -> Outcome {
    require(count)?;
    let pids = pids()?;
    let needed = pids.len().try_into().map_err(|_| Failure::Unknown)?;
    // SAFETY: it is aligned and not null.
    if unsafe { count.replace(misbehave::count(needed)) } < needed {
        return Err(Failure::InsufficientSize);
    }
    for (index, pid) in pids.into_iter().enumerate() {
        require(list)?;
        // SAFETY: it is aligned and not null, and has room for them all.
        unsafe { list.add(index).write(ProcessInfo { pid, memory: 1 << 30, instances: NO_INSTANCES }) };
    }
    Ok(())
}
