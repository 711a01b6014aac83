//! What every C function needs: checking its pointers, and turning its outcome into a return code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{
    misbehave,
    nvml::library::{Failure, Outcome},
};

/// Turns a function's outcome into its return code, and keeps a panic on this side of the boundary.
pub fn status_of(body: impl FnOnce() -> Outcome) -> i32 {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Failure::Unknown));
    misbehave::end_call(outcome.map_or_else(|it| it as i32, |()| 0))
}

pub fn require<T>(pointer: *const T) -> Outcome {
    (!pointer.is_null() && pointer.is_aligned()).then_some(()).ok_or(Failure::InvalidArgument)
}

/// Writes the body's result to `out`.
///
/// # Safety
/// `out` is null or may be written.
pub unsafe fn answer<T>(out: *mut T, body: impl FnOnce() -> Outcome<T>) -> i32 {
    status_of(|| {
        require(out)?;
        let value = body()?;
        // SAFETY: it is aligned and not null, and the caller vouches for the rest.
        unsafe { out.write(value) };
        Ok(())
    })
}

/// Defines functions whose last parameter takes the answer. Their bodies find their own name in `$name`.
macro_rules! getters {
    ($name:ident: $($function:ident($($parameter:ident: $type:ty),*) -> $answer:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function($($parameter: $type,)* out: *mut $answer) -> i32 {
            let body = |$name: &str| -> Outcome<$answer> { $body };
            // SAFETY: the caller passes room for the answer.
            unsafe { super::boundary::answer(out, || body(stringify!($function))) }
        }
    )*};
}
pub(super) use getters;
