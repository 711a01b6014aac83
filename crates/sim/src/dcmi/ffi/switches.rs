//! `liblingqu-dcmi`, the library of an A3's switch chips. It fails and hangs independently of libdcmi.

use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Zeroable;

use super::{
    abi::{SwitchEvent, SwitchFilter},
    boundary::Out,
};
use crate::{
    calls::exports,
    dcmi::{Failure, Outcome, library, subscription},
    misbehave,
    state::{
        DriverMode, State,
        ascend::{SwitchFaultEvent, Switches},
    },
};

const MAJOR: u8 = 2;

type Callback = Option<unsafe extern "C" fn(*mut SwitchEvent)>;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

exports!(
    fn lq_dcmi_init() -> Outcome {
        library::reach_driver(&library::node()?, NAME)?;
        IS_INITIALISED.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn lq_dcmi_get_fault_info(capacity: u32, count: Out<u32>, list: Out<SwitchEvent>) -> Outcome {
        call(NAME, |switches| {
            let faults = switches.faults.iter().filter(|_| switches.driver != DriverMode::Empty);
            let events: Vec<_> = faults.take(capacity as usize).map(raw_event).collect();
            list.put_all(&events, capacity)?;
            count.put(misbehave::count(events.len().try_into().map_err(|_| Failure::Internal)?))
        })
    }

    fn lq_dcmi_subscribe_fault_event(filter: SwitchFilter, callback: Callback) -> Outcome {
        call(NAME, |switches| {
            // What a filter selects is not known, since no client sets one.
            let callback = callback.filter(|_| filter.flags == 0).ok_or(Failure::BadArgument)?;
            let mut delivered = switches.last_serial();
            library::keep(subscription::follow(library::node()?, move |node| {
                let state = node.state()?;
                let Some(switches) = switches_of(&state).filter(|it| it.driver != DriverMode::Hang) else {
                    return Ok(None);
                };
                for (_, event) in switches.events.iter().filter(|(serial, _)| *serial > delivered) {
                    let mut raw = raw_event(event);
                    // SAFETY: the subscriber vouches for its callback, and the event outlives the call.
                    unsafe { callback(&raw mut raw) };
                }
                delivered = switches.last_serial();
                Ok(None)
            })?);
            Ok(())
        })
    }
);

fn call(function: &str, body: impl FnOnce(&Switches) -> Outcome) -> Outcome {
    let state = library::reach_driver(&library::node()?, function)?;
    let switches = switches_of(&state).filter(|_| IS_INITIALISED.load(Ordering::Relaxed));
    body(switches.ok_or(Failure::Internal)?)
}

fn switches_of(state: &State) -> Option<&Switches> {
    state.ascend.as_ref()?.switches.as_ref()
}

fn raw_event(event: &SwitchFaultEvent) -> SwitchEvent {
    SwitchEvent {
        kind: event.code.kind,
        sub_kind: event.code.sub_kind,
        peer: event.code.peer,
        peer_port: event.place.peer_port,
        chip: event.place.chip,
        port: event.place.port,
        severity: MAJOR,
        assertion: event.assertion as u8,
        raised_at_ms: (event.time / 1000).unsigned_abs(),
        ..SwitchEvent::zeroed()
    }
}
