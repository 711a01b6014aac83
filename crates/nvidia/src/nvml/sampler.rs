//! Asks each GPU on a thread of its own, so that one that hangs keeps no other from being read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use chipmedic_core::{DeviceId, PciAddress, Slice};

use super::{
    abi::{self, Device},
    audit::{Audit, Counters},
    library::{Context, Library, Result},
    load::{Load, Traffic},
    mig,
};
use crate::{
    hardware::Instance,
    layout::Layout,
    rules::{SPAN_MIN, Value, links},
};

/// This is well before the supervisor would call the whole source stalled.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// The gap between two readings of the counters in a probe's first poll, which may be its only one.
const RECOUNT_AFTER: Duration = SPAN_MIN;
const LINKS_MAX: i64 = 64;
const REFUSALS: [i32; 3] = [abi::NO_PERMISSION, abi::VERSION_MISMATCH, abi::DEPRECATED];

#[derive(Clone, Debug)]
pub struct Identity {
    pub handle: Device,
    pub id: DeviceId,
    pub pci: Option<PciAddress>,
    pub model: Option<String>,
    pub minor: Option<u32>,
    /// True from Ampere on.
    pub resets_alone: bool,
}

/// What is read at every poll.
#[derive(Clone, Debug)]
pub struct Sample {
    pub corrected_errors: Value,
    pub double_bit_errors: Value,
    pub retirement_pending: Value,
    pub remap_pending: Value,
    pub remap_failed: Value,
    pub recovery_action: Value,
    pub clock_reasons: Value,
    pub thermal_margin: Value,
    /// In millijoules.
    pub energy: Value,
}

/// What takes more calls, and changes less.
#[derive(Clone, Debug)]
pub struct Survey {
    pub lanes: Value,
    pub lanes_max: Value,
    /// 1 for each link that is up.
    pub links: Vec<Value>,
    pub link_ends: BTreeSet<Option<PciAddress>>,
    /// Numbered as in DCGM.
    pub fabric_state: Value,
    pub fabric_health: Value,
    pub watts: Value,
    pub instances: Result<Option<Vec<Instance>>>,
    /// Of the compute processes.
    pub pids: Option<BTreeSet<u32>>,
    /// In MIG mode, the compute processes of each GPU instance.
    pub pids_on_slices: Option<Vec<(u32, Slice)>>,
    /// None unless a process runs on the whole GPU.
    pub load: Option<Load>,
}

/// The answers that one GPU gave before the deadline.
#[derive(Default)]
pub struct Answers {
    pub identity: Option<Identity>,
    pub sample: Option<Sample>,
    pub survey: Option<Survey>,
    pub audit: Option<Audit>,
    /// A second reading of the counters, and of the corrected memory errors.
    pub recount: Option<(Counters, Value)>,
    pub has_corrupt_inforom: Option<Value>,
    pub mig_layout: Option<Layout>,
    pub traffic: Option<Traffic>,
    /// The statuses of the calls that failed.
    pub statuses: BTreeSet<i32>,
}

enum Answer {
    Identity(Identity),
    Sample(Sample),
    Survey(Survey),
    Audit(Audit),
    /// The thread pauses for a recount, which is no slowness of the GPU.
    Pause,
    Recount(Counters, Value),
    Inforom(Value),
    MigLayout(Layout),
    Traffic(Traffic),
    Failure(i32),
}

/// How much a poll reads. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Sample,
    Survey,
    Audit,
    Inforom,
    /// Counters that are not zero are read twice.
    First,
}

/// A sampler lasts as long as the library stays initialised.
#[derive(Default)]
pub struct Sampler {
    /// The queries that have not finished, by GPU index. Such a GPU is not asked again until they have.
    late: BTreeMap<u32, Receiver<Answer>>,
    identities: BTreeMap<u32, Identity>,
}

impl Sample {
    pub fn read(library: &Library, gpu: Device, failed: &dyn Fn(i32)) -> Self {
        let [
            corrected_errors,
            double_bit_errors,
            retirement_pending,
            remap_pending,
            remap_failed,
            recovery_action,
            energy,
        ] = library
            .fields(
                gpu,
                [
                    abi::FIELD_CORRECTED_ERRORS,
                    abi::FIELD_DOUBLE_BIT_ERRORS,
                    abi::FIELD_RETIREMENT_PENDING,
                    abi::FIELD_REMAP_PENDING,
                    abi::FIELD_REMAP_FAILED,
                    abi::FIELD_RECOVERY_ACTION,
                    abi::FIELD_ENERGY,
                ],
            )
            .map(|answer| value(answer, failed));
        Self {
            corrected_errors,
            double_bit_errors,
            retirement_pending,
            remap_pending,
            remap_failed,
            recovery_action: match recovery_action {
                Value::Unsupported => older_recovery_action(library, gpu, failed),
                action => action,
            },
            energy,
            clock_reasons: value(library.clock_reasons(gpu).map(|bits| bits.try_into().ok()), failed),
            thermal_margin: value(library.thermal_margin(gpu).map(whole), failed),
        }
    }

    /// A virtual GPU may support none of the basic values, and that is an answer too.
    pub fn has_data(&self) -> bool {
        let basic = [self.double_bit_errors, self.clock_reasons, self.thermal_margin];
        basic.iter().any(|value| value.number().is_some()) || basic == [Value::Unsupported; 3]
    }
}

/// Drivers before R565 have two flags in place of the recovery action.
fn older_recovery_action(library: &Library, gpu: Device, failed: &dyn Fn(i32)) -> Value {
    let flags = library.fields(gpu, [abi::FIELD_RESET_STATUS, abi::FIELD_DRAIN_AND_RESET_STATUS]);
    match flags.map(|answer| value(answer, failed)) {
        [reset, _] if reset.is_set() => Value::Number(1),
        [_, drain] if drain.is_set() => Value::Number(4),
        [reset, _] => reset,
    }
}

impl Survey {
    fn read(library: &Library, identity: &Identity, is_new: bool, failed: &dyn Fn(i32)) -> Self {
        let gpu = identity.handle;
        let [count] = library.fields(gpu, [abi::FIELD_LINK_COUNT]);
        let count = value(count, failed).number().unwrap_or(0).min(LINKS_MAX).try_into().unwrap_or(0);
        let links: Vec<Value> =
            (0..count).map(|link| value(library.is_link_up(gpu, link).map(whole), failed)).collect();
        let tying =
            (0..).zip(&links).filter(|(_, state)| state.is_set() && (is_new || !identity.resets_alone));
        let fabric = library.fabric(gpu);
        let state = |info: abi::FabricInfo| match i64::from(info.state) {
            links::FABRIC_JOINED if info.status != abi::SUCCESS => Some(links::FABRIC_FAILED),
            state => (state <= links::FABRIC_JOINED).then_some(state),
        };
        let instance = |(index, device)| {
            Ok(Instance { uuid: library.uuid(device)?, index, gpu_instance: library.gpu_instance(device)? })
        };
        let instances = library.mig_devices(gpu);
        let pids = library.processes(gpu, Context::Compute).ok().map(BTreeSet::from_iter);
        let has_job = pids.as_ref().is_some_and(|it| !it.is_empty()) && !matches!(instances, Ok(Some(_)));
        let on_slice = |(_, device): &(u32, Device)| {
            let slice = Slice(library.gpu_instance(*device).ok()?);
            Some(library.processes(*device, Context::Compute).ok()?.into_iter().map(move |pid| (pid, slice)))
        };
        let mig_devices = instances.as_ref().ok().and_then(Option::as_ref);
        Self {
            pids_on_slices: mig_devices.map(|it| it.iter().filter_map(on_slice).flatten().collect()),
            lanes: value(library.lanes(gpu).map(whole), failed),
            lanes_max: value(library.lanes_max(gpu).map(whole), failed),
            link_ends: tying.map(|(link, _)| library.link_end(gpu, link)).collect(),
            links,
            fabric_state: value(fabric.clone().map(state), failed),
            fabric_health: value(fabric.map(|info| whole(info.health)), failed),
            watts: value(library.milliwatts(gpu).map(|milliwatts| whole(milliwatts / 1000)), failed),
            instances: instances
                .and_then(|mig| mig.map(|it| it.into_iter().map(instance).collect()).transpose()),
            pids,
            load: has_job.then(|| Load::read(library, gpu)),
        }
    }

    pub fn processes(&self) -> Option<usize> {
        self.pids.as_ref().map(BTreeSet::len)
    }
}

pub fn whole(number: impl Into<i64>) -> Option<i64> {
    Some(number.into())
}

pub fn value(answer: Result<Option<i64>>, failed: &dyn Fn(i32)) -> Value {
    match answer {
        Ok(number) => number.map_or(Value::Missing, Value::Number),
        Err(error) if error.is_unsupported() || REFUSALS.contains(&error.status) => Value::Unsupported,
        Err(error) => {
            failed(error.status);
            Value::Missing
        }
    }
}

impl Sampler {
    pub fn has_calls_under_way(&self) -> bool {
        !self.late.is_empty()
    }

    /// Queries every GPU, and returns the answers in the order of the driver's indices. A survey also reads the
    /// traffic of the `suspects`.
    pub fn ask(
        &mut self,
        library: &Arc<Library>,
        count: u32,
        depth: Depth,
        suspects: &BTreeSet<DeviceId>,
    ) -> Vec<Answers> {
        // Answers that came after their deadline are too old to judge.
        self.late.retain(|_, answers| !Answers::default().take_all(answers, Instant::now()));
        let start = |index: u32| {
            let (library, (sender, answers)) = (Arc::clone(library), mpsc::channel());
            let (known, suspects) = (self.identities.get(&index).cloned(), suspects.clone());
            let work = move || {
                let asked = ask_one(&library, index, known, depth, &suspects, &sender);
                asked.unwrap_or_else(|error| _ = sender.send(Answer::Failure(error.status)));
            };
            thread::Builder::new().spawn(work).ok().map(|_| answers)
        };
        let asked: Vec<_> = (0..count)
            .map(|index| (!self.late.contains_key(&index)).then(|| start(index)).flatten())
            .collect();
        let until = Instant::now() + ANSWER_WITHIN;
        let gather = |(index, channel): (u32, Option<Receiver<Answer>>)| {
            let mut answers = Answers::default();
            self.late.extend(channel.filter(|it| !answers.take_all(it, until)).map(|it| (index, it)));
            self.identities.extend(answers.identity.clone().map(|identity| (index, identity)));
            answers
        };
        (0..).zip(asked).map(gather).collect()
    }
}

impl Answers {
    /// Returns whether the thread has finished.
    fn take_all(&mut self, channel: &Receiver<Answer>, mut until: Instant) -> bool {
        loop {
            match channel.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(Answer::Identity(identity)) => self.identity = Some(identity),
                Ok(Answer::Sample(sample)) => self.sample = Some(sample),
                Ok(Answer::Survey(survey)) => self.survey = Some(survey),
                Ok(Answer::Audit(audit)) => self.audit = Some(audit),
                Ok(Answer::Pause) => until += RECOUNT_AFTER,
                Ok(Answer::Recount(counters, corrected)) => self.recount = Some((counters, corrected)),
                Ok(Answer::Inforom(flag)) => self.has_corrupt_inforom = Some(flag),
                Ok(Answer::MigLayout(layout)) => self.mig_layout = Some(layout),
                Ok(Answer::Traffic(traffic)) => self.traffic = Some(traffic),
                Ok(Answer::Failure(status)) => _ = self.statuses.insert(status),
                Err(end) => return end == RecvTimeoutError::Disconnected,
            }
        }
    }

    pub fn has_data(&self) -> bool {
        !self.is_lost() && self.sample.as_ref().is_some_and(Sample::has_data)
    }

    pub fn has_no_such_index(&self) -> bool {
        self.identity.is_none() && self.statuses.contains(&abi::INVALID_ARGUMENT)
    }

    pub fn is_lost(&self) -> bool {
        self.statuses.contains(&abi::GPU_IS_LOST)
    }
}

fn ask_one(
    library: &Library,
    index: u32,
    known: Option<Identity>,
    depth: Depth,
    suspects: &BTreeSet<DeviceId>,
    sender: &Sender<Answer>,
) -> Result<()> {
    let say = |answer| _ = sender.send(answer);
    let failed = |status| say(Answer::Failure(status));
    let handle = library.by_index(index)?;
    let id = DeviceId::new(library.uuid(handle)?);
    if id.as_str().is_empty() {
        return Ok(());
    }
    let known = known.filter(|known| known.id == id && known.handle == handle);
    let is_new = known.is_none();
    let identity = known.filter(|_| depth == Depth::Sample).unwrap_or_else(|| Identity {
        handle,
        id,
        pci: library.address(handle),
        model: library.name(handle).ok(),
        minor: library.minor(handle).ok(),
        resets_alone: library.architecture(handle).is_ok_and(|it| it >= abi::ARCHITECTURE_AMPERE),
    });
    say(Answer::Identity(identity.clone()));
    let sample = Sample::read(library, handle, &failed);
    let (has_data, has_corrected) = (sample.has_data(), sample.corrected_errors.is_set());
    say(Answer::Sample(sample));
    if !has_data || (!is_new && depth == Depth::Sample) {
        return Ok(());
    }
    let survey = Survey::read(library, &identity, is_new, &failed);
    let links = survey.links.len().try_into().unwrap_or(0);
    let is_in_mig_mode = matches!(survey.instances, Ok(Some(_)));
    let is_suspect = survey.load.is_some() && suspects.contains(&identity.id);
    let has_links = survey.links.iter().any(|link| *link != Value::Number(0));
    say(Answer::Survey(survey));
    if depth >= Depth::Audit {
        let audit = Audit::read(library, handle, links, &failed);
        let has_errors = has_corrected || audit.counters.has_errors();
        say(Answer::Audit(audit));
        if depth == Depth::First && has_errors {
            say(Answer::Pause);
            thread::sleep(RECOUNT_AFTER);
            let [corrected] = library.fields(handle, [abi::FIELD_CORRECTED_ERRORS]);
            say(Answer::Recount(Counters::read(library, handle, links, &failed), value(corrected, &failed)));
        }
    }
    if depth >= Depth::Inforom {
        say(Answer::Inforom(value(library.has_corrupt_inforom(handle).map(whole), &failed)));
    }
    if is_suspect {
        say(Answer::Traffic(Traffic::read(library, handle, has_links)));
    }
    // No verdict depends on the layout, so it comes last and its failure is not counted.
    if is_in_mig_mode && let Ok(layout) = mig::read(library, handle) {
        say(Answer::MigLayout(layout));
    }
    Ok(())
}
