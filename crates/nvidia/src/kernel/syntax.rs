//! The prefixes and numbers that the driver's messages share, and the report that each becomes.

use chipmedic_agent::sources::kernel_log::Line;
use chipmedic_core::{Claim, Code, DeviceInfo, Variant};

pub const GPU_PREFIX: &str = "NVRM: ";
pub const SWITCH_PREFIX: &str = "nvidia-nvswitch";

pub fn report(device: DeviceInfo, code: Code, variant: Option<&str>, message: &str) -> Line {
    let claim = Claim { variant: variant.map(Variant::new), ..Claim::new(code, message) };
    Line { device, claim, retracts: false }
}

/// Splits `79, more` into the number and what follows.
pub fn numbered(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_once(',').unwrap_or((text, ""));
    Some((decimal(digits)?, rest.trim_start()))
}

pub fn hex(word: &str) -> Option<u32> {
    u32::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// Unlike `parse`, this takes no sign.
pub fn decimal(digits: &str) -> Option<u32> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}
