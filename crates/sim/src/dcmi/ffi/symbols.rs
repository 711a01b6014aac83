//! Finding a C function by its name, and the two that start the library.

use std::ffi::c_void;

use super::{health, identity, info, inventory, reset, switches, urma, vnpus};
use crate::{
    calls::{exports, find_function},
    dcmi::{Outcome, library},
};

/// The address of a C function, as `dlsym` would find it in the node's driver.
pub fn symbol(name: &str) -> Option<*const c_void> {
    let state = library::node().ok()?.state().ok()?;
    address_of(name).filter(|_| state.ascend.as_ref().is_some_and(|server| library::has(server, name)))
}

pub(crate) fn address_of(name: &str) -> Option<*const c_void> {
    let modules = [
        FUNCTIONS,
        health::FUNCTIONS,
        identity::FUNCTIONS,
        info::FUNCTIONS,
        inventory::FUNCTIONS,
        reset::FUNCTIONS,
        switches::FUNCTIONS,
        urma::FUNCTIONS,
        vnpus::FUNCTIONS,
    ];
    find_function(&modules, name)
}

exports!(
    fn dcmi_init() -> Outcome {
        library::init(NAME)
    }

    fn dcmiv2_init() -> Outcome {
        library::init(NAME)
    }
);
