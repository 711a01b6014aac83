//! The switches' probe. It has a process of its own, so that its library cannot blind the chips.

use std::time::{Duration, SystemTime};

use chipmedic_core::{BlindCause, Input, Probe, ProbeMessage};

use super::{
    Settings, SymbolTable, Tell, announce,
    connection::SUBSCRIBE_TRIES_MAX,
    inbox,
    lingqu::{self, Lingqu},
    reporter::{send_description, send_sight},
};
use crate::switches::{self, ActiveAlarms, Alarm};

/// The list is one cheap call, so it does not follow the interval for reading every chip.
const LIST_INTERVAL: Duration = Duration::from_secs(5);

pub struct SwitchWatcher {
    settings: Settings,
    linked: Option<SymbolTable>,
    library: Option<Lingqu>,
    subscribe_tries_left: u8,
    standing: ActiveAlarms,
    list_at: Duration,
    described: Option<Vec<Alarm>>,
    sight: Option<Input>,
}

impl SwitchWatcher {
    /// `known` is the last description. Its faults stand until the library says otherwise.
    pub fn new(settings: Settings, linked: Option<SymbolTable>, known: Vec<Alarm>) -> Self {
        Self {
            settings,
            linked,
            library: None,
            subscribe_tries_left: SUBSCRIBE_TRIES_MAX,
            standing: ActiveAlarms::new(known),
            list_at: Duration::ZERO,
            described: None,
            sight: None,
        }
    }

    fn read_list(&mut self, now: Duration, tell: Tell) -> Result<(), String> {
        let library = match &mut self.library {
            Some(library) => library,
            None => {
                announce(tell, lingqu::INIT);
                self.library.insert(Lingqu::open(&self.settings, self.linked)?)
            }
        };
        // Before the list is read, so that no fault falls between the two.
        if let Some(left) = self.subscribe_tries_left.checked_sub(1) {
            announce(tell, lingqu::SUBSCRIBE);
            self.subscribe_tries_left = if library.subscribe().is_ok() { 0 } else { left };
        }
        announce(tell, lingqu::LIST);
        let list = library.faults().map_err(|error| error.to_string())?;
        let is_full = list.len() == usize::from(lingqu::FAULTS_MAX);
        self.standing.take_list(now, wall_ms(), list, is_full);
        Ok(())
    }

    fn report(&mut self, tell: Tell) {
        let alarms = self.standing.alarms();
        send_description(&mut self.described, &alarms, tell);
        tell(ProbeMessage::Input(Input::NodeReading(switches::claims(&alarms))));
    }
}

impl Probe for SwitchWatcher {
    fn poll(&mut self, now: Duration, tell: &mut dyn FnMut(ProbeMessage)) -> Duration {
        let events = inbox::OF_SWITCHES.take().events;
        if !events.is_empty() {
            events.into_iter().for_each(|event| self.standing.update(now, wall_ms(), event));
            self.report(tell);
        }
        if now >= self.list_at {
            self.list_at = now + LIST_INTERVAL;
            let sight = match self.read_list(now, tell) {
                Ok(()) => {
                    self.report(tell);
                    Input::Seeing
                }
                Err(cause) => Input::Blind(BlindCause::Unreachable(cause)),
            };
            send_sight(&mut self.sight, sight, tell);
        }
        self.list_at.saturating_sub(now)
    }

    fn rest(&mut self, pause: Duration) {
        inbox::OF_SWITCHES.wait(pause);
    }
}

fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_millis().try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::switches::Site;

    #[test]
    fn a_flood_on_many_ports_does_not_push_out_a_one_off() {
        let alarm = |kind, port, assertion| Alarm {
            site: Site { kind, sub_kind: 1, peer: 1, peer_port: 0, chip: 0, port },
            severity: 2,
            assertion,
            raised_at_ms: 1,
        };
        let (flood, one_off) = ((0..5000).map(|port| alarm(1, port, 1)), alarm(2, 0, 2));
        flood.clone().chain([one_off]).chain(flood).for_each(|event| inbox::OF_SWITCHES.put(event));
        let settings = Settings {
            library: None,
            reconcile_interval: LIST_INTERVAL,
            root: "/".into(),
            pci_devices: "/".into(),
        };
        let mut claims = Vec::new();
        SwitchWatcher::new(settings, Some(|_| None), Vec::new()).poll(Duration::ZERO, &mut |message| {
            if let ProbeMessage::Input(Input::NodeReading(read)) = message {
                claims = read;
            }
        });
        assert!(claims.iter().any(|claim| claim.code == one_off.code().into()));
    }
}
