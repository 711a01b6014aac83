//! The names under which faults are reported.

use chipmedic_core::{Code, SourceName};

/// The RoCE link is down. It is the only fault of a chip's network.
pub const LINK_DOWN: u64 = 0x8107_8603;
/// Stands for a health call that says "not ready".
pub const CARD_DROP: u64 = 0x40F8_4E00;
/// Not a fault: the chip's codes must be read again.
pub const RESET_FINISHED: u64 = 0x8C2F_A009;

pub const NAME: &str = "dcmi";

pub fn source() -> SourceName {
    SourceName::new(NAME)
}

/// At least eight hexadecimal digits. Only codes that MindCluster made up have more.
pub fn code(number: u64) -> Code {
    Code::new("ascend", format_args!("{number:08X}"))
}

pub fn dpu_all_down() -> Code {
    Code::new("dpu", "ALL_DOWN")
}

pub fn dpu_one_down() -> Code {
    Code::new("dpu", "ONE_DOWN")
}
