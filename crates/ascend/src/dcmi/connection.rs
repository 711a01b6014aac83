//! Opens the library, starts it afresh while chips are missing, and subscribes once.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chipmedic_core::BlindCause;

use super::{
    Tell, announce,
    library::{Error, Library, SymbolTable},
    locate,
};

/// The library may list only the chips that were up when it was initialised.
const RESTART_INTERVAL: Duration = Duration::from_secs(10);
pub const SUBSCRIBE_TRIES_MAX: u8 = 3;

pub struct Connection {
    path: Option<PathBuf>,
    linked: Option<SymbolTable>,
    pub library: Option<Arc<Library>>,
    subscribe_tries_left: u8,
    started_at: Duration,
    pub misses_chips: bool,
}

impl Connection {
    pub fn new(path: Option<PathBuf>, linked: Option<SymbolTable>) -> Self {
        Self {
            path,
            linked,
            library: None,
            subscribe_tries_left: SUBSCRIBE_TRIES_MAX,
            started_at: Duration::ZERO,
            misses_chips: false,
        }
    }

    pub fn ready(&mut self, now: Duration, tell: Tell) -> Result<Arc<Library>, BlindCause> {
        let restart = self.misses_chips && now >= self.started_at + RESTART_INTERVAL;
        if let Some(library) = self.library.clone().filter(|_| !restart) {
            return Ok(library);
        }
        announce(tell, "dcmi_init");
        self.started_at = now;
        if let Some(library) =
            self.library.clone().filter(|_| self.subscribe_tries_left < SUBSCRIBE_TRIES_MAX)
        {
            // If this mattered, the calls that follow fail too.
            library.init().ok();
            return Ok(library);
        }
        // Closed first, or the loader would hand back the same copy.
        self.library = None;
        let library = Arc::new(open(self.path.as_deref(), self.linked).map_err(BlindCause::Unreachable)?);
        self.library = Some(library.clone());
        Ok(library)
    }

    /// Without a subscription, faults are still found by each reconcile.
    pub fn subscribe(&mut self, library: &Library, tell: Tell) {
        let Some(left) = self.subscribe_tries_left.checked_sub(1) else { return };
        announce(tell, "dcmi_subscribe_fault_event");
        self.subscribe_tries_left =
            if matches!(library.subscribe(), Err(Error::Status(..))) { left } else { 0 };
    }
}

pub fn open(path: Option<&Path>, linked: Option<SymbolTable>) -> Result<Library, String> {
    match (linked, path) {
        (Some(table), _) => Library::start(&table),
        (None, Some(path)) => Library::open(path),
        (None, None) => Library::open(&locate::find(locate::FILE)?),
    }
}
