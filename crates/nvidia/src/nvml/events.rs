//! The driver's events: Xids, and others that trigger a poll at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chipmedic_core::{Claim, Code, Cursor, DeviceInfo, Occurrence, Slice};

use super::{
    abi::{self, Device, Event, EventSet},
    library::Library,
};

/// Corrected errors can come by the thousand, so they are only counted.
const KINDS: u64 = abi::EVENT_XID | abi::EVENT_DOUBLE_BIT | abi::EVENT_RECOVERY_ACTION;
/// A flood must not keep the GPUs from being read.
const BATCH_MAX: usize = 256;

#[derive(Default)]
pub struct Events {
    set: Option<EventSet>,
    listened: BTreeMap<Device, DeviceInfo>,
    /// GPUs whose registration once invalidated the event set. Each is tried on a spare set first.
    suspects: BTreeSet<Device>,
    unread: Vec<(DeviceInfo, Event)>,
}

impl Events {
    /// Registers a GPU. It must have just answered, since a hang here would block the whole probe.
    pub fn listen(&mut self, library: &Library, gpu: Device, info: &DeviceInfo) {
        self.set = self.set.or_else(|| library.create_event_set().ok());
        let Some(set) = self.set else { return };
        let is_registered = self.listened.contains_key(&gpu) || self.register(library, gpu, set);
        self.listened.extend(is_registered.then(|| (gpu, info.clone())));
    }

    fn register(&mut self, library: &Library, gpu: Device, set: EventSet) -> bool {
        let passes_trial = |trial: EventSet| {
            let outcome = library.register(gpu, KINDS, trial);
            library.free_event_set(trial);
            outcome.is_ok()
        };
        if self.suspects.contains(&gpu) && !library.create_event_set().is_ok_and(passes_trial) {
            return false;
        }
        match library.register(gpu, KINDS, set) {
            // The set's state is undefined after this, so the next poll makes another.
            Err(error) if error.status == abi::UNKNOWN => {
                self.suspects.insert(gpu);
                self.close(library);
                false
            }
            outcome => outcome.map_or_else(|error| error.is_unsupported(), |()| true),
        }
    }

    /// Returns whether an event came. A set that fails, as with a lost GPU in it, is closed and made anew.
    pub fn wait(&mut self, library: &Library, timeout: Duration) -> bool {
        let Some(set) = self.set else { return false };
        match library.wait(set, timeout.as_millis().try_into().unwrap_or(u32::MAX)) {
            Ok(Some(event)) => {
                self.unread.extend(self.listened.get(&event.device).map(|info| (info.clone(), event)));
                return true;
            }
            Ok(None) => {}
            Err(_) => self.close(library),
        }
        false
    }

    /// The Xids that have come. None if no event of any kind has.
    pub fn take(&mut self, library: &Library, uptime: Duration) -> Option<Vec<Occurrence>> {
        (0..BATCH_MAX).all(|_| self.wait(library, Duration::ZERO));
        let events = Some(std::mem::take(&mut self.unread)).filter(|events| !events.is_empty())?;
        let xids = events.into_iter().filter(|(_, event)| event.kind == abi::EVENT_XID && event.data != 0);
        Some(xids.map(|(device, event)| occurrence(device, &event, uptime)).collect())
    }

    pub fn close(&mut self, library: &Library) {
        self.set.take().inspect(|set| library.free_event_set(*set));
        self.listened.clear();
    }
}

fn occurrence(device: DeviceInfo, event: &Event, uptime: Duration) -> Occurrence {
    let (gpu, slice) = (
        device.index.map_or(0, |index| index.0),
        Some(event.gpu_instance).filter(|it| *it != abi::NO_INSTANCE),
    );
    let place = slice.map_or(format!("GPU {gpu}"), |instance| format!("instance {instance} of GPU {gpu}"));
    let claim =
        Claim::new(Code::new("xid", event.data), format!("NVML reported Xid {} for {place}", event.data));
    let cursor = Cursor(uptime.as_micros().try_into().unwrap_or(u64::MAX));
    Occurrence { device, claim: Claim { slice: slice.map(Slice), ..claim }, age: Duration::ZERO, cursor }
}

#[cfg(test)]
mod tests {
    use std::{ffi::c_void, sync::Mutex};

    use chipmedic_core::{DeviceIndex, DeviceKind};

    use super::*;

    /// Each set's GPUs. None once it is spoilt or freed.
    static SETS: Mutex<Vec<Option<Vec<usize>>>> = Mutex::new(Vec::new());
    static REFUSED: Mutex<usize> = Mutex::new(1);

    extern "C" fn by_index(index: u32, gpu: &mut usize) -> i32 {
        *gpu = index as usize;
        0
    }

    extern "C" fn kinds(_: usize, kinds: &mut u64) -> i32 {
        *kinds = KINDS;
        0
    }

    extern "C" fn create(set: &mut usize) -> i32 {
        let mut sets = SETS.lock().unwrap();
        *set = sets.len();
        sets.push(Some(Vec::new()));
        0
    }

    extern "C" fn register(gpu: usize, _: u64, set: usize) -> i32 {
        if gpu == *REFUSED.lock().unwrap() {
            free(set);
            return 999;
        }
        SETS.lock().unwrap()[set].iter_mut().for_each(|gpus| gpus.push(gpu));
        0
    }

    extern "C" fn free(set: usize) -> i32 {
        SETS.lock().unwrap()[set] = None;
        0
    }

    fn find(name: &str) -> Option<*const c_void> {
        Some(match name {
            "nvmlDeviceGetHandleByIndex_v2" => by_index as *const c_void,
            "nvmlDeviceGetSupportedEventTypes" => kinds as *const c_void,
            "nvmlEventSetCreate" => create as *const c_void,
            "nvmlDeviceRegisterEvents" => register as *const c_void,
            "nvmlEventSetFree" => free as *const c_void,
            _ => return None,
        })
    }

    #[test]
    fn an_event_may_name_its_mig_instance() {
        let slice = |gpu_instance| {
            let mut event: Event = bytemuck::Zeroable::zeroed();
            event.gpu_instance = gpu_instance;
            let gpu = crate::device::numbered(DeviceKind::Accelerator, DeviceIndex(3));
            occurrence(gpu, &event, Duration::ZERO).claim.slice
        };
        assert_eq!([2, abi::NO_INSTANCE].map(slice), [Some(Slice(2)), None]);
    }

    #[test]
    fn a_gpu_that_spoils_the_event_set_costs_the_others_no_events() {
        let (library, mut events) = (Library::load(None, Some(find)).unwrap(), Events::default());
        let mut look = || {
            for index in 0..3 {
                let info = crate::device::numbered(DeviceKind::Accelerator, DeviceIndex(index));
                events.listen(&library, library.by_index(index).unwrap(), &info);
            }
            SETS.lock().unwrap().iter().flatten().cloned().collect::<Vec<_>>()
        };
        look();
        assert_eq!(look(), [[2, 0]]);
        assert_eq!(look(), [[2, 0]]);
        *REFUSED.lock().unwrap() = usize::MAX;
        assert_eq!(look(), [[2, 0, 1]]);
    }
}
