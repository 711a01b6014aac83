//! An A3's switch chips, as their own library sees them.

use std::str::FromStr;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::fault::Assertion;
use crate::state::{DriverMode, Micros};

/// A subscriber that falls further behind loses events.
const EVENTS_KEPT: usize = 256;
const PEERS: [&str; 4] = ["cpu", "npu", "L2", "na"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Args, Serialize, Deserialize)]
pub struct SwitchPort {
    /// The switch chip
    #[arg(long, default_value = "0", value_name = "N")]
    pub(crate) chip: u16,
    /// Its port
    #[arg(long, default_value = "0", value_name = "N")]
    pub(crate) port: u16,
    /// The port at the other end
    #[arg(long, default_value = "0", value_name = "N")]
    pub(crate) peer_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    pub(crate) kind: u32,
    pub(crate) sub_kind: u32,
    pub(crate) peer: u16,
}

impl FromStr for Code {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let fields: Vec<_> = word.strip_prefix("[0x")?.strip_suffix(",na]")?.split(',').collect();
            let [kind, sub_kind, peer] = fields[..] else { return None };
            Some(Self {
                kind: u32::from_str_radix(kind, 16).ok()?,
                sub_kind: if sub_kind == "na" { u32::MAX } else { sub_kind.parse().ok()? },
                peer: (0..).zip(PEERS).find(|(_, name)| *name == peer)?.0,
            })
        };
        parse().ok_or("use a form such as [0x00f1fef5,155912,npu,na]; the peer is cpu, npu, L2 or na")
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SwitchFaultEvent {
    pub code: Code,
    pub place: SwitchPort,
    pub assertion: Assertion,
    pub time: Micros,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Switches {
    pub driver: DriverMode,
    /// The active faults, oldest first.
    pub faults: Vec<SwitchFaultEvent>,
    /// The most recent events, each with its serial number.
    pub events: Vec<(u64, SwitchFaultEvent)>,
}

impl Switches {
    pub fn last_serial(&self) -> u64 {
        self.events.last().map_or(0, |(serial, _)| *serial)
    }

    pub fn send(&mut self, event: SwitchFaultEvent) {
        if !matches!(self.driver, DriverMode::Down | DriverMode::Empty) {
            self.events.push((self.last_serial() + 1, event));
            self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        }
    }
}
