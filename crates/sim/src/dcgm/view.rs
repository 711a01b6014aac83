//! The node as one engine sees it at one moment.

use std::{collections::BTreeSet, ops::Range};

use crate::state::{
    DriverMode, LinkState, Micros, State,
    dcgm::{ConnectionId, Engine, Entity, Failure, GroupId, Outcome, Schedule, SwitchModule, Version},
    nvidia::{Device, FieldId, Reading, fields::XID},
};

pub const GROUP_ALL_GPUS: GroupId = 0x7fff_ffff;
pub const GROUP_ALL_SWITCHES: GroupId = 0x7fff_fffe;

/// A GPU that cannot be read is always due for a sample, so its Xid field gets a blank on every pass
/// of the engine's loop, whatever the watch's interval.
const XID_BLANK_INTERVAL: Micros = 25_000;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time: Micros,
    pub reading: Reading,
}

pub struct View<'a> {
    pub state: &'a State,
    pub engine: &'a Engine,
    pub connection: ConnectionId,
    pub now: Micros,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, connection: ConnectionId, now: Micros) -> Outcome<Self> {
        Ok(Self { state, engine: state.dcgm.serving(connection)?, connection, now })
    }

    pub fn version(&self) -> Version {
        self.state.dcgm.version
    }

    pub fn device(&self, entity: Entity) -> Option<&'a Device> {
        let devices = &self.state.devices;
        let index = usize::try_from(entity.id).ok()?;
        match entity.group {
            _ if self.state.driver == DriverMode::Empty => None,
            Entity::GPU => devices.get(*self.engine.gpu_slots.get(index)?),
            Entity::SWITCH => devices.iter().filter(|device| !device.is_gpu()).nth(index),
            _ => None,
        }
    }

    pub fn is_usable(&self, entity: Entity) -> bool {
        self.device(entity).is_some_and(|device| device.answers(self.now))
    }

    /// Every entity of one kind, including lost ones.
    pub fn entities(&self, group: i32) -> Outcome<Vec<Entity>> {
        if group == Entity::SWITCH && self.state.dcgm.switch_module == SwitchModule::Absent {
            return Err(Failure::ModuleNotLoaded);
        }
        let numbered = (0..).map(|id| Entity { group, id });
        Ok(numbered.take_while(|entity| self.device(*entity).is_some()).collect())
    }

    pub fn members(&self, group: GroupId) -> Outcome<Vec<Entity>> {
        match group {
            GROUP_ALL_GPUS => self.entities(Entity::GPU),
            GROUP_ALL_SWITCHES => self.entities(Entity::SWITCH),
            _ => Ok(self.engine.group(group)?.entities.clone()),
        }
    }

    /// The states of the entity's links. DCGM asks the driver on every call, even once sampling has stopped.
    pub fn links(&self, entity: Entity) -> Vec<LinkState> {
        let device = self.device(entity).filter(|device| device.answers(self.now));
        device.map(|device| self.state.link_states(device, self.now)).unwrap_or_default()
    }

    /// Reads the driver now, with no need of a watch.
    pub fn live(&self, entity: Entity, field: FieldId) -> Outcome<Sample> {
        self.check_field(field)?;
        self.device(entity).ok_or(Failure::BadParameter)?;
        if field == XID {
            return Err(Failure::Generic);
        }
        Ok(self.sample(entity, field, self.now))
    }

    pub fn latest(&self, entity: Entity, field: FieldId) -> Outcome<Sample> {
        self.check_field(field).map_err(|_| Failure::Generic)?;
        let schedule = self.engine.schedule(entity, field)?;
        let sample = match field {
            XID => self.latest_xid(entity, &schedule),
            _ if !self.version().samples_field(field) => None,
            _ => schedule.latest(self.now).map(|time| self.sample(entity, field, time)),
        };
        sample.ok_or(Failure::NoData)
    }

    /// The oldest `limit` of the cached samples from `from` on.
    pub fn since(&self, entity: Entity, field: FieldId, from: Micros, limit: usize) -> Vec<Sample> {
        let Ok(schedule) = self.engine.schedule(entity, field) else { return Vec::new() };
        match field {
            XID => self.xids_since(entity, &schedule, from, limit),
            _ if !self.version().samples_field(field) => Vec::new(),
            _ => {
                let times = schedule.kept(from, self.now).take(limit);
                times.map(|time| self.sample(entity, field, time)).collect()
            }
        }
    }

    fn check_field(&self, field: FieldId) -> Outcome {
        self.version().knows_field(field).then_some(()).ok_or(Failure::UnknownField)
    }

    fn xids(&self, entity: Entity) -> impl Iterator<Item = Sample> {
        let samples = self.engine.xid_samples.iter();
        samples
            .filter(move |it| Entity::gpu(it.gpu) == entity && it.time <= self.now)
            .map(|it| Sample { time: it.time, reading: Reading::Number(it.xid.into()) })
    }

    fn latest_xid(&self, entity: Entity, schedule: &Schedule) -> Option<Sample> {
        let blanks =
            self.unreadable_spans(entity, schedule).into_iter().filter_map(|span| blanks(span).next_back());
        self.xids(entity).chain(blanks).max_by_key(|sample| sample.time)
    }

    fn xids_since(&self, entity: Entity, schedule: &Schedule, from: Micros, limit: usize) -> Vec<Sample> {
        let Some(newest) = self.latest_xid(entity, schedule) else { return Vec::new() };
        let from = from.max(newest.time.saturating_sub(schedule.keep()));
        let spans = self.unreadable_spans(entity, schedule).into_iter();
        let blanks = spans.flat_map(|span| blanks(span.start.max(from)..span.end)).take(limit);
        let mut samples: Vec<_> = self.xids(entity).filter(|it| it.time >= from).chain(blanks).collect();
        samples.sort_by_key(|sample| sample.time);
        samples.truncate(limit);
        samples
    }

    /// The spans in which this GPU was watched but could not be read, oldest first.
    fn unreadable_spans(&self, entity: Entity, schedule: &Schedule) -> Vec<Range<Micros>> {
        let Some(gpu) = self.device(entity).filter(|device| device.is_gpu()) else { return Vec::new() };
        let (start, end) = (schedule.start().min(self.now), self.now + 1);
        let changes = gpu.answer_changes().chain(self.engine.sampling_stopped_at).chain([start, end]);
        let edges: BTreeSet<Micros> = changes.map(|time| time.clamp(start, end)).collect();
        let spans = edges.iter().zip(edges.iter().skip(1)).map(|(start, end)| *start..*end);
        spans.filter(|span| self.readable(entity, span.start).is_none()).collect()
    }

    fn readable(&self, entity: Entity, time: Micros) -> Option<&'a Device> {
        // Switches are read through a library of their own, so their sampling never stops.
        let has_stopped = entity.group == Entity::GPU
            && self.engine.sampling_stopped_at.is_some_and(|stopped| stopped <= time);
        self.device(entity).filter(|device| !has_stopped && device.answers(time))
    }

    fn sample(&self, entity: Entity, field: FieldId, time: Micros) -> Sample {
        let device = self.readable(entity, time);
        Sample { time, reading: device.map_or(Reading::Blank, |it| it.reading(field, time)) }
    }
}

fn blanks(span: Range<Micros>) -> impl DoubleEndedIterator<Item = Sample> {
    let first_pass_from = |time: Micros| (time - 1).div_euclid(XID_BLANK_INTERVAL) + 1;
    (first_pass_from(span.start)..first_pass_from(span.end))
        .map(|pass| Sample { time: pass * XID_BLANK_INTERVAL, reading: Reading::Blank })
}
