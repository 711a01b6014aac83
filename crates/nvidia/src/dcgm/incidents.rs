//! A health check's incidents, and which of them are really Xids.

use chipmedic_core::{Claim, Code, Persistence, Variant};

use super::{
    abi::{self, Entity},
    codes,
    fields::{Field, Value},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    pub entity: Entity,
    pub system: u32,
    pub failed: bool,
    pub code: Code,
    pub message: String,
}

impl From<&abi::Incident> for Incident {
    fn from(raw: &abi::Incident) -> Self {
        let (failed, message) = (raw.health >= abi::HEALTH_FAIL, crate::linking::text(&raw.message));
        Self { entity: raw.entity, system: raw.system, failed, code: codes::of(raw.code), message }
    }
}

impl Incident {
    fn number_after(&self, words: &str) -> Option<u32> {
        let (_, rest) = self.message.split_once(words)?;
        // DCGM 4.4.1 prints part of an address for an Xid's number.
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u16>().ok().map(u32::from)
    }

    /// The link that an `NVLINK_DOWN` is about.
    pub fn link(&self) -> Option<u32> {
        self.number_after(" link ").filter(|_| self.code.name() == "NVLINK_DOWN")
    }

    /// The Xid behind the incident, which DCGM names from 4.6 on. Before, four codes stand for an Xid as well as
    /// for a flag: they mean the Xid when the flag reads fine.
    fn xid(&self, field: impl Fn(Field) -> Value) -> Option<u32> {
        let unless_flagged = |flag: Field, fine: i64, xid: u32| {
            [Value::Number(fine), Value::Unsupported].contains(&field(flag)).then_some(xid)
        };
        if let Some(xid) = self.number_after("triggered by XID ") {
            return Some(xid);
        }
        match self.code.name() {
            "XID_ERROR" => self.number_after("XID "),
            "FALLEN_OFF_BUS" => Some(79),
            "CONTAINED_ERROR" => Some(94),
            "UNCONTAINED_ERROR" => Some(95),
            "THERMAL_VIOLATIONS" => Some(62),
            "VOLATILE_DBE_DETECTED" => unless_flagged(Field::DoubleBitErrors, 0, 48),
            "PENDING_PAGE_RETIREMENTS" => unless_flagged(Field::RetirementPending, 0, 63),
            "ROW_REMAP_FAILURE" => unless_flagged(Field::RemapFailed, 0, 64),
            "CORRUPT_INFOROM" => unless_flagged(Field::InforomValid, 1, 93),
            _ => None,
        }
    }

    /// An Xid is filed under its number, so that it is graded by it and merges with the kernel log's report.
    pub fn claim(&self, field: impl Fn(Field) -> Value) -> (Claim, Persistence) {
        let claim = Claim::new(self.code.clone(), self.message.clone());
        match self.xid(field) {
            Some(xid) => (
                Claim { code: Code::new("xid", xid), native_code: Some(self.code.clone()), ..claim },
                Persistence::Latched,
            ),
            None if self.code.name() == "XID_ERROR" => (claim, Persistence::Latched),
            None => (
                Claim { variant: self.failed.then(|| Variant::new("fail")), ..claim },
                Persistence::Condition,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The code under which it is filed, if every flag reads so.
    fn filed(name: &str, message: &str, flag: Value) -> String {
        let (entity, code) = (Entity { group: abi::GROUP_GPU, id: 0 }, Code::new("dcgm", name));
        let incident = Incident { entity, system: 0x10, failed: true, code, message: message.to_owned() };
        incident.claim(|_| flag).0.code.to_string()
    }

    #[test]
    fn an_incident_that_names_its_xid_is_that_xid_whatever_the_flag_reads() {
        let of = |xid: u32| format!("Something in GPU 0. (triggered by XID {xid}: something)");
        assert_eq!(filed("ROW_REMAP_FAILURE", &of(64), Value::Missing), "xid:64");
        assert_eq!(filed("CLOCK_THROTTLE_THERMAL", &of(60), Value::Number(0)), "xid:60");
        assert_eq!(
            filed("ROW_REMAP_FAILURE", "Something in GPU 0.", Value::Missing),
            "dcgm:ROW_REMAP_FAILURE"
        );
    }

    #[test]
    fn dcgm_4_4_1_repeats_xid_48_as_a_double_bit_error() {
        assert_eq!(filed("VOLATILE_DBE_DETECTED", "", Value::Number(0)), "xid:48");
        for counter in [Value::Number(1), Value::Missing] {
            assert_eq!(filed("VOLATILE_DBE_DETECTED", "", counter), "dcgm:VOLATILE_DBE_DETECTED");
        }
    }

    #[test]
    fn dcgm_4_4_1_prints_an_address_in_place_of_the_xid() {
        assert_eq!(
            filed("XID_ERROR", "Detected XID 2868903936 for GPU 32764", Value::Missing),
            "dcgm:XID_ERROR"
        );
        assert_eq!(filed("XID_ERROR", "Detected XID 119 for GPU 0", Value::Missing), "xid:119");
    }
}
