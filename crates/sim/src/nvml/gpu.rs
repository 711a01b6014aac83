//! One GPU or MIG device, as a call finds it.

use std::sync::Arc;

use super::{Failure, Outcome, library};
use crate::{
    nvidia::{contexts, procfs::job_pids},
    state::{
        LinkState, Micros, State,
        nvidia::{
            Architecture, Device, Effect, FieldId, Kind, Reading, fields,
            job::Work,
            mig::{ComputeInstance, GpuInstance},
        },
    },
};

pub type Handle = usize;

/// The handle of a GPU, or of its MIG device at `place`.
pub fn handle(slot: usize, place: Option<u32>) -> Handle {
    (slot + 1) * Gpu::HANDLES + place.map_or(0, |place| place as usize + 1)
}

pub struct Gpu {
    pub state: Arc<State>,
    pub slot: usize,
    /// Set for a MIG device.
    pub place: Option<u32>,
    now: Micros,
}

impl Gpu {
    /// How many handles each GPU has, for itself and its instances.
    pub const HANDLES: usize = 0x100;

    /// The GPU, for a call that the driver answers from its own memory.
    pub fn cached(function: &str, handle: Handle) -> Outcome<Self> {
        Self::reach(function, handle, |_| false)
    }

    /// The GPU, for a call that needs its firmware, and so can hang or demand a reset.
    pub fn live(function: &str, handle: Handle) -> Outcome<Self> {
        let gpu = Self::reach(function, handle, |effect| effect == Effect::Hangs)?;
        let failure = gpu.device().effects(gpu.now).find_map(|effect| match effect {
            Effect::NeedsReset => Some(Failure::ResetRequired),
            Effect::Down => Some(Failure::Unknown),
            _ => None,
        });
        failure.map_or(Ok(gpu), Err)
    }

    fn reach(function: &str, handle: Handle, blocks: impl Fn(Effect) -> bool) -> Outcome<Self> {
        let slot = (handle / Self::HANDLES).checked_sub(1).ok_or(Failure::InvalidArgument)?;
        let state = library::reach(function, |state| {
            state.devices.get(slot).is_some_and(|gpu| gpu.effects(state.clock.now()).any(&blocks))
        })?;
        if !library::slots(&state)?.contains(&slot) {
            return Err(Failure::InvalidArgument);
        }
        let place = u32::try_from(handle % Self::HANDLES).ok().and_then(|it| it.checked_sub(1));
        let gpu = Self { now: state.clock.now(), state, slot, place };
        if place.is_some() && gpu.mig_device().is_err() {
            return Err(Failure::InvalidArgument);
        }
        if gpu.device().answers(gpu.now) { Ok(gpu) } else { Err(Failure::GpuIsLost) }
    }

    pub fn device(&self) -> &Device {
        &self.state.devices[self.slot]
    }

    pub fn mig_device(&self) -> Outcome<(&GpuInstance, &ComputeInstance)> {
        self.place.and_then(|place| self.device().driver.mig_device(place)).ok_or(Failure::NotSupported)
    }

    pub fn uuid(&self) -> String {
        self.place.map_or_else(|| self.device().identity.uuid.clone(), |place| self.device().mig_uuid(place))
    }

    /// A GPU's index since NVML was opened, or a MIG device's on its GPU.
    pub fn index(&self) -> Outcome<u32> {
        let index = match self.place {
            Some(place) => self.device().driver.mig_devices().position(|it| it.place == place),
            None => library::slots(&self.state)?.iter().position(|slot| *slot == self.slot),
        };
        index.and_then(|index| index.try_into().ok()).ok_or(Failure::Unknown)
    }

    pub fn memory_mib(&self) -> u64 {
        self.mig_device().map_or(self.device().memory_mib(), |(instance, _)| instance.profile().memory_mib)
    }

    /// NVML's number for Quadro, or for NVIDIA.
    pub fn brand(&self) -> u32 {
        if self.device().identity.kind == Kind::Gpu(Architecture::Volta) { 1 } else { 14 }
    }

    pub fn architecture(&self) -> u32 {
        match self.device().identity.kind {
            Kind::Gpu(Architecture::Volta) => 5,
            Kind::Gpu(Architecture::Ampere) => 7,
            Kind::Gpu(Architecture::Hopper) => 9,
            Kind::NvSwitch => u32::MAX,
        }
    }

    pub fn read<T: TryFrom<i64>>(&self, field: FieldId) -> Outcome<T> {
        match self.device().reading(field, self.now) {
            Reading::Number(number) => number.try_into().map_err(|_| Failure::Unknown),
            Reading::Blank => Err(Failure::Unknown),
            Reading::Unsupported => Err(Failure::NotSupported),
        }
    }

    pub fn work(&self) -> Work {
        self.device().job.work(self.device().defect, self.now)
    }

    /// Reads a field by its NVML id. A per-link counter has all its errors on link 0.
    pub fn field(&self, id: u32, scope: u32) -> Outcome<u64> {
        // NVLink 4 has a counter for each link, where earlier generations have totals.
        let has_totals = self.device().identity.kind != Kind::Gpu(Architecture::Hopper);
        self.read(match id {
            1 => return Ok(1),
            3 => fields::VOLATILE_SBE,
            4 => fields::VOLATILE_DBE,
            5 => fields::LIFETIME_SBE,
            6 => fields::LIFETIME_DBE,
            29 => fields::RETIRED_FOR_SBE,
            30 => fields::RETIRED_FOR_DBE,
            31 => fields::RETIREMENT_PENDING,
            38 if has_totals => fields::NVLINK_FLIT_CRC,
            45 if has_totals => fields::NVLINK_DATA_CRC,
            52 if has_totals => fields::NVLINK_REPLAYS,
            59 if has_totals => fields::NVLINK_RECOVERIES,
            74 => fields::POWER_VIOLATION,
            75 => fields::THERMAL_VIOLATION,
            83 => fields::ENERGY,
            91 if !self.device().links.is_empty() => return Ok(self.device().links.len() as u64),
            94 => fields::PCIE_REPLAYS,
            138 | 139 if scope == u32::MAX => return Ok(self.device().job.link_kib(self.now)),
            142 => fields::REMAPPED_CORRECTABLE,
            143 => fields::REMAPPED_UNCORRECTABLE,
            144 => fields::REMAP_PENDING,
            145 => fields::REMAP_FAILED,
            161..=163 if has_totals => return Err(Failure::NotSupported),
            161..=163 if scope > 0 => return self.is_link_up(scope).map(|_| 0),
            161 => fields::NVLINK_REPLAYS,
            162 => fields::NVLINK_RECOVERIES,
            163 => {
                let kinds = [fields::NVLINK_FLIT_CRC, fields::NVLINK_DATA_CRC, fields::NVLINK_DATA_LINK_CRC];
                return kinds.into_iter().try_fold(0, |sum: u64, it| Ok(sum.saturating_add(self.read(it)?)));
            }
            165 => return self.is_link_up(scope).map(Into::into),
            215 => fields::NVLINK5_RECOVERIES,
            220 => fields::NVLINK5_EFFECTIVE_BER,
            222 => fields::NVLINK5_SYMBOL_BER,
            230 => fields::RECOVERY_ACTION,
            _ => return Err(Failure::NotSupported),
        })
    }

    pub fn is_link_up(&self, link: u32) -> Outcome<bool> {
        let states = self.state.link_states(self.device(), self.now);
        Ok(*states.get(link as usize).ok_or(Failure::InvalidArgument)? == LinkState::Up)
    }

    /// The process ids. As for an unprivileged caller, a GPU's list leaves out those on its MIG instances.
    pub fn processes(&self) -> Vec<u32> {
        let count = self.mig_device().map_or(self.device().processes, |(_, compute)| compute.processes);
        let node = library::node().ok().filter(|_| self.place.is_none());
        let with_contexts = node.into_iter().flat_map(|node| contexts::pids(&node, self.device()));
        job_pids(self.slot, self.place, count).chain(with_contexts).collect()
    }
}
