//! Our grades for Ascend's codes.

mod levels;

use chipmedic_core::Level;

use crate::{CARD_DROP, LINK_DOWN, code, codes::RESET_FINISHED};

const HBM_PARITY: u64 = 0x80E1_8005;
const UB_PORT_DOWN: u64 = 0x81B1_8603;

const OTHERS: &str = r#"
["ascend:*"]
level = "isolate"
ends = "clears"
clear_after = "1s"
meaning = "A code that this catalog does not know, and that the driver has not called minor"

["ascend:*/minor"]
level = "note"
ends = "clears"
clear_after = "1s"
meaning = "A code that this catalog does not know, and that the driver calls minor"

["dpu:ALL_DOWN"]
level = "isolate"
ends = "clears"
aspect = "dpu"
meaning = "None of the chip's DPUs is up"

["dpu:ONE_DOWN"]
level = "note"
ends = "clears"
aspect = "dpu"
meaning = "One of the chip's DPUs is down, and the other is up"
"#;

/// The catalog in the core's format.
pub fn catalog() -> String {
    let not_twice: Vec<u64> = numbers(levels::NOT_TWICE).collect();
    let mut text = OTHERS.to_owned() + &crate::switches::catalog();
    for (level, list) in levels::BY_LEVEL {
        for number in numbers(list) {
            let (code, meaning) = (code(number), meaning(number, level));
            let particulars = particulars(number, &not_twice).join("\n");
            text += &format!(
                "\n[\"{code}\"]\nlevel = \"{level}\"\nends = \"clears\"\nclear_after = \"1s\"\n\
                 meaning = \"{meaning}\"\n{particulars}\n"
            );
        }
    }
    text
}

fn numbers(list: &str) -> impl Iterator<Item = u64> {
    list.split_whitespace().filter_map(|word| u64::from_str_radix(word, 16).ok())
}

fn particulars(number: u64, not_twice: &[u64]) -> &'static [&'static str] {
    match number {
        LINK_DOWN => &[
            r#"aspect = "network""#,
            r#"lasting = { after = "20s", level = "retire", recover_after = "60s" }"#,
            r#"repeating = { times = 5, within = "24h", level = "isolate", manual = true, release_after = "48h" }"#,
        ],
        // A chip that is still starting says "not ready" too.
        CARD_DROP => &[r#"incident = "off-bus""#, "boot_grace = true"],
        UB_PORT_DOWN => &[r#"lasting = { after = "5s", level = "retire", recover_after = "60s" }"#],
        HBM_PARITY => &[r#"repeating = { times = 3, within = "24h", level = "isolate", manual = true }"#],
        _ if not_twice.contains(&number) => {
            &[r#"repeating = { times = 2, within = "24h", level = "isolate", manual = true }"#]
        }
        _ => &[],
    }
}

fn meaning(number: u64, level: Level) -> &'static str {
    match (number, level) {
        (LINK_DOWN, _) => "The chip's RoCE link is down",
        (CARD_DROP, _) => "The card has dropped off: the driver says that the chip is not ready",
        (RESET_FINISHED, _) => "A reset of the chip has finished",
        (HBM_PARITY, _) => "A parity error on the command and address lines of the chip's memory",
        (UB_PORT_DOWN, _) => "One of the chip's UB ports is down",
        (0x8107_8607, _) => "One of the chip's UBoE ports is down",
        (0x80E0_1801, _) => "An error in the chip's memory that could not be corrected",
        (0x80C9_8009, _) => "A bus error in an AI core",
        (0x80CB_8009, _) => "A bus error in an AI vector core",
        (_, Level::Note) => "The driver reports something that needs no action",
        (_, Level::Degrade) => "The chip works, but is not in full health",
        (_, Level::Retry) => "A chip fault after which a request must be repeated",
        (_, Level::Restart) => "A chip fault after which the job must restart",
        (_, Level::ResetIdle) => "A chip fault that needs a reset once the job has ended",
        (_, Level::Reset | Level::Reboot) => "A chip fault that needs a reset",
        (_, Level::Retire) => "A chip fault that lets the running job finish, and then needs a person",
        (_, Level::Isolate) => "A chip fault that needs a person",
    }
}
