//! Opens the library, starts it afresh while chips are missing, and subscribes once.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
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
const SUBSCRIBE_TRIES_MAX: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subscription {
    Untried,
    Refused {
        tries: u8,
    },
    /// It stands, or never will.
    Settled,
}

pub struct Connection {
    path: Option<PathBuf>,
    linked: Option<SymbolTable>,
    library: Option<Rc<Library>>,
    subscription: Subscription,
    started_at: Duration,
    misses_chips: bool,
}

impl Connection {
    pub fn new(path: Option<PathBuf>, linked: Option<SymbolTable>) -> Self {
        let subscription = Subscription::Untried;
        Self { path, linked, library: None, subscription, started_at: Duration::ZERO, misses_chips: false }
    }

    pub fn current(&self) -> Option<Rc<Library>> {
        self.library.clone()
    }

    pub fn set_misses_chips(&mut self, misses_chips: bool) {
        self.misses_chips = misses_chips;
    }

    pub fn ready(&mut self, now: Duration, tell: Tell) -> Result<Rc<Library>, BlindCause> {
        let restart = self.misses_chips && now >= self.started_at + RESTART_INTERVAL;
        if let Some(library) = self.current().filter(|_| !restart) {
            return Ok(library);
        }
        announce(tell, "dcmi_init");
        self.started_at = now;
        if let Some(library) = self.current().filter(|_| self.subscription != Subscription::Untried) {
            // If this mattered, the calls that follow fail too.
            library.init().ok();
            return Ok(library);
        }
        // Closed first, or the loader would hand back the same copy.
        self.library = None;
        let library = Rc::new(open(self.path.as_deref(), self.linked).map_err(BlindCause::Unreachable)?);
        self.library = Some(library.clone());
        Ok(library)
    }

    /// Without a subscription, faults are still found by each reconcile.
    pub fn subscribe(&mut self, library: &Library, tell: Tell) {
        let tries = match self.subscription {
            Subscription::Untried => 1,
            Subscription::Refused { tries } => tries + 1,
            Subscription::Settled => return,
        };
        announce(tell, "dcmi_subscribe_fault_event");
        self.subscription = match library.subscribe() {
            Err(Error::Status(..)) if tries < SUBSCRIBE_TRIES_MAX => Subscription::Refused { tries },
            _ => Subscription::Settled,
        };
    }
}

pub fn open(path: Option<&Path>, linked: Option<SymbolTable>) -> Result<Library, String> {
    match (linked, path) {
        (Some(table), _) => Library::start(&table),
        (None, Some(path)) => Library::open(path),
        (None, None) => Library::open(&locate::find(locate::FILE)?),
    }
}
