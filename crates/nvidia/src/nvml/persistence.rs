//! The GPUs whose persistence mode we have switched off, on disk until it is on again.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use chipmedic_core::BootId;
use serde::{Deserialize, Serialize};

use super::session::{Reply, Request};
use crate::hardware::Gpu;

pub struct Suspensions {
    path: PathBuf,
    boot: BootId,
}

/// The content of `persistence.json`.
#[derive(Serialize, Deserialize)]
struct Record {
    boot: BootId,
    gpus: Vec<Gpu>,
}

/// Replaces a file with JSON. It is whole and on disk when this returns.
pub(super) fn write_durably(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(content)?)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl Suspensions {
    pub fn new(state_dir: &Path, boot: BootId) -> Self {
        Self { path: state_dir.join("persistence.json"), boot }
    }

    pub fn are_pending(&self) -> bool {
        self.path.exists()
    }

    /// A boot sets the mode afresh, so what was noted before it is void.
    fn read(&self) -> io::Result<Vec<Gpu>> {
        let record: Record = match fs::read(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        Ok(if record.boot == self.boot { record.gpus } else { Vec::new() })
    }

    fn write(&self, gpus: Vec<Gpu>) -> io::Result<()> {
        if gpus.is_empty() {
            return if self.are_pending() { fs::remove_file(&self.path) } else { Ok(()) };
        }
        write_durably(&self.path, &Record { boot: self.boot.clone(), gpus })
    }

    fn explain(&self, cause: &io::Error) -> String {
        format!("cannot use {}: {cause}", self.path.display())
    }

    /// Records the GPU on disk. Call this before its mode is switched off.
    pub(super) fn note(&self, gpu: &Gpu) -> Result<(), String> {
        let mut gpus = self.read().map_err(|cause| self.explain(&cause))?;
        gpus.retain(|other| other.id != gpu.id);
        gpus.push(gpu.clone());
        self.write(gpus).map_err(|cause| self.explain(&cause))
    }

    /// Switches the mode on again. GPUs on which that fails stay recorded.
    pub fn restore(&self, ask: &dyn Fn(&Gpu, Request) -> Reply) -> Result<(), String> {
        let (mut gpus, mut outcome) = (self.read().map_err(|cause| self.explain(&cause))?, Ok(()));
        gpus.retain(|gpu| {
            let cause = match ask(gpu, Request::SetPersistence(true)) {
                Reply::Yes => return false,
                Reply::Failed(cause) => cause,
                _ => "the driver does not have it".to_owned(),
            };
            outcome = Err(format!("cannot switch persistence mode on again for {}: {cause}", gpu.id));
            true
        });
        self.write(gpus).map_err(|cause| self.explain(&cause)).and(outcome)
    }
}
