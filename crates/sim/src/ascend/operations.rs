//! What each command does to an Ascend node.

use std::collections::BTreeSet;

use clap::Args;

use super::{
    events::{self, Event},
    files,
};
use crate::{
    error::Error,
    node::{Node, hardware_log},
    state::{
        DriverMode, LinkState, Micros, Presence, ResetFailures, Until,
        ascend::{Assertion, CARD_DROP, Chip, Fault, Phase, ProcessList, RESET_FINISHED, Server, Switches},
        micros,
    },
};

const MAJOR: u8 = 2;
/// DCMI's process list has no capacity argument, so a client must know how long it can get.
const MAX_PROCESSES: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Args)]
#[command(next_help_heading = "Ascend nodes")]
pub struct FaultOptions {
    /// 0 notice, 1 minor, 2 major or 3 critical [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=3))]
    severity: Option<u8>,
    /// Send a one-off event, and leave the code list alone
    #[arg(long, conflicts_with_all = ["no_event", "until"])]
    once: bool,
    /// Put it in the code list only, as if its event were lost
    #[arg(long)]
    no_event: bool,
}

/// An Ascend node that is locked for one change.
pub struct Change<'a> {
    pub node: &'a Node,
    pub server: &'a mut Server,
    pub(super) now: Micros,
    pub(super) reset_time: Micros,
    events: Vec<Event>,
    /// The chips whose files may be out of date.
    touched: BTreeSet<usize>,
}

/// Ends the timed faults and boots that are due, then applies one change and sends its events.
pub fn change<T>(node: &Node, apply: impl FnOnce(&mut Change) -> Result<T, Error>) -> Result<T, Error> {
    node.update(|state, now| {
        let no_npus = || Error::BadValue("this is for Ascend nodes only".to_owned());
        let server = state.ascend.as_mut().ok_or_else(no_npus)?;
        let reset_time = micros(state.reset_time);
        let mut change =
            Change { node, server, now, reset_time, events: Vec::new(), touched: BTreeSet::new() };
        change.catch_up();
        let outcome = apply(&mut change)?;
        let Change { server, events, touched, .. } = change;
        touched.iter().try_for_each(|index| files::refresh(node, server.model, &server.chips[*index]))?;
        files::refresh_proc(node, server)?;
        if !events.is_empty() && !matches!(state.driver, DriverMode::Down | DriverMode::Empty) {
            server.events_end = events::append(node, server.events_end, &events)?;
        }
        Ok(outcome)
    })
}

/// Reboots the server. It sends no events, because no subscriber outlives a real reboot.
pub fn reboot(node: &Node, server: &mut Server) -> Result<(), Error> {
    for chip in &mut server.chips {
        chip.processes = 0;
        chip.process_list = ProcessList::Works;
        chip.phase = Phase::Running;
        chip.is_prepared = false;
        chip.vnpus.iter_mut().for_each(|vnpu| vnpu.is_in_container = false);
        chip.link = LinkState::Up;
        chip.faults.retain(|fault| fault.until == Until::Never);
        if chip.presence == Presence::Lost {
            chip.presence = Presence::Present;
        }
        files::refresh(node, server.model, chip)?;
    }
    files::refresh_proc(node, server)?;
    server.die_policy = 0;
    server.switches.iter_mut().for_each(|switches| *switches = Switches::default());
    files::restore_dpus(node, server)
}

impl Change<'_> {
    pub fn fault(&mut self, name: &str, code: &str, until: Until, how: FaultOptions) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        let refuse = |reason| Error::UnknownCode { code: code.to_owned(), device: name.to_owned(), reason };
        let code = parse_code(code).map_err(|_| refuse("use ascend:HEX, such as ascend:80E18402"))?;
        let severity = how.severity.unwrap_or(MAJOR);
        if how.once {
            if code == CARD_DROP {
                return Err(refuse("a card drop has no event, so it cannot be one-off"));
            }
            self.send(index, code, severity, Assertion::OneOff);
            return Ok(());
        }
        let ends_at = until.ends_at(self.now);
        let faults = &mut self.chip(index).faults;
        faults.retain(|fault| fault.code != code);
        faults.push(Fault { code, severity, until, ends_at });
        if !how.no_event {
            self.send(index, code, severity, Assertion::Occurred);
        }
        Ok(())
    }

    pub fn clear(&mut self, name: &str, code: Option<&str>, no_event: bool) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        let code = code.map(parse_code).transpose()?;
        let earlier_events = self.events.len();
        self.end_faults(index, |fault| code.is_none_or(|code| code == fault.code));
        if no_event {
            self.events.truncate(earlier_events);
        }
        Ok(())
    }

    pub fn flood(&mut self, name: &str, code: &str, events: u32) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        let code = parse_code(code)?;
        let assertions = [Assertion::Occurred, Assertion::Recovered, Assertion::OneOff].into_iter().cycle();
        assertions.take(events as usize).for_each(|assertion| self.send(index, code, MAJOR, assertion));
        Ok(())
    }

    pub fn busy(&mut self, name: &str, processes: u32) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        if processes > MAX_PROCESSES {
            return Err(Error::BadValue(format!("an NPU runs at most {MAX_PROCESSES} processes")));
        }
        let chip = self.chip(index);
        (chip.processes, chip.process_list) = (processes, ProcessList::Works);
        self.end_faults(index, |fault| processes == 0 && fault.until == Until::Idle);
        Ok(())
    }

    /// Makes the chip's process list fail, while its processes go on running.
    pub fn break_process_list(&mut self, name: &str) -> Result<(), Error> {
        self.server.chip_mut(name)?.process_list = ProcessList::Fails;
        Ok(())
    }

    pub fn resets(&mut self, failures: ResetFailures) -> Result<(), Error> {
        self.server.reset_failures = failures;
        Ok(())
    }

    pub fn link(&mut self, name: &str, link: &str, state: LinkState) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        if !matches!(link, "all" | "0") {
            return Err(Error::BadValue(format!("{name} has no link `{link}`: use all")));
        }
        self.chip(index).link = state;
        Ok(())
    }

    pub fn set_presence(&mut self, name: &str, presence: Presence) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        self.chip(index).presence = presence;
        self.end_faults(index, |fault| presence == Presence::Present && fault.code == CARD_DROP);
        Ok(())
    }

    pub fn replace_board(&mut self, name: &str, serial: &str) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        self.chip(index).new_serial = Some(serial.to_owned());
        self.end_faults(index, |_| true);
        self.set_presence(name, Presence::Present)
    }

    pub fn reset(&mut self, name: &str) -> Result<(), Error> {
        let index = self.server.index_of(name)?;
        if self.server.chips[index].phase == Phase::Stuck {
            self.chip(index).phase = Phase::Running;
        }
        self.end_faults(index, |fault| matches!(fault.until, Until::Reset | Until::Cleared));
        self.send(index, RESET_FINISHED, 0, Assertion::OneOff);
        let (devices, processes) = (vec![name.into()], self.server.chips[index].processes);
        hardware_log::record(self.node, hardware_log::Event::Reset { devices, processes, channel: None })
    }

    pub(super) fn chip(&mut self, index: usize) -> &mut Chip {
        self.touched.insert(index);
        &mut self.server.chips[index]
    }

    fn catch_up(&mut self) {
        while let Some(due) = self.server.next_end().filter(|end| *end <= self.now) {
            for index in 0..self.server.chips.len() {
                self.end_faults(index, |fault| fault.ends_at == Some(due));
                if self.server.chips[index].phase.ends_at() == Some(due) {
                    self.finish_boot(index);
                }
            }
        }
    }

    pub(super) fn end_faults(&mut self, index: usize, chosen: impl Fn(&Fault) -> bool) {
        let ended: Vec<_> = self.server.chips[index].faults.extract_if(.., |fault| chosen(fault)).collect();
        for fault in ended {
            self.touched.insert(index);
            self.send(index, fault.code, fault.severity, Assertion::Recovered);
        }
    }

    pub(super) fn send(&mut self, index: usize, code: u32, severity: u8, assertion: Assertion) {
        let chip = &self.server.chips[index];
        if chip.answers() && code != CARD_DROP {
            self.events.push(Event { logic: chip.logic, code, severity, assertion, time: self.now });
        }
    }
}

fn parse_code(word: &str) -> Result<u32, Error> {
    let code = match word.to_ascii_uppercase().split_once(':') {
        Some(("ASCEND", hex)) => u32::from_str_radix(hex.strip_prefix("0X").unwrap_or(hex), 16).ok(),
        Some(("DEVICE", "LOST")) => Some(CARD_DROP),
        _ => None,
    };
    code.ok_or_else(|| Error::BadValue(format!("`{word}` is not a code such as ascend:80E18402")))
}
