//! An Ascend server and its chips. This folder uses only the modules at the top of `state`.

mod fault;
mod model;
mod phase;
mod server;
mod switches;
mod vnpu;

pub(crate) use self::fault::{Assertion, CARD_DROP, Fault, LINK_DOWN, RESET_FINISHED};
pub(crate) use self::model::{DpuBus, Form, Model};
pub(crate) use self::phase::Phase;
pub(crate) use self::server::{Chip, ProcessList, Server, WorkMode};
pub(crate) use self::switches::{Code, SwitchFaultEvent, SwitchPort, Switches};
pub(crate) use self::vnpu::{Vnpu, VnpuCallMode, VnpuFailures};
