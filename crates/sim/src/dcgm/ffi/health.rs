//! Health watches and checks.

use std::ffi::c_void;

use super::{
    abi::{HealthResponse, HealthSetParams, Policy, RawIncident},
    boundary::{put_all, status_of, versioned},
};
use crate::{
    dcgm::{
        health,
        library::{self, Handle, Request},
    },
    misbehave::put_text,
    node::hardware_log::Event,
    state::dcgm::{GroupId, Outcome, Pace, Purpose, Version, Watch},
};

#[unsafe(no_mangle)]
pub extern "C" fn dcgmHealthSet(handle: Handle, group: GroupId, systems: u32) -> i32 {
    status_of(|| set(&Request::send("dcgmHealthSet", handle)?, group, systems, health::default_pace()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmHealthSet_v2(handle: Handle, params: *mut c_void) -> i32 {
    status_of(|| {
        // SAFETY: the caller passes a versioned struct.
        let params = unsafe { versioned::<HealthSetParams>(params) }?;
        let pace = Pace::new(params.interval_us, params.keep_seconds, 0);
        set(&Request::send("dcgmHealthSet_v2", handle)?, params.group, params.systems, pace)
    })
}

fn set(request: &Request, group: GroupId, systems: u32, pace: Pace) -> Outcome {
    let is_old = |it: &Watch| it.group == group && matches!(it.purpose, Purpose::Health { .. });
    request.write(
        |view| health::watches(view, group, systems, pace),
        |engine, watches| {
            engine.replace_watches(is_old, watches);
            Ok(())
        },
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmHealthCheck(handle: Handle, group: GroupId, out: *mut c_void) -> i32 {
    status_of(|| {
        library::log(Event::DcgmHealthCheck)?;
        // SAFETY: the caller passes a versioned struct.
        unsafe {
            match library::version()? {
                Version::V3_3_9 => check::<64>(handle, group, versioned(out)?),
                _ => check::<1024>(handle, group, versioned(out)?),
            }
        }
    })
}

fn check<const N: usize>(handle: Handle, group: GroupId, out: &mut HealthResponse<N>) -> Outcome {
    let incidents = Request::send("dcgmHealthCheck", handle)?.read(|view| health::check(view, group))?;
    // Incidents that do not fit are silently dropped, and do not count towards the overall health.
    out.overall = incidents.iter().take(N).map(|it| it.health as i32).max().unwrap_or(0);
    let raw = incidents.iter().map(|incident| {
        let mut message = [0; 1024];
        put_text(&mut message, &incident.message());
        RawIncident {
            system: incident.system,
            health: incident.health as i32,
            message,
            code: incident.code,
            entity: incident.entity,
        }
    });
    out.count = put_all(&mut out.incidents, raw);
    Ok(())
}

/// The call is only logged. On a real engine it overwrites the policy of every other client.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmPolicySet(
    handle: Handle,
    group: GroupId,
    policy: *mut c_void,
    _status_handle: usize,
) -> i32 {
    status_of(|| {
        library::log(Event::DcgmPolicySet)?;
        // SAFETY: the caller passes a versioned struct.
        unsafe { versioned::<Policy>(policy) }?;
        Request::send("dcgmPolicySet", handle)?.read(|view| view.members(group).map(drop))
    })
}
