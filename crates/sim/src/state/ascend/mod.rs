//! An Ascend server and its chips. This folder uses only the modules at the top of `state`.

mod fault;
mod model;
mod phase;
mod server;
mod switches;
mod vnpu;

pub(crate) use self::{
    fault::{Assertion, CARD_DROP, Fault, LINK_DOWN, RESET_FINISHED},
    model::{DpuBus, Form, Model},
    phase::Phase,
    server::{Chip, ProcessList, Server, WorkMode},
    switches::{Code, SwitchFaultEvent, SwitchPort, Switches},
    vnpu::{Vnpu, VnpuCallMode, VnpuFailures},
};
