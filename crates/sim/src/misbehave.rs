//! `sim misbehave`: corrupts the answers of library calls that have otherwise done their work.

use std::cell::Cell;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::state::{CallFault, Misbehaviour, State};

/// A return code that no vendor's header defines.
const UNKNOWN_STATUS: i32 = 123_456_789;

thread_local! {
    /// The fault to inject into the call that this thread is in.
    static CURRENT: Cell<CallFault> = const { Cell::new(CallFault::None) };
}

pub(crate) fn begin_call(state: &State, function: &str) {
    let Misbehaviour { fault, function: chosen } = &state.misbehaviour;
    CURRENT.set(if chosen.as_ref().is_none_or(|it| it == function) { *fault } else { CallFault::None });
}

/// The status to return in place of the true one.
pub(crate) fn end_call(status: i32) -> i32 {
    match CURRENT.take() {
        CallFault::UnknownStatus => UNKNOWN_STATUS,
        CallFault::Crash => crash(),
        CallFault::Hang => loop {
            std::thread::park();
        },
        _ => status,
    }
}

pub(crate) fn count(true_count: u32) -> u32 {
    match CURRENT.get() {
        CallFault::HugeCounts => i32::MAX.cast_unsigned(),
        CallFault::NegativeCounts => u32::MAX,
        _ => true_count,
    }
}

/// Copies the text into a C string's buffer, truncating it if it does not fit.
pub(crate) fn put_text(buffer: &mut [u8], text: &str) {
    let length = text.len().min(buffer.len().saturating_sub(1));
    buffer.fill(if CURRENT.get() == CallFault::EndlessStrings { b'Z' } else { 0 });
    buffer[..length].copy_from_slice(&text.as_bytes()[..length]);
}

pub(crate) fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut buffer = [0; N];
    put_text(&mut buffer, text);
    buffer
}

pub(crate) fn crash() -> ! {
    // A pretend crash should leave no core file on the real machine.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
    std::process::abort()
}
