//! Finding a C function by its name.

use std::ffi::{CStr, c_char, c_void};

use super::{connection, groups, health, inventory, values};
use crate::{calls::find_function, dcgm::library, state::dcgm::status};

/// The address of a C function, as `dlsym` would find it in the node's release of DCGM.
pub fn symbol(name: &str) -> Option<*const c_void> {
    let version = library::version().ok()?;
    let address = if name == "errorString" { Some(errorString as *const _) } else { address_of(name) };
    address.filter(|_| version.exports(name))
}

/// Finds the functions that return a status. Only those can be made to stall or misbehave.
pub(crate) fn address_of(name: &str) -> Option<*const c_void> {
    let modules = [
        connection::FUNCTIONS,
        groups::FUNCTIONS,
        health::FUNCTIONS,
        inventory::FUNCTIONS,
        values::FUNCTIONS,
    ];
    find_function(&modules, name)
}

#[unsafe(no_mangle)]
extern "C" fn errorString(status: i32) -> *const c_char {
    status::text(status).map_or(std::ptr::null(), CStr::as_ptr)
}
