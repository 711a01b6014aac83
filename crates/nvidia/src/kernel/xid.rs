//! `NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=python, text`

use chipmedic_core::{Code, DeviceKind};

use super::{Line, numbered, nvlink};
use crate::device;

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

    let detail = drivers_own(text);
    let action = recovery_action(detail).filter(|_| number == RECOVERY_ACTION);
    let variant = match action {
        Some("GPU Reset Required" | "Drain and Reset") => Some("reset"),
        Some("Node Reboot Required") => Some("reboot"),
        Some("Drain P2P") => Some("drain-p2p"),
        _ => nvlink::is_fatal(number, detail).then_some("fatal"),
    };
    let line = Line::new(gpu, Code::new("xid", number), variant, message);
    Some(Line { retracts: action == Some("None"), ..line })
}

/// The end of the text, which no process name reaches.
///
/// A name may hold commas, so where it ends cannot be told from the left. But the driver puts a comma
/// after it, and the texts that we read hold none.
fn drivers_own(text: &str) -> &str {
    let last = text.rsplit(',').next().unwrap_or_default().trim_start();
    if last.starts_with("name=") { "" } else { last }
}

/// The new action in `GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)`.
fn recovery_action(text: &str) -> Option<&str> {
    let (_, new) = text.strip_prefix("GPU recovery action changed from ")?.split_once(") to ")?;
    Some(new.split_once('(')?.1.split_once(')')?.0)
}
