//! The probe: reads every GPU each second, and at once when the driver sends an event.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use chipmedic_core::{BlindCause, Handover, Input, Probe, ProbeMessage};

use super::{
    Grip, Settings, abi,
    events::Events,
    judge::Judge,
    library::Library,
    roster,
    sampler::{Answers, Depth, Sampler},
};
use crate::{SymbolTable, hardware::Hardware};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// Opening the library wakes every GPU, which is too heavy for each second.
const OPEN_INTERVAL: Duration = Duration::from_secs(10);
/// However many events come.
const SAMPLE_INTERVAL_MIN: Duration = Duration::from_millis(100);
/// More than any node has. It bounds our threads.
const GPUS_MAX: u32 = 64;

pub struct Watcher {
    settings: Settings,
    linked: Option<SymbolTable>,
    library: Option<Arc<Library>>,
    session: Option<Session>,
    hardware: Hardware,
    judge: Judge,
    /// In this boot. It explains why a node's only GPU has fallen silent.
    has_had_xid: bool,
    /// What the agent was last told: `Seeing` or `Blind`.
    told: Option<Input>,
}

/// From the library's initialisation to its shutdown.
struct Session {
    library: Arc<Library>,
    sampler: Sampler,
    events: Events,
    sampled_at: Duration,
    next_sample: Duration,
    next_survey: Duration,
}

type Tell<'a> = &'a mut dyn FnMut(ProbeMessage);

impl Watcher {
    /// `linked` stands in for the shared library, and `hardware` is the last description.
    pub fn new(
        settings: Settings,
        linked: Option<SymbolTable>,
        handover: Handover,
        hardware: Hardware,
    ) -> Self {
        let (judge, has_had_xid) = (Judge::default(), handover.cursor.is_some());
        Self { settings, linked, library: None, session: None, hardware, judge, has_had_xid, told: None }
    }

    fn open(&mut self, now: Duration, tell: Tell) -> Result<Session, String> {
        tell(ProbeMessage::Calling("nvml_init".to_owned()));
        let load = || Library::load(self.settings.library.as_deref(), self.linked).map(Arc::new);
        let library = self.library.clone().map_or_else(load, Ok)?;
        self.library = Some(Arc::clone(&library));
        library.init().map_err(|error| error.to_string())?;
        let (sampler, events) = Default::default();
        Ok(Session { library, sampler, events, sampled_at: now, next_sample: now, next_survey: now })
    }

    fn report(&mut self, sight: Input, tell: Tell) {
        if self.told.as_ref() != Some(&sight) {
            self.told = Some(sight.clone());
            tell(ProbeMessage::Input(sight));
        }
    }

    fn tell_xids(&mut self, session: &mut Session, now: Duration, tell: Tell) {
        let Some(xids) = session.events.take(&session.library, now) else { return };
        session.next_sample = session.next_sample.min(session.sampled_at + SAMPLE_INTERVAL_MIN);
        self.has_had_xid |= !xids.is_empty();
        xids.into_iter().for_each(|xid| tell(ProbeMessage::Input(Input::Occurred(xid))));
    }

    fn look(&mut self, session: &mut Session, now: Duration, tell: Tell) -> Result<(), BlindCause> {
        (session.sampled_at, session.next_sample) = (now, now + SAMPLE_INTERVAL);
        let count = session.library.count().map_err(|error| BlindCause::Unreachable(error.to_string()))?;
        if count > GPUS_MAX {
            return Err(BlindCause::Unreachable(format!("NVML gave an impossible number of GPUs, {count}")));
        }
        let depth = if now >= session.next_survey { Depth::Survey } else { Depth::Sample };
        if depth == Depth::Survey {
            session.next_survey = now + SURVEY_INTERVAL;
        }
        let mut answers = session.sampler.ask(&session.library, count, depth);
        // A count that is too high must add no GPUs, which would later be missed.
        let known = self.hardware.gpus.len();
        while answers.len() > known && answers.pop_if(|last| last.has_no_such_index()).is_some() {}
        // An Xid tells more than the counter that it raised, so it is to come first.
        self.tell_xids(session, now, tell);
        // A driver that has lost every GPU is not a working one, so its word on them is no fault.
        if answers.iter().all(Answers::is_lost) {
            return Err(BlindCause::NoDevices);
        }
        let asks_reset = answers.iter().any(|it| it.statuses.contains(&abi::RESET_REQUIRED));
        if !answers.iter().any(Answers::has_data) && !asks_reset && !self.has_had_xid {
            return Err(BlindCause::NoData);
        }

        let earlier = self.hardware.clone();
        let infos = roster::update(&mut self.hardware, &answers, &self.settings.pci_devices);
        if self.hardware != earlier {
            tell(ProbeMessage::Description(serde_json::to_string(&self.hardware).unwrap_or_default()));
        }
        let gpus: Vec<_> = infos.into_iter().zip(answers).collect();
        for (info, answers) in
            gpus.iter().filter(|(_, it)| it.has_data() && self.settings.grip == Grip::Steady)
        {
            answers.identity.iter().for_each(|it| session.events.listen(&session.library, it.handle, info));
        }
        let reading = self.judge.reading(now, &gpus, &self.hardware, self.settings.thermal_margin_min);
        tell(ProbeMessage::Input(Input::Reading(reading)));
        Ok(())
    }
}

impl Probe for Watcher {
    fn poll(&mut self, now: Duration, tell: Tell) -> Duration {
        let mut session = match self.session.take().map_or_else(|| self.open(now, tell), Ok) {
            Ok(session) => session,
            Err(cause) => {
                self.report(Input::Blind(BlindCause::Unreachable(cause)), tell);
                return if self.library.is_some() { SURVEY_INTERVAL } else { OPEN_INTERVAL };
            }
        };
        tell(ProbeMessage::Calling("nvml_query".to_owned()));
        self.tell_xids(&mut session, now, tell);
        if now >= session.next_sample {
            let sight = self.look(&mut session, now, tell).map_or_else(Input::Blind, |()| Input::Seeing);
            // NVML finds its GPUs when it is initialised, so only doing that again ends a blindness.
            let lets_go = sight != Input::Seeing || self.settings.grip == Grip::Loose;
            self.report(sight, tell);
            if lets_go && !session.sampler.has_calls_under_way() {
                tell(ProbeMessage::Calling("nvml_shutdown".to_owned()));
                session.events.close(&session.library);
                session.library.shutdown();
                return OPEN_INTERVAL;
            }
        }
        self.session.insert(session).next_sample.saturating_sub(now)
    }

    fn rest(&mut self, pause: Duration) {
        let began = Instant::now();
        if !self.session.as_mut().is_some_and(|session| session.events.wait(&session.library, pause)) {
            thread::sleep(pause.saturating_sub(began.elapsed()));
        }
    }
}
