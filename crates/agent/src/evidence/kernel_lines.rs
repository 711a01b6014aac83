//! Picks a device's lines from the kernel's log.

use std::{collections::VecDeque, io, path::PathBuf, time::Duration};

use chipmedic_core::{PciAddress, printable, shortened};
use tokio::{task::spawn_blocking, time::timeout};

use crate::sources::kernel_log;

const READ_FOR: Duration = Duration::from_secs(2);
/// A source may find a fault some time after the kernel told of it.
const LEAD: Duration = Duration::from_secs(300);
const RECORDS_MAX: usize = 2000;
const LINE_BYTES_MAX: usize = 512;

/// The latest records that name one of the devices.
#[derive(Default)]
pub struct Excerpt {
    records: VecDeque<(PciAddress, Duration, String)>,
    /// The time of the log's last record.
    end: Duration,
}

impl Excerpt {
    pub async fn read(log: PathBuf, devices: Vec<PciAddress>) -> Result<Self, String> {
        let name = log.display().to_string();
        let reading = spawn_blocking(move || {
            // Drivers leave out the function.
            let spelt = |it: PciAddress| (it, format!("{:04x}:{:02x}:{:02x}", it.domain, it.bus, it.device));
            let (spellings, mut excerpt) = (Vec::from_iter(devices.into_iter().map(spelt)), Self::default());
            kernel_log::backlog(&log, READ_FOR, |record| {
                excerpt.end = record.time;
                let message = record.message();
                let lower = message.to_ascii_lowercase();
                for (device, _) in
                    spellings.iter().filter(|(_, it)| record.is_kernels() && lower.contains(it))
                {
                    excerpt.records.drain(..excerpt.records.len().saturating_sub(RECORDS_MAX - 1));
                    excerpt.records.push_back((
                        *device,
                        record.time,
                        shortened(&printable(&message), LINE_BYTES_MAX),
                    ));
                }
            })
            .map(|()| excerpt)
        });
        let read = async { timeout(2 * READ_FOR, reading).await.map_err(io::Error::from)?? };
        read.await.map_err(|cause: io::Error| format!("cannot read {name}: {cause}"))
    }

    /// The device's lines from a little before that uptime, as `dmesg` prints them.
    pub fn lines(&self, device: Option<PciAddress>, began: Duration) -> Vec<String> {
        // The log's clock may have fallen behind the uptime.
        let since = began.min(self.end).saturating_sub(LEAD);
        let its = self.records.iter().filter(|(of, time, _)| Some(*of) == device && *time >= since);
        its.map(|(_, time, text)| format!("[{:5}.{:06}] {text}", time.as_secs(), time.subsec_micros()))
            .collect()
    }
}
