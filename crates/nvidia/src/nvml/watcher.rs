//! The probe. It opens NVML for one poll, and keeps it open only where that blocks nobody, or is demanded.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use chipmedic_agent::{
    Host, SymbolTable,
    sources::{Demand, Pace, ProbeSettings, ProbeStart},
};
use chipmedic_core::{BlindCause, DeviceInfo, Input, Probe, ProbeMessage, Visibility};

use super::{
    Settings, abi,
    events::Events,
    gpu_index, jobs,
    judge::{Judge, Judgement},
    library::{Context, Library},
    on_demand,
    pace::FabricWait,
    preconditions,
    sampler::{Answers, Depth, Sampler},
};
use crate::hardware::Hardware;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// Events never make samples more frequent than this.
const SAMPLE_INTERVAL_MIN: Duration = Duration::from_millis(100);
/// Calls count as hung once no GPU has got any further for this long.
const HANG_AFTER: Duration = Duration::from_secs(5);
const REST_AFTER_HANG: Duration = Duration::from_secs(30);
/// Someone's reset or MIG change may unbind a GPU from the driver for this long.
const UNBOUND_MAX: Duration = Duration::from_secs(60);
/// More than any node has. It bounds our threads.
const GPUS_MAX: u32 = 64;

struct Watcher {
    settings: Settings,
    /// Stands in for the shared library on a simulated node.
    linked: Option<SymbolTable>,
    library: Option<Arc<Library>>,
    session: Option<Session>,
    hardware: Hardware,
    judge: Judge,
    demands: Receiver<Demand>,
    demand: Demand,
    /// The value of `demand.alarms` at the last poll.
    alarms_met: u64,
    /// When NVML was last closed, and how long it had been open.
    closed: Option<(Duration, Duration)>,
    is_any_busy: bool,
    fabric_wait: FabricWait,
    /// How many GPUs the last reading had, and since when the driver has listed fewer.
    listed: (u32, Option<Duration>),
    /// Calls hung in the last process, and have not all returned in this one.
    after_hang: bool,
    /// An Xid came in this boot, which explains why a node's only GPU has fallen silent.
    has_had_xid: bool,
    /// What was last sent to the agent: `Seeing` or `Blind`.
    last_sight: Option<Input>,
}

/// The state that lasts from NVML's initialisation to its shutdown.
struct Session {
    library: Arc<Library>,
    sampler: Sampler,
    events: Events,
    /// When the session began, or last had a reason to stay open.
    needed_at: Instant,
    /// Whether NVML stays open after this poll.
    stays_open: bool,
    sampled_at: Duration,
    next_sample: Duration,
    next_survey: Duration,
    /// How many GPUs gave no data at the last poll, and when that number last changed.
    unread: (usize, Duration),
    /// By index, since when a call has kept a GPU from being asked again.
    silent_since: BTreeMap<usize, Duration>,
}

type Sink<'a> = &'a mut dyn FnMut(ProbeMessage);

impl ProbeSettings for Settings {
    fn start(self, start: ProbeStart, host: &Host) -> anyhow::Result<Box<dyn Probe>> {
        Ok(Box::new(Watcher {
            settings: self,
            linked: host.linked(&super::source())?,
            library: None,
            session: None,
            hardware: start.known().unwrap_or_default(),
            judge: Judge::new(start.memo().unwrap_or_default()),
            demands: start.demands()?,
            demand: Demand::default(),
            alarms_met: 0,
            closed: None,
            is_any_busy: false,
            fabric_wait: FabricWait::default(),
            listed: (0, None),
            after_hang: start.handover.after_hang,
            has_had_xid: start.handover.cursor.is_some(),
            last_sight: None,
        }))
    }
}

impl Watcher {
    fn opens_at(&self) -> Duration {
        let Some((closed_at, open_for)) = self.closed else { return Duration::ZERO };
        let pace = self.demand.pace.max(if self.is_any_busy { Pace::Watchful } else { Pace::Calm });
        let is_urgent = self.demand.alarms != self.alarms_met
            || (pace == Pace::Steady && self.last_sight == Some(Input::Seeing));
        closed_at + if is_urgent { SAMPLE_INTERVAL_MIN } else { super::pace::rest_after(pace, open_for) }
    }

    fn open(&mut self, now: Duration, send: Sink) -> Result<Session, String> {
        preconditions::check_loaded(&self.settings)?;
        send(ProbeMessage::Calling("nvml_init".to_owned()));
        let (load, began) =
            (|| Library::load(self.settings.library.as_deref(), self.linked).map(Arc::new), Instant::now());
        let library = self.library.clone().map_or_else(load, Ok)?;
        self.library = Some(Arc::clone(&library));
        library.init().map_err(|error| error.to_string())?;
        let (sampler, events, silent_since) = Default::default();
        Ok(Session {
            library,
            sampler,
            events,
            needed_at: began,
            stays_open: false,
            sampled_at: now,
            next_sample: now,
            next_survey: now,
            unread: (0, now),
            silent_since,
        })
    }

    fn close(&mut self, mut session: Session, now: Duration, send: Sink) {
        send(ProbeMessage::Calling("nvml_shutdown".to_owned()));
        session.events.close(&session.library);
        session.library.shutdown();
        self.closed = Some((now, session.needed_at.elapsed()));
    }

    /// Whether a GPU that is still on the bus has just left the driver's list.
    fn may_be_unbound(&mut self, count: u32, now: Duration) -> bool {
        let mut addresses = self.hardware.gpus.iter().filter_map(|gpu| gpu.pci);
        let may_be = count < self.listed.0
            && addresses.all(|pci| self.settings.pci_devices.join(pci.to_string()).exists())
            && now < *self.listed.1.get_or_insert(now) + UNBOUND_MAX;
        if !may_be {
            self.listed = (count, None);
        }
        may_be
    }

    fn report(&mut self, sight: Input, send: Sink) {
        if self.last_sight.as_ref() != Some(&sight) {
            self.last_sight = Some(sight.clone());
            send(ProbeMessage::Input(sight));
        }
    }

    fn send_xids(&mut self, session: &mut Session, now: Duration, send: Sink) {
        let Some(xids) = session.events.take(&session.library, now) else { return };
        session.next_sample = session.next_sample.min(session.sampled_at + SAMPLE_INTERVAL_MIN);
        self.has_had_xid |= !xids.is_empty();
        xids.into_iter().for_each(|xid| send(ProbeMessage::Input(Input::Occurred(xid))));
    }

    fn look(&mut self, session: &mut Session, now: Duration, send: Sink) -> Result<(), BlindCause> {
        (session.sampled_at, session.next_sample) = (now, now + SAMPLE_INTERVAL);
        let was_staying = std::mem::take(&mut session.stays_open);
        let count = session.library.count().map_err(|error| BlindCause::Unreachable(error.to_string()))?;
        if count > GPUS_MAX {
            return Err(BlindCause::Unreachable(format!("NVML gave an impossible number of GPUs, {count}")));
        }
        let depth = if !was_staying || now >= session.next_survey { Depth::Survey } else { Depth::Sample };
        if depth == Depth::Survey {
            session.next_survey = now + SURVEY_INTERVAL;
        }
        let suspects = self.judge.jobs.suspects();
        let mut answers =
            session.sampler.ask(&session.library, count, self.judge.deepen(now, depth), &suspects);
        // A count that is too high must add no GPUs, which would later be missed.
        let known = self.hardware.gpus.len();
        while answers.len() > known && answers.pop_if(|last| last.has_no_such_index()).is_some() {}
        // An Xid tells more than the counter that it raised, so it is sent first.
        self.send_xids(session, now, send);
        let hung = session.follow_calls(&answers, now);
        if answers.is_empty() {
            return Err(BlindCause::NoDevices);
        }
        let is_stalled = session.sampler.has_calls_under_way() && !answers.iter().any(Answers::has_data);
        let is_informative =
            |it: &Answers| it.has_data() || it.is_lost() || it.statuses.contains(&abi::RESET_REQUIRED);
        if !answers.iter().any(is_informative) && !self.has_had_xid && !is_stalled {
            return Err(BlindCause::NoData);
        }
        let is_silent = is_stalled && !answers.iter().any(is_informative) && !self.has_had_xid;
        self.is_any_busy =
            answers.iter().any(|it| it.survey.as_ref().is_none_or(|it| it.processes() > Some(0)));
        if self.may_be_unbound(count, now) {
            return Ok(());
        }

        let earlier = self.hardware.clone();
        let infos = gpu_index::update(&mut self.hardware, &answers, &self.settings.pci_devices);
        if self.hardware != earlier {
            on_demand::update(&mut self.hardware, &earlier, &self.settings.root);
            send(ProbeMessage::Description(serde_json::to_string(&self.hardware).unwrap_or_default()));
        }
        let gpus: Vec<_> = infos.into_iter().zip(answers).collect();
        session.stays_open = self.demand.pace == Pace::Steady
            || (!session.sampler.has_calls_under_way() && self.are_all_taken(&session.library, &gpus));
        for (info, answers) in gpus.iter().filter(|(_, it)| it.has_data() && session.stays_open) {
            answers.identity.iter().for_each(|it| session.events.listen(&session.library, it.handle, info));
        }
        if depth == Depth::Survey {
            self.judge.jobs.observe(now, &gpus, &self.settings.root);
            send(ProbeMessage::Processes(jobs::processes(&gpus)));
        }
        let may_wait = session.stays_open
            || (self.fabric_wait.is_allowed(now) && !session.sampler.has_calls_under_way());
        let Judgement { mut reading, resets, awaits_fabric } =
            self.judge.reading(now, &gpus, &self.hardware, self.settings.thermal_margin_min, may_wait);
        self.fabric_wait.update(now, awaits_fabric);
        if awaits_fabric {
            (session.stays_open, session.next_survey) = (true, now);
        }
        for (_, sighting) in reading.devices.iter_mut().enumerate().filter(|(it, _)| hung.contains(it)) {
            if self.after_hang {
                sighting.visibility = Visibility::Hung;
            }
        }
        [Input::Reading(reading)].into_iter().chain(resets).for_each(|it| send(ProbeMessage::Input(it)));
        send(ProbeMessage::Memo(serde_json::to_string(&self.judge.restarts()).unwrap_or_default()));
        if is_silent { Err(BlindCause::Stalled { operation: "nvml_query".to_owned() }) } else { Ok(()) }
    }

    /// Whether a job holds each GPU anyway. In MIG mode an idle instance could be changed beside a busy one.
    fn are_all_taken(&self, library: &Library, gpus: &[(DeviceInfo, Answers)]) -> bool {
        let is_whole =
            |info: &DeviceInfo| self.hardware.gpu(&info.id).is_some_and(|it| it.instances.is_none());
        let has_job = |answers: &Answers| match (&answers.survey, &answers.identity) {
            (Some(survey), _) => survey.processes() > Some(0),
            // The next survey is too far off for someone who has just ended a job.
            (None, Some(it)) => library.processes(it.handle, Context::Compute).is_ok_and(|it| !it.is_empty()),
            (None, None) => false,
        };
        gpus.iter().all(|(info, it)| it.has_data() && is_whole(info) && has_job(it))
    }
}

impl Session {
    /// Returns the indices of the GPUs whose calls hang. One that is only slow is asked anew now and then.
    fn follow_calls(&mut self, answers: &[Answers], now: Duration) -> Vec<usize> {
        let unread = answers.iter().filter(|it| it.sample.is_none()).count();
        if unread != self.unread.0 || !self.sampler.has_calls_under_way() {
            self.unread = (unread, now);
        }
        for (index, it) in answers.iter().enumerate() {
            let was_asked = it.identity.is_some() || !it.statuses.is_empty();
            if it.sample.is_some() || !self.sampler.has_calls_under_way() {
                self.silent_since.remove(&index);
            } else if was_asked || !self.silent_since.contains_key(&index) {
                self.silent_since.insert(index, now);
            }
        }
        self.silent_since.iter().filter(|(_, since)| now >= **since + HANG_AFTER).map(|(it, _)| *it).collect()
    }
}

/// Whether a thread of ours sleeps in the kernel where no signal reaches it. Our end would then free no GPU,
/// and no other probe could follow.
fn is_unkillable() -> bool {
    let mut threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads.any(|it| fs::read_to_string(it.path().join("stat")).is_ok_and(|stat| stat.contains(") D ")))
}

impl Probe for Watcher {
    fn poll(&mut self, now: Duration, send: Sink) -> Duration {
        self.demand = self.demands.try_iter().last().unwrap_or(self.demand);
        if self.session.is_none() && now < self.opens_at() {
            // The supervisor takes a longer silence for a hang.
            return (self.opens_at() - now).min(2 * SURVEY_INTERVAL);
        }
        self.alarms_met = self.demand.alarms;
        let Some(mut session) = self.session.take() else {
            match self.open(now, send) {
                Ok(session) => self.session = Some(session),
                Err(cause) => {
                    self.report(Input::Blind(BlindCause::Unreachable(cause)), send);
                    self.closed = Some((now, Duration::ZERO));
                }
            }
            // That may have taken long, so the queries wait for the next poll and its fresh time.
            return Duration::ZERO;
        };
        send(ProbeMessage::Calling("nvml_query".to_owned()));
        self.send_xids(&mut session, now, send);
        if now >= session.next_sample {
            let sight = self.look(&mut session, now, send).map_or_else(Input::Blind, |()| Input::Seeing);
            self.report(sight, send);
            if session.stays_open {
                session.needed_at = Instant::now();
            }
            if !session.sampler.has_calls_under_way() {
                self.after_hang = false;
                // NVML finds its GPUs when it is initialised, so a session that is blind never stays.
                if !session.stays_open {
                    self.close(session, now, send);
                    return SAMPLE_INTERVAL;
                }
            } else if now >= session.unread.1 + HANG_AFTER && !(session.stays_open && self.after_hang) {
                // NVML cannot be shut down under a call, so only this process's exit frees the GPUs.
                self.after_hang = is_unkillable();
                if !self.after_hang {
                    send(ProbeMessage::Stuck(if session.stays_open {
                        Duration::ZERO
                    } else {
                        REST_AFTER_HANG
                    }));
                }
            }
        }
        self.session.insert(session).next_sample.saturating_sub(now)
    }

    fn rest(&mut self, pause: Duration) {
        let began = Instant::now();
        let is_woken = match &mut self.session {
            Some(session) => session.events.wait(&session.library, pause),
            None => self.demands.recv_timeout(pause).map(|demand| self.demand = demand).is_ok(),
        };
        if !is_woken {
            thread::sleep(pause.saturating_sub(began.elapsed()));
        }
    }
}
