//! Turns a fault code into its symptoms: a kernel line, an Xid event and a lasting effect.

use super::{codes, kernel_lines};
use crate::{
    error::Error,
    state::{
        dcgm::Version,
        nvidia::{Architecture, Device, Effect, Kind, Reading, fields::*},
    },
};

const POWER_BRAKE_BIT: i64 = 0x80;
const FABRIC_FAILED: i64 = 4;
const ROUTE_UNHEALTHY: i64 = 0x10;
const MARGIN_PAST_SLOWDOWN_C: i64 = -10;

const KNOWN_FORMS: &str = "use xid:N, sxid:N, dcgm:NAME, dcgm:NUMBER, gpu:THERMAL_MARGIN, \
                           gpu:POWER_BRAKE, gpu:HANG or device:LOST";

#[derive(Default)]
pub struct Symptoms {
    pub kernel_line: Option<String>,
    /// The event that the driver sends to its listeners.
    pub xid: Option<u32>,
    pub lasting: Option<Effect>,
    /// The board records the fault in its flash, so no reset or reboot ends it.
    pub is_permanent: bool,
}

pub fn symptoms(
    code: &str,
    device: &Device,
    instances: Option<[u32; 2]>,
    dcgm: Version,
) -> Result<Symptoms, Error> {
    let refuse = |reason| Error::UnknownCode { code: code.into(), device: device.name(), reason };
    let lasting = |effect| Ok(Symptoms { lasting: Some(effect), ..Symptoms::default() });
    let upper = code.to_ascii_uppercase();
    let (family, name) = upper.split_once(':').ok_or_else(|| refuse(KNOWN_FORMS))?;
    let number = || name.parse::<u32>().map_err(|_| refuse("a number must follow the colon"));
    match (family, name) {
        ("XID" | "GPU", _) if !device.is_gpu() => Err(refuse("it is not a GPU")),
        ("SXID", _) if device.is_gpu() => Err(refuse("it is not an NVSwitch")),
        ("XID", _) => Ok(xid_symptoms(device, instances, number()?)),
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

fn xid_symptoms(gpu: &Device, instances: Option<[u32; 2]>, xid: u32) -> Symptoms {
    let lasting = match xid {
        48 => Some(reads(VOLATILE_DBE, 1)),
        63 if gpu.identity.kind == Kind::Gpu(Architecture::Volta) => Some(reads(RETIREMENT_PENDING, 1)),
        63 => Some(reads(REMAP_PENDING, 1)),
        64 => Some(reads(REMAP_FAILED, 1)),
        74 | 155 => Some(Effect::LinkDown(0)),
        79 => Some(Effect::Lost),
        // The driver marks the GPU for a reset.
        95 | 140 | 143 => Some(reads(RECOVERY_ACTION, 1)),
        119 | 120 => Some(Effect::NeedsReset),
        _ => None,
    };
    let kernel_line = Some(kernel_lines::xid(&gpu.identity, instances, xid));
    Symptoms { kernel_line, xid: Some(xid), lasting, is_permanent: xid == 64 }
}

fn sxid_symptoms(switch: &Device, sxid: u32) -> Symptoms {
    let field = if kernel_lines::is_fatal_sxid(sxid) { SWITCH_FATAL } else { SWITCH_NON_FATAL };
    Symptoms {
        kernel_line: Some(kernel_lines::sxid(&switch.identity, sxid)),
        lasting: Some(reads(field, sxid.into())),
        ..Symptoms::default()
    }
}

/// The reading that makes one of DCGM's rules report `code`.
fn cause_of(code: u32) -> Option<Effect> {
    Some(match code {
        codes::PCI_REPLAY_RATE => Effect::Counts(PCIE_REPLAYS, 100.0),
        codes::VOLATILE_DBE_DETECTED => reads(VOLATILE_DBE, 1),
        codes::PENDING_PAGE_RETIREMENTS => reads(RETIREMENT_PENDING, 1),
        codes::RETIRED_PAGES_LIMIT => reads(RETIRED_FOR_DBE, 63),
        codes::FIELD_VIOLATION => reads(FABRIC_HEALTH, ROUTE_UNHEALTHY),
        codes::PENDING_ROW_REMAP => reads(REMAP_PENDING, 1),
        codes::SRAM_THRESHOLD => reads(SRAM_THRESHOLD, 1),
        codes::FABRIC_PROBE_STATE => reads(FABRIC_STATE, FABRIC_FAILED),
        codes::UNCORRECTABLE_ROW_REMAP_LIMIT => reads(REMAPPED_UNCORRECTABLE, 512),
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
