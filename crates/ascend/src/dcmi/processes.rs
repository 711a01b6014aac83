//! Lists each chip's processes on a thread of its own, so that a list that hangs hides no fault.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use chipmedic_core::{DeviceProcesses, ProbeMessage};

use super::{Tell, library::Library, listing::Place, probe_state::ProbeState};

/// No other call is made meanwhile, so calls overlap only with a list that is slower than this.
const ANSWER_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ProcessLister(Option<JoinHandle<()>>);

impl ProcessLister {
    pub fn list(&mut self, library: Arc<Library>, probe_state: &ProbeState, tell: Tell) {
        if self.0.as_ref().is_some_and(|late| !late.is_finished()) {
            return;
        }
        let chips = probe_state.chips().filter(|(_, state)| state.is_read());
        let (places, (sender, lists)) =
            (chips.map(|(chip, _)| Place::of(chip)).collect::<Vec<_>>(), mpsc::channel());
        let ask = move || {
            let list = |place: &Place| {
                let processes = library.processes(place.target()).ok()?.into_iter().map(|pid| (pid, None));
                Some(DeviceProcesses { device: place.physical.device_id(), processes: processes.collect() })
            };
            let _ = sender.send(places.iter().filter_map(list).collect());
        };
        self.0 = thread::Builder::new().spawn(ask).ok();
        if let Ok(lists) = lists.recv_timeout(ANSWER_WITHIN) {
            self.0 = None;
            tell(ProbeMessage::Processes(lists));
        }
    }
}
