//! What every C function needs: its pointer arguments, checked.

use crate::nvml::{Failure, Outcome};

pub const ON_PANIC: Failure = Failure::Unknown;

pub fn require<T>(pointer: *const T) -> Outcome {
    (!pointer.is_null() && pointer.is_aligned()).then_some(()).ok_or(Failure::InvalidArgument)
}

/// The argument that takes an answer. Only a C caller can make one, so NVML's contract makes it valid or null.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Checks the pointer, and then writes the body's result to it.
    pub fn answer(&self, body: impl FnOnce() -> Outcome<T>) -> Outcome {
        require(self.0)?;
        let value = body()?;
        // SAFETY: it is aligned and not null, and the caller passes room for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// Like `answer`, for a struct whose first word the caller must have set to `version`.
    pub fn answer_versioned(&self, version: u32, body: impl FnOnce() -> Outcome<T>) -> Outcome {
        const { assert!(size_of::<T>() >= 4 && align_of::<T>() >= 4) };
        // SAFETY: `answer` checks the pointer before it runs the closure, and the caller has set the word.
        let has_version = || unsafe { self.0.cast::<u32>().read() } == version;
        self.answer(|| if has_version() { body() } else { Err(Failure::VersionMismatch) })
    }
}
