//! Carries out one operation of a recovery: checks who uses a GPU, or resets it.

use std::{collections::BTreeSet, path::Path};

use chipmedic_agent::files::process;
use chipmedic_core::{Boot, Channel, DeviceId, Devices, HolderId, Occupancy, ResetDriver};

use super::{
    ResetCommand, Restorations, Suspensions, check_can_reset,
    openers::{self, Openers},
    session::{Reply, Request},
};
use crate::hardware::{Gpu, Hardware};

pub struct Repairer<'a> {
    /// The probe's latest description of the GPUs.
    pub hardware: Hardware,
    /// What stands for `/`.
    pub root: &'a Path,
    pub command: &'a ResetCommand,
    pub suspensions: Suspensions,
    pub restorations: Restorations,
    /// Sends a request to NVML. During a reset, it must leave no GPU open when it returns.
    pub ask: &'a dyn Fn(&Gpu, Request) -> Reply,
}

impl Repairer<'_> {
    fn gpu(&self, device: &DeviceId) -> Result<&Gpu, String> {
        self.hardware.gpu(device).ok_or_else(|| format!("NVML has never listed {device}"))
    }

    fn group_of(&self, device: &DeviceId) -> Devices {
        self.hardware.reset_groups().into_iter().find(|group| group.contains(device)).unwrap_or_default()
    }

    fn openers(&self, gpu: &Gpu) -> Openers {
        match gpu.minor {
            Some(minor) => openers::scan(self.root, &(minor..=minor)),
            None => Openers { gap: Some("its device file is not known".to_owned()), ..Openers::default() },
        }
    }

    /// Who uses the GPU, ignoring the processes whose PID `counts` rejects.
    fn occupancy_by(&self, device: &DeviceId, counts: &dyn Fn(i32) -> bool) -> Occupancy {
        let gpu = match self.gpu(device) {
            Ok(gpu) => gpu,
            Err(cause) => return Occupancy::Unknown(cause),
        };
        let reply = (self.ask)(gpu, Request::Processes);
        match (&reply, openers::check_pid_namespace(self.root)) {
            (_, Err(cause)) => return Occupancy::Unknown(cause),
            (Reply::Processes(pids), _) => {
                let pids: Vec<i32> =
                    pids.iter().map(|pid| pid.cast_signed()).filter(|pid| counts(*pid)).collect();
                if !pids.is_empty() {
                    return Occupancy::Busy(pids);
                }
            }
            _ => {}
        }
        // Where NVML does not say that nothing runs, as after Xid 119, any opener but a monitor may be a job.
        let Openers { mut clients, gap } = self.openers(gpu);
        clients.retain(|client| counts(client.pid));
        let possible_jobs: Vec<i32> =
            clients.iter().filter(|it| !openers::is_monitor(&it.name)).map(|it| it.pid).collect();
        match (reply, gap) {
            (Reply::Failed(_) | Reply::Unlisted | Reply::Lost, _) if !possible_jobs.is_empty() => {
                Occupancy::Busy(possible_jobs)
            }
            (Reply::Failed(cause), Some(gap)) => Occupancy::Unknown(format!("{cause}, and {gap}")),
            (Reply::Unlisted | Reply::Lost, Some(gap)) => Occupancy::Unknown(gap),
            (Reply::Unlisted | Reply::Lost, None) => Occupancy::Dropped,
            _ if clients.is_empty() => Occupancy::Idle,
            _ => Occupancy::Held(clients),
        }
    }

    /// Returns the UUIDs to reset. Where the mode cannot be read or set, the reset is tried anyway.
    fn suspend_persistence<'b>(
        &self,
        group: &'b Devices,
        culprit: &DeviceId,
    ) -> Result<Vec<&'b str>, String> {
        let mut uuids = Vec::new();
        for id in group {
            let gpu = self.gpu(id)?;
            match (self.ask)(gpu, Request::Persistence) {
                Reply::Unlisted if id != culprit => continue,
                Reply::Yes => {
                    self.suspensions.note(gpu)?;
                    (self.ask)(gpu, Request::SetPersistence(false));
                }
                _ => {}
            }
            uuids.push(id.as_str());
        }
        Ok(uuids)
    }
}

impl ResetDriver for Repairer<'_> {
    fn occupancy(&self, device: &DeviceId) -> Occupancy {
        self.occupancy_by(device, &|_| true)
    }

    fn occupancy_without(&self, device: &DeviceId, leaving: &BTreeSet<HolderId>) -> Occupancy {
        let is_leaving = |uid: &str| leaving.contains(&HolderId::new(uid));
        self.occupancy_by(device, &|pid| process::outlasts(self.root, pid, is_leaving))
    }

    fn objection(&self, culprit: &DeviceId, group: &Devices) -> Option<String> {
        let differs = || "the GPUs that NVLink ties to its reset are no longer those of its group".to_owned();
        (self.gpu(culprit).err())
            .or_else(|| (self.group_of(culprit) != *group).then(differs))
            .or_else(|| check_can_reset(self.root, self.command).err().map(|obstacle| obstacle.to_string()))
    }

    fn reset(&self, culprit: &DeviceId, channel: Channel) -> Result<(), String> {
        if channel == Channel::OutOfBand {
            return Err("a GPU has no out-of-band reset".to_owned());
        }
        let group = self.group_of(culprit);
        // MIG came with Ampere, so such a GPU is reset alone.
        let with_mig =
            Some(self.gpu(culprit)?).filter(|gpu| gpu.wiring.resets_alone || gpu.instances.is_some());
        with_mig.map(|gpu| self.restorations.note(gpu, self.ask)).transpose()?;
        let outcome = self.suspend_persistence(&group, culprit).and_then(|uuids| self.command.run(&uuids));
        // What fails here stays noted, and the agent reports it and tries again.
        let _ = self.suspensions.restore(self.ask);
        let _ = with_mig.map(|gpu| self.restorations.restore(gpu, self.ask));
        outcome
    }

    fn rescan(&self, _: &DeviceId) -> Result<(), String> {
        Err("a GPU is reset only through its driver, so there is nothing to rescan".to_owned())
    }

    fn boot(&self, device: &DeviceId) -> Boot {
        let Some(gpu) = self.gpu(device).ok().filter(|gpu| (self.ask)(gpu, Request::Liveness) == Reply::Yes)
        else {
            return Boot::Pending;
        };
        if self.restorations.is_awaited(device) && !self.restorations.is_being_reset(device) {
            // The agent tries too, and reports a file that cannot be written.
            let _ = self.restorations.restore(gpu, self.ask);
        }
        if self.restorations.is_awaited(device) { Boot::Pending } else { Boot::Ready }
    }
}
