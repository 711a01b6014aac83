//! The switches' probe. It has a process of its own, so that its library cannot blind the chips.

use std::{
    sync::mpsc::{self, Receiver, SyncSender},
    time::{Duration, SystemTime},
};

use chipmedic_core::{BlindCause, Input, Probe, ProbeMessage};

use super::{
    Settings, SymbolTable, Tell, announce,
    lingqu::{self, Lingqu},
};
use crate::switches::{self, Alarm, Standing};

/// The list is one cheap call, so it does not follow the interval for reading every chip.
const LIST_INTERVAL: Duration = Duration::from_secs(5);
/// What is lost beyond it is read from the list.
const EVENTS_MAX: usize = 1024;
const SUBSCRIBE_TRIES_MAX: u8 = 3;

pub struct SwitchWatcher {
    settings: Settings,
    linked: Option<SymbolTable>,
    library: Option<Lingqu>,
    subscribe_tries_left: u8,
    sender: SyncSender<Alarm>,
    events: Receiver<Alarm>,
    /// The event that ended the last rest.
    woken_by: Option<Alarm>,
    standing: Standing,
    list_at: Duration,
    described: Option<Vec<Alarm>>,
    sight: Option<Input>,
}

impl SwitchWatcher {
    /// `known` is the last description. Its faults stand until the library says otherwise.
    pub fn new(settings: Settings, linked: Option<SymbolTable>, known: Vec<Alarm>) -> Self {
        let (sender, events) = mpsc::sync_channel(EVENTS_MAX);
        Self {
            settings,
            linked,
            library: None,
            subscribe_tries_left: SUBSCRIBE_TRIES_MAX,
            sender,
            events,
            woken_by: None,
            standing: Standing::new(known),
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
            self.subscribe_tries_left = if library.subscribe(&self.sender).is_ok() { 0 } else { left };
        }
        announce(tell, lingqu::LIST);
        let list = library.faults().map_err(|error| error.to_string())?;
        let is_full = list.len() == usize::from(lingqu::FAULTS_MAX);
        self.standing.take_list(now, wall_ms(), list, is_full);
        Ok(())
    }

    fn report(&mut self, tell: Tell) {
        let alarms = self.standing.alarms();
        let claims = switches::claims(&alarms);
        if self.described.as_ref() != Some(&alarms)
            && let Ok(json) = serde_json::to_string(&alarms)
        {
            tell(ProbeMessage::Description(json));
            self.described = Some(alarms);
        }
        tell(ProbeMessage::Input(Input::NodeReading(claims)));
    }
}

impl Probe for SwitchWatcher {
    fn poll(&mut self, now: Duration, tell: &mut dyn FnMut(ProbeMessage)) -> Duration {
        let events: Vec<_> =
            self.woken_by.take().into_iter().chain(self.events.try_iter().take(EVENTS_MAX)).collect();
        if !events.is_empty() {
            events.into_iter().for_each(|event| self.standing.hear(now, wall_ms(), event));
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
            if self.sight.replace(sight.clone()).as_ref() != Some(&sight) {
                tell(ProbeMessage::Input(sight));
            }
        }
        self.list_at.saturating_sub(now)
    }

    fn rest(&mut self, pause: Duration) {
        self.woken_by = self.events.recv_timeout(pause).ok();
    }
}

fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_millis().try_into().ok()).unwrap_or(0)
}
