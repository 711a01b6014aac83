//! A device that the driver could not start, or that the kernel gave up after a PCIe error. No Xid says so.

use chipmedic_core::{Code, DeviceIndex, DeviceInfo, DeviceKind};

use super::{
    Line,
    syntax::{GPU_PREFIX, SWITCH_PREFIX, hex, report},
};
use crate::device;

/// The driver's status when the host has run out of memory.
const NO_MEMORY: u32 = 0x51;

pub(super) fn parse(message: &str) -> Option<Line> {
    failed_start(message).or_else(|| unrecovered(message))
}

/// `NVRM: GPU 0000:9c:00.0: RmInitAdapter failed! (0x24:0x72:1447)`: the step, its status, and a line number.
fn failed_start(message: &str) -> Option<Line> {
    let (place, codes) = message.strip_prefix(GPU_PREFIX)?.split_once("RmInitAdapter failed!")?;
    let gpu = match place {
        // Old drivers do not say which GPU it is.
        "" => DeviceInfo { index: None, ..device::numbered(DeviceKind::Accelerator, DeviceIndex(0)) },
        _ => {
            device::at(DeviceKind::Accelerator, place.strip_prefix("GPU ")?.strip_suffix(": ")?.parse().ok()?)
        }
    };
    let variant = (codes.split(':').nth(1).and_then(hex) == Some(NO_MEMORY)).then_some("no-memory");
    Some(report(gpu, Code::new("gpu", "INIT_FAILED"), variant, message))
}

/// `nvidia 0000:31:00.0: AER: can't recover (no error_detected callback)`. The kernel says it of any device,
/// after the name of that device's driver.
fn unrecovered(message: &str) -> Option<Line> {
    let (kind, variant, rest) = match message.split_once(' ')? {
        ("nvidia", rest) => (DeviceKind::Accelerator, None, rest),
        (SWITCH_PREFIX, rest) => (DeviceKind::Switch, Some("switch"), rest),
        _ => return None,
    };
    let (address, text) = rest.split_once(": AER: ")?;
    // Kernels differ in its first letter, and editors in its apostrophe.
    text.find("t recover (no error_detected")?;
    Some(report(device::at(kind, address.parse().ok()?), Code::new("pcie", "UNRECOVERED"), variant, message))
}
