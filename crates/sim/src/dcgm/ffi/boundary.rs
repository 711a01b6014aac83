//! What every C function needs: its pointer arguments, checked.

use std::ffi::{CStr, c_char, c_void};

use super::abi::Versioned;
use crate::{
    misbehave,
    state::dcgm::{Failure, Outcome},
};

pub const ON_PANIC: Failure = Failure::Generic;

pub fn require<T>(pointer: *const T) -> Outcome {
    (!pointer.is_null() && pointer.is_aligned()).then_some(()).ok_or(Failure::BadParameter)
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

/// A pointer argument. Only a C caller can make one, so DCGM's contract makes it valid or null.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

pub type CText = Pointer<c_char>;
/// A struct whose first word gives its version and size.
pub type AnyVersion = Pointer<c_void>;

impl<T> Pointer<T> {
    pub fn check(&self) -> Outcome {
        require(self.0)
    }

    pub fn put(&self, value: T) -> Outcome {
        self.check()?;
        // SAFETY: it is aligned and not null, and the caller passes room for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

impl CText {
    pub fn text(&self) -> Outcome<String> {
        self.check()?;
        // SAFETY: it is not null, and the caller passes a string that ends in NUL.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}

impl AnyVersion {
    pub fn word(&self) -> Outcome<u32> {
        require(self.0.cast::<u32>())?;
        // SAFETY: it is aligned and not null, and every version of every struct starts with this word.
        Ok(unsafe { self.0.cast::<u32>().read() })
    }

    /// The caller's struct, provided that its version word says it is a `T`.
    pub fn versioned<'call, T: Versioned>(self) -> Outcome<&'call mut T> {
        require(self.0.cast::<T>())?;
        if self.word()? != T::WORD {
            return Err(Failure::VersionMismatch);
        }
        // SAFETY: the word holds the size of `T`, for which any bytes are valid. Nothing else uses the
        // struct during the call.
        Ok(unsafe { &mut *self.0.cast::<T>() })
    }
}

/// Puts as many items as fit into `slots`, and says how many that was.
pub fn put_all<T>(slots: &mut [T], items: impl IntoIterator<Item = T>) -> u32 {
    misbehave::count(slots.iter_mut().zip(items).fold(0, |count, (slot, item)| {
        *slot = item;
        count + 1
    }))
}
