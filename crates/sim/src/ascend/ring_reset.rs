//! What a reset through the driver does to a ring of chips.

use super::operations::Change;
use crate::{
    error::Error,
    node::{Event, hardware_log},
    state::{
        BootOutcome, Channel, Presence, Until,
        ascend::{Assertion, Model, Phase, RESET_FINISHED},
    },
};

/// Why the driver turned a reset down. Running processes never stop one: tests find them in the hardware log.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    UnderWay,
    WrongRoute,
    NotPrepared,
    InjectedFailure,
}

impl Change<'_> {
    pub fn prepare_reset(&mut self, name: &str) -> Result<(), Error> {
        self.server.chip_mut(name)?.is_prepared = true;
        Ok(())
    }

    /// A refusal is the inner error, so that the state is still saved and `--times` counts down.
    pub fn reset_ring(&mut self, name: &str, channel: Channel) -> Result<Result<(), Refusal>, Error> {
        let index = self.server.index_of(name)?;
        let boot = match self.check_reset(index, channel) {
            Ok(boot) => boot,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let phase = match channel {
            Channel::InBand => self.first_phase(boot),
            Channel::OutOfBand => Phase::AwaitingRescan(boot),
        };
        let (mut devices, mut processes) = (Vec::new(), 0);
        for member in self.ring_of(index) {
            let chip = self.chip(member);
            if chip.presence != Presence::OffTheBus {
                devices.push(chip.name());
                processes += std::mem::take(&mut chip.processes);
                (chip.phase, chip.is_prepared) = (phase, false);
            }
        }
        hardware_log::record(self.node, Event::Reset { devices, processes, channel: Some(channel) }).map(Ok)
    }

    pub fn rescan(&mut self, name: &str) -> Result<(), Error> {
        let mut devices = Vec::new();
        for member in self.ring_of(self.server.index_of(name)?) {
            if let Phase::AwaitingRescan(boot) = self.server.chips[member].phase {
                self.chip(member).phase = self.first_phase(boot);
                devices.push(self.server.chips[member].name());
            }
        }
        hardware_log::record(self.node, Event::Rescan { device: name.to_owned(), devices })
    }

    pub(super) fn finish_boot(&mut self, index: usize) {
        let chip = self.chip(index);
        (chip.phase, chip.processes) = (Phase::Running, 0);
        self.end_faults(index, |fault| matches!(fault.until, Until::Reset | Until::Cleared | Until::Idle));
        self.send(index, RESET_FINISHED, 0, Assertion::OneOff);
    }

    fn check_reset(&mut self, index: usize, channel: Channel) -> Result<BootOutcome, Refusal> {
        let (model, chip) = (self.server.model, &self.server.chips[index]);
        match (chip.phase, channel) {
            (Phase::Booting { .. } | Phase::AwaitingRescan(_), _) => Err(Refusal::UnderWay),
            _ if model == Model::P310Duo && chip.die != 0 => Err(Refusal::WrongRoute),
            (_, Channel::OutOfBand) if !model.has_out_of_band_channel() => Err(Refusal::WrongRoute),
            (_, Channel::OutOfBand) if !chip.is_prepared => Err(Refusal::NotPrepared),
            _ => self.server.reset_failures.next_reset(channel).ok_or(Refusal::InjectedFailure),
        }
    }

    fn first_phase(&self, boot: BootOutcome) -> Phase {
        match boot {
            BootOutcome::Boots => {
                Phase::Booting { since: self.now, until: self.now.saturating_add(self.reset_time) }
            }
            BootOutcome::Sticks => Phase::Stuck,
        }
    }

    fn ring_of(&self, index: usize) -> Vec<usize> {
        let ring = |index: usize| {
            let chip = &self.server.chips[index];
            match self.server.model {
                Model::A1 => i32::from(chip.logic / 4),
                // One ring holds all 8 or 16 chips.
                Model::A2 => 0,
                Model::A2InferHccs => i32::from(chip.logic / 8),
                Model::A3 => chip.card / 2,
                Model::A2Infer | Model::A5 | Model::P310 | Model::P310Duo => chip.card,
                Model::P310Mixed | Model::Soc200I | Model::Mini310 | Model::B310 => chip.logic.into(),
            }
        };
        (0..self.server.chips.len()).filter(|other| ring(*other) == ring(index)).collect()
    }
}
