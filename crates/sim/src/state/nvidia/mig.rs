//! MIG: the profiles of an 80 GB H100 or A100, and the GPU instances and compute instances made from them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most MIG devices that a GPU can have: one for each compute slice.
pub const INSTANCES_MAX: u32 = 7;

pub struct Profile {
    pub name: &'static str,
    /// The `NVML_GPU_INSTANCE_PROFILE_*` number by which a client asks for it.
    pub index: u32,
    pub id: u32,
    pub slices: u32,
    /// How many of the GPU's eight memory slices it takes. Placements are in this unit.
    pub size: u32,
    pub instances_max: u32,
    pub multiprocessors: u32,
    pub memory_mib: u64,
}

const fn profile(name: &'static str, numbers: [u32; 6], memory_mib: u64) -> Profile {
    let [index, id, slices, size, instances_max, multiprocessors] = numbers;
    Profile { name, index, id, slices, size, instances_max, multiprocessors, memory_mib }
}

pub static PROFILES: [Profile; 7] = [
    profile("1g.10gb", [0, 19, 1, 1, 7, 16], 9984),
    profile("1g.10gb+me", [7, 20, 1, 1, 1, 16], 9984),
    profile("1g.20gb", [9, 15, 1, 2, 4, 26], 20096),
    profile("2g.20gb", [1, 14, 2, 2, 3, 32], 20096),
    profile("3g.40gb", [2, 9, 3, 4, 2, 60], 40448),
    profile("4g.40gb", [3, 5, 4, 4, 1, 64], 40448),
    profile("7g.80gb", [4, 0, 7, 8, 1, 132], 81152),
];

/// The slices of each compute profile. A profile's id is its index here.
pub const COMPUTE_SLICES: [u32; 5] = [1, 2, 3, 4, 7];

impl Profile {
    pub fn with_id(id: u32) -> Option<&'static Self> {
        PROFILES.iter().find(|profile| profile.id == id)
    }

    pub fn starts(&self) -> impl Iterator<Item = u32> {
        starts(self.size, self.slices, INSTANCES_MAX)
    }

    /// The slices of a compute profile, if an instance of this profile has it.
    pub fn compute_slices(&self, compute_profile: u32) -> Option<u32> {
        let slices = *COMPUTE_SLICES.get(compute_profile as usize)?;
        (slices == self.slices || slices * 2 <= self.slices + 1).then_some(slices)
    }
}

/// The multiples of `step` at which `slices` fit into `room`.
fn starts(step: u32, slices: u32, room: u32) -> impl Iterator<Item = u32> {
    (0..room).step_by(step as usize).filter(move |start| start + slices <= room)
}

fn overlap(one: &Range<u32>, other: &Range<u32>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The ways in which drivers and boards are known or feared to differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Quirk {
    /// None of these
    None,
    /// A reset or a reboot ends MIG mode
    ModeEnds,
    /// Someone has asked for MIG mode to end, which waits for a reset
    EndPending,
    /// Instances that are made after a reset have new UUIDs
    NewUuids,
    /// NVML makes no compute instance, for lack of resources
    CreateFails,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuInstance {
    profile: u32,
    pub start: u32,
    /// In the order of their starts.
    pub compute: Vec<ComputeInstance>,
}

/// A compute instance, which clients see as a MIG device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ComputeInstance {
    pub id: u32,
    pub profile: u32,
    pub slices: u32,
    /// Its first compute slice, counted across the whole GPU. No other MIG device of the GPU has the same.
    pub place: u32,
    pub processes: u32,
}

impl GpuInstance {
    /// Adds an instance at `start`, or at the first start that is free. `None` means that it has no room.
    pub fn add<'a>(all: &'a mut Vec<Self>, profile: &Profile, start: Option<u32>) -> Option<&'a mut Self> {
        let is_free =
            |start: &u32| !all.iter().any(|it| overlap(&it.memory(), &(*start..start + profile.size)));
        let start = profile.starts().filter(|it| start.is_none_or(|start| start == *it)).find(is_free)?;
        if all.iter().filter(|it| it.profile == profile.id).count() >= profile.instances_max as usize {
            return None;
        }
        let index = all.partition_point(|it| it.start < start);
        all.insert(index, Self { profile: profile.id, start, compute: Vec::new() });
        all.get_mut(index)
    }

    /// Adds a compute instance at `start` within this instance, or at the first free one. Returns its place.
    pub fn add_compute(&mut self, profile: u32, start: Option<u32>) -> Option<u32> {
        let slices = self.profile().compute_slices(profile)?;
        let taken = || self.compute.iter().map(|it| it.place..it.place + it.slices);
        let place = starts(slices.next_power_of_two(), slices, self.profile().slices)
            .filter(|it| start.is_none_or(|start| start == *it))
            .map(|start| self.start + start)
            .find(|place| !taken().any(|it| overlap(&it, &(*place..place + slices))))?;
        let id = (0..INSTANCES_MAX).find(|id| self.compute.iter().all(|it| it.id != *id))?;
        let index = self.compute.partition_point(|it| it.place < place);
        self.compute.insert(index, ComputeInstance { id, profile, slices, place, processes: 0 });
        Some(place)
    }

    pub fn profile(&self) -> &'static Profile {
        Profile::with_id(self.profile).unwrap_or(&PROFILES[0])
    }

    /// The driver numbers the GPU's halves 1 and 2, its quarters 3 to 6, and its eighths from 7.
    pub fn id(&self) -> u32 {
        let size = self.profile().size;
        8 / size - 1 + self.start / size
    }

    fn memory(&self) -> Range<u32> {
        self.start..self.start + self.profile().size
    }
}
