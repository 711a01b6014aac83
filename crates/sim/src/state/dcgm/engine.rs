//! What one engine remembers: its clients, their groups and watches, and the Xids it has seen.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    entity::{ConnectionId, Entity, FieldGroupId, GroupId},
    sampling::{Purpose, Schedule, Watch},
    status::{Failure, Outcome},
    version::Version,
};
use crate::state::{
    Micros,
    nvidia::{Device, FieldId, fields::XID},
};

const MAX_GROUPS: usize = 64;
const MAX_FIELD_GROUPS: usize = 64;

/// What becomes of a client's groups and field watches when its connection closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDisconnect {
    Freed,
    Kept,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub owner: ConnectionId,
    pub name: String,
    pub entities: Vec<Entity>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldGroup {
    pub owner: ConnectionId,
    pub name: String,
    pub fields: Vec<FieldId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct XidSample {
    pub gpu: u32,
    pub time: Micros,
    pub xid: u32,
}

/// The path by which an Xid reaches DCGM or NVML.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum XidRoute {
    /// As an event from the driver
    Cache,
    /// From DCGM's own reader of the kernel log, which health checks never hear of
    KernelLog,
    /// As an event from the driver to the clients of NVML, and not to DCGM
    Nvml,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Engine {
    /// The device slot behind each GPU id.
    pub gpu_slots: Vec<usize>,
    pub connections: BTreeMap<ConnectionId, OnDisconnect>,
    pub watches: Vec<Watch>,
    /// Oldest first.
    pub xid_samples: Vec<XidSample>,
    /// The GPU id and Xid of each error that health checks keep reporting until the engine restarts.
    pub latched_xids: BTreeSet<(u32, u32)>,
    pub sampling_stopped_at: Option<Micros>,
    groups: BTreeMap<GroupId, Group>,
    field_groups: BTreeMap<FieldGroupId, FieldGroup>,
    ids_given: usize,
}

impl Engine {
    /// Numbers the GPUs that answer now from 0, whatever their ids were before.
    pub fn start(devices: &[Device], now: Micros) -> Self {
        let mut engine = Self::default();
        engine.adopt_gpus(devices, now);
        engine
    }

    pub fn unknown_gpus(&self, devices: &[Device], now: Micros) -> Vec<usize> {
        let working = devices.iter().enumerate().filter(|(_, it)| it.is_gpu() && it.answers(now));
        working.map(|(slot, _)| slot).filter(|slot| !self.gpu_slots.contains(slot)).collect()
    }

    /// GPUs that turn up after the start get the next free ids.
    pub fn adopt_gpus(&mut self, devices: &[Device], now: Micros) {
        self.gpu_slots.extend(self.unknown_gpus(devices, now));
    }

    pub fn close(&mut self, connection: ConnectionId) {
        if self.connections.remove(&connection) == Some(OnDisconnect::Freed) {
            self.groups.retain(|_, group| group.owner != connection);
            self.field_groups.retain(|_, group| group.owner != connection);
            let left: Vec<Watch> = self.watches.extract_if(.., |watch| watch.owner == connection).collect();
            // Health watches outlive their client. Identical ones of departed clients are stored only once.
            for watch in left.into_iter().filter(|watch| matches!(watch.purpose, Purpose::Health { .. })) {
                let is_twin =
                    |it: &Watch| it.samples_like(&watch) && !self.connections.contains_key(&it.owner);
                if !self.watches.iter().any(is_twin) {
                    self.watches.push(watch);
                }
            }
        }
    }

    pub fn group(&self, id: GroupId) -> Outcome<&Group> {
        self.groups.get(&id).ok_or(Failure::NotConfigured)
    }

    pub fn create_group(&mut self, group: Group) -> Outcome<GroupId> {
        if self.groups.len() >= MAX_GROUPS {
            return Err(Failure::MaxLimit);
        }
        let id = self.new_id();
        self.groups.insert(id, group);
        Ok(id)
    }

    pub fn add_to_group(&mut self, id: GroupId, entity: Entity, version: Version) -> Outcome {
        let entities = &mut self.groups.get_mut(&id).ok_or(Failure::NotConfigured)?.entities;
        if entities.contains(&entity) {
            return Err(Failure::BadParameter);
        }
        if entities.len() >= version.max_group_entities() {
            return Err(Failure::MaxLimit);
        }
        entities.push(entity);
        Ok(())
    }

    /// The group's watches stay, because they belong to the connection.
    pub fn destroy_group(&mut self, id: GroupId) -> Outcome {
        self.groups.remove(&id).map(drop).ok_or(Failure::NotConfigured)
    }

    pub fn field_group(&self, id: FieldGroupId) -> Outcome<&FieldGroup> {
        self.field_groups.get(&id).ok_or(Failure::NoData)
    }

    pub fn create_field_group(&mut self, group: FieldGroup) -> Outcome<FieldGroupId> {
        if self.field_groups.len() >= MAX_FIELD_GROUPS {
            return Err(Failure::MaxLimit);
        }
        if self.field_groups.values().any(|other| other.name == group.name) {
            return Err(Failure::DuplicateKey);
        }
        let id = self.new_id();
        self.field_groups.insert(id, group);
        Ok(id)
    }

    pub fn destroy_field_group(&mut self, id: FieldGroupId) -> Outcome {
        self.field_groups.remove(&id).map(drop).ok_or(Failure::NoData)
    }

    /// Replaces the watches that match `is_old` with `new`.
    pub fn replace_watches(&mut self, is_old: impl Fn(&Watch) -> bool, new: Vec<Watch>) {
        let old: Vec<Watch> = self.watches.extract_if(.., |watch| is_old(watch)).collect();
        for mut watch in new {
            // Asking again for the same thing neither samples early nor drops the history.
            if let Some(same) = old.iter().find(|old| old.samples_like(&watch)) {
                watch.since = same.since;
            }
            self.watches.push(watch);
        }
    }

    /// The watch mask that was last set on a group.
    pub fn health_systems(&self, group: GroupId) -> u32 {
        let systems = self.watches.iter().find_map(|watch| match watch.purpose {
            Purpose::Health { systems } if watch.group == group => Some(systems),
            _ => None,
        });
        systems.unwrap_or(0)
    }

    pub fn schedule(&self, entity: Entity, field: FieldId) -> Outcome<Schedule<'_>> {
        Schedule::of(&self.watches, entity, field).ok_or(Failure::NotWatched)
    }

    pub fn take_xid(&mut self, slot: usize, xid: u32, time: Micros, via: XidRoute, version: Version) {
        if via == XidRoute::KernelLog && version.stops_sampling_after(xid) {
            self.sampling_stopped_at.get_or_insert(time);
        }
        let Some((gpu, _)) = (0..).zip(&self.gpu_slots).find(|(_, it)| **it == slot) else {
            return;
        };
        let (keep, serves_health) = match (self.schedule(Entity::gpu(gpu), XID), via) {
            (Ok(schedule), _) => (schedule.keep(), schedule.serves_health()),
            (Err(_), XidRoute::KernelLog) => (Micros::MAX, false),
            // The driver sends no event that nobody is watching for.
            (Err(_), XidRoute::Cache | XidRoute::Nvml) => return,
        };
        let kept_from = time.saturating_sub(keep);
        if via == XidRoute::Cache && serves_health {
            self.latched_xids.insert((gpu, xid));
        }
        self.xid_samples.retain(|old| old.gpu != gpu || old.time >= kept_from);
        self.xid_samples.push(XidSample { gpu, time, xid });
    }

    fn new_id(&mut self) -> usize {
        // 0 and 1 belong to the built-in groups.
        self.ids_given += 1;
        self.ids_given + 1
    }
}
