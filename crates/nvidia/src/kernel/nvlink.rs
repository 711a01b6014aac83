//! Which NVLink errors need a reset, by the registers in their lines.

use std::ops::RangeInclusive;

use super::syntax::hex;

/// The bits of Xid 74's first and fifth registers that NVIDIA's catalog says to ignore.
const HARMLESS_BITS: [u32; 5] = [1 << 0 | 1 << 23 | 1 << 30, 0, 0, 0, 1 << 20 | 1 << 23 | 1 << 26 | 1 << 29];

/// The Xids of NVLink 5.
const XIDS: RangeInclusive<u32> = 144..=150;

/// A row of NVIDIA's table for these Xids.
struct Case {
    xid: u32,
    /// How the unit's name starts.
    unit: &'static str,
    /// The unit's code: the low 10 bits of the info word before driver 575, and the low 7 from then on.
    /// A code may name one more bit, which must then be set.
    old_code: u32,
    new_codes: &'static [u32],
    /// Bits 25 to 20 of the info word.
    causes: &'static [u32],
    /// Empty for any status.
    statuses: &'static [u32],
}

const LINK_DOWN_CAUSES: &[u32] = &[0, 1, 2, 4, 10, 15, 16, 17, 18, 21, 22, 32, 33, 34, 35, 36, 37, 42, 43];

/// NVIDIA prescribes a reset for these, whatever severity their lines give.
const RESET_CASES: &[Case] = &[
    case(144, "SAW_MVB", 0x021, &[0x01], &[0x2, 0x10]),
    case(145, "RLW_REMAP", 0x082, &[0x04], &[0x40, 0x80]),
    case(145, "RLW_RSPCOL", 0x0a2, &[0x05], &[0x2]),
    case(145, "RLW_RXPIPE", 0x4c2, &[0x86], &[0x1, 0x2, 0x4]),
    case(145, "RLW_SRC_TRACK", 0x0e2, &[0x07], &[0x1, 0x10, 0x20]),
    case(145, "RLW_TAGSTATE", 0x102, &[0x08], &[0x2, 0x2_0000, 0x10_0000]),
    case(146, "TLW_CTRL", 0x123, &[0x09], &[0x4]),
    case(146, "TLW_RX", 0x143, &[0x0a, 0x0b], &[0x4]),
    case(146, "TLW_TX", 0x163, &[0x0c, 0x0d], &[0x4]),
    case(149, "NETIR", 0x006, &[0x18], &[]),
    Case { causes: LINK_DOWN_CAUSES, ..case(149, "NETIR_LINK", 0x1c6, &[0x11], &[]) },
    case(149, "NETIR_MFDE", 0x246, &[0x14], &[0x1, 0x4, 0x5, 0x7]),
    case(150, "MSE", 0, &[0], &[0, 0xffff_ffff]),
];

/// NVIDIA's catalog says to ignore these, though their lines say `Fatal`.
const IGNORED_CASE: Case = Case { causes: &[0x26, 0x28], ..case(149, "NETIR_LINK", 0x1c6, &[0x11], &[]) };

const fn case(
    xid: u32,
    unit: &'static str,
    old_code: u32,
    new_codes: &'static [u32],
    statuses: &'static [u32],
) -> Case {
    Case { xid, unit, old_code, new_codes, causes: &[0], statuses }
}

impl Case {
    /// The line does not give the driver's version, so either code will do if the unit's name agrees.
    fn covers(&self, xid: u32, unit: &str, info: u32, status: Option<u32>) -> bool {
        // Plain `NETIR` starts the names of units whose errors are harmless.
        let is_unit = match self.unit {
            "NETIR" => unit.split('/').all(|name| matches!(name, "NETIR" | "NETIR_INT")),
            start => unit.starts_with(start),
        };
        let is_code = |code: u32, mask: u32| info & (mask | code) == code;
        xid == self.xid
            && is_unit
            && (is_code(self.old_code, 0x3ff) || self.new_codes.iter().any(|code| is_code(*code, 0x7f)))
            && self.causes.contains(&(info >> 20 & 0x3f))
            && (self.statuses.is_empty() || status.is_some_and(|s| self.statuses.contains(&s)))
    }
}

/// `RLW_REMAP Nonfatal XC0 i0 Link 03 (0x<info> 0x<status> …)`
pub(super) fn is_fatal(xid: u32, text: &str) -> bool {
    if !XIDS.contains(&xid) {
        return false;
    }
    let (head, registers) = text.split_once('(').unwrap_or((text, ""));
    let words: Vec<&str> = head.split_whitespace().collect();
    let [unit, .., severity, containment, _, "Link", _] = words[..] else { return false };
    if !containment.starts_with("XC") {
        return false;
    }
    let mut registers = registers.split([' ', ')']).filter(|word| !word.is_empty()).map(hex);
    let (info, status) = (registers.next().flatten(), registers.next().flatten());
    let is_covered = |case: &Case| info.is_some_and(|info| case.covers(xid, unit, info, status));
    (severity == "Fatal" && !is_covered(&IGNORED_CASE)) || RESET_CASES.iter().any(is_covered)
}

/// Xid 74's `NVLink: fatal error detected on link 6(0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)`. A line that is cut
/// off, or has no bit set, does not show that the error is harmless.
pub(super) fn is_harmless(text: &str) -> bool {
    let registers = || {
        let (_, link) = text.rsplit_once("NVLink: fatal error detected on link ")?;
        let (list, _) = link.split_once('(')?.1.split_once(')')?;
        list.split(',').map(|word| hex(word.trim())).collect::<Option<Vec<u32>>>()
    };
    let harmless = HARMLESS_BITS.into_iter().chain(std::iter::repeat(0));
    registers().is_some_and(|registers| {
        registers.iter().any(|bits| *bits != 0)
            && registers.iter().zip(harmless).all(|(bits, harmless)| bits & !harmless == 0)
    })
}
