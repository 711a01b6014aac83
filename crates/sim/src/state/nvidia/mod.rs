//! GPUs, NVSwitches and their driver. This folder uses only the modules at the top of `state`.

mod device;
mod driver;
pub(crate) mod fields;
mod identity;
mod reading;

pub(crate) use self::device::Device;
pub(crate) use self::driver::{Driver, INSTANCES_MAX, MissingLibraries, XidEvent};
pub(crate) use self::identity::{Architecture, Identity, Kind};
pub(crate) use self::reading::{Effect, Reading};
