//! The relay's side towards the vendor's device plugin, which registers with us in place of the kubelet. It
//! uses no other folder. `cluster` has the side towards the kubelet.

mod hand_back;
mod plugin;
mod registry;
mod sockets;

pub use hand_back::{hand_back, hand_back_for_good};
pub use plugin::Plugin;
pub use registry::{Plugins, Registry};
pub use sockets::Sockets;
