//! Starting the library, and finding GPUs and MIG devices.

use std::{
    ffi::{CStr, c_char},
    mem::offset_of,
};

use super::boundary::{answer, getters, require, status_of};
use crate::{
    misbehave::{self, padded},
    node::hardware_log::{self, Event},
    nvidia::procfs,
    nvml::{
        gpu::{Gpu, Handle, handle},
        library::{self, Failure, Outcome},
    },
    state::{PciAddress, nvidia::INSTANCES_MAX},
};

#[repr(C)]
pub struct PciInfo {
    legacy_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    ids: [u32; 2],
    bus_id: [u8; 32],
}

impl From<PciAddress> for PciInfo {
    fn from(pci: PciAddress) -> Self {
        Self {
            legacy_bus_id: padded(&pci.to_string()),
            domain: pci.domain,
            bus: pci.bus.into(),
            device: pci.device.into(),
            ids: [0; 2],
            bus_id: padded(&pci.in_nvml_form()),
        }
    }
}

const _: () = assert!(size_of::<PciInfo>() == 68 && offset_of!(PciInfo, bus_id) == 36);

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> i32 {
    status_of(library::init)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> i32 {
    status_of(library::shutdown)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(status: i32) -> *const c_char {
    let text = match status {
        0 => c"success",
        1 => c"not initialised",
        2 => c"invalid argument",
        3 => c"not supported",
        6 => c"not found",
        7 => c"too little room",
        9 => c"the driver is not loaded",
        10 => c"timed out",
        15 => c"the GPU is lost",
        16 => c"the GPU needs a reset",
        _ => c"unknown error",
    };
    text.as_ptr()
}

fn found(function: &str, slot: usize) -> Outcome<Handle> {
    Gpu::cached(function, handle(slot, None)).map(|_| handle(slot, None))
}

getters! { name:
    nvmlDeviceGetCount_v2() -> u32 {
        let count = library::slots(&*library::reach(name, |_| false)?)?.len();
        count.try_into().map(misbehave::count).map_err(|_| Failure::Unknown)
    }
    nvmlDeviceGetHandleByIndex_v2(index: u32) -> Handle {
        let slots = library::slots(&*library::reach(name, |_| false)?)?;
        found(name, *slots.get(index as usize).ok_or(Failure::InvalidArgument)?)
    }
    nvmlDeviceGetPciInfo_v3(gpu: Handle) -> PciInfo { Ok(Gpu::cached(name, gpu)?.device().identity.pci.into()) }
    nvmlDeviceGetMinorNumber(gpu: Handle) -> u32 { Ok(Gpu::cached(name, gpu)?.device().minor()) }
    nvmlDeviceGetArchitecture(gpu: Handle) -> u32 { Ok(Gpu::cached(name, gpu)?.architecture()) }
    nvmlDeviceGetMaxMigDeviceCount(gpu: Handle) -> u32 { Gpu::live(name, gpu).map(|_| misbehave::count(INSTANCES_MAX)) }
    nvmlDeviceGetMigDeviceHandleByIndex(gpu: Handle, index: u32) -> Handle {
        let (gpu, index) = (Gpu::live(name, gpu)?, index as usize);
        gpu.instances().get(index).map(|_| handle(gpu.slot, Some(index))).ok_or(Failure::NotFound)
    }
    nvmlDeviceGetGpuInstanceId(device: Handle) -> u32 {
        let instance = Gpu::cached(name, device)?.instance.ok_or(Failure::NotSupported)?;
        (instance + 1).try_into().map_err(|_| Failure::Unknown)
    }
    nvmlDeviceGetPersistenceMode(gpu: Handle) -> u32 {
        Ok(Gpu::cached(name, gpu)?.device().driver.is_persistent.into())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, out: *mut Handle) -> i32 {
    const NAME: &str = "nvmlDeviceGetHandleByPciBusId_v2";
    let find = || {
        require(address)?;
        // SAFETY: it is not null, and the caller passes a string.
        let text = unsafe { CStr::from_ptr(address) }.to_string_lossy();
        let address = text.parse().map_err(|_| Failure::InvalidArgument)?;
        let state = library::reach(NAME, |_| false)?;
        let slot =
            library::slots(&state)?.into_iter().find(|slot| state.devices[*slot].identity.pci == address);
        found(NAME, slot.ok_or(Failure::NotFound)?)
    };
    // SAFETY: the caller passes room for a handle.
    unsafe { answer(out, find) }
}

/// # Safety
/// `buffer` is null or has room for `size` bytes.
unsafe fn put_text(buffer: *mut u8, size: u32, text: impl FnOnce() -> Outcome<String>) -> i32 {
    status_of(|| {
        require(buffer)?;
        let text = text()?;
        if text.len() >= size as usize {
            return Err(Failure::InsufficientSize);
        }
        let mut bytes = vec![0; size as usize];
        misbehave::put_text(&mut bytes, &text);
        // SAFETY: it is not null, and has room for that many.
        unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(device: Handle, buffer: *mut u8, size: u32) -> i32 {
    // SAFETY: the caller passes a buffer of that size.
    unsafe { put_text(buffer, size, || Ok(Gpu::cached("nvmlDeviceGetUUID", device)?.uuid())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(gpu: Handle, buffer: *mut u8, size: u32) -> i32 {
    let name = || Ok(Gpu::cached("nvmlDeviceGetName", gpu)?.device().identity.product.clone());
    // SAFETY: the caller passes a buffer of that size.
    unsafe { put_text(buffer, size, name) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigMode(gpu: Handle, current: *mut u32, pending: *mut u32) -> i32 {
    let mode = || {
        let gpu = Gpu::live("nvmlDeviceGetMigMode", gpu)?;
        let mode = gpu.device().driver.instances.is_some().into();
        if gpu.device().has_mig() { Ok(mode) } else { Err(Failure::NotSupported) }
    };
    // SAFETY: the caller passes room for both.
    unsafe { answer(current, mode).max(answer(pending, mode)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceSetPersistenceMode(gpu: Handle, mode: u32) -> i32 {
    status_of(|| {
        let (slot, node) = (Gpu::cached("nvmlDeviceSetPersistenceMode", gpu)?.slot, library::node()?);
        Ok(node.update(|state, _| {
            state.devices[slot].driver.is_persistent = mode != 0;
            procfs::refresh(&node, &state.devices)?;
            let event = Event::PersistenceSet { device: state.devices[slot].name(), on: mode != 0 };
            hardware_log::record(&node, event)
        })?)
    })
}
