//! Volcano picks the chips and writes them on the pod. The kubelet's ids then stand only for a count, and
//! its Allocate does not say which pod it is for. It uses `cores`.

mod assignment;
mod choice;
mod id_map;

pub use assignment::promised;
pub use choice::{Choice, choose, follows_whole_node};
pub use id_map::{ADMISSION_MAX, IdMap};
