//! Health watches and checks.

use super::{
    abi::{HealthResponse, HealthSetParams, Policy, RawIncident},
    boundary::{AnyVersion, put_all},
};
use crate::{
    calls::exports,
    dcgm::{Handle, Request, health, library},
    misbehave::put_text,
    node::Event,
    state::dcgm::{GroupId, Outcome, Pace, Purpose, Version, Watch},
};

exports!(
    fn dcgmHealthSet(handle: Handle, group: GroupId, systems: u32) -> Outcome {
        set(&Request::send(NAME, handle)?, group, systems, health::default_pace())
    }

    fn dcgmHealthSet_v2(handle: Handle, params: AnyVersion) -> Outcome {
        let params = params.versioned::<HealthSetParams>()?;
        let pace = Pace::new(params.interval_us, params.keep_seconds, 0);
        set(&Request::send(NAME, handle)?, params.group, params.systems, pace)
    }

    fn dcgmHealthCheck(handle: Handle, group: GroupId, out: AnyVersion) -> Outcome {
        library::log(Event::DcgmHealthCheck)?;
        match library::version()? {
            Version::V3_3_9 => check::<64>(handle, group, out.versioned()?),
            _ => check::<1024>(handle, group, out.versioned()?),
        }
    }

    /// The call is only logged. On a real engine it overwrites the policy of every other client.
    fn dcgmPolicySet(handle: Handle, group: GroupId, policy: AnyVersion, _status_handle: usize) -> Outcome {
        library::log(Event::DcgmPolicySet)?;
        policy.versioned::<Policy>()?;
        Request::send(NAME, handle)?.read(|view| view.members(group).map(drop))
    }
);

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
