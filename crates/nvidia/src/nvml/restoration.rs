//! The MIG layouts that our resets destroy. Each is on disk from before the reset until the GPU has it again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use chipmedic_agent::{Clock, files, repair::locks};
use chipmedic_core::{BootId, DeviceId};
use serde::{Deserialize, Serialize};

use super::{
    persistence::write_durably,
    session::{Reply, Request},
};
use crate::{hardware::Gpu, layout::Layout};

/// A GPU that has just been reset may answer queries before it takes changes.
const PATIENCE: Duration = Duration::from_secs(20);
const UNFINISHED: &str = "the agent has not finished making them";

type Ask<'a> = &'a dyn Fn(&Gpu, Request) -> Reply;

#[derive(Clone)]
pub struct Restorations {
    state_dir: PathBuf,
    boot: BootId,
    clock: Clock,
}

/// The content of a GPU's file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Restoration {
    boot: BootId,
    /// None if it is only known that the GPU had instances.
    wanted: Option<Layout>,
    /// How many of its steps have been seen done since the reset.
    done: usize,
    /// The uptime at the first attempt.
    began: Option<Duration>,
    /// Someone else has changed the layout, so we no longer do.
    is_contested: bool,
    /// Why it is not back.
    cause: String,
}

impl Restoration {
    fn new(boot: &BootId, wanted: Option<Layout>) -> Self {
        let cause = if wanted.is_some() { UNFINISHED } else { "NVML did not say which they were" };
        Self { boot: boot.clone(), wanted, done: 0, began: None, is_contested: false, cause: cause.into() }
    }

    /// What follows the GPU's name in its fault.
    pub fn complaint(&self) -> String {
        let wanted = self.wanted.as_ref().map_or_else(|| "the MIG instances".to_owned(), Layout::to_string);
        format!("lacks {wanted} that it had before its reset: {}", self.cause)
    }

    /// Takes in the GPU's present layout, and returns whether that ends the restoration.
    fn is_ended_by(&mut self, found: &Layout) -> bool {
        let Some(wanted) = &self.wanted else { return found.has_instances() };
        if self.is_contested || !wanted.begins_with(found) || found.0.len() < self.done {
            self.is_contested = true;
            self.cause =
                format!("someone else has changed the layout, which the agent leaves alone ({found})");
        }
        self.done = found.0.len();
        found.contains(wanted)
    }
}

impl Restorations {
    pub fn new(state_dir: &Path, boot: BootId, clock: Clock) -> Self {
        Self { state_dir: state_dir.to_owned(), boot, clock }
    }

    fn path(&self, id: &DeviceId) -> PathBuf {
        locks::path(&self.state_dir, id).with_extension("mig")
    }

    /// A boot destroys the instances of every GPU, and whatever makes them then does so for this one too.
    /// So a file from an earlier boot is void. One that cannot be read keeps the GPU out.
    pub fn get(&self, id: &DeviceId) -> Option<Restoration> {
        let path = self.path(id);
        let parsed = match files::bytes(&path, 1) {
            Err(cause) if cause.is_absence() => return None,
            Err(cause) => Err(cause.to_string()),
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|cause| cause.to_string()),
        };
        let restoration = parsed.unwrap_or_else(|cause| Restoration {
            cause: format!("cannot read {}: {cause}", path.display()),
            ..Restoration::new(&self.boot, None)
        });
        if restoration.boot != self.boot {
            let _ = self.forget(id);
            return None;
        }
        Some(restoration)
    }

    fn put(&self, id: &DeviceId, restoration: &Restoration) -> Result<(), String> {
        if self.get(id).as_ref() == Some(restoration) {
            return Ok(());
        }
        let path = self.path(id);
        write_durably(&path, restoration).map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }

    pub fn forget(&self, id: &DeviceId) -> Result<(), String> {
        let path = self.path(id);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(format!("cannot delete {}: {cause}", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Records the GPU's layout on disk. Call this before each reset.
    pub(super) fn note(&self, gpu: &Gpu, ask: Ask) -> Result<(), String> {
        if gpu.mig.is_on_demand {
            return self.forget(&gpu.id);
        }
        let earlier = self.get(&gpu.id);
        let found = match ask(gpu, Request::MigLayout) {
            Reply::MigLayout(found) => Some(found),
            // The probe may not have read the layout since the earlier reset.
            _ if earlier.as_ref().is_some_and(|it| !it.is_contested) => None,
            _ if gpu.instances.is_none() => Some(Layout::default()),
            _ => gpu.mig.layout.clone(),
        };
        // What an earlier reset has left must not replace what the GPU had before that.
        let wanted = match (earlier.map(|it| it.wanted), found) {
            (Some(Some(wanted)), Some(found)) if wanted.begins_with(&found) => Some(wanted),
            (Some(None), Some(found)) if !found.has_instances() => None,
            (earlier, found) => found.or(earlier.flatten()),
        };
        match wanted {
            Some(layout) if layout.is_off() => self.forget(&gpu.id),
            wanted => self.put(&gpu.id, &Restoration::new(&self.boot, wanted)),
        }
    }

    /// Makes what is missing. A failure is recorded in the GPU's file, so an error is only about that file.
    pub fn restore(&self, gpu: &Gpu, ask: Ask) -> Result<(), String> {
        let Some(mut restoration) = self.get(&gpu.id) else { return Ok(()) };
        if ask(gpu, Request::Liveness) != Reply::Yes {
            return Ok(());
        }
        // The calls may hang, so the first attempt's time is on disk before them. A full disk does not stop them.
        restoration.began.get_or_insert(self.clock.uptime());
        let take = |restoration: &mut Restoration, request| {
            let _ = self.put(&gpu.id, restoration);
            match ask(gpu, request) {
                Reply::MigLayout(found) => Ok(restoration.is_ended_by(&found)),
                Reply::Failed(cause) => Err(cause),
                _ => Err("the driver has lost the GPU".to_owned()),
            }
        };
        let mut is_ended = take(&mut restoration, Request::MigLayout);
        if is_ended == Ok(false)
            && let Some(wanted) = restoration.wanted.clone().filter(|_| !restoration.is_contested)
        {
            is_ended = take(&mut restoration, Request::ExtendMigLayout(wanted));
        }
        match is_ended {
            Ok(true) => self.forget(&gpu.id),
            Ok(false) => self.put(&gpu.id, &restoration),
            Err(cause) => self.put(&gpu.id, &Restoration { cause, ..restoration }),
        }
    }

    /// Whether the GPU's reset should still wait for its layout. Afterwards a fault keeps the GPU out instead.
    pub(super) fn is_awaited(&self, id: &DeviceId) -> bool {
        let is_recent = |began| self.clock.uptime().saturating_sub(began) < PATIENCE;
        self.get(id)
            .is_some_and(|it| it.wanted.is_some() && !it.is_contested && it.began.is_none_or(is_recent))
    }

    /// Whether a process that began to reset the GPU is still at work.
    pub(super) fn is_being_reset(&self, id: &DeviceId) -> bool {
        locks::is_locked(&self.state_dir, id)
    }
}
