//! What every C function needs: its way to the driver, and its pointer arguments, checked.

use bytemuck::Pod;

use crate::{
    dcmi::{Failure, Outcome},
    misbehave,
};

pub const ON_PANIC: Failure = Failure::Internal;

/// Like `exports`, for functions whose body needs a view of the initialised driver.
///
/// Under `node`, a function takes just the arguments shown. Under `chip`, it first takes a card and
/// a device id, and its v2 twin, if one is named, a logic id.
macro_rules! driver_calls {
    (
        $(node { $($name:ident($($argument:ident: $type:ty),*) => $body:ident;)+ })?
        $(chip { $($v1:ident $(| $v2:ident)? => $chip_body:ident $arguments:tt;)+ })?
    ) => {
        $($(driver_calls!(@define $name($($argument: $type),*) => $body($($argument),*));)+)?
        $($(driver_calls!(@chip $v1 $($v2)? => $chip_body $arguments);)+)?
        crate::calls::exports!(@list $($($name)+)? $($($v1 $($v2)?)+)?);
    };
    (@chip $v1:ident => $body:ident($($argument:ident: $type:ty),*)) => {
        driver_calls!(@define $v1(card: i32, die: i32, $($argument: $type),*)
            => $body(Address::OnCard { card, die }, $($argument),*));
    };
    (@chip $v1:ident $v2:ident => $body:ident($($argument:ident: $type:ty),*)) => {
        driver_calls!(@chip $v1 => $body($($argument: $type),*));
        driver_calls!(@define $v2(logic: i32, $($argument: $type),*)
            => $body(Address::Logic(logic.into()), $($argument),*));
    };
    (@define $name:ident $arguments:tt => $body:ident($($values:tt)*)) => {
        crate::calls::exports!(@define $name $arguments -> Outcome {
            crate::dcmi::library::call(NAME, |view| $body(view, $($values)*))
        });
    };
}
pub(super) use driver_calls;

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
