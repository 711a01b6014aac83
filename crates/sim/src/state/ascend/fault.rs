//! A chip's faults, and the kinds of event that report them.

use serde::{Deserialize, Serialize};

use crate::state::{Micros, Until};

/// The code that clients give to a chip that does not answer. The driver itself never reports it.
pub const CARD_DROP: u32 = 0x40F8_4E00;
pub const LINK_DOWN: u32 = 0x8107_8603;
pub const RESET_FINISHED: u32 = 0x8C2F_A009;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub code: u32,
    pub severity: u8,
    pub until: Until,
    pub ends_at: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assertion {
    Recovered = 0,
    Occurred = 1,
    OneOff = 2,
}
