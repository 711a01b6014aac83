//! The driver's events: Xids, and what calls for a look at once.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::{Claim, Code, Cursor, DeviceInfo, Occurrence};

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
    unread: Vec<(DeviceInfo, Event)>,
}

impl Events {
    /// Only for a GPU that has just answered, since this call has no thread of its own.
    pub fn listen(&mut self, library: &Library, gpu: Device, info: &DeviceInfo) {
        self.set = self.set.or_else(|| library.create_event_set().ok());
        let Some(set) = self.set else { return };
        let is_registered = self.listened.contains_key(&gpu)
            || library.register(gpu, KINDS, set).map_or_else(|error| error.is_unsupported(), |()| true);
        self.listened.extend(is_registered.then(|| (gpu, info.clone())));
    }

    /// Returns whether an event came. A set that fails, as with a lost GPU in it, is made anew without that.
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
        let occurrence = |(device, event): (DeviceInfo, Event)| {
            let place = match (device.index.map_or(0, |index| index.0), event.gpu_instance) {
                (gpu, abi::NO_INSTANCE) => format!("GPU {gpu}"),
                (gpu, instance) => format!("instance {instance} of GPU {gpu}"),
            };
            let message = format!("NVML reported Xid {} for {place}", event.data);
            let cursor = Cursor(uptime.as_micros().try_into().unwrap_or(u64::MAX));
            Occurrence {
                device,
                claim: Claim::new(Code::new("xid", event.data), message),
                age: Duration::ZERO,
                cursor,
            }
        };
        let xids = events.into_iter().filter(|(_, event)| event.kind == abi::EVENT_XID && event.data != 0);
        Some(xids.map(occurrence).collect())
    }

    pub fn close(&mut self, library: &Library) {
        self.set.take().inspect(|set| library.free_event_set(*set));
        self.listened.clear();
    }
}
