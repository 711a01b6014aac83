//! What a broken library does to the answers of calls that have otherwise done their work.

use std::cell::Cell;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::state::{Misbehaviour, Mischief, State};

/// No vendor's header has it.
const UNKNOWN_STATUS: i32 = 123_456_789;

thread_local! {
    /// Of the call that this thread is in.
    static PRESENT: Cell<Mischief> = const { Cell::new(Mischief::None) };
}

pub(crate) fn begin_call(state: &State, function: &str) {
    let Misbehaviour { mischief, function: chosen } = &state.misbehaviour;
    PRESENT.set(if chosen.as_ref().is_none_or(|it| it == function) { *mischief } else { Mischief::None });
}

/// The status to return in place of the true one.
pub(crate) fn end_call(status: i32) -> i32 {
    match PRESENT.take() {
        Mischief::UnknownStatus => UNKNOWN_STATUS,
        Mischief::Crash => crash(),
        Mischief::Hang => loop {
            std::thread::park();
        },
        _ => status,
    }
}

pub(crate) fn count(true_count: u32) -> u32 {
    match PRESENT.get() {
        Mischief::HugeCounts => i32::MAX.cast_unsigned(),
        Mischief::NegativeCounts => u32::MAX,
        _ => true_count,
    }
}

/// Fills a string's buffer, cutting the text short if it must.
pub(crate) fn put_text(buffer: &mut [u8], text: &str) {
    let length = text.len().min(buffer.len().saturating_sub(1));
    buffer.fill(if PRESENT.get() == Mischief::EndlessStrings { b'Z' } else { 0 });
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
