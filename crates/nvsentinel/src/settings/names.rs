//! Upstream's names for fault codes.

use chipmedic_core::{Catalog, Code};

use super::file::excerpt;

const DCGM_PREFIX: &str = "DCGM_FR_";
const GPU_PREFIX: &str = "GPU_";

/// DCGM's codes up to this one are reported by name, and later ones by number.
const NAMED_NUMBER_MAX: u32 = 132;

/// The field monitors: upstream's name, and ours in the family `gpu`.
const FIELD_NAMES: [(&str, &str); 2] =
    [("GPU_TEMP_HW_SLOWDOWN_VIOLATION", "THERMAL_MARGIN"), ("GPU_HW_POWER_BRAKE_VIOLATION", "POWER_BRAKE")];

/// Codes that DCGM has named twice: the second name, and the first, which upstream reports.
const ALIASES: [(&str, &str); 3] = [
    ("DCGM_FR_CLOCKS_EVENT_THERMAL", "CLOCK_THROTTLE_THERMAL"),
    ("DCGM_FR_CLOCKS_EVENT_POWER", "CLOCK_THROTTLE_POWER"),
    ("DCGM_FR_CLOCKS_EVENT_VIOLATION", "THROTTLING_VIOLATION"),
];

/// In DCGM's list, and so in tables made from it, though they are no faults.
const PLACEHOLDERS: [&str; 2] = ["dcgm:OK", "dcgm:ERROR_SENTINEL"];

/// The code for `DCGM_FR_X`, `GPU_X` or a DCGM number, in any letter case, known to us or not.
pub fn code(name: &str) -> Option<Code> {
    let name = name.trim().to_ascii_uppercase();
    if let Some((_, ours)) = FIELD_NAMES.iter().find(|(theirs, _)| *theirs == name) {
        return Some(Code::new("gpu", ours));
    }
    if let Some((_, first)) = ALIASES.iter().find(|(second, _)| *second == name) {
        return Some(Code::new("dcgm", first));
    }
    if let Some(number) = number(name.strip_prefix(DCGM_PREFIX).unwrap_or(&name)) {
        return Some(Code::new("dcgm", number));
    }
    let (family, rest) = match name.strip_prefix(DCGM_PREFIX) {
        Some(rest) => ("dcgm", rest),
        None => ("gpu", name.strip_prefix(GPU_PREFIX)?),
    };
    format!("{family}:{rest}").parse().ok()
}

/// The name in health events. A family that upstream lacks reads `FAMILY_NAME`, such as `XID_79`.
pub fn name(code: &Code) -> String {
    let field = FIELD_NAMES.iter().find(|(_, ours)| *ours == code.name());
    match (code.family(), field) {
        ("gpu", Some((theirs, _))) => (*theirs).to_owned(),
        ("dcgm", _) => format!("{DCGM_PREFIX}{}", code.name()),
        (family, _) => format!("{}_{}", family.to_ascii_uppercase(), code.name()),
    }
}

/// Whether the text is meant as a code, even if it is too mangled to be one.
pub(super) fn is_code_like(text: &str) -> bool {
    let text = text.to_ascii_uppercase();
    text.starts_with(DCGM_PREFIX) || text.starts_with(GPU_PREFIX) || number(&text).is_some()
}

pub(super) fn is_alias(name: &str) -> bool {
    ALIASES.iter().any(|(second, _)| second.eq_ignore_ascii_case(name))
}

/// Why a name in a file may not do what its writer meant.
pub(super) fn warning(name: &str, catalog: &Catalog) -> Option<String> {
    let shown = excerpt(name);
    let Some(code) = code(name) else {
        return Some(format!(
            "{shown} is not a code name and is skipped; write one such as DCGM_FR_NVLINK_DOWN"
        ));
    };
    match number(code.name()).filter(|_| code.family() == "dcgm") {
        Some(number) => (number <= NAMED_NUMBER_MAX).then(|| {
            format!("{shown} matches nothing, as code {number} has a name; write its DCGM_FR_ name")
        }),
        None if catalog.knows(&code) || PLACEHOLDERS.contains(&code.as_str()) => None,
        None => Some(format!("unknown code name {shown}; check its spelling, unless it is new")),
    }
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
