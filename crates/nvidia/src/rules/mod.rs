//! The rules that judge both DCGM's fields and NVML's queries, so that the two give the same verdict.
//! They record what they find in an [`Assessment`]. This folder uses no other.

mod counter;
pub mod links;
mod restarts;
mod value;
pub mod vocabulary;

use std::fmt::Display;

use chipmedic_core::{Check, Claim, Code, DeviceId, Finding, Persistence, Subject, Variant, Verdict};

use self::vocabulary::{self as words, dcgm};
pub use self::{
    counter::{Counter, SPAN_MIN, WINDOW},
    restarts::Restarts,
    value::Value,
};
use crate::hardware::Wiring;

const POWER_CAP_BIT: i64 = 0x4;
const HARDWARE_THERMAL_BIT: i64 = 0x40;
const POWER_BRAKE_BIT: i64 = 0x80;
/// Corrected errors a minute. Healthy memory has a few a day; this many slow the driver down.
pub const CORRECTED_ERRORS_MAX: i64 = 2000;

/// The recovery actions that DCGM has codes for.
const RECOVERY_ACTIONS: [(i64, &str, &str); 4] = [
    (1, "GPU_RECOVERY_RESET", "a GPU reset"),
    (2, "GPU_RECOVERY_REBOOT", "a reboot of the node"),
    (3, "GPU_RECOVERY_DRAIN_P2P", "an end to peer-to-peer traffic"),
    (4, "GPU_RECOVERY_DRAIN_RESET", "a drain and a GPU reset"),
];
const RECOVER_IMEX_DOMAIN: i64 = 5;

/// Whether this recovery action is a reset or a reboot. The driver names only its heaviest need, so any
/// other action shows that it needs neither.
pub fn asks_for_repair(action: i64) -> bool {
    matches!(action, 1 | 2 | 4)
}

/// Whether the recovery action lets a GPU count as repaired.
pub fn is_clean_action(action: Value) -> bool {
    action != Value::Missing && !matches!(action, Value::Number(1..=4))
}

/// Some boards never report their power, and fail the query where they should call it unsupported.
pub fn has_lost_power_reading(power: Value, wiring: &Wiring) -> Option<bool> {
    (power != Value::Unsupported).then_some(power == Value::Missing && wiring.reports_power)
}

pub struct Vitals<'a> {
    pub thermal_margin: Value,
    pub clock_reasons: Value,
    pub corrected_errors: Value,
    pub corrected_history: Option<&'a Counter>,
}

/// The verdict and the findings of one poll for one GPU.
pub struct Assessment {
    id: DeviceId,
    /// The GPU's number in messages.
    number: u32,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The GPU needs a fabric, but was started too recently to be blamed for having none.
    pub is_registering: bool,
}

impl Assessment {
    pub fn new(id: &DeviceId, number: u32) -> Self {
        Self {
            id: id.clone(),
            number,
            verdict: Verdict::default(),
            findings: Vec::new(),
            is_registering: false,
        }
    }

    /// Records whether a condition holds, or with None that its data is missing. `what` follows the GPU's name.
    pub fn judge(&mut self, check: Check, code: Code, holds: Option<bool>, what: impl Display) {
        let Some(holds) = holds else {
            self.verdict.unjudged.insert(code);
            return;
        };
        self.verdict.checks.insert(check.clone());
        if holds {
            self.find(check, code, what);
        }
    }

    /// Adds a finding without marking its check as run, so the check's other codes stay as they are.
    fn find(&mut self, check: Check, code: Code, what: impl Display) {
        let claim = Claim::new(code, format!("GPU {} {what}", self.number));
        let subject = Subject::Device(self.id.clone());
        self.findings.push(Finding { subject, check, claim, persistence: Persistence::Condition });
    }

    pub fn finding(&self, code: &Code) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.claim.code == *code)
    }

    /// Files the finding with this code, if there is one, under a variant of its grade.
    pub fn qualify(&mut self, code: &Code, variant: &str) {
        for finding in self.findings.iter_mut().filter(|finding| finding.claim.code == *code) {
            finding.claim.variant = Some(Variant::new(variant));
        }
    }

    pub fn vitals(&mut self, vitals: &Vitals, thermal_margin_min: i64) {
        let (margin, reasons) = (vitals.thermal_margin.number(), vitals.clock_reasons.number());
        let has = |bit: i64| reasons.map(|reasons| reasons & bit != 0);
        let measures = [
            (words::thermal_margin(), margin),
            (words::clock_reasons(), reasons),
            (words::power_capped(), has(POWER_CAP_BIT).map(i64::from)),
            (words::corrected_errors(), vitals.corrected_errors.number()),
        ];
        self.verdict.measures.extend(measures.into_iter().filter_map(|(name, value)| Some((name, value?))));

        let slowed = "is slowed down by its hardware because of heat".to_owned();
        let (is_hot, what) = match (vitals.thermal_margin, has(HARDWARE_THERMAL_BIT)) {
            (Value::Number(margin), _) if margin < thermal_margin_min => {
                (Some(true), format!("has a thermal margin of {margin}°C"))
            }
            // GPUs before Hopper have no margin.
            (_, is_slowed @ Some(true)) | (Value::Unsupported, is_slowed) => (is_slowed, slowed),
            _ => (margin.map(|_| false), slowed),
        };
        self.judge(words::thermal_margin_check(), words::thermal_margin_code(), is_hot, what);

        let what = format!("has its power brake on (clock event reasons {:#x})", reasons.unwrap_or(0));
        self.judge(words::power_brake_check(), words::power_brake_code(), has(POWER_BRAKE_BIT), what);

        let count = vitals.corrected_history.and_then(Counter::per_minute).unwrap_or(0);
        if count >= CORRECTED_ERRORS_MAX {
            let what = format_args!("corrected {count} memory errors in a minute");
            self.find(words::memory_check(), dcgm("VOLATILE_SBE_DETECTED"), what);
        } else if !vitals.corrected_history.is_some_and(Counter::is_rate_known) {
            self.verdict.unjudged.insert(dcgm("VOLATILE_SBE_DETECTED"));
        }
    }

    pub fn pending_remap(&mut self, is_pending: Option<bool>) {
        let what = "has a memory row that waits for a reset to be remapped";
        self.judge(words::memory_check(), dcgm("PENDING_ROW_REMAP"), is_pending, what);
    }

    pub fn sram_threshold(&mut self, flag: Value) {
        let what = "has exceeded NVIDIA's threshold of uncorrectable SRAM errors";
        self.judge(words::memory_check(), dcgm("SRAM_THRESHOLD"), flag.flag(), what);
    }

    /// `action` is unsupported only where the GPU has never given one.
    pub fn recovery_action(&mut self, action: Value) {
        let asked = if action == Value::Unsupported { Some(0) } else { action.number() };
        for (number, name, what) in RECOVERY_ACTIONS {
            // If the driver now asks for another repair, that does not show that this one was done.
            let holds = asked.filter(|it| *it == number || !asks_for_repair(*it)).map(|it| it == number);
            self.judge(
                words::driver_check(),
                dcgm(name),
                holds,
                format_args!("needs {what}, says the driver"),
            );
        }
        let what = match asked {
            Some(RECOVER_IMEX_DOMAIN) => "needs its IMEX domain recovered, says the driver".to_owned(),
            other => format!("has the unknown recovery action {}", other.unwrap_or(0)),
        };
        let is_other = asked.map(|action| action >= RECOVER_IMEX_DOMAIN);
        self.judge(words::driver_check(), words::other_recovery_code(), is_other, what);
        self.verdict.needs_no_repair = action == Value::Number(0);
    }
}
