//! What DCGM's fields and NVML's queries are judged by alike, so that the two give one verdict.

use std::{collections::VecDeque, time::Duration};

use chipmedic_core::{Check, Claim, Code, DeviceId, Finding, Persistence, Subject, Verdict};

use crate::dcgm::vocabulary::{self as words, dcgm};

/// The span over which DCGM's rules, and ours, judge a counter.
pub const WINDOW: Duration = Duration::from_secs(60);
const POWER_CAP_BIT: i64 = 0x4;
const POWER_BRAKE_BIT: i64 = 0x80;
/// Corrected errors a minute. Sound memory has a few a day; this many slow the driver down.
const CORRECTED_ERRORS_MAX: i64 = 2000;

/// By the value of the driver's recovery action, from 1.
pub const RECOVERY_ACTIONS: [(&str, &str); 4] = [
    ("GPU_RECOVERY_RESET", "a GPU reset"),
    ("GPU_RECOVERY_REBOOT", "a reboot of the node"),
    ("GPU_RECOVERY_DRAIN_P2P", "an end to peer-to-peer traffic"),
    ("GPU_RECOVERY_DRAIN_RESET", "a drain and a GPU reset"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    /// This GPU, driver or DCGM will never have it.
    Unsupported,
    /// It should be there, and is not.
    Missing,
}

impl Value {
    pub fn number(self) -> Option<i64> {
        match self {
            Value::Number(number) => Some(number),
            Value::Unsupported | Value::Missing => None,
        }
    }

    pub fn is_set(self) -> bool {
        self.number().is_some_and(|number| number > 0)
    }
}

/// One GPU's count of corrected memory errors, over the last [`WINDOW`].
#[derive(Default)]
pub struct CorrectedErrors(VecDeque<(Duration, i64)>);

impl CorrectedErrors {
    pub fn see(&mut self, now: Duration, count: Value) {
        self.0.extend(count.number().map(|count| (now, count)));
        self.0.retain(|(time, _)| now.saturating_sub(*time) <= WINDOW);
    }

    /// How many there were, and in how long a time.
    pub fn rise(&self) -> Option<(i64, Duration)> {
        let ((since, first), (until, last)) = (self.0.front()?, self.0.back()?);
        Some((last.saturating_sub(*first), until.saturating_sub(*since)))
    }
}

/// Whether enough of the window has been seen to call the rate low.
pub fn is_rate_known(rise: Option<(i64, Duration)>) -> bool {
    rise.is_some_and(|(_, span)| span >= WINDOW / 2)
}

/// Boards for a baseboard are named SXM or HBM, or carry no form at all. The rest take a bridge.
pub fn takes_bridge(model: Option<&str>) -> bool {
    let model = model.unwrap_or_default().to_ascii_uppercase();
    let of_cards = ["PCIE", "NVL", "RTX", "QUADRO", "A30", "A40", "L40", "L40S"];
    model.split([' ', '-']).any(|word| of_cards.contains(&word))
}

pub struct Vitals {
    pub thermal_margin: Value,
    pub clock_reasons: Value,
    pub corrected_errors: Value,
    pub corrected_rise: Option<(i64, Duration)>,
}

/// The GPU that is judged, and its number in messages.
#[derive(Clone, Copy)]
pub struct Patient<'a> {
    pub id: &'a DeviceId,
    pub number: u32,
}

impl Patient<'_> {
    pub fn condition(self, check: Check, code: Code, message: String) -> Finding {
        let subject = Subject::Device(self.id.clone());
        Finding { subject, check, claim: Claim::new(code, message), persistence: Persistence::Condition }
    }

    pub fn vitals(self, vitals: &Vitals, thermal_margin_min: i64, findings: &mut Vec<Finding>) -> Verdict {
        let mut find = |check, code, message| findings.push(self.condition(check, code, message));
        let (mut verdict, id) = (Verdict::default(), self.number);
        let Verdict { checks, measures, .. } = &mut verdict;
        if let Some(margin) = vitals.thermal_margin.number() {
            checks.insert(words::thermal_margin_check());
            measures.insert(words::thermal_margin(), margin);
            if margin < thermal_margin_min {
                let message = format!("GPU {id} has a thermal margin of {margin}°C");
                find(words::thermal_margin_check(), words::thermal_margin_code(), message);
            }
        }
        if let Some(reasons) = vitals.clock_reasons.number() {
            checks.insert(words::power_brake_check());
            measures.insert(words::clock_reasons(), reasons);
            measures.insert(words::power_capped(), i64::from(reasons & POWER_CAP_BIT != 0));
            if reasons & POWER_BRAKE_BIT != 0 {
                let message = format!("GPU {id} has its power brake on (clock event reasons {reasons:#x})");
                find(words::power_brake_check(), words::power_brake_code(), message);
            }
        }
        measures.extend(vitals.corrected_errors.number().map(|count| (words::corrected_errors(), count)));
        if let Some((count @ CORRECTED_ERRORS_MAX.., span)) = vitals.corrected_rise {
            let message = format!("GPU {id} corrected {count} memory errors in {} s", span.as_secs());
            find(words::memory_check(), dcgm("VOLATILE_SBE_DETECTED"), message);
        }
        verdict
    }

    pub fn pending_remap(self, flag: Value) -> Option<Finding> {
        flag.is_set().then(|| {
            let message =
                format!("GPU {} has a memory row that waits for a reset to be remapped", self.number);
            self.condition(words::memory_check(), dcgm("PENDING_ROW_REMAP"), message)
        })
    }

    pub fn recovery_action(self, action: Value) -> Option<Finding> {
        let (_, (name, what)) =
            (1..).zip(RECOVERY_ACTIONS).find(|(value, _)| Some(*value) == action.number())?;
        let message = format!("The driver asks for {what} because of GPU {}", self.number);
        Some(self.condition(words::driver_check(), dcgm(name), message))
    }
}
