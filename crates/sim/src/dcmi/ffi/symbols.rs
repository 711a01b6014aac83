//! Finding a C function by its name.

use std::ffi::c_void;

use super::{health, identity, info, inventory, reset, urma, vnpus};
use crate::{calls::find_in, dcmi::library};

/// The address of a C function, as `dlsym` would find it in the node's driver.
pub fn symbol(name: &str) -> Option<*const c_void> {
    let state = library::node().ok()?.state().ok()?;
    address_of(name).filter(|_| state.ascend.as_ref().is_some_and(|server| library::has(server, name)))
}

pub(crate) fn address_of(name: &str) -> Option<*const c_void> {
    let modules = [
        inventory::address_of,
        identity::address_of,
        health::address_of,
        info::address_of,
        reset::address_of,
        urma::address_of,
        vnpus::address_of,
    ];
    let listed = find_in! { name;
        inventory: dcmi_init dcmiv2_init;
        switches: lq_dcmi_init lq_dcmi_get_fault_info lq_dcmi_subscribe_fault_event;
    };
    listed.or_else(|| modules.iter().find_map(|address_of| address_of(name)))
}
