//! One connection to an engine, with its groups and watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, SystemTime},
};

use chipmedic_core::{DeviceId, DeviceIndex, DeviceInfo, DeviceKind, PciAddress};

use super::{
    Endpoint,
    abi::{self, Entity},
    fields::{Field, Sample, Values},
    incidents::Incident,
    library::{Connection, FieldGroup, Group, Library, LinkStates, Origin, Result, Scope},
};
use crate::device;

/// Idle CPU, ours and the engine's, is nearly all spent on these samples. A fault still shows within 2 s.
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(1500);
/// Health watches keep their samples this long. Some releases use the shortest time that any client sets.
const SAMPLE_KEEP: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Usable,
    Lost,
    /// Unsupported, inaccessible, disabled or detached: out of sight, but not broken.
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub info: DeviceInfo,
    pub status: Status,
}

pub type Members = BTreeMap<Entity, Member>;

/// What a health check of all usable entities gave.
#[derive(Default)]
pub struct Checked {
    pub incidents: Vec<Incident>,
    /// The entities of which every incident is listed.
    pub complete: BTreeSet<Entity>,
}

struct Watches {
    members: Vec<Entity>,
    all: Group,
    gpus: Group,
    /// A group for each entity, made when one health response cannot cover all of them.
    singles: BTreeMap<Entity, Group>,
}

pub struct Session {
    engine: Connection,
    pub members: Members,
    watches: Option<Watches>,
    xid_field: Option<FieldGroup>,
    fast_fields: Option<(FieldGroup, &'static [Field])>,
}

impl Session {
    /// Connects to the first engine that answers, or starts our own.
    pub fn open(library: &Rc<Library>, endpoint: &Endpoint) -> Result<Self, String> {
        let session = |engine| Self {
            engine,
            members: Members::new(),
            watches: None,
            xid_field: None,
            fast_fields: None,
        };
        match endpoint {
            Endpoint::Embedded { listen } => {
                let engine = library
                    .start_embedded()
                    .map_err(|error| format!("cannot start an embedded DCGM: {error}"))?;
                if let Some(address) = listen {
                    library
                        .listen(*address)
                        .map_err(|error| format!("DCGM cannot listen on {address}: {error}"))?;
                }
                Ok(session(engine))
            }
            Endpoint::Remote(addresses) => {
                let mut failures = Vec::new();
                for address in addresses {
                    // A connect can succeed and still leave a closed handle.
                    match library.connect(address).and_then(|engine| engine.ping().map(|()| engine)) {
                        Ok(engine) => return Ok(session(engine)),
                        Err(error) => failures.push(format!("{address}: {error}")),
                    }
                }
                Err(format!("no nv-hostengine answers at {}", failures.join("; ")))
            }
        }
    }

    pub fn usable(&self, group: i32) -> Vec<Entity> {
        let usable = self
            .members
            .iter()
            .filter(|(entity, member)| entity.group == group && member.status == Status::Usable);
        usable.map(|(entity, _)| *entity).collect()
    }

    /// The cheap test of whether [`Self::discover`] would find a change among the GPUs.
    pub fn gpus_changed(&self) -> Result<bool> {
        Ok(self.engine.entities(abi::GROUP_GPU, Scope::Usable)? != self.usable(abi::GROUP_GPU))
    }

    /// Lists the entities anew, and watches those that are not watched yet.
    pub fn discover(&mut self) -> Result<()> {
        let mut members = self.discover_gpus()?;
        // Without its NVSwitch module DCGM cannot list them, and that is no fault.
        let switches = optional(self.engine.entities(abi::GROUP_SWITCH, Scope::Usable))?;
        members.extend(switches.unwrap_or_default().into_iter().map(|entity| {
            let unnamed = || device::numbered(DeviceKind::Switch, DeviceIndex(entity.id));
            let info = self.members.get(&entity).map_or_else(unnamed, |member| member.info.clone());
            (entity, Member { info, status: Status::Usable })
        }));
        self.members = members;
        let usable = [self.usable(abi::GROUP_GPU), self.usable(abi::GROUP_SWITCH)].concat();
        let watched =
            |entity: &Entity| self.watches.as_ref().is_some_and(|watches| watches.members.contains(entity));
        if !self.usable(abi::GROUP_GPU).is_empty() && !usable.iter().all(watched) {
            self.watch(usable)?;
        }
        self.locate_switches()
    }

    fn discover_gpus(&self) -> Result<Members> {
        let usable = self.engine.entities(abi::GROUP_GPU, Scope::Usable)?;
        let mut members = Members::new();
        for entity in self.engine.entities(abi::GROUP_GPU, Scope::All)? {
            let status = if usable.contains(&entity) {
                Status::Usable
            } else if optional(self.engine.is_lost(entity))? == Some(true) {
                Status::Lost
            } else {
                Status::Unavailable
            };
            // A GPU that is back may be another board, and one that is lost may no longer give its UUID.
            let is_back = |known: &Member| status == Status::Usable && known.status != status;
            let info = match self.members.get(&entity) {
                Some(known) if known.info.own_id().is_some() && !is_back(known) => known.info.clone(),
                _ => self.identify(entity)?,
            };
            members.insert(entity, Member { info, status });
        }
        Ok(members)
    }

    fn identify(&self, gpu: Entity) -> Result<DeviceInfo> {
        let identity = optional(self.engine.identity(gpu))?.unwrap_or_default();
        let index = DeviceIndex(gpu.id);
        let placed = match identity.pci.and_then(|text| text.parse().ok()) {
            Some(pci) => device::at(DeviceKind::Accelerator, pci),
            None => device::numbered(DeviceKind::Accelerator, index),
        };
        let id = identity.uuid.map_or_else(|| placed.id.clone(), DeviceId::new);
        Ok(DeviceInfo { id, index: Some(index), model: identity.name, ..placed })
    }

    /// The address is what joins a switch to its lines in the kernel log.
    fn locate_switches(&mut self) -> Result<()> {
        let mut switches = self.usable(abi::GROUP_SWITCH);
        switches.retain(|entity| self.members.get(entity).is_some_and(|member| member.info.pci.is_none()));
        let values =
            Values::new(&Field::SWITCH_ADDRESS, self.read(&switches, &Field::SWITCH_ADDRESS, Origin::Cache)?);
        for (entity, member) in self.members.iter_mut().filter(|(entity, _)| switches.contains(entity)) {
            if let [Some(domain), Some(bus @ 1..), Some(slot), Some(function)] =
                Field::SWITCH_ADDRESS.map(|field| values.get(*entity, field).number())
                && let Ok(pci) = format!("{domain:x}:{bus:x}:{slot:x}.{function:x}").parse::<PciAddress>()
            {
                member.info = DeviceInfo { index: member.info.index, ..device::at(DeviceKind::Switch, pci) };
            }
        }
        Ok(())
    }

    fn watch(&mut self, members: Vec<Entity>) -> Result<()> {
        // Watches belong to the connection, so the samples of the old groups' members stay.
        if let Some(old) = self.watches.take() {
            for group in old.singles.into_values().chain([old.all, old.gpus]) {
                optional(self.engine.destroy_group(group))?;
            }
        }
        let all = self.group(&members)?;
        self.engine.watch_health(all)?;
        let gpus = self.group(&self.usable(abi::GROUP_GPU))?;
        self.watches = Some(Watches { members, all, gpus, singles: BTreeMap::new() });

        self.xid_field = Some(self.watch_fields(gpus, self.xid_field, &[Field::Xid], SAMPLE_INTERVAL)?);
        self.fast_fields = Some(match self.fast_fields {
            Some((group, fields)) => (self.watch_fields(gpus, Some(group), fields, SAMPLE_INTERVAL)?, fields),
            None => self.watch_known_fields(gpus)?,
        });
        let switches = self.usable(abi::GROUP_SWITCH);
        if !switches.is_empty()
            && let Some(group) = optional(self.group(&switches))?
        {
            optional(self.watch_fields(group, None, &Field::SWITCH_ADDRESS, SAMPLE_KEEP))?;
        }
        optional(self.engine.sample_now()).map(drop)
    }

    /// The engine refuses a set that holds a field newer than itself.
    fn watch_known_fields(&self, gpus: Group) -> Result<(FieldGroup, &'static [Field])> {
        let attempt = |count: usize| {
            let fields: &'static [Field] = &Field::FAST[..count];
            self.watch_fields(gpus, None, fields, SAMPLE_INTERVAL).map(|group| (group, fields))
        };
        let [newest, older @ ..] = Field::FAST_COUNTS;
        older.into_iter().fold(attempt(newest), |outcome, count| match outcome {
            Err(error) if !error.breaks_connection() => attempt(count),
            outcome => outcome,
        })
    }

    fn watch_fields(
        &self,
        group: Group,
        made: Option<FieldGroup>,
        fields: &[Field],
        every: Duration,
    ) -> Result<FieldGroup> {
        let field_group = made.map_or_else(|| self.engine.create_field_group(&unique_name(), fields), Ok)?;
        if let Err(error) = self.engine.watch(group, field_group, every, SAMPLE_KEEP) {
            if !error.breaks_connection() {
                optional(self.engine.destroy_field_group(field_group))?;
            }
            return Err(error);
        }
        Ok(field_group)
    }

    fn group(&self, members: &[Entity]) -> Result<Group> {
        let group = self.engine.create_group(&unique_name())?;
        members.iter().try_for_each(|entity| self.engine.add_to_group(group, *entity))?;
        Ok(group)
    }

    /// The cached fields of every GPU that was ever watched: a lost one's last Xid is among them.
    pub fn read_cache(&self) -> Result<Values> {
        let (Some(watches), Some((_, fast))) = (&self.watches, self.fast_fields) else {
            return Ok(Values::default());
        };
        let gpus: Vec<Entity> =
            watches.members.iter().filter(|entity| entity.group == abi::GROUP_GPU).copied().collect();
        let fields = [fast, &[Field::Xid, Field::InforomValid]].concat();
        Ok(Values::new(&fields, self.engine.latest(&gpus, &fields, Origin::Cache)?))
    }

    /// The SXid of each switch's last fatal error, which its health watch keeps.
    pub fn read_switch_errors(&self) -> Result<Vec<Sample>> {
        self.read(&self.usable(abi::GROUP_SWITCH), &[Field::SwitchFatalError], Origin::Cache)
    }

    /// Gives no samples if the engine refuses the call.
    pub fn read(&self, entities: &[Entity], fields: &[Field], origin: Origin) -> Result<Vec<Sample>> {
        optional(self.engine.latest(entities, fields, origin)).map(Option::unwrap_or_default)
    }

    pub fn xids_since(&self, since_us: i64) -> Result<Vec<Sample>> {
        let (Some(watches), Some(field)) = (&self.watches, self.xid_field) else {
            return Ok(Vec::new());
        };
        optional(self.engine.xids_since(watches.gpus, field, since_us)).map(Option::unwrap_or_default)
    }

    /// None if DCGM withholds them, as it does when its NVSwitch module is not loaded.
    pub fn link_states(&self) -> Result<Option<LinkStates>> {
        optional(self.engine.link_states())
    }

    pub fn check_health(&mut self) -> Result<Checked> {
        let Some(watches) = &self.watches else { return Ok(Checked::default()) };
        let usable = [self.usable(abi::GROUP_GPU), self.usable(abi::GROUP_SWITCH)].concat();
        let health = self.engine.check_health(watches.all)?;
        let mut checked = Checked { incidents: health.incidents, complete: BTreeSet::new() };
        if health.complete {
            checked.complete.extend(usable);
            return Ok(checked);
        }
        // One GPU's dead links, or its failing rule, must not hide the others.
        for entity in usable {
            let Some(group) = optional(self.single(entity))? else { continue };
            let health = self.engine.check_health(group)?;
            checked.complete.extend(health.complete.then_some(entity));
            let unseen: Vec<Incident> =
                health.incidents.into_iter().filter(|new| !checked.incidents.contains(new)).collect();
            checked.incidents.extend(unseen);
        }
        Ok(checked)
    }

    fn single(&mut self, entity: Entity) -> Result<Group> {
        if let Some(group) = self.watches.as_ref().and_then(|watches| watches.singles.get(&entity)) {
            return Ok(*group);
        }
        let group = self.engine.create_group(&unique_name())?;
        let watched = self.engine.add_to_group(group, entity);
        if let Err(error) = watched.and_then(|()| self.engine.watch_health(group)) {
            // The engine has only 64 groups for all its clients.
            optional(self.engine.destroy_group(group))?;
            return Err(error);
        }
        self.watches.iter_mut().for_each(|watches| _ = watches.singles.insert(entity, group));
        Ok(group)
    }
}

/// For calls that we can do without: only a broken connection is an error.
fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.breaks_connection() => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

/// Names are shared by all of an engine's clients, and process ids repeat between containers.
fn unique_name() -> String {
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("chipmedic-{}-{nanos:x}", std::process::id())
}
