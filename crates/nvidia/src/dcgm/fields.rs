//! The fields that we read, and their three kinds of value.

use std::collections::{BTreeMap, BTreeSet};

use super::abi::{self, Entity};
pub use crate::rules::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u16)]
pub enum Field {
    MigMode = 67,
    InforomValid = 84,
    ClockReasons = 112,
    ThermalMargin = 153,
    Power = 155,
    Energy = 156,
    FabricState = 170,
    PcieReplays = 202,
    Xid = 230,
    PowerThrottleTime = 240,
    ThermalThrottleTime = 241,
    CorrectedErrors = 310,
    DoubleBitErrors = 311,
    SramThreshold = 346,
    RetirementPending = 392,
    RemapFailed = 395,
    RemapPending = 396,
    LinkFlitErrors = 409,
    LinkDataErrors = 419,
    LinkReplays = 429,
    LinkRecoveries = 439,
    SwitchFatalError = 856,
    SwitchDomain = 866,
    SwitchBus = 867,
    SwitchDevice = 868,
    SwitchFunction = 869,
    Unrepairable = 1507,
    RecoveryAction = 1523,
}

impl Field {
    /// What is sampled for every poll, with the fields of newer releases last.
    pub const FAST: [Field; 18] = [
        Field::ClockReasons,
        Field::Power,
        Field::Energy,
        Field::PcieReplays,
        Field::PowerThrottleTime,
        Field::ThermalThrottleTime,
        Field::CorrectedErrors,
        Field::DoubleBitErrors,
        Field::RetirementPending,
        Field::RemapFailed,
        Field::RemapPending,
        Field::LinkFlitErrors,
        Field::LinkDataErrors,
        Field::LinkReplays,
        Field::LinkRecoveries,
        Field::ThermalMargin,
        Field::Unrepairable,
        Field::RecoveryAction,
    ];

    /// How many of [`Self::FAST`] DCGM 4.5, 4.1 and 3.3 know.
    pub const FAST_COUNTS: [usize; 3] = [18, 16, 15];

    pub const SWITCH_ADDRESS: [Field; 4] =
        [Field::SwitchDomain, Field::SwitchBus, Field::SwitchDevice, Field::SwitchFunction];
}

impl Value {
    /// Blanks come with status 0, and would pass for huge margins and set bits.
    pub fn decode(status: i32, kind: u16, bits: i64) -> Value {
        const STATUS_NOT_SUPPORTED: i32 = -6;
        const STATUS_UNKNOWN_FIELD: i32 = -13;
        let float = f64::from_bits(bits.cast_unsigned());
        let (is_data, is_blank) = match u8::try_from(kind) {
            Ok(b'i') => (bits < abi::BLANK_INT, bits == abi::BLANK_INT),
            Ok(b'd') => (float < abi::BLANK_FLOAT, float < abi::BLANK_FLOAT + 0.5 || float.is_nan()),
            _ => (false, true),
        };
        match status {
            #[allow(clippy::cast_possible_truncation, reason = "whole watts are enough")]
            0 if is_data && kind == u16::from(b'd') => Value::Number(float as i64),
            0 if is_data => Value::Number(bits),
            STATUS_NOT_SUPPORTED | STATUS_UNKNOWN_FIELD => Value::Unsupported,
            _ if !is_data && !is_blank => Value::Unsupported,
            _ => Value::Missing,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub entity: Entity,
    pub field: Field,
    /// Measured on the engine's clock.
    pub time_us: i64,
    pub value: Value,
}

/// The latest values of some fields on some entities.
#[derive(Clone, Debug, Default)]
pub struct Values {
    asked: Vec<Field>,
    samples: BTreeMap<(Entity, Field), Sample>,
}

impl Values {
    pub fn new(asked: &[Field], samples: Vec<Sample>) -> Self {
        let mut values = Self { asked: asked.to_vec(), samples: BTreeMap::new() };
        values.fill(&samples);
        values
    }

    /// Adds the samples of the fields that have no value yet.
    pub fn fill(&mut self, samples: &[Sample]) {
        for sample in samples {
            let held = self.samples.entry((sample.entity, sample.field)).or_insert(*sample);
            if held.value == Value::Missing {
                held.value = sample.value;
            }
        }
    }

    /// A field that once had a number and now calls itself unsupported is merely missing.
    pub fn remember_support(&mut self, supported: &mut BTreeSet<(Entity, Field)>) {
        for (key, sample) in &mut self.samples {
            match sample.value {
                Value::Number(_) => _ = supported.insert(*key),
                Value::Unsupported if supported.contains(key) => sample.value = Value::Missing,
                Value::Unsupported | Value::Missing => {}
            }
        }
    }

    pub fn get(&self, entity: Entity, field: Field) -> Value {
        let absent = if self.asked.contains(&field) { Value::Missing } else { Value::Unsupported };
        self.samples.get(&(entity, field)).map_or(absent, |sample| sample.value)
    }

    pub fn was_asked_for(&self, field: Field) -> bool {
        self.asked.contains(&field)
    }

    pub fn of(&self, field: Field) -> impl Iterator<Item = Sample> {
        self.samples.values().filter(move |sample| sample.field == field).copied()
    }

    /// When the driver last gave this GPU's basic fields. None if they are all blank.
    pub fn sampled_at(&self, gpu: Entity) -> Option<i64> {
        let basic = [Field::Power, Field::ClockReasons, Field::DoubleBitErrors, Field::PcieReplays];
        let samples = || basic.iter().filter_map(|field| self.samples.get(&(gpu, *field)));
        // A virtual GPU may support none of them, and that is an answer too.
        let has_none = samples().all(|sample| sample.value == Value::Unsupported);
        let answers = samples().filter(|sample| has_none || sample.value.number().is_some());
        answers.map(|sample| sample.time_us).max()
    }

    /// The field's value if it equals that in `earlier`. A flag that flipped meanwhile proves nothing
    /// about a check that ran in between.
    pub fn steady_since(&self, earlier: &Values, entity: Entity, field: Field) -> Value {
        let now = self.get(entity, field);
        if earlier.get(entity, field) == now { now } else { Value::Missing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_are_not_numbers() {
        let int = |status, bits| Value::decode(status, b'i'.into(), bits);
        let float = |value: f64| Value::decode(0, b'd'.into(), value.to_bits().cast_signed());
        assert_eq!(int(0, -3), Value::Number(-3));
        assert_eq!(int(0, abi::BLANK_INT), Value::Missing);
        assert_eq!(int(0, abi::BLANK_INT + 2), Value::Unsupported);
        assert_eq!(int(-16, abi::BLANK_INT), Value::Missing);
        assert_eq!(int(-14, 0), Value::Missing);
        assert_eq!(float(71.5), Value::Number(71));
        assert_eq!(float(abi::BLANK_FLOAT), Value::Missing);
        assert_eq!(float(abi::BLANK_FLOAT + 2.0), Value::Unsupported);
        assert_eq!(float(f64::NAN), Value::Missing);
        assert_eq!(Value::decode(0, b's'.into(), 1), Value::Missing);
    }
}
