//! What every C function needs: checking its pointers, and turning its outcome into a return code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::Pod;

use crate::{
    dcmi::{
        library,
        status::{Failure, Outcome},
        view::View,
    },
    misbehave,
};

/// Defines C functions, and `address_of` to find them by name.
///
/// Under `node`, a function takes just the arguments shown. Under `chip`, it first takes a card and
/// a device id, and its v2 twin, if one is named, a logic id.
macro_rules! exports {
    (
        node { $($name:ident($($argument:ident: $type:ty),*) => $body:ident;)* }
        chip { $($v1:ident $(| $v2:ident)? => $chip_body:ident $arguments:tt;)* }
    ) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> i32 {
                super::boundary::call(stringify!($name), |view| $body(view, $($argument),*))
            }
        )*
        $(
            exports!(@v1 $v1 $chip_body $arguments);
            exports!(@v2 [$($v2)?] $chip_body $arguments);
        )*

        pub fn address_of(name: &str) -> Option<*const std::ffi::c_void> {
            match name {
                $(stringify!($name) => Some($name as *const _),)*
                $(stringify!($v1) => Some($v1 as *const _), $(stringify!($v2) => Some($v2 as *const _),)?)*
                _ => None,
            }
        }
    };
    (@v1 $name:ident $body:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(card: i32, die: i32, $($argument: $type),*) -> i32 {
            super::boundary::call(stringify!($name), |view| $body(view, Address::OnCard { card, die }, $($argument),*))
        }
    };
    (@v2 [] $body:ident $arguments:tt) => {};
    (@v2 [$name:ident] $body:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(logic: i32, $($argument: $type),*) -> i32 {
            super::boundary::call(stringify!($name), |view| $body(view, Address::Logic(logic.into()), $($argument),*))
        }
    };
}
pub(super) use exports;

pub fn call(function: &str, body: impl FnOnce(&View) -> Outcome) -> i32 {
    status_of(|| library::call(function, body))
}

/// Turns a function's outcome into its return code, and keeps a panic on this side of the boundary.
pub fn status_of(body: impl FnOnce() -> Outcome) -> i32 {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Failure::Internal));
    misbehave::end_call(outcome.map_or_else(|failure| failure as i32, |()| 0))
}

/// A pointer argument. Only a C caller can make one, so DCMI's contract makes it valid or null.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Pod> Out<T> {
    pub fn get(&self) -> Outcome<T> {
        if self.0.is_null() {
            return Err(Failure::BadArgument);
        }
        // SAFETY: it is not null, the caller vouches for the rest, and any bytes are a valid `T`.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn put(&self, value: T) -> Outcome {
        self.put_all(&[value], 1)
    }

    /// `capacity` is the number of items that the caller says there is room for.
    pub fn put_all(&self, items: &[T], capacity: impl TryInto<usize>) -> Outcome {
        if self.0.is_null() || !capacity.try_into().is_ok_and(|capacity| items.len() <= capacity) {
            return Err(Failure::BadArgument);
        }
        // SAFETY: it is not null and has room for the items. Copying bytes needs no alignment.
        unsafe { self.0.cast::<u8>().copy_from(items.as_ptr().cast(), size_of_val(items)) };
        Ok(())
    }
}

impl Out<u8> {
    pub fn put_text(&self, text: &str, capacity: i32) -> Outcome {
        let mut bytes = vec![0; usize::try_from(capacity).unwrap_or(0).max(text.len() + 1)];
        misbehave::put_text(&mut bytes, text);
        self.put_all(&bytes, capacity)
    }

    /// The caller's buffer as a `T`, provided that the size it gave is a `T`'s.
    pub fn as_struct<T>(&self, size: u32) -> Outcome<Out<T>> {
        (size as usize == size_of::<T>()).then_some(Out(self.0.cast())).ok_or(Failure::BadArgument)
    }
}

impl Out<i32> {
    pub fn put_count(&self, count: usize) -> Outcome {
        self.put(misbehave::count(count.try_into().map_err(|_| Failure::Internal)?).cast_signed())
    }
}
