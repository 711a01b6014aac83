//! What every C function needs: checking its pointers, and turning its outcome into a return code.

use std::{
    ffi::{CStr, c_char, c_void},
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::abi::Versioned;
use crate::{
    misbehave,
    state::dcgm::{Failure, Outcome, status},
};

/// Turns a function's outcome into its return code, and keeps a panic on this side of the boundary.
pub fn status_of(body: impl FnOnce() -> Outcome) -> i32 {
    misbehave::end_call(match catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Failure::Generic)) {
        Ok(()) => status::OK,
        Err(failure) => failure as i32,
    })
}

pub fn require<T>(pointer: *const T) -> Outcome {
    (!pointer.is_null() && pointer.is_aligned()).then_some(()).ok_or(Failure::BadParameter)
}

/// # Safety
/// `pointer` is null or a string that ends in NUL.
pub unsafe fn string(pointer: *const c_char) -> Outcome<String> {
    require(pointer)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// # Safety
/// `pointer` is null or points to `count` items that outlive the call.
pub unsafe fn items<'a, T>(pointer: *const T, count: u32) -> Outcome<&'a [T]> {
    require(pointer)?;
    if count == 0 {
        return Err(Failure::BadParameter);
    }
    // SAFETY: it is aligned and not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count as usize) })
}

/// The caller's struct, provided that its version word says it is a `T`.
///
/// # Safety
/// `pointer` is null or points to an initialised struct of the size that its first word gives,
/// which nothing else uses during the call.
pub unsafe fn versioned<'a, T: Versioned>(pointer: *mut c_void) -> Outcome<&'a mut T> {
    require(pointer.cast::<T>())?;
    // SAFETY: every version of every struct starts with this word.
    if unsafe { pointer.cast::<u32>().read() } != T::WORD {
        return Err(Failure::VersionMismatch);
    }
    // SAFETY: the word holds the size of `T`, for which any bytes are valid.
    Ok(unsafe { &mut *pointer.cast::<T>() })
}

/// Puts as many items as fit into `slots`, and says how many that was.
pub fn put_all<T>(slots: &mut [T], items: impl IntoIterator<Item = T>) -> u32 {
    misbehave::count(slots.iter_mut().zip(items).fold(0, |count, (slot, item)| {
        *slot = item;
        count + 1
    }))
}
