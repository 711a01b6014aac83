//! From a fault code to what each source shows.

use super::fields::*;
use super::kernel_lines;
use crate::dcgm::{Version, codes};
use crate::device::{Device, FieldId, Reading};
use crate::error::Error;
use crate::fault::Effect;

const POWER_BRAKE_BIT: i64 = 0x80;
const MARGIN_PAST_SLOWDOWN_C: i64 = -10;

const KNOWN_FORMS: &str = "use xid:N, sxid:N, dcgm:NAME, dcgm:NUMBER, gpu:THERMAL_MARGIN, \
                           gpu:POWER_BRAKE, gpu:HANG or device:LOST";

#[derive(Default)]
pub struct Symptoms {
    pub kernel_line: Option<String>,
    /// The event that the driver sends to its listeners.
    pub xid: Option<u32>,
    pub lasting: Option<Effect>,
}

pub fn symptoms(code: &str, device: &Device, dcgm: Version) -> Result<Symptoms, Error> {
    let refuse = |reason| Error::UnknownCode { code: code.into(), device: device.name(), reason };
    let lasting = |effect| Ok(Symptoms { lasting: Some(effect), ..Symptoms::default() });
    let upper = code.to_ascii_uppercase();
    let (family, name) = upper.split_once(':').ok_or_else(|| refuse(KNOWN_FORMS))?;
    let number = || name.parse::<u32>().map_err(|_| refuse("a number must follow the colon"));
    match (family, name) {
        ("XID" | "GPU", _) if !device.is_gpu() => Err(refuse("it is not a GPU")),
        ("SXID", _) if device.is_gpu() => Err(refuse("it is not an NVSwitch")),
        ("XID", _) => Ok(xid_symptoms(device, number()?)),
        ("SXID", _) => Ok(sxid_symptoms(device, number()?)),
        ("DCGM", _) => {
            let code = codes::parse(name).ok_or_else(|| refuse("DCGM has no such error name"))?;
            let cause = cause_of(code).filter(|cause| would_be_seen(*cause, device, dcgm));
            lasting(cause.unwrap_or(Effect::Incident(code)))
        }
        ("GPU", "THERMAL_MARGIN") if !device.has_field(THERMAL_MARGIN) => {
            Err(refuse("this model reports no thermal margin"))
        }
        ("GPU", "THERMAL_MARGIN") => lasting(reads(THERMAL_MARGIN, MARGIN_PAST_SLOWDOWN_C)),
        ("GPU", "POWER_BRAKE") => lasting(Effect::SetsBits(CLOCK_EVENT_REASONS, POWER_BRAKE_BIT)),
        ("GPU", "HANG") => lasting(Effect::Hangs),
        ("DEVICE", "LOST") => lasting(Effect::Lost),
        _ => Err(refuse(KNOWN_FORMS)),
    }
}

fn xid_symptoms(gpu: &Device, xid: u32) -> Symptoms {
    let lasting = match xid {
        48 => Some(reads(VOLATILE_DBE, 1)),
        79 => Some(Effect::Lost),
        119 | 120 => Some(Effect::NeedsReset),
        _ => None,
    };
    Symptoms { kernel_line: Some(kernel_lines::xid(&gpu.identity, xid)), xid: Some(xid), lasting }
}

fn sxid_symptoms(switch: &Device, sxid: u32) -> Symptoms {
    let field = if kernel_lines::is_fatal_sxid(sxid) { SWITCH_FATAL } else { SWITCH_NON_FATAL };
    Symptoms {
        kernel_line: Some(kernel_lines::sxid(&switch.identity, sxid)),
        xid: None,
        lasting: Some(reads(field, sxid.into())),
    }
}

/// The reading that makes one of DCGM's rules report `code`.
fn cause_of(code: u32) -> Option<Effect> {
    Some(match code {
        codes::PCI_REPLAY_RATE => Effect::Counts(PCIE_REPLAYS, 100.0),
        codes::VOLATILE_DBE_DETECTED => reads(VOLATILE_DBE, 1),
        codes::PENDING_PAGE_RETIREMENTS => reads(RETIREMENT_PENDING, 1),
        codes::CORRUPT_INFOROM => reads(INFOROM_VALID, 0),
        codes::CLOCK_THROTTLE_THERMAL => Effect::Counts(THERMAL_VIOLATION, 1e6),
        codes::POWER_UNREADABLE => Effect::Reads(POWER_USAGE, Reading::Blank),
        codes::CLOCK_THROTTLE_POWER => Effect::Counts(POWER_VIOLATION, 1e6),
        codes::NVLINK_ERROR_THRESHOLD => Effect::Counts(NVLINK_FLIT_CRC, 1.0),
        codes::NVLINK_DOWN => Effect::LinkDown(0),
        codes::NVSWITCH_FATAL_ERROR => reads(SWITCH_FATAL, 1),
        codes::NVSWITCH_NON_FATAL_ERROR => reads(SWITCH_NON_FATAL, 1),
        codes::FAULTY_MEMORY => reads(MEMORY_UNREPAIRABLE, 1),
        codes::NVLINK_CRC_ERROR_THRESHOLD => Effect::Counts(NVLINK_FLIT_CRC, 10_000.0),
        codes::NVLINK_ERROR_CRITICAL => Effect::Counts(NVLINK_REPLAYS, 1.0),
        codes::ROW_REMAP_FAILURE => reads(REMAP_FAILED, 1),
        codes::GPU_RECOVERY_RESET => reads(RECOVERY_ACTION, 1),
        codes::GPU_RECOVERY_REBOOT => reads(RECOVERY_ACTION, 2),
        codes::GPU_RECOVERY_DRAIN_P2P => reads(RECOVERY_ACTION, 3),
        codes::GPU_RECOVERY_DRAIN_RESET => reads(RECOVERY_ACTION, 4),
        _ => return None,
    })
}

fn would_be_seen(cause: Effect, device: &Device, dcgm: Version) -> bool {
    match cause {
        Effect::Reads(field, _) | Effect::SetsBits(field, _) | Effect::Counts(field, _) => {
            device.has_field(field) && dcgm.knows_field(field)
        }
        Effect::LinkDown(link) => link < device.links.len(),
        Effect::Lost | Effect::NeedsReset | Effect::Hangs | Effect::Down | Effect::Incident(_) => true,
    }
}

fn reads(field: FieldId, number: i64) -> Effect {
    Effect::Reads(field, Reading::Number(number))
}
