//! `liblingqu-dcmi`, the library of an A3's switch chips, behind safe calls.

#![allow(unsafe_code)]

use std::{ffi::c_void, mem::ManuallyDrop, path::PathBuf};

use bytemuck::Zeroable;

use super::{
    Settings, SymbolTable,
    abi::{SwitchEvent, SwitchFilter},
    inbox,
    library::{Error, Find, Result, functions, load, symbol},
    locate,
};
use crate::switches::{Alarm, Site};

const FILE: &str = "liblingqu-dcmi.so";
pub const INIT: &str = "lq_dcmi_init";
pub const LIST: &str = "lq_dcmi_get_fault_info";
pub const SUBSCRIBE: &str = "lq_dcmi_subscribe_fault_event";
pub const FAULTS_MAX: u8 = 128;

functions! {
    init = INIT();
    list = LIST(length: u32, count: *mut u32, list: *mut SwitchEvent);
    subscribe = SUBSCRIBE(filter: SwitchFilter, callback: unsafe extern "C" fn(*const SwitchEvent));
}

impl Settings {
    /// Whether the driver comes with a switch library, trusted or not. It loads nothing.
    pub fn has_switch_library(&self) -> bool {
        self.switch_library_beside_own().is_some() || locate::exists(FILE)
    }

    fn switch_library_beside_own(&self) -> Option<PathBuf> {
        Some(self.library.as_ref()?.with_file_name(FILE)).filter(|path| path.exists())
    }
}

/// It is never unloaded, since it may have started threads.
pub struct Lingqu(Functions);

impl Lingqu {
    pub fn open(settings: &Settings, linked: Option<SymbolTable>) -> Result<Self, String> {
        let path = match (linked, settings.switch_library_beside_own()) {
            (Some(table), _) => return Self::start(&table).map_err(|error| error.to_string()),
            (None, Some(path)) => path,
            (None, None) => locate::find(FILE)?,
        };
        let object = ManuallyDrop::new(load(&path)?);
        Self::start(&|name| symbol(&object, name)).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn start(find: Find) -> Result<Self> {
        let functions = Functions::resolve(find);
        functions.init.ok_or(Error::Missing(INIT))?;
        functions.list.ok_or(Error::Missing(LIST))?;
        // SAFETY: there are no arguments.
        unsafe { functions.init() }.map(|()| Self(functions))
    }

    pub fn faults(&self) -> Result<Vec<Alarm>> {
        let (mut count, mut list) = (0, vec![SwitchEvent::zeroed(); FAULTS_MAX.into()]);
        // SAFETY: the list is as long as the library is told, and both outlive the call.
        unsafe { self.0.list(FAULTS_MAX.into(), &raw mut count, list.as_mut_ptr()) }?;
        let list = list.get(..count as usize).ok_or(Error::Absurd("number of switch faults"))?;
        Ok(list.iter().map(decode).collect())
    }

    /// The events go to [`inbox::OF_SWITCHES`].
    pub fn subscribe(&self) -> Result<()> {
        // SAFETY: the callback is a plain function, which any thread may call at any time.
        unsafe { self.0.subscribe(SwitchFilter::zeroed(), receive) }
    }
}

fn decode(raw: &SwitchEvent) -> Alarm {
    let &SwitchEvent { kind, sub_kind, peer, peer_port, chip, port, severity, assertion, .. } = raw;
    let site = Site { kind, sub_kind, peer, peer_port, chip, port };
    Alarm { site, severity, assertion, raised_at_ms: raw.raised_at_ms.cast_signed() }
}

/// # Safety
/// `event` must be null, or point to an event until this returns.
unsafe extern "C" fn receive(event: *const SwitchEvent) {
    if !event.is_null() {
        // SAFETY: the library passes a whole event, in which any bits are valid.
        inbox::OF_SWITCHES.put(decode(&unsafe { event.read_unaligned() }));
    }
}
