//! What the three simulated libraries share: finding their node and their functions, and blocking.

use std::{path::Path, time::Duration};

use crate::node::Node;

/// Real time between reads of the state while a call is blocked.
pub const BLOCKED_POLL: Duration = Duration::from_millis(5);

/// The attached node. If there is none yet, this attaches the one that `$CHIPMEDIC_SIM` names.
pub fn attached_node(attached: &mut Option<Node>) -> Option<Node> {
    if attached.is_none() {
        *attached = std::env::var_os("CHIPMEDIC_SIM").and_then(|dir| Node::open(Path::new(&dir)).ok());
    }
    attached.clone()
}

/// The address of the function called `$name`, among those listed for each sibling module.
macro_rules! find_in {
    ($name:ident; $($module:ident: $($function:ident)+;)+) => {
        match $name {
            $($(stringify!($function) => Some(super::$module::$function as *const std::ffi::c_void),)+)+
            _ => None,
        }
    };
}
pub(crate) use find_in;
