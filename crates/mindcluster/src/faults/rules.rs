//! `faultCustomization.json`: when a code that lasts or repeats gets a worse level.

use std::{collections::BTreeMap, num::NonZeroU16, ops::RangeInclusive, time::Duration};

use chipmedic_agent::config::recovery::Grace;
use chipmedic_core::{Code, LastingRule, RepeatingRule};

use super::{FaultLevel, codes::codes, source::Format};
use crate::go_json::{Json, Object, Problem};

/// A `ReleaseTimeWindow` of this value, or of 0, means that the chip is never released.
const NEVER: i64 = 1 << 32;

const GRACE_TIMES: [(&str, RangeInclusive<i64>); 3] = [
    ("WaitProcessReadCMTime", 5..=90),
    ("WaitDeviceResetTime", 60..=180),
    ("WaitFaultSelfHealingTime", 1..=30),
];

pub(super) struct Rules {
    pub grace: Grace,
    pub lasting: BTreeMap<Code, LastingRule>,
    pub repeating: BTreeMap<Code, RepeatingRule>,
}

/// As upstream has it, a value of the wrong type spoils the file, and one out of range only its rule.
enum Flaw {
    OfFile(Problem),
    OfRule(Problem),
}

impl From<Problem> for Flaw {
    fn from(problem: Problem) -> Flaw {
        Flaw::OfFile(problem)
    }
}

impl Format for Rules {
    const NAME: &str = "faultCustomization.json";

    fn parse(json: Json<'_>, warnings: &mut Vec<Problem>) -> Result<Rules, Problem> {
        let file = json.document(&["GraceTolerance", "FaultDuration", "FaultFrequency"], warnings)?;
        let of_duration = ["EventId", "FaultHandling", "FaultTimeout", "RecoverTimeout"];
        let of_frequency = ["EventId", "FaultHandling", "TimeWindow", "Times", "ReleaseTimeWindow"];
        Ok(Rules {
            grace: grace(file.get("GraceTolerance"), warnings)?,
            lasting: section(file.get("FaultDuration"), &of_duration, lasting, warnings)?,
            repeating: section(file.get("FaultFrequency"), &of_frequency, repeating, warnings)?,
        })
    }
}

fn grace(json: Json<'_>, warnings: &mut Vec<Problem>) -> Result<Grace, Problem> {
    let times = json.object(&GRACE_TIMES.map(|(key, _)| key), warnings)?;
    let [launcher, boot, self_healing] = GRACE_TIMES.map(|(key, range)| {
        let time = times.get(key);
        let seconds = (!time.is_null()).then(|| time.integer()).transpose()?;
        if seconds.is_some_and(|seconds| !range.contains(&seconds)) {
            warnings.push(time.problem(format!("{key} must be {} to {}", range.start(), range.end())));
            return Ok(None);
        }
        Ok(seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())))
    });
    Ok(Grace { launcher: launcher?, boot: boot?, self_healing: self_healing? })
}

fn section<R: Copy>(
    list: Json<'_>,
    keys: &[&'static str],
    read: fn(&Object<'_>) -> Result<R, Flaw>,
    warnings: &mut Vec<Problem>,
) -> Result<BTreeMap<Code, R>, Problem> {
    let mut rules = BTreeMap::new();
    for item in list.list()? {
        let fields = item.object(keys, warnings)?;
        let named = codes(fields.get("EventId"), warnings)?;
        match read(&fields) {
            Err(Flaw::OfFile(problem)) => return Err(problem),
            Err(Flaw::OfRule(problem)) => warnings.push(problem),
            Ok(_) if named.is_empty() => {
                warnings.push(item.problem("the rule is skipped: EventId names no code"))
            }
            Ok(rule) => {
                for (code, place) in named {
                    if rules.contains_key(&code) {
                        warnings.push(place.problem(format!("{} keeps its earlier rule", code.name())));
                    }
                    rules.entry(code).or_insert(rule);
                }
            }
        }
    }
    Ok(rules)
}

fn lasting(fields: &Object<'_>) -> Result<LastingRule, Flaw> {
    Ok(LastingRule {
        after: Duration::from_secs(number(fields, "FaultTimeout", 0..=600)?),
        recover_after: Duration::from_secs(number(fields, "RecoverTimeout", 0..=86_400)?),
        level: handling(fields, FaultLevel::SeparateNPU)?.level(),
    })
}

fn repeating(fields: &Object<'_>) -> Result<RepeatingRule, Flaw> {
    let within = Duration::from_secs(number(fields, "TimeWindow", 60..=864_000)?);
    let times = u16::try_from(number(fields, "Times", 1..=100)?).ok().and_then(NonZeroU16::new);
    let handling = handling(fields, FaultLevel::ManuallySeparateNPU)?;
    let manual = handling == FaultLevel::ManuallySeparateNPU;
    let window = fields.get("ReleaseTimeWindow");
    let release_after = match window.integer()? {
        0 | NEVER if manual => None,
        0 | NEVER => return Err(skip(window, &format!("{} needs a ReleaseTimeWindow", handling.name()))),
        _ => Some(Duration::from_secs(number(fields, "ReleaseTimeWindow", 60..=NEVER)?)),
    };
    Ok(RepeatingRule {
        times: times.unwrap_or(NonZeroU16::MIN),
        within,
        level: handling.level(),
        release_after,
        manual,
    })
}

fn number(fields: &Object<'_>, key: &str, range: RangeInclusive<i64>) -> Result<u64, Flaw> {
    let json = fields.get(key);
    match json.integer()? {
        number if range.contains(&number) => Ok(number.unsigned_abs()),
        _ => Err(skip(json, &format!("{key} must be {} to {}", range.start(), range.end()))),
    }
}

fn handling(fields: &Object<'_>, worst: FaultLevel) -> Result<FaultLevel, Flaw> {
    let json = fields.get("FaultHandling");
    let name = json.string()?;
    let allowed = || FaultLevel::OF_FAULTS.into_iter().filter(|&level| level <= worst);
    allowed().find(|level| level.name() == name).ok_or_else(|| {
        let names: Vec<_> = allowed().map(FaultLevel::name).collect();
        skip(json, &format!("FaultHandling {name:?} is none of {}", names.join(", ")))
    })
}

fn skip(place: Json<'_>, cause: &str) -> Flaw {
    Flaw::OfRule(place.problem(format!("the rule is skipped: {cause}")))
}

#[cfg(test)]
mod tests {
    use chipmedic_core::Level;

    use super::*;

    fn parse(text: &str) -> Result<(Rules, Vec<String>), String> {
        let mut warnings = Vec::new();
        let rules =
            Rules::parse(Json::parse(text).unwrap(), &mut warnings).map_err(|problem| problem.to_string())?;
        Ok((rules, warnings.iter().map(Problem::to_string).collect()))
    }

    #[test]
    fn the_first_valid_rule_that_names_a_code_wins() {
        let (rules, warnings) = parse(
            r#"{"GraceTolerance": {"WaitDeviceResetTime": 181, "WaitProcessReadCMTime": 5},
              "FaultDuration": [
                {"EventId": ["a"], "FaultTimeout": 601, "FaultHandling": "SeparateNPU"},
                {"EventId": ["A"], "FaultTimeout": 20, "RecoverTimeout": 60, "FaultHandling": "PreSeparateNPU"},
                {"EventId": ["0A"], "FaultHandling": "SeparateNPU"}],
              "FaultFrequency": [
                {"EventId": ["a"], "TimeWindow": 60, "Times": 2, "FaultHandling": "ManuallySeparateNPU"},
                {"EventId": ["b"], "TimeWindow": 99, "Times": 100, "FaultHandling": "RestartNPU",
                 "ReleaseTimeWindow": 70}]}"#,
        )
        .unwrap();
        let seconds = Duration::from_secs;
        assert_eq!(rules.grace, Grace { launcher: Some(seconds(5)), ..Grace::default() });
        let lasting = LastingRule { after: seconds(20), level: Level::Retire, recover_after: seconds(60) };
        assert_eq!(rules.lasting, [(Code::new("ascend", "0000000A"), lasting)].into());
        let repeating: Vec<_> = (rules.repeating.values())
            .map(|rule| (rule.times.get(), rule.within, rule.level, rule.release_after, rule.manual))
            .collect();
        assert_eq!(
            repeating,
            [
                (2, seconds(60), Level::Isolate, None, true),
                (100, seconds(99), Level::Reset, Some(seconds(70)), false)
            ]
        );
        assert_eq!(
            warnings,
            [
                "line 1: WaitDeviceResetTime must be 60 to 180",
                "line 3: the rule is skipped: FaultTimeout must be 0 to 600",
                "line 5: 0000000A keeps its earlier rule"
            ]
        );
    }

    #[test]
    fn an_invalid_rule_is_skipped_with_its_cause() {
        let frequency = serde_json::json!(
            {"EventId": ["a"], "TimeWindow": 60, "Times": 1, "ReleaseTimeWindow": 60, "FaultHandling": "SeparateNPU"}
        );
        let duration = serde_json::json!({"EventId": ["a"], "FaultHandling": "SeparateNPU"});
        for (section, rule, key, value) in [
            ("FaultFrequency", &frequency, "EventId", "[]"),
            ("FaultFrequency", &frequency, "TimeWindow", "59"),
            ("FaultFrequency", &frequency, "TimeWindow", "864001"),
            ("FaultFrequency", &frequency, "Times", "0"),
            ("FaultFrequency", &frequency, "Times", "101"),
            ("FaultFrequency", &frequency, "ReleaseTimeWindow", "null"),
            ("FaultFrequency", &frequency, "ReleaseTimeWindow", "59"),
            ("FaultFrequency", &frequency, "ReleaseTimeWindow", "4294967296"),
            ("FaultFrequency", &frequency, "FaultHandling", "\"NormalNPU\""),
            ("FaultDuration", &duration, "RecoverTimeout", "-1"),
            ("FaultDuration", &duration, "FaultHandling", "\"ManuallySeparateNPU\""),
        ] {
            let mut rule = rule.clone();
            rule[key] = serde_json::from_str(value).unwrap();
            let (rules, warnings) = parse(&format!("{{\"{section}\": [{rule}]}}")).unwrap();
            assert!(rules.lasting.is_empty() && rules.repeating.is_empty(), "{rule}");
            assert!(matches!(&warnings[..], [only] if only.contains(key)), "{rule}: {warnings:?}");
        }
    }

    #[test]
    fn a_value_of_the_wrong_type_spoils_the_file() {
        let error = parse("{\"FaultDuration\": [\n{\"FaultTimeout\": \"20\"}]}").err().unwrap();
        assert_eq!(error, "line 2: expected a whole number, found \"20\"");
    }
}
