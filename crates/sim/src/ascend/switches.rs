//! `sim switch`, which breaks and mends an A3's switch chips.

use clap::Subcommand;

use super::operations::Change;
use crate::{
    error::Error,
    state::{
        DriverMode,
        ascend::{Assertion, Code, SwitchFaultEvent, SwitchPort},
    },
};

#[derive(Clone, Debug, Subcommand)]
pub enum SwitchCommand {
    /// Raise a fault, and send its event
    Fault {
        /// As in SwitchFaultCode.json, such as '[0x00f1fef5,155912,npu,na]'
        code: Code,
        #[command(flatten)]
        place: SwitchPort,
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

impl Change<'_> {
    pub fn switch(&mut self, command: &SwitchCommand) -> Result<(), Error> {
        let refusal = || Error::BadValue("this is for an a3 that was made with --switch-library".to_owned());
        let (switches, time) = (self.server.switches.as_mut().ok_or_else(refusal)?, self.now);
        match *command {
            SwitchCommand::Fault { code, place, once: true, .. } => {
                switches.send(SwitchFaultEvent { code, place, assertion: Assertion::OneOff, time });
            }
            SwitchCommand::Fault { code, place, no_event, .. } => {
                let event = SwitchFaultEvent { code, place, assertion: Assertion::Occurred, time };
                switches.faults.retain(|fault| (fault.code, fault.place) != (code, place));
                switches.faults.push(event);
                if !no_event {
                    switches.send(event);
                }
            }
            SwitchCommand::Clear { code, no_event } => {
                let is_chosen = |fault: &mut SwitchFaultEvent| code.is_none_or(|code| code == fault.code);
                let ended: Vec<_> = switches.faults.extract_if(.., is_chosen).collect();
                for fault in ended.into_iter().filter(|_| !no_event) {
                    switches.send(SwitchFaultEvent { assertion: Assertion::Recovered, time, ..fault });
                }
            }
            SwitchCommand::Driver { mode } => switches.driver = mode,
        }
        Ok(())
    }
}
