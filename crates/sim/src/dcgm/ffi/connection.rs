//! Starting the library and reaching an engine.

use super::{
    abi::{ConnectParamsV2, ConnectParamsV3, HostengineHealth, VersionInfo},
    boundary::{AnyVersion, CText, Pointer},
};
use crate::{
    calls::exports,
    dcgm::{Handle, Request, library},
    misbehave::put_text,
    node::Event,
    state::dcgm::{Failure, OnDisconnect, Outcome},
};

const MODE_AUTO: i32 = 1;
const MODE_MANUAL: i32 = 2;

exports!(
    fn dcgmInit() -> Outcome {
        library::init()
    }

    fn dcgmShutdown() -> Outcome {
        library::shutdown()
    }

    fn dcgmVersionInfo(info: AnyVersion) -> Outcome {
        let info = info.versioned()?;
        library::run_locally(NAME)?;
        describe_build(info)
    }

    fn dcgmHostengineVersionInfo(handle: Handle, info: AnyVersion) -> Outcome {
        let info = info.versioned()?;
        Request::send(NAME, handle)?;
        describe_build(info)
    }

    fn dcgmConnect_v2(address: CText, params: AnyVersion, handle: Pointer<Handle>) -> Outcome {
        let params = params.versioned::<ConnectParamsV2>()?;
        connect(NAME, address, params.timeout_ms, params.persist_after_disconnect, handle)
    }

    fn dcgmConnect_v3(address: CText, params: AnyVersion, handle: Pointer<Handle>) -> Outcome {
        let params = params.versioned::<ConnectParamsV3>()?;
        connect(NAME, address, params.timeout_ms, params.persist_after_disconnect, handle)
    }

    fn dcgmDisconnect(handle: Handle) -> Outcome {
        library::disconnect(handle)
    }

    fn dcgmStartEmbedded(mode: i32, handle: Pointer<Handle>) -> Outcome {
        handle.check()?;
        if !matches!(mode, MODE_AUTO | MODE_MANUAL) {
            return Err(Failure::BadParameter);
        }
        library::log(Event::DcgmStartEmbedded)?;
        handle.put(library::start_embedded()?)
    }

    fn dcgmStopEmbedded(handle: Handle) -> Outcome {
        library::stop_embedded(handle)
    }

    /// The call is only logged: no socket is opened.
    fn dcgmEngineRun(port: u16, address: CText, _kind: u32) -> Outcome {
        let address = address.text()?;
        Request::send(NAME, library::EMBEDDED_HANDLE).map_err(|_| Failure::Uninitialized)?;
        library::log(Event::DcgmEngineRun { port, address })
    }

    fn dcgmHostengineIsHealthy(handle: Handle, health: AnyVersion) -> Outcome {
        let health = health.versioned::<HostengineHealth>()?;
        Request::send(NAME, handle)?;
        health.overall = 0;
        Ok(())
    }
);

fn describe_build(info: &mut VersionInfo) -> Outcome {
    let (version, arch) = (library::version()?.number(), std::env::consts::ARCH);
    put_text(&mut info.pairs, &format!("version:{version};arch:{arch};buildtype:Simulated"));
    Ok(())
}

/// Connects to the simulated host engine, whatever the address. The address is only logged.
fn connect(function: &str, address: CText, timeout_ms: u32, persist: u32, out: Pointer<Handle>) -> Outcome {
    out.check()?;
    library::log(Event::DcgmConnect { address: address.text()? })?;
    let on_disconnect = if persist == 0 { OnDisconnect::Freed } else { OnDisconnect::Kept };
    out.put(library::connect(function, timeout_ms, on_disconnect)?)
}
