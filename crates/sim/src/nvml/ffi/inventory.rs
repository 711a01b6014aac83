//! Starting the library, and finding GPUs and MIG devices.

use std::{
    ffi::{CStr, c_char},
    mem::offset_of,
};

use super::boundary::{Out, require};
use crate::{
    calls::exports,
    misbehave::{self, padded},
    node::{Event, hardware_log},
    nvidia::procfs,
    nvml::{Failure, Gpu, Handle, Outcome, handle, library, mig::Instance},
    state::{PciAddress, nvidia::mig::Quirk},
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

exports!(
    fn nvmlInit_v2() -> Outcome {
        library::init()
    }

    fn nvmlInitWithFlags(_flags: u32) -> Outcome {
        library::init()
    }

    fn nvmlShutdown() -> Outcome {
        library::shutdown()
    }

    fn nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, out: Out<Handle>) -> Outcome {
        out.answer(|| {
            // SAFETY: the caller passes a string.
            let address = unsafe { text_at(address) }?.parse().map_err(|_| Failure::InvalidArgument)?;
            let state = library::reach(NAME, |_| false)?;
            let slot =
                library::slots(&state)?.into_iter().find(|slot| state.devices[*slot].identity.pci == address);
            found(NAME, slot.ok_or(Failure::NotFound)?)
        })
    }

    fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, out: Out<Handle>) -> Outcome {
        out.answer(|| {
            // SAFETY: the caller passes a string.
            let uuid = unsafe { text_at(uuid) }?;
            let state = library::reach(NAME, |_| false)?;
            let named = library::slots(&state)?.into_iter().find_map(|slot| {
                let gpu = &state.devices[slot];
                let place = gpu.driver.mig_devices().map(|it| it.place).find(|it| gpu.mig_uuid(*it) == uuid);
                (place.is_some() || gpu.identity.uuid == uuid).then(|| handle(slot, place))
            });
            let device = named.ok_or(Failure::NotFound)?;
            Gpu::cached(NAME, device).map(|_| device)
        })
    }

    fn nvmlSystemGetDriverVersion(buffer: *mut u8, size: u32) -> Outcome {
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, || Ok(library::reach(NAME, |_| false)?.driver_version.clone())) }
    }

    fn nvmlDeviceGetCudaComputeCapability(gpu: Handle, major: Out<i32>, minor: Out<i32>) -> Outcome {
        major.answer(|| Ok(Gpu::cached(NAME, gpu)?.device().compute_capability())).and(minor.answer(|| Ok(0)))
    }

    fn nvmlGpuInstanceDestroy(instance: Handle) -> Outcome {
        Instance::find(NAME, instance)?.destroy()
    }

    fn nvmlComputeInstanceDestroy(compute: Handle) -> Outcome {
        Gpu::live(NAME, compute)?.destroy_compute_instance()
    }

    fn nvmlDeviceGetUUID(device: Handle, buffer: *mut u8, size: u32) -> Outcome {
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, || Ok(Gpu::cached(NAME, device)?.uuid())) }
    }

    fn nvmlDeviceGetName(gpu: Handle, buffer: *mut u8, size: u32) -> Outcome {
        let name = || Ok(Gpu::cached(NAME, gpu)?.device().identity.product.clone());
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, name) }
    }

    fn nvmlDeviceGetSerial(gpu: Handle, buffer: *mut u8, size: u32) -> Outcome {
        let text = || Gpu::live(NAME, gpu).map(|gpu| gpu.device().identity.serial.clone());
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, text) }
    }

    fn nvmlDeviceGetBoardPartNumber(gpu: Handle, buffer: *mut u8, size: u32) -> Outcome {
        let text = || Gpu::live(NAME, gpu).map(|_| "692-2G520-0200-000".to_owned());
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, text) }
    }

    fn nvmlDeviceGetVbiosVersion(gpu: Handle, buffer: *mut u8, size: u32) -> Outcome {
        let text = || Gpu::live(NAME, gpu).map(|_| "96.00.99.00.01".to_owned());
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, text) }
    }

    fn nvmlDeviceGetInforomImageVersion(gpu: Handle, buffer: *mut u8, size: u32) -> Outcome {
        let text = || Gpu::live(NAME, gpu).map(|_| "G520.0200.00.05".to_owned());
        // SAFETY: the caller passes a buffer of that size.
        unsafe { put_text(buffer, size, text) }
    }

    fn nvmlDeviceGetMigMode(gpu: Handle, current: Out<u32>, pending: Out<u32>) -> Outcome {
        let mode = |unless: Option<Quirk>| {
            let gpu = Gpu::live(NAME, gpu)?;
            let driver = &gpu.device().driver;
            let is_on =
                driver.instances.is_some() && unless.is_none_or(|it| !driver.mig_quirks.contains(&it));
            if gpu.device().has_mig() { Ok(is_on.into()) } else { Err(Failure::NotSupported) }
        };
        current.answer(|| mode(None)).max(pending.answer(|| mode(Some(Quirk::EndPending))))
    }

    fn nvmlDeviceSetPersistenceMode(gpu: Handle, mode: u32) -> Outcome {
        let (slot, node) = (Gpu::cached(NAME, gpu)?.slot, library::node()?);
        Ok(node.update(|state, _| {
            state.devices[slot].driver.is_persistent = mode != 0;
            procfs::refresh(&node, &state.devices)?;
            let event = Event::PersistenceSet { device: state.devices[slot].name(), on: mode != 0 };
            hardware_log::record(&node, event)
        })?)
    }
);

pub fn found(function: &str, slot: usize) -> Outcome<Handle> {
    Gpu::cached(function, handle(slot, None)).map(|_| handle(slot, None))
}

/// # Safety
/// `text` is null or ends in NUL.
unsafe fn text_at(text: *const c_char) -> Outcome<String> {
    require(text)?;
    // SAFETY: it is not null, and ends in NUL.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `buffer` is null or has room for `size` bytes.
unsafe fn put_text(buffer: *mut u8, size: u32, text: impl FnOnce() -> Outcome<String>) -> Outcome {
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
}
