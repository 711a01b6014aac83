//! The device-info ConfigMap, which ClusterD and Volcano read and in which an operator releases chips. It
//! uses `faults` and `plugin`.

mod content;
mod separation;
pub(crate) mod stowing;
mod switches;
mod writer;

pub(crate) use writer::publish;
