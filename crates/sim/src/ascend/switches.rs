//! An A3's switch chips, as their own library sees them.

use std::str::FromStr;

use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};

use super::events::Assertion;
use crate::clock::Micros;
use crate::error::Error;
use crate::state::DriverMode;

/// A subscriber that falls further behind loses events.
const EVENTS_KEPT: usize = 256;
const PEERS: [&str; 4] = ["cpu", "npu", "L2", "na"];

#[derive(Clone, Debug, Subcommand)]
pub enum SwitchCommand {
    /// Raise a fault, and send its event
    Fault {
        /// As in SwitchFaultCode.json, such as '[0x00f1fef5,155912,npu,na]'
        code: Code,
        #[command(flatten)]
        place: Place,
        /// Put it in the list only, as if its event were lost
        #[arg(long)]
        no_event: bool,
        /// Send a one-off event, and leave the list alone
        #[arg(long, conflicts_with = "no_event")]
        once: bool,
    },
    /// End the faults of one code, or all
    Clear {
        /// As in SwitchFaultCode.json
        code: Option<Code>,
        /// Send no recovered event
        #[arg(long)]
        no_event: bool,
    },
    /// Choose how the switch library answers from now on; libdcmi is not affected
    Driver {
        /// How it answers
        mode: DriverMode,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Args, Serialize, Deserialize)]
pub struct Place {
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
pub(crate) struct Event {
    pub code: Code,
    pub place: Place,
    pub assertion: Assertion,
    pub time: Micros,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Switches {
    pub driver: DriverMode,
    /// The active ones, oldest first.
    pub faults: Vec<Event>,
    /// The latest, each with its serial number.
    pub events: Vec<(u64, Event)>,
}

impl Switches {
    pub fn new() -> Self {
        Self { driver: DriverMode::Ok, faults: Vec::new(), events: Vec::new() }
    }

    pub fn last_serial(&self) -> u64 {
        self.events.last().map_or(0, |(serial, _)| *serial)
    }

    fn obey(&mut self, order: &SwitchCommand, time: Micros) {
        match *order {
            SwitchCommand::Fault { code, place, once: true, .. } => {
                self.send(Event { code, place, assertion: Assertion::OneOff, time });
            }
            SwitchCommand::Fault { code, place, no_event, .. } => {
                let event = Event { code, place, assertion: Assertion::Occurred, time };
                self.faults.retain(|fault| (fault.code, fault.place) != (code, place));
                self.faults.push(event);
                if !no_event {
                    self.send(event);
                }
            }
            SwitchCommand::Clear { code, no_event } => {
                let is_meant = |fault: &mut Event| code.is_none_or(|code| code == fault.code);
                let ended: Vec<_> = self.faults.extract_if(.., is_meant).collect();
                for fault in ended.into_iter().filter(|_| !no_event) {
                    self.send(Event { assertion: Assertion::Recovered, time, ..fault });
                }
            }
            SwitchCommand::Driver { mode } => self.driver = mode,
        }
    }

    fn send(&mut self, event: Event) {
        if !matches!(self.driver, DriverMode::Down | DriverMode::Empty) {
            self.events.push((self.last_serial() + 1, event));
            self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        }
    }
}

pub(crate) fn obey(switches: Option<&mut Switches>, order: &SwitchCommand, now: Micros) -> Result<(), Error> {
    let lack = || Error::BadValue("this is for an a3 that was made with --switch-library".to_owned());
    switches.map(|switches| switches.obey(order, now)).ok_or_else(lack)
}
