//! Parses Xids: `NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=python, text`

use chipmedic_core::{Code, DeviceKind, Slice};

use super::{
    Line, nvlink,
    syntax::{numbered, report},
};
use crate::device;

const NVLINK_ERROR: u32 = 74;
const CONTAINED_ERROR: u32 = 94;
const RECOVERY_ACTION: u32 = 154;
/// A process's name starts some kernel messages, and its 15 bytes can hold `NVRM: Xid (7:0 `, but not the
/// address as the driver spells it.
const ADDRESS_LENGTH_MIN: usize = "0000:07:00".len();

pub(super) fn parse(message: &str) -> Option<Line> {
    let (place, rest) = message.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
    // Under MIG the instance follows the address, as in `GPU-I:01 GPU-CI:00`.
    let address = place
        .strip_prefix("PCI:")
        .unwrap_or(place)
        .split(' ')
        .next()
        .filter(|it| it.trim().len() >= ADDRESS_LENGTH_MIN)?;
    let gpu = device::at(DeviceKind::Accelerator, address.parse().ok()?);
    let (number, text) = numbered(rest)?;

    let action = recovery_action(text).filter(|_| number == RECOVERY_ACTION);
    let variant = match number {
        NVLINK_ERROR => nvlink::is_harmless(text).then_some("harmless"),
        CONTAINED_ERROR => reset_after_containment(text),
        RECOVERY_ACTION => match action {
            Some(1) => Some("reset"),
            Some(2) => Some("reboot"),
            Some(3) => Some("drain-p2p"),
            Some(4) => Some("drain-reset"),
            Some(5) => Some("imex"),
            _ => None,
        },
        _ => nvlink::is_fatal(number, drivers_own(text)).then_some("fatal"),
    };
    let mut line = report(gpu, Code::new("xid", number), variant, message);
    line.claim.slice = place.split(' ').find_map(|it| it.strip_prefix("GPU-I:")?.parse().ok()).map(Slice);
    Some(Line { retracts: action == Some(0), ..line })
}

/// The process that an Xid's line names. A name that holds a comma is cut there.
pub fn process_in(message: &str) -> Option<(i32, &str)> {
    let (_, text) = numbered(message.strip_prefix("NVRM: Xid (")?.split_once("): ")?.1)?;
    let (pid, rest) = text.strip_prefix("pid=")?.split_once(", name=")?;
    Some((pid.parse().ok().filter(|pid| *pid > 0)?, rest.split(',').next()?))
}

/// The end of the text, which no process name reaches.
///
/// A name may hold commas, so where it ends cannot be told from the left. But the driver puts a comma
/// after it, and the texts of NVLink 5 hold none.
fn drivers_own(text: &str) -> &str {
    let last = text.rsplit(',').next().unwrap_or_default().trim_start();
    if last.starts_with("name=") { "" } else { last }
}

/// The 4 in `GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)`. Drivers rename the
/// actions, but keep their numbers.
fn recovery_action(text: &str) -> Option<u32> {
    let (_, new) = text.rsplit_once(" to 0x")?;
    u32::from_str_radix(new.split(|c: char| !c.is_ascii_hexdigit()).next()?, 16).ok()
}

/// What the end of `Contained: SM (0x1). RST: No, D-RST: Yes` asks for.
fn reset_after_containment(text: &str) -> Option<&'static str> {
    let (before, after_drain) = text.rsplit_once(", D-RST: ")?;
    if before.ends_with(" RST: Yes") {
        Some("reset")
    } else {
        after_drain.starts_with("Yes").then_some("drain-reset")
    }
}
