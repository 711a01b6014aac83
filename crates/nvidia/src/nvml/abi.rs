//! NVML's structs and numbers, as `nvml.h` of API version 12 has them.

use bytemuck::Zeroable;

pub const SUCCESS: i32 = 0;
pub const INVALID_ARGUMENT: i32 = 2;
pub const NOT_SUPPORTED: i32 = 3;
pub const NOT_FOUND: i32 = 6;
pub const INSUFFICIENT_SIZE: i32 = 7;
pub const TIMEOUT: i32 = 10;
pub const FUNCTION_NOT_FOUND: i32 = 13;
pub const GPU_IS_LOST: i32 = 15;
pub const RESET_REQUIRED: i32 = 16;
pub const UNKNOWN: i32 = 999;
/// Ours. No answer has it.
const UNANSWERED: i32 = -1;

pub const FIELD_CORRECTED_ERRORS: u32 = 3;
pub const FIELD_DOUBLE_BIT_ERRORS: u32 = 4;
pub const FIELD_RETIREMENT_PENDING: u32 = 31;
pub const FIELD_LINK_COUNT: u32 = 91;
pub const FIELD_REMAP_PENDING: u32 = 144;
pub const FIELD_REMAP_FAILED: u32 = 145;
pub const FIELD_RECOVERY_ACTION: u32 = 230;

pub const EVENT_DOUBLE_BIT: u64 = 0x2;
pub const EVENT_XID: u64 = 0x8;
pub const EVENT_RECOVERY_ACTION: u64 = 0x8000;

pub const ARCHITECTURE_AMPERE: u32 = 7;
pub const NO_INSTANCE: u32 = u32::MAX;
pub const TEXT_SIZE: usize = 96;
pub const MARGIN_V1: u32 = 1 << 24 | 8;

/// Opaque pointers, which we only hand back.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
pub struct Device(usize);

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Zeroable)]
pub struct EventSet(usize);

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct PciInfo {
    legacy_bus_id: [u8; 16],
    numbers: [u32; 5],
    pub bus_id: [u8; 32],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct FieldValue {
    field: u32,
    scope: u32,
    timestamp: i64,
    latency_us: i64,
    kind: i32,
    status: i32,
    value: u64,
}

impl FieldValue {
    /// With a status that no success has, in case the library leaves it alone.
    pub fn asking(field: u32) -> Self {
        Self { field, status: UNANSWERED, ..Self::zeroed() }
    }

    /// With ECC off, some drivers leave its fields untouched.
    pub fn status(&self) -> i32 {
        let is_of_ecc = (FIELD_CORRECTED_ERRORS..=FIELD_RETIREMENT_PENDING).contains(&self.field);
        match (self.timestamp, self.latency_us, self.kind, self.status) {
            (0, 0, 0, SUCCESS | UNANSWERED) if is_of_ecc => NOT_SUPPORTED,
            _ => self.status,
        }
    }

    /// The value is a union, and its unused bytes may hold anything.
    pub fn number(&self) -> Option<i64> {
        let [a, b, c, d, ..] = self.value.to_ne_bytes();
        match self.kind {
            // Some drivers give these no type.
            0 if matches!(self.field, FIELD_CORRECTED_ERRORS | FIELD_DOUBLE_BIT_ERRORS) => {
                self.value.try_into().ok()
            }
            1 => Some(u32::from_ne_bytes([a, b, c, d])).filter(|it| *it != u32::MAX).map(Into::into),
            2..=4 => self.value.try_into().ok(),
            5 => Some(i32::from_ne_bytes([a, b, c, d]).into()),
            6 => Some(u16::from_ne_bytes([a, b]).into()),
            _ => None,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Margin {
    pub version: u32,
    pub celsius: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Process {
    pub pid: u32,
    memory: u64,
    instances: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Event {
    pub device: Device,
    pub kind: u64,
    pub data: u64,
    pub gpu_instance: u32,
    compute_instance: u32,
}

const _: () = {
    assert!(size_of::<PciInfo>() == 68);
    assert!(size_of::<FieldValue>() == 40);
    assert!(size_of::<Margin>() == 8);
    assert!(size_of::<Process>() == 24);
    assert!(size_of::<Event>() == 32);
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ecc_counter_without_a_type_is_a_whole_number() {
        let untyped =
            |field| FieldValue { timestamp: 1, status: SUCCESS, value: 2, ..FieldValue::asking(field) };
        assert_eq!(untyped(FIELD_DOUBLE_BIT_ERRORS).number(), Some(2));
        assert_eq!(untyped(FIELD_DOUBLE_BIT_ERRORS).status(), SUCCESS);
        assert_eq!(untyped(FIELD_RECOVERY_ACTION).number(), None);
    }

    #[test]
    fn an_ecc_field_that_is_left_untouched_is_unsupported_and_not_zero() {
        let untouched = |field, status| FieldValue { status, ..FieldValue::asking(field) }.status();
        for field in [FIELD_CORRECTED_ERRORS, FIELD_DOUBLE_BIT_ERRORS, FIELD_RETIREMENT_PENDING] {
            assert_eq!(FieldValue::asking(field).status(), NOT_SUPPORTED);
            assert_eq!(untouched(field, SUCCESS), NOT_SUPPORTED);
            assert_eq!(untouched(field, GPU_IS_LOST), GPU_IS_LOST);
        }
        assert_eq!(untouched(FIELD_REMAP_FAILED, UNANSWERED), UNANSWERED);
    }
}
