//! Starting the library and reaching an engine.

use std::ffi::{CStr, c_char, c_void};

use super::{
    abi::{ConnectParamsV2, ConnectParamsV3, HostengineHealth, VersionInfo},
    boundary::{require, status_of, string, versioned},
};
use crate::{
    dcgm::library::{self, Handle, Request},
    misbehave::put_text,
    node::hardware_log::Event,
    state::dcgm::{Failure, OnDisconnect, Outcome, status},
};

const MODE_AUTO: i32 = 1;
const MODE_MANUAL: i32 = 2;

#[unsafe(no_mangle)]
pub extern "C" fn dcgmInit() -> i32 {
    status_of(library::init)
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmShutdown() -> i32 {
    status_of(library::shutdown)
}

#[unsafe(no_mangle)]
pub extern "C" fn errorString(status: i32) -> *const c_char {
    status::text(status).map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmVersionInfo(info: *mut c_void) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a versioned struct.
        let info = unsafe { versioned(info) }?;
        library::run_locally("dcgmVersionInfo")?;
        describe_build(info)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmHostengineVersionInfo(handle: Handle, info: *mut c_void) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a versioned struct.
        let info = unsafe { versioned(info) }?;
        Request::send("dcgmHostengineVersionInfo", handle)?;
        describe_build(info)
    })
}

fn describe_build(info: &mut VersionInfo) -> Outcome {
    let (version, arch) = (library::version()?.number(), std::env::consts::ARCH);
    put_text(&mut info.pairs, &format!("version:{version};arch:{arch};buildtype:Simulated"));
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmConnect_v2(
    address: *const c_char,
    params: *mut c_void,
    handle: *mut Handle,
) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a string, a versioned struct and room for a handle.
        unsafe {
            let params = versioned::<ConnectParamsV2>(params)?;
            let persist = params.persist_after_disconnect;
            connect("dcgmConnect_v2", address, params.timeout_ms, persist, handle)
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmConnect_v3(
    address: *const c_char,
    params: *mut c_void,
    handle: *mut Handle,
) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a string, a versioned struct and room for a handle.
        unsafe {
            let params = versioned::<ConnectParamsV3>(params)?;
            let persist = params.persist_after_disconnect;
            connect("dcgmConnect_v3", address, params.timeout_ms, persist, handle)
        }
    })
}

/// Connects to the simulated host engine, whatever the address. The address is only logged.
///
/// # Safety
/// `address` is null or a string, and `handle` is null or writable.
unsafe fn connect(
    function: &str,
    address: *const c_char,
    timeout_ms: u32,
    persist: u32,
    handle: *mut Handle,
) -> Outcome {
    require(handle)?;
    // SAFETY: the caller vouches for the string.
    library::log(Event::DcgmConnect { address: unsafe { string(address) }? })?;
    let on_disconnect = if persist == 0 { OnDisconnect::Freed } else { OnDisconnect::Kept };
    let connected = library::connect(function, timeout_ms, on_disconnect)?;
    // SAFETY: it was checked above, and the caller vouches that it is writable.
    unsafe { handle.write(connected) };
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmDisconnect(handle: Handle) -> i32 {
    status_of(|| library::disconnect(handle))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmStartEmbedded(mode: i32, handle: *mut Handle) -> i32 {
    status_of(|| {
        require(handle)?;
        if !matches!(mode, MODE_AUTO | MODE_MANUAL) {
            return Err(Failure::BadParameter);
        }
        library::log(Event::DcgmStartEmbedded)?;
        let started = library::start_embedded()?;
        // SAFETY: it was checked above, and the caller passes room for a handle.
        unsafe { handle.write(started) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmStopEmbedded(handle: Handle) -> i32 {
    status_of(|| library::stop_embedded(handle))
}

/// The call is only logged: no socket is opened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmEngineRun(port: u16, address: *const c_char, _kind: u32) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a string.
        let address = unsafe { string(address) }?;
        Request::send("dcgmEngineRun", library::EMBEDDED_HANDLE).map_err(|_| Failure::Uninitialized)?;
        library::log(Event::DcgmEngineRun { port, address })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmHostengineIsHealthy(handle: Handle, health: *mut c_void) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a versioned struct.
        let health = unsafe { versioned::<HostengineHealth>(health) }?;
        Request::send("dcgmHostengineIsHealthy", handle)?;
        health.overall = 0;
        Ok(())
    })
}
