//! `libnvidia-ml`. `ffi` is the C face; nothing else here is `unsafe`.

mod ffi;
mod gpu;
mod library;

use std::ffi::c_void;

use crate::Node;

/// Makes `node` the one that this process's NVML functions talk to, in place of `$CHIPMEDIC_SIM`.
pub fn attach(node: Node) {
    library::attach(node);
}

/// The address of a C function, as `dlsym` would find it.
pub fn symbol(name: &str) -> Option<*const c_void> {
    ffi::address_of(name).filter(|_| library::node().is_ok_and(|node| node.has_nvml()))
}

pub(crate) fn can_stall(function: &str) -> bool {
    function != "nvmlErrorString" && ffi::address_of(function).is_some()
}
