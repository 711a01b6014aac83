//! The probe: keeps a session alive, reads cheap fields at every sample, and runs the health check
//! when they change and on a slow timer.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    rc::Rc,
    time::{Duration, SystemTime},
};

use chipmedic_agent::{
    Host, SymbolTable,
    sources::{ProbeSettings, ProbeStart},
};
use chipmedic_core::{
    BlindCause, Claim, Code, Cursor, DeviceId, Handover, Input, Occurrence, Persistence, Probe, ProbeMessage,
    Reading, Statistic, Subject, Visibility,
};

use super::{
    Endpoint, Settings,
    abi::{self, Entity},
    fields::{Field, Sample, Value, Values},
    judge::Judge,
    library::{self, Library, Origin},
    session::{Checked, SAMPLE_INTERVAL, Session, Status},
    trends::Trends,
    vocabulary,
    wiring::{self, Links},
    xids::XidLog,
};
use crate::{hardware::Hardware, rules::Restarts};

const SONAMES: [&str; 2] = ["libdcgm.so.4", "libdcgm.so.3"];
/// Link states, MIG mode, the fabric and the recovery action come from the driver, not from the cache.
const DRIVER_INTERVAL: Duration = Duration::from_secs(5);
/// After findings change, checks come this often for a while, so that debouncing ends on time.
const FOLLOW_UP_INTERVAL: Duration = Duration::from_secs(2);
const FOLLOW_UP_SPAN: Duration = Duration::from_secs(90);
/// If the check is what hangs, a few reads of the fields first can still name the GPU that causes it.
const LOOKS_BEFORE_RETRY: Duration = Duration::from_secs(4);
/// Loading a library or starting an engine is too slow to retry at every sample.
const HEAVY_RETRY: Duration = Duration::from_secs(10);

struct Watcher {
    settings: Settings,
    /// Stands in for the shared library on a simulated node.
    linked: Option<SymbolTable>,
    libraries: Vec<Rc<Library>>,
    live: Option<Live>,
    memory: Memory,
    /// What was last sent to the agent: `Seeing` or `Blind`.
    last_sight: Option<Input>,
}

/// What outlasts a session.
struct Memory {
    handover: Handover,
    hardware: Hardware,
    restarts: BTreeMap<DeviceId, Restarts>,
}

/// What lasts as long as a session.
struct Live {
    session: Session,
    trends: Trends,
    xids: XidLog,
    links: Links,
    from_driver: Vec<Sample>,
    sram_flags: Vec<Sample>,
    supported: BTreeSet<(Entity, Field)>,
    newest_sample_us: i64,
    next_driver_read: Duration,
    next_discovery: Duration,
    next_check: Duration,
    no_check_before: Duration,
    fingerprint: Vec<Value>,
    conditions: BTreeSet<(Subject, Code)>,
    follow_up_until: Duration,
}

type Sink<'a> = &'a mut dyn FnMut(ProbeMessage);

/// Loads the library and calls nothing in it.
pub fn find_library() -> Result<(), String> {
    let [newer, older] = SONAMES.map(|name| move || crate::linking::open(name.as_ref()).map(drop));
    newer().or_else(|first| older().map_err(|second| format!("{first}; {second}")))
}

impl ProbeSettings for Settings {
    fn start(self, start: ProbeStart, host: &Host) -> anyhow::Result<Box<dyn Probe>> {
        let (linked, hardware) = (host.linked(&vocabulary::source())?, start.known().unwrap_or_default());
        let memory =
            Memory { handover: start.handover, hardware, restarts: start.memo().unwrap_or_default() };
        Ok(Box::new(Watcher {
            settings: self,
            linked,
            libraries: Vec::new(),
            live: None,
            memory,
            last_sight: None,
        }))
    }
}

impl Watcher {
    fn load(&self) -> Result<Rc<Library>, String> {
        if let Some(table) = self.linked {
            return Library::from_symbols(&table).map(Rc::new);
        }
        let paths = self
            .settings
            .library
            .clone()
            .map_or_else(|| SONAMES.map(PathBuf::from).to_vec(), |path| vec![path]);
        let mut failures = Vec::new();
        // A second library is loaded only once the first has proved to be of the wrong version.
        for path in paths.iter().skip(self.libraries.len()) {
            match Library::open(path) {
                Ok(library) => return Ok(Rc::new(library)),
                Err(failure) => failures.push(failure),
            }
        }
        Err(format!("cannot load DCGM's library: {}", failures.join("; ")))
    }

    fn connect(&mut self, now: Duration, send: Sink) -> Result<Live, (String, Duration)> {
        send(ProbeMessage::Calling("dcgm_connect".to_owned()));
        // An embedded engine loads NVML by itself, and says so if that is missing.
        let _ = crate::installation::link();
        if self.libraries.is_empty() {
            self.libraries.push(self.load().map_err(|cause| (cause, HEAVY_RETRY))?);
        }
        let session = Session::open(&self.libraries[0], &self.settings.endpoint)
            .map_err(|cause| (cause, self.retry()))?;
        Ok(Live {
            session,
            trends: Trends::default(),
            xids: XidLog::resuming(self.memory.handover.cursor),
            links: Links::default(),
            from_driver: Vec::new(),
            sram_flags: Vec::new(),
            supported: BTreeSet::new(),
            newest_sample_us: 0,
            next_driver_read: now,
            next_discovery: now,
            next_check: now,
            no_check_before: if self.memory.handover.after_hang { now + LOOKS_BEFORE_RETRY } else { now },
            fingerprint: Vec::new(),
            conditions: BTreeSet::new(),
            follow_up_until: now,
        })
    }

    fn retry(&self) -> Duration {
        match self.settings.endpoint {
            Endpoint::Remote(_) => SAMPLE_INTERVAL,
            Endpoint::Embedded { .. } => HEAVY_RETRY,
        }
    }

    fn report(&mut self, sight: Input, send: Sink) {
        if self.last_sight.as_ref() != Some(&sight) {
            self.last_sight = Some(sight.clone());
            send(ProbeMessage::Input(sight));
        }
    }

    fn look(&mut self, now: Duration, send: Sink) -> Duration {
        let mut live = match self.live.take().map_or_else(|| self.connect(now, send), Ok) {
            Ok(live) => live,
            Err((cause, retry)) => {
                self.report(Input::Blind(BlindCause::Unreachable(cause)), send);
                return retry;
            }
        };
        match live.look(now, &self.settings, &mut self.memory, send) {
            Ok(sight) => {
                sight.into_iter().for_each(|sight| self.report(sight, send));
                // An embedded engine that started before the driver sees its GPUs only after a restart.
                if !live.session.members.is_empty() {
                    let pause = pause_after(live.newest_sample_us);
                    self.live = Some(live);
                    return pause;
                }
            }
            Err(error) => {
                let hint = if error.is_version_mismatch() {
                    "; libdcgm's major version must be nv-hostengine's"
                } else {
                    ""
                };
                self.report(Input::Blind(BlindCause::Unreachable(format!("{error}{hint}"))), send);
                if error.is_version_mismatch() && self.linked.is_none() {
                    self.libraries.extend(self.load().ok());
                    self.libraries.rotate_left(1);
                }
            }
        }
        send(ProbeMessage::Calling("dcgm_cleanup".to_owned()));
        drop(live);
        self.retry()
    }
}

/// The engine samples on its own timer, and polling just after it saves up to an interval. An engine
/// on this node shares our clock; if its times make no sense to us, we poll at a fixed interval.
fn pause_after(newest_sample_us: i64) -> Duration {
    const MARGIN: Duration = Duration::from_millis(100);
    let sampled =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(newest_sample_us.try_into().unwrap_or(0)));
    match sampled.and_then(|sampled| sampled.elapsed().ok()) {
        Some(age) if age < SAMPLE_INTERVAL + 3 * MARGIN => SAMPLE_INTERVAL.saturating_sub(age) + MARGIN,
        _ => SAMPLE_INTERVAL,
    }
}

impl Probe for Watcher {
    fn rest(&mut self, pause: Duration) {
        std::thread::sleep(pause);
    }

    fn poll(&mut self, uptime: Duration, send: Sink) -> Duration {
        let pause = self.look(uptime, send);
        for statistic in self.libraries.iter().flat_map(|library| library.take_statistics()) {
            send(ProbeMessage::Statistic(statistic));
        }
        pause
    }
}

impl Live {
    /// Returns `Seeing` or `Blind` if this poll settles which it is.
    fn look(
        &mut self,
        now: Duration,
        settings: &Settings,
        memory: &mut Memory,
        send: Sink,
    ) -> library::Result<Option<Input>> {
        let is_first = self.session.members.is_empty();
        send(ProbeMessage::Calling(
            if is_first { "dcgm_initialize_monitoring" } else { "dcgm_health_check" }.to_owned(),
        ));
        let discovers = now >= self.next_discovery || self.session.gpus_changed()?;
        if discovers {
            self.session.discover()?;
            self.next_discovery = now + settings.check_interval;
            self.next_check = now;
        }
        let gpus = self.session.usable(abi::GROUP_GPU);
        let mut values = self.session.read_cache()?;
        self.newest_sample_us = gpus.iter().filter_map(|gpu| values.sampled_at(*gpu)).max().unwrap_or(0);
        if self.send_xids(&values, &mut memory.handover, send)? {
            self.next_check = now;
        }
        if gpus.is_empty() {
            return Ok(Some(self.report_unusable(settings, &values, memory, send)));
        }
        for (gpu, member) in self.session.members.iter().filter(|(entity, _)| gpus.contains(entity)) {
            let restarts = memory.restarts.entry(member.info.id.clone()).or_default();
            if restarts.see(now, SAMPLE_INTERVAL, values.get(*gpu, Field::Energy)) {
                self.trends.see_restart(now, *gpu);
                (self.next_driver_read, self.next_check) = (now, now);
            }
        }
        // Releases that lack the thermal margin lack these too.
        let knows_newer_fields = values.was_asked_for(Field::ThermalMargin);
        if discovers && knows_newer_fields {
            self.sram_flags = self.session.read(&gpus, &[Field::SramThreshold], Origin::Driver)?;
        }
        if now >= self.next_driver_read {
            self.next_driver_read = now + DRIVER_INTERVAL;
            self.links.see(self.session.link_states()?);
            // DCGM 4.5 accepts a watch on the recovery action, and never samples it.
            let mut unsampled = gpus.clone();
            unsampled.retain(|gpu| values.get(*gpu, Field::RecoveryAction) == Value::Missing);
            self.from_driver = self.session.read(&unsampled, &[Field::RecoveryAction], Origin::Driver)?;
            for field in [Field::MigMode].into_iter().chain(knows_newer_fields.then_some(Field::FabricState))
            {
                self.from_driver.extend(self.session.read(&gpus, &[field], Origin::Driver)?);
            }
        }
        self.complete(&mut values);
        self.trends.update(now, &gpus, &values);
        send(ProbeMessage::Input(Input::Reading(self.judge(settings, &values, memory).fields())));

        let fingerprint = self.trends.fingerprint(&values, &self.links);
        if now < self.no_check_before || (now < self.next_check && fingerprint == self.fingerprint) {
            return Ok(None);
        }
        self.fingerprint = fingerprint;
        memory.handover.after_hang = false;
        if is_first {
            send(ProbeMessage::Calling("dcgm_health_check".to_owned()));
        }
        self.check(now, settings, &values, memory, send).map(Some)
    }

    /// With no usable GPU, still reports those that the driver calls lost, and the GPUs' last Xids.
    fn report_unusable(&self, settings: &Settings, values: &Values, memory: &Memory, send: Sink) -> Input {
        let checked = Checked { incidents: self.xids.missing_from(&[]), ..Default::default() };
        let has_lost = self.session.members.values().any(|member| member.status == Status::Lost);
        if has_lost || !checked.incidents.is_empty() {
            let mut reading = self.judge(settings, values, memory).health(&checked, values);
            for sighting in reading.devices.iter_mut().filter(|it| it.visibility != Visibility::Lost) {
                sighting.visibility = Visibility::Unreadable;
            }
            send(ProbeMessage::Input(Input::Reading(reading)));
        }
        if has_lost { Input::Seeing } else { Input::Blind(BlindCause::NoDevices) }
    }

    fn complete(&mut self, values: &mut Values) {
        values.fill(&self.from_driver);
        values.fill(&self.sram_flags);
        values.remember_support(&mut self.supported);
    }

    fn judge<'a>(&'a self, settings: &'a Settings, values: &'a Values, memory: &'a Memory) -> Judge<'a> {
        Judge {
            settings,
            members: &self.session.members,
            trends: &self.trends,
            values,
            links: &self.links,
            hardware: &memory.hardware,
            restarts: &memory.restarts,
        }
    }

    /// Sends the new Xids, and returns whether there were any.
    fn send_xids(&mut self, values: &Values, handover: &mut Handover, send: Sink) -> library::Result<bool> {
        let latest: Vec<Sample> = values.of(Field::Xid).collect();
        let Some(since_us) = self.xids.history_needed(self.newest_sample_us, &latest) else {
            return Ok(false);
        };
        let fresh = self.xids.take(self.newest_sample_us, &latest, &self.session.xids_since(since_us)?);
        // An engine that has stopped sampling still dates its blanks.
        let blanks = latest.iter().filter(|sample| !sample.value.is_set() || self.newest_sample_us == 0);
        let now_us = blanks.map(|sample| sample.time_us).fold(self.newest_sample_us, i64::max);
        for xid in &fresh {
            let Some(member) = self.session.members.get(&xid.gpu) else { continue };
            let cursor = Cursor(xid.time_us.cast_unsigned());
            handover.cursor = handover.cursor.max(Some(cursor));
            send(ProbeMessage::Input(Input::Occurred(Occurrence {
                device: member.info.clone(),
                claim: Claim::new(
                    Code::new("xid", xid.number),
                    format!("DCGM recorded XID {} for GPU {}", xid.number, xid.gpu.id),
                ),
                age: Duration::from_micros(now_us.saturating_sub(xid.time_us).try_into().unwrap_or(0)),
                cursor,
            })));
        }
        Ok(!fresh.is_empty())
    }

    fn check(
        &mut self,
        now: Duration,
        settings: &Settings,
        before: &Values,
        memory: &mut Memory,
        send: Sink,
    ) -> library::Result<Input> {
        let mut checked = self.session.check_health()?;
        let mut after = self.session.read_cache()?;
        self.complete(&mut after);
        if checked.incidents.iter().any(|incident| incident.code.name() == "NVSWITCH_FATAL_ERROR") {
            after.fill(&self.session.read_switch_errors()?);
        }
        // A GPU that is lost during the check is skipped by it, and must not pass for clean.
        if self.session.gpus_changed()? {
            self.session.discover()?;
        }
        let mut gpus = self.session.usable(abi::GROUP_GPU);
        self.trends.update(now, &gpus, &after);
        for _ in checked.incidents.iter().filter(|incident| vocabulary::watch(incident.system).is_none()) {
            send(ProbeMessage::Statistic(Statistic::UnknownCheck));
        }
        checked.incidents.extend(self.xids.missing_from(&checked.incidents));
        if gpus.is_empty() {
            return Ok(Input::Blind(BlindCause::NoDevices));
        }
        gpus.retain(|gpu| self.trends.is_fresh(*gpu));
        self.links.infer(&gpus, &checked, &after);
        let earlier = memory.hardware.clone();
        wiring::remember(
            &mut memory.hardware,
            &settings.baseline,
            &self.session.members,
            &gpus,
            &self.links,
            &after,
        );
        if memory.hardware != earlier {
            send(ProbeMessage::Description(serde_json::to_string(&memory.hardware).unwrap_or_default()));
        }

        let judge = self.judge(settings, &after, memory);
        let sees = judge.has_data() && !checked.complete.is_empty();
        let reading = judge.health(&checked, before);
        let proof = |gpu: &Entity| {
            let (info, action) =
                (&self.session.members.get(gpu)?.info, after.get(*gpu, Field::RecoveryAction));
            memory.restarts.get_mut(&info.id)?.proof(now, info, action, &reading)
        };
        let resets: Vec<Input> = gpus.iter().filter_map(proof).collect();
        self.schedule(now, settings, &reading);
        [Input::Reading(reading)].into_iter().chain(resets).for_each(|it| send(ProbeMessage::Input(it)));
        send(ProbeMessage::Memo(serde_json::to_string(&memory.restarts).unwrap_or_default()));
        Ok(if sees { Input::Seeing } else { Input::Blind(BlindCause::NoData) })
    }

    fn schedule(&mut self, now: Duration, settings: &Settings, reading: &Reading) {
        let may_be_debounced = reading.findings.iter().filter(|finding| {
            finding.persistence == Persistence::Condition
                && !finding.claim.code.name().starts_with("CLOCK_THROTTLE")
        });
        let conditions =
            may_be_debounced.map(|finding| (finding.subject.clone(), finding.claim.code.clone())).collect();
        if conditions != self.conditions {
            self.conditions = conditions;
            self.follow_up_until = now + FOLLOW_UP_SPAN;
        }
        let follow_up = now < self.follow_up_until && !self.conditions.is_empty();
        let interval = if follow_up { FOLLOW_UP_INTERVAL } else { Duration::MAX };
        self.next_check = now + interval.min(settings.check_interval);
    }
}
