//! The hazards that may strike at any step.

use chipmedic_core::{DeviceView, Progress, WaitingOn};

use super::{
    World,
    agent::{Agent, Command, Message},
    chips::{CHIPS, Chip, Chips},
    clients::Temper,
    cluster::{Entry, JOBS, Launcher, Membership, Record},
    context::{NEVER, Time},
    hardware::Cure,
    hazards::Hazard,
    kinds::Kind,
    outputs,
};

impl World {
    pub(super) fn any_chip(&mut self) -> Chip {
        // Faults that meet on one ring are the hard case.
        if self.cx.one_in(3) { 0 } else { self.cx.dice.usize(..CHIPS) }
    }

    fn outage_end(&mut self) -> Time {
        if self.cx.one_in(8) { self.cx.after(20_000..1_500_000) } else { self.cx.after(200..12_000) }
    }

    pub(super) fn afflict_somehow(&mut self, chip: Chip) {
        use Kind::*;
        let cx = &mut self.cx;
        let kind = if self.setup.recovery().reboots.is_some() && cx.one_in(4) {
            if self.setup.has_monitor { cx.pick(&[Reboot, Grave]) } else { Reboot }
        } else if self.setup.evicts && cx.one_in(2) {
            if self.setup.has_monitor { cx.pick(&[Reset, Subtle]) } else { Reset }
        } else if cx.one_in(5) {
            cx.pick(&[Note, Degrade, Network, Network, Reboot, Retire, Isolate])
        } else {
            cx.pick(&[
                Retry, Retry, Worsening, Restart, Restart, Lingering, ResetIdle, Reset, Reset, Reset, Dropped,
            ])
        };
        let cure = match cx.dice.u8(..12) {
            0 | 1 => Cure::At(cx.after(300..10_000)),
            2 => Cure::FlapsUntil(cx.after(3000..40_000)),
            3 => Cure::LastProcess,
            4..=7 => Cure::Reset,
            8 | 9 => Cure::Relapses(cx.dice.u64(..8000)),
            10 => Cure::Reboot,
            _ => Cure::Never,
        };
        self.hardware.afflict(cx, chip, kind, cure);
    }

    pub(super) fn disturb_hardware(&mut self) {
        if self.cx.strikes(Hazard::Condition) {
            let chip = self.any_chip();
            self.afflict_somehow(chip);
        }
        if self.cx.strikes(Hazard::Occurrence) {
            use Kind::*;
            let kind =
                self.cx.pick(&[Blip, Blip, Stuck, Stuck, Stuck, Stuck, Wedged, Worn, Repeating, Repeating]);
            let chip = self.any_chip();
            self.hardware.occur(&self.cx, chip, kind);
        }
        if self.cx.strikes(Hazard::LeavesBus) {
            let chip = self.any_chip();
            self.cx.say(format_args!("npu{chip} leaves the bus"));
            self.hardware.cards[chip].off_bus = Some(self.cx.pick(&[Cure::Reboot, Cure::Never]));
        }
        if self.cx.strikes(Hazard::Stray) {
            let (chip, until) = (self.any_chip(), self.cx.after(100..6000));
            self.hardware.start_stray(&self.cx, chip, until);
        }
        if self.cx.strikes(Hazard::QueryOutage) {
            let chip = self.any_chip();
            self.hardware.cards[chip].query_fails_until = self.outage_end();
        }
        if self.cx.strikes(Hazard::DriverBlind) {
            self.hardware.driver_blind_until = self.outage_end();
        }
        if self.setup.has_monitor && self.cx.strikes(Hazard::MonitorBlind) {
            self.hardware.monitor_blind_until = self.outage_end();
        }
        if self.setup.evicts && self.cx.strikes(Hazard::ClientStarts) {
            self.start_any_client();
        }
        if self.cx.strikes(Hazard::LogBlind) {
            self.hardware.log_blind_until = self.outage_end();
        }
        if self.cx.strikes(Hazard::StoreOutage) {
            self.store_fails_until = self.outage_end();
        }
        if self.setup.evicts && self.cx.strikes(Hazard::ResetToolBreaks) {
            self.hardware.reset_tool_broken_until = self.outage_end();
        }
        if self.hardware.driver_hang.end < self.cx.now && self.cx.strikes(Hazard::DriverHangs) {
            self.hardware.driver_hang = self.cx.now..self.hang_end();
        }
        if self.cx.strikes(Hazard::ChipHangs) {
            let (chip, hang) = (self.any_chip(), self.cx.now..self.hang_end());
            self.cx.say(format_args!("npu{chip} hangs for {hang:?}"));
            self.hardware.cards[chip].hang = hang;
        }
        if self.cx.strikes(Hazard::AdminResets) {
            let chip = self.any_chip();
            self.hardware.reset_as_admin(&mut self.cx, chip);
        }
    }

    fn hang_end(&mut self) -> Time {
        if self.cx.one_in(2) { self.cx.after(300_000..3_000_000) } else { self.outage_end() }
    }

    pub(super) fn start_any_client(&mut self) {
        let temper = self.cx.pick(&[
            Temper::Pausable,
            Temper::IgnoresPause,
            Temper::IgnoresPause,
            Temper::Foreign,
            Temper::Unlabelled,
        ]);
        let chips = if self.cx.one_in(3) { Chips::ALL } else { Chips::one(self.any_chip()) };
        // One that nobody can pause is there for good only if settling can end it.
        let stays = temper != Temper::Pausable && self.cx.one_in(2);
        let ends_at = if stays { NEVER } else { self.cx.after(2000..40_000) };
        self.hardware.clients.start(&self.cx, temper, chips, ends_at);
    }

    pub(super) fn disturb_fleet(&mut self) {
        if self.cx.strikes(Hazard::BrakePaused) {
            self.fleet.paused_until = self.outage_end();
        }
        if self.cx.strikes(Hazard::SlotsTaken) {
            self.fleet.full_until = self.outage_end();
        }
        // As to another node, once this one has been silent for too long.
        if self.cx.strikes(Hazard::SlotLost) {
            (self.fleet.holds_slot, self.fleet.full_until) = (false, self.outage_end());
        }
    }

    pub(super) fn disturb_cluster(&mut self) {
        if self.cx.strikes(Hazard::ApiOutage) {
            self.cluster.api_down_until = self.outage_end();
        }
        if self.cx.strikes(Hazard::HoldersUnknown) {
            self.cluster.holders_unknown_until = self.outage_end();
        }
        if self.cx.strikes(Hazard::AllocatorSilent) {
            let (allocator, until) = (self.cx.dice.usize(..2), self.outage_end());
            self.cx.say(format_args!("allocator {allocator} is silent until {until}"));
            let silent_until = &mut self.cluster.allocator_silent_until[allocator];
            *silent_until = until.max(*silent_until);
        }
        if self.setup.has_relay && self.cx.strikes(Hazard::RelayRestarts) {
            self.cluster.relay_down_until = self.outage_end();
            self.cx.say(format_args!("the relay is down until {}", self.cluster.relay_down_until));
        }
        if self.setup.has_relay && self.cx.strikes(Hazard::RelayPrefers) {
            let ends_at = self.cx.after(100..1500);
            self.hardware.clients.start(&self.cx, Temper::Unlabelled, Chips::ALL, ends_at);
        }
        if self.cx.strikes(Hazard::OtherNode) {
            let job = self.cx.dice.usize(..JOBS);
            self.cluster.other_node_opens(&mut self.cx, job);
        }
        if self.cx.strikes(Hazard::RecordLost) {
            let (job, record) = (self.cx.dice.usize(..JOBS), self.cx.pick(&[Record::Missing, Record::Empty]));
            self.cluster.write(&mut self.cx, job, record);
        }
        if let Some(place) = self.pod_struck_by(Hazard::PodEnds) {
            self.cluster.end_pod(&self.cx, place);
        }
    }

    fn pod_struck_by(&mut self, hazard: Hazard) -> Option<usize> {
        let pods = self.cluster.pods.len();
        (pods > 0 && self.cx.strikes(hazard)).then(|| self.cx.dice.usize(..pods))
    }

    /// What goes through the agent: Allocates and commands.
    pub(super) fn disturb_agent(&mut self, agent: &mut Agent) {
        if !self.cluster.is_cordoned {
            self.schedule(agent);
        }
        let is_named = |view: &DeviceView| matches!(view.waiting_on, Some(WaitingOn::Clients { .. }));
        if agent.published.devices.iter().any(is_named) && self.cx.strikes(Hazard::OperatorStopsService) {
            let until = self.cx.after(5000..90_000);
            self.hardware.clients.stop_service(&mut self.cx, until);
        }
        for (hazard, command) in [
            (Hazard::Isolate, Command::Isolate),
            (Hazard::Release, Command::Release),
            (Hazard::AskReset, Command::Reset),
        ] {
            if self.cx.strikes(hazard) {
                agent.inbox.push(Message::Command(command, self.any_chip()));
            }
        }
    }

    fn schedule(&mut self, agent: &Agent) {
        let offered = if self.setup.is_fenced() { agent.plugin.offered } else { Chips::ALL };
        let offered = if self.cx.now < self.cluster.relay_down_until { Chips::NONE } else { offered };
        let free = (offered - self.cluster.held()).iter().next();
        if let Some(chip) = free.filter(|_| self.cluster.successors > 0) {
            self.cx.reach("successor lands");
            self.cluster.successors -= 1;
            self.cluster.start_pod(&mut self.cx, Chips::one(chip), None);
        }
        if self.setup.recovery().reboots.is_some() && self.cx.strikes(Hazard::ChiplessPodStarts) {
            self.cluster.start_pod(&mut self.cx, Chips::NONE, None);
        }
        let closing = (offered - outputs::schedulable(&agent.published)) - self.cluster.held();
        if !closing.is_empty() && self.setup.is_fenced() && self.cx.strikes(Hazard::RacingAllocate) {
            if !agent.published.recovery.fences.is_empty() {
                self.cx.reach("allocate wins the race with a fence");
            }
            let membership = self.any_membership();
            self.cluster.start_pod(&mut self.cx, closing, membership);
        }
        if self.setup.has_claims {
            self.schedule_claims(offered);
        }
        if self.cx.strikes(Hazard::PodStarts) {
            self.start_any_pod(offered);
        }
        if let Some(place) = self.pod_struck_by(Hazard::PodMoves) {
            let membership = self.cluster.end_pod(&self.cx, place).membership;
            if let Some(chips) = self.allocate(offered) {
                self.cluster.start_pod(&mut self.cx, chips, membership);
            }
        }
        if let Some(place) = self.pod_struck_by(Hazard::PodGrows)
            && let Some(more) = self.allocate(offered)
        {
            self.cluster.grow_pod(&self.cx, place, more);
        }
    }

    pub(super) fn start_any_pod(&mut self, offered: Chips) {
        let Some(chips) = self.allocate(offered) else { return };
        let membership = self.any_membership();
        if let Some(Membership { job, .. }) = membership
            && matches!(self.cluster.records[job], Record::Says(Entry { progress: Progress::Failed, .. }))
        {
            // The job is submitted anew.
            self.cluster.write(&mut self.cx, job, Record::Empty);
        }
        self.cluster.start_pod(&mut self.cx, chips, membership);
    }

    pub(super) fn allocate(&mut self, offered: Chips) -> Option<Chips> {
        let chip = self.any_chip();
        let wanted = match self.cx.dice.u8(..6) {
            0 => Chips::one(chip),
            1 => Chips(self.cx.dice.u8(1..16)),
            2 => Chips::ALL,
            _ => self.setup.ring_of(chip),
        } - self.cluster.held();
        if !offered.covers(wanted) {
            self.cx.reach("allocate refused");
            return None;
        }
        (!wanted.is_empty()).then_some(wanted)
    }

    fn any_membership(&mut self) -> Option<Membership> {
        let cx = &mut self.cx;
        (cx.one_in(6) == self.setup.evicts).then(|| Membership {
            job: cx.dice.usize(..JOBS),
            launcher: if cx.one_in(8) { Launcher::Deaf } else { Launcher::Obedient },
            is_one_unit: cx.one_in(3),
            needs_network: cx.one_in(2),
        })
    }
}
