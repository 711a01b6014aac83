//! The chips' probe. Each poll handles events first, then whatever else is due.

use std::time::Duration;

use chipmedic_core::{BlindCause, Cursor, Input, Occurrence, Probe, ProbeMessage};

use super::{
    Settings, SymbolTable, Tell, abi, announce,
    chip::{Presence, claim_of},
    connection::Connection,
    describe,
    inbox::{self, Assertion},
    library::{Error, Library},
    link::LinkTool,
    listing::{Listing, Place},
    probe_state::ProbeState,
    processes::ProcessLister,
    reporter::{READING_INTERVAL, Reporter},
};
use crate::{
    codes::RESET_FINISHED,
    fabric::{DpuFinder, WiringReader},
    hardware::{CardType, Hardware},
};

const DESCRIBE_INTERVAL: Duration = Duration::from_secs(60);
const DPU_INTERVAL: Duration = Duration::from_secs(5);
const BLIND_INTERVAL_MAX: Duration = Duration::from_secs(10);
const RECONCILE_INTERVAL_MIN: Duration = Duration::from_millis(10);
/// Between looks at whether `hccn_tool` has finished.
const TOOL_PAUSE: Duration = Duration::from_millis(20);

/// How the driver's list knows a chip.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listed {
    Fully,
    /// Its card is there, but its ids cannot be looked up.
    ByCard,
    No,
}

pub struct Watcher {
    settings: Settings,
    connection: Connection,
    /// The last description, until the driver has confirmed what kind of hardware this is.
    known: Option<Hardware>,
    probe_state: Option<ProbeState>,
    reporter: Reporter,
    link_tool: LinkTool,
    processes: ProcessLister,
    dpus: DpuFinder,
    wiring: WiringReader,
    reconcile_at: Duration,
    describe_at: Duration,
    dpus_at: Duration,
}

impl Watcher {
    /// `known` is the last description, from which a chip that has dropped off keeps its ids and addresses.
    pub fn new(settings: Settings, linked: Option<SymbolTable>, known: Option<Hardware>) -> Self {
        Self {
            connection: Connection::new(settings.library.clone(), linked),
            known,
            probe_state: None,
            reporter: Reporter::default(),
            link_tool: LinkTool::new(&settings.root),
            processes: ProcessLister::default(),
            dpus: DpuFinder::new(&settings.root, &settings.pci_devices),
            wiring: WiringReader::new(&settings.root),
            reconcile_at: Duration::ZERO,
            describe_at: Duration::ZERO,
            dpus_at: Duration::ZERO,
            settings,
        }
    }

    /// Reports the events that have come. It calls no driver, so nothing can hold them up.
    fn take_events(&mut self, now: Duration, probe_state: &mut ProbeState, tell: Tell) {
        let batch = inbox::OF_CHIPS.take();
        if batch.events.is_empty() {
            return;
        }
        if batch.overflowed || !self.reporter.sees() {
            self.reconcile_at = now;
        }
        for event in batch.events {
            let Some(chip) = probe_state.with_logic_id(event.logic) else {
                self.reconcile_at = now;
                continue;
            };
            let (physical, device) = (chip.physical, probe_state.info(chip));
            let Some(state) = probe_state.states.get_mut(&physical) else { continue };
            match event.assertion {
                _ if event.code == RESET_FINISHED => state.ask_reread(now),
                Assertion::Recovered => state.recover(&event, now),
                Assertion::Occurred => state.occur(&event),
                Assertion::OneOff => {
                    let (claim, age, cursor) = (claim_of(&event), Duration::ZERO, Cursor(0));
                    tell(ProbeMessage::Input(Input::Occurred(Occurrence { device, claim, age, cursor })));
                }
            }
        }
        self.reporter.report(now, probe_state, tell);
    }

    fn reconcile(
        &mut self,
        now: Duration,
        probe_state: &mut Option<ProbeState>,
        tell: Tell,
    ) -> Result<(), BlindCause> {
        let library = self.connection.ready(now, tell)?;
        self.connection.misses_chips = true;
        announce(tell, "dcmi_get_card_list");
        let listing = match (Listing::read(&library), probe_state.as_ref().filter(|_| self.reporter.sees())) {
            (Ok(listing), _) => listing,
            // One bad card may spoil the list, and must not hide the others.
            (Err(_), Some(probe_state)) => {
                Listing::assume(probe_state.chips().map(|(chip, _)| Place::of(chip)).collect())
            }
            (Err(error), None) => return Err(unreachable(error)),
        };
        if listing.ids.is_empty() {
            return Err(BlindCause::NoDevices);
        }
        let probe_state = match probe_state {
            Some(probe_state) => probe_state,
            None => {
                announce(tell, "dcmi_get_device_chip_info");
                probe_state.insert(ProbeState::new(describe::identify(
                    &library,
                    &listing.places,
                    self.known.as_ref(),
                )?))
            }
        };
        // Before the lists are read, so that no fault falls between the two.
        if probe_state.hardware.card.is_910_family() {
            self.connection.subscribe(&library, tell);
        }
        let mut failure = None;
        for chip in refresh_ids(probe_state, &listing) {
            match self.examine(now, &library, probe_state, chip, tell) {
                // Events need not wait for the other chips, once this one has shown that the driver works.
                Ok(()) if chip.1 == Listed::Fully && self.reporter.sees() => {
                    self.take_events(now, probe_state, tell)
                }
                outcome => failure = failure.or(outcome.err()),
            }
        }
        if !probe_state.shows_working_driver() {
            return Err(failure.map_or(BlindCause::NoData, unreachable));
        }
        if now >= self.describe_at {
            announce(tell, "dcmi_get_device_info");
            describe::node(&library, &listing.places, &mut probe_state.hardware);
            self.describe_at = now + DESCRIBE_INTERVAL;
        }
        let has_all = listing.complete && probe_state.states.len() == probe_state.hardware.chips.len();
        self.connection.misses_chips = !has_all;
        self.look_at_dpus(now, probe_state);
        // A code that was just listed may have an event on its way, and only that has its severity.
        self.take_events(now, probe_state, tell);
        self.reporter.see(now, probe_state, tell);
        self.processes.list(library, probe_state, tell);
        Ok(())
    }

    /// Reads one chip into the probe's state. The error is only for explaining blindness.
    fn examine(
        &self,
        now: Duration,
        library: &Library,
        probe_state: &mut ProbeState,
        (place, listed): (Place, Listed),
        tell: Tell,
    ) -> Result<(), Error> {
        announce(tell, "dcmi_get_device_health");
        let health = library.health(place.target());
        let presence = match (health.map_err(Error::status), listed) {
            (Err(Some(abi::NOT_READY)), _) => Presence::Dropped,
            (_, Listed::No) | (Err(Some(abi::BAD_DEVICE_ID | abi::NO_SUCH_DEVICE)), Listed::ByCard) => {
                probe_state.states.remove(&place.physical);
                return Ok(());
            }
            (Ok(_), _) => Presence::Answers,
            (Err(_), _) => Presence::Unknown,
        };
        let codes = match health {
            Err(error) if presence == Presence::Dropped => Err(error),
            _ => {
                announce(tell, "dcmi_get_device_errorcode");
                library.codes(place.target())
            }
        };
        let known = probe_state.hardware.chip(place.physical).cloned();
        let mut chip = known.unwrap_or_else(|| describe::blank_chip(place));
        let state = probe_state.states.entry(place.physical).or_default();
        if presence != Presence::Dropped && (now >= state.describe_at || (codes.is_ok() && !state.is_read()))
        {
            announce(tell, "dcmi_get_device_info");
            describe::chip(library, &probe_state.hardware, &self.settings.pci_devices, &mut chip);
            state.describe_at = now + DESCRIBE_INTERVAL;
        }
        state.presence = presence;
        state.take_codes(now, codes.clone().ok());
        probe_state.put(chip);
        codes.map(drop)
    }

    /// Confirms recoveries and resets against the driver's lists.
    fn reread(&mut self, now: Duration, probe_state: &mut ProbeState, tell: Tell) {
        let due = probe_state.chips().filter(|(_, state)| state.next_reread().is_some_and(|at| now >= at));
        for place in due.map(|(chip, _)| Place::of(chip)).collect::<Vec<_>>() {
            let Some(library) = self.connection.library.clone() else { return };
            if self.examine(now, &library, probe_state, (place, Listed::Fully), tell).is_err() {
                // Only a look at every chip tells a bad chip from a bad driver.
                self.reconcile_at = now;
                return;
            }
            self.take_events(now, probe_state, tell);
        }
    }

    fn look_at_dpus(&mut self, now: Duration, probe_state: &mut ProbeState) {
        self.dpus_at = now + DPU_INTERVAL;
        if probe_state.hardware.card == CardType::A5 {
            probe_state.hardware.dpus = self.dpus.look(&probe_state.hardware.chips);
            probe_state.dpus_are_off = self.dpus.is_off();
            self.wiring.look(&mut probe_state.hardware);
        }
    }

    fn ask_links(&mut self, now: Duration, probe_state: &mut ProbeState) {
        for (physical, answer) in self.link_tool.take_answers() {
            probe_state.states.entry(physical).and_modify(|state| state.take_link(answer));
        }
        if probe_state.has_links() {
            for (physical, state) in &mut probe_state.states {
                if state.wants_link_asked(now) && self.link_tool.ask(*physical) {
                    state.link_asked(now);
                }
            }
        }
    }

    fn pause(&self, now: Duration) -> Duration {
        let mut times = vec![self.reconcile_at];
        times.extend(self.reporter.next_reading());
        if let Some(probe_state) = self.probe_state.as_ref().filter(|_| self.reporter.sees()) {
            times.extend([now + READING_INTERVAL, self.dpus_at]);
            times.extend(probe_state.states.values().filter_map(|state| state.next_reread()));
            times.extend(self.link_tool.is_busy().then_some(now + TOOL_PAUSE));
        }
        times.into_iter().min().unwrap_or(now).saturating_sub(now)
    }
}

impl Probe for Watcher {
    fn poll(&mut self, now: Duration, tell: &mut dyn FnMut(ProbeMessage)) -> Duration {
        let mut probe_state = self.probe_state.take();
        match &mut probe_state {
            Some(probe_state) => self.take_events(now, probe_state, tell),
            None => drop(inbox::OF_CHIPS.take()),
        }
        if let Some(probe_state) = probe_state.as_mut().filter(|_| self.reporter.sees()) {
            self.reread(now, probe_state, tell);
        }
        if now >= self.reconcile_at {
            self.reconcile_at =
                now.saturating_add(self.settings.reconcile_interval.max(RECONCILE_INTERVAL_MIN));
            if let Err(cause) = self.reconcile(now, &mut probe_state, tell) {
                self.reconcile_at = self.reconcile_at.min(now + BLIND_INTERVAL_MAX);
                self.reporter.go_blind(cause, tell);
            }
        }
        if let Some(probe_state) = probe_state.as_mut().filter(|_| self.reporter.sees()) {
            if now >= self.dpus_at {
                self.look_at_dpus(now, probe_state);
            }
            self.ask_links(now, probe_state);
            self.reporter.keep_up(now, probe_state, tell);
        }
        self.probe_state = probe_state;
        self.pause(now)
    }

    fn rest(&mut self, pause: Duration) {
        inbox::OF_CHIPS.wait(pause);
    }
}

/// Updates the chips' ids from the listing, and returns every chip that can be asked.
fn refresh_ids(probe_state: &mut ProbeState, listing: &Listing) -> Vec<(Place, Listed)> {
    let mut chips: Vec<_> = listing.places.iter().map(|place| (*place, Listed::Fully)).collect();
    for chip in &mut probe_state.hardware.chips {
        let old = Place::of(chip);
        if let Some(place) = listing.places.iter().find(|place| place.physical == chip.physical) {
            (chip.logic, chip.seat) = (place.logic, place.seat);
        } else if chips.iter().any(|(place, _)| place.target() == old.target() || place.logic == old.logic) {
            // The ids have closed up, and another chip would answer in its name.
            probe_state.states.remove(&chip.physical);
        } else {
            chips.push((old, if listing.mentions(old.target()) { Listed::ByCard } else { Listed::No }));
        }
    }
    chips
}

fn unreachable(error: Error) -> BlindCause {
    BlindCause::Unreachable(error.to_string())
}
