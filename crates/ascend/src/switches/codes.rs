//! Switch codes in both spellings, and our grades for them.
//!
//! The levels are those of MindCluster's `SwitchFaultCode.json` at commit 22bb3d98 (Apache-2.0, copyright
//! Huawei Technologies Co., Ltd.).

use std::{fmt, str::FromStr};

use chipmedic_core::{Code, Level};

use super::Site;

pub const FAMILY: &str = "switch";

const NONE: &str = "na";
const PEERS: [&str; 3] = ["cpu", "npu", "L2"];

const BY_LEVEL: [(Level, &str); 4] = [
    (
        Level::Note,
        "00F103B6_155909_NA 00F10509_132332_L2 00F10509_132333_L2 00F1FEF5_155913_CPU 00F1FEF5_155913_L2
         00F1FEF5_155913_NA 00F1FEF5_155913_NPU 00F1FEF5_155914_L2 00F1FEF5_155915_CPU 00F1FEF5_155915_L2
         00F1FEF5_155915_NPU 08520003_NA_L2",
    ),
    (
        Level::Degrade,
        "00F103B6_155908_NA 00F10509_132332_CPU 00F10509_132332_NPU 00F10509_132333_CPU 00F10509_132333_NPU
         00F1FF06_132134_NA 00F1FF06_155910_NA 00F1FF06_155911_NA",
    ),
    (Level::Retry, "00F1FEF5_155914_NPU"),
    (
        Level::Isolate,
        "00F103B0_155649_NA 00F103B0_155904_NA 00F103B0_155907_NA 00F1FEF5_155912_CPU 00F1FEF5_155912_L2
         00F1FEF5_155912_NPU 00F1FEF5_155914_CPU 08520003_NA_CPU 08520003_NA_NPU",
    ),
];

/// Written as MindCluster does: `[0x00f1fef5,155912,npu,na]`. As a [`Code`] that is
/// `switch:00F1FEF5_155912_NPU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchCode {
    kind: u32,
    sub_kind: Option<u32>,
    peer: &'static str,
}

impl SwitchCode {
    pub(super) fn of(site: Site) -> Self {
        let peer = PEERS.get(usize::from(site.peer)).copied().unwrap_or(NONE);
        Self { kind: site.kind, sub_kind: Some(site.sub_kind).filter(|number| *number != u32::MAX), peer }
    }

    fn sub_kind(self) -> String {
        self.sub_kind.map_or_else(|| NONE.to_owned(), |number| number.to_string())
    }
}

impl fmt::Display for SwitchCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:#010x},{},{},{NONE}]", self.kind, self.sub_kind(), self.peer)
    }
}

impl FromStr for SwitchCode {
    type Err = &'static str;

    /// Case and blanks do not matter.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let parse = || {
            let fields: Vec<_> =
                text.strip_prefix('[')?.strip_suffix(']')?.split(',').map(str::trim).collect();
            let [kind, sub_kind, peer, NONE] = fields[..] else { return None };
            Some(Self {
                kind: u32::from_str_radix(kind.strip_prefix("0x")?, 16).ok()?,
                sub_kind: if sub_kind == NONE { None } else { Some(sub_kind.parse().ok()?) },
                peer: PEERS.into_iter().chain([NONE]).find(|name| name.eq_ignore_ascii_case(peer))?,
            })
        };
        parse().ok_or("it is no code such as [0x00f1fef5,155912,npu,na]")
    }
}

impl From<SwitchCode> for Code {
    fn from(code: SwitchCode) -> Self {
        Code::new(FAMILY, format_args!("{:08X}_{}_{}", code.kind, code.sub_kind(), code.peer))
    }
}

/// Not a code of the library's: it stands for many faults together.
pub fn plane_down() -> Code {
    Code::new(FAMILY, "L2_PLANE_DOWN")
}

pub fn built_in_levels() -> impl Iterator<Item = (Code, Level)> {
    BY_LEVEL
        .into_iter()
        .flat_map(|(level, names)| names.split_whitespace().map(move |name| (Code::new(FAMILY, name), level)))
}

/// The aspect is the one that withdraws no chip: a job that stays on its chips needs no switch.
pub(crate) fn catalog() -> String {
    let entry = |key: &str, level: Level, meaning: &str| {
        format!(
            "\n[\"{key}\"]\nlevel = \"{level}\"\nends = \"clears\"\naspect = \"network\"\nmeaning = \"{meaning}\"\n"
        )
    };
    let mut text = entry("switch:*", Level::Note, "A switch code that this catalog does not know");
    text += &entry(plane_down().as_str(), Level::Isolate, "A switch chip is cut off from the super pod");
    text.extend(
        built_in_levels()
            .map(|(code, level)| entry(code.as_str(), level, "A fault of a switch chip or its port")),
    );
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_switch_code_reads_back_in_both_spellings() {
        chipmedic_fuzz::text_mutations(&["[0x00f1fef5,155912,npu,na]", "[0x1, NA, L2, na]"], |text| {
            let Ok(code) = text.parse::<SwitchCode>() else { return };
            assert_eq!(code.to_string().parse(), Ok(code));
            assert_eq!(Code::from(code).as_str().parse().ok(), Some(Code::from(code)));
        });
    }
}
