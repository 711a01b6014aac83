//! `SwitchFaultCode.json`: the level of each switch code.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::switches::{self, SwitchCode};
use chipmedic_core::{Code, Level};

use super::source::Format;
use crate::go_json::{Json, Problem};

/// In rising order, so that a code in two lists takes the worse.
const LISTS: [(&str, Level); 6] = [
    ("NotHandleFaultCodes", Level::Note),
    ("SubHealthFaultCodes", Level::Degrade),
    ("RestartRequestFaultCodes", Level::Retry),
    ("PreSeparateFaultCodes", Level::Retire),
    ("ResetFaultCodes", Level::Isolate),
    ("SeparateFaultCodes", Level::Isolate),
];

/// The codes of the operator's `SwitchFaultCode.json`, if there is one.
pub(crate) type SwitchTable = Option<BTreeSet<Code>>;

pub(super) struct SwitchLevels(pub BTreeMap<Code, Level>);

impl Format for SwitchLevels {
    const NAME: &str = "SwitchFaultCode.json";

    fn parse(json: Json<'_>, warnings: &mut Vec<Problem>) -> Result<Self, Problem> {
        let lists = json.document(&LISTS.map(|(key, _)| key), warnings)?;
        let mut levels = BTreeMap::new();
        for (key, level) in LISTS {
            for item in lists.get(key).list()? {
                let text = item.string()?;
                match text.parse::<SwitchCode>() {
                    Ok(code) => _ = levels.insert(code.into(), level),
                    Err(cause) => warnings.push(item.problem(format!("{text:?} is skipped: {cause}"))),
                }
            }
        }
        Ok(Self(levels))
    }
}

impl SwitchLevels {
    /// Taking a code out of the table is how MindCluster's operators silence it, so none keeps our level.
    pub fn replacing_built_in(&self) -> BTreeMap<Code, Level> {
        switches::built_in_levels().map(|(code, _)| (code, Level::Note)).chain(self.0.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_takes_its_worst_list_in_any_spelling_and_a_bad_one_is_named() {
        let text = r#"{"ResetFaultCodes": ["[0xF1FEF5, 7, l2, NA]"], "PreSeparateFaultCodes": ["[0x1,na,na,na]"],
            "NotHandleFaultCodes": ["[0x00f1fef5,7,L2,na]", "[0x1,2,gpu,na]"], "SeparateFaultCodes": null}"#;
        let mut warnings = Vec::new();
        let SwitchLevels(levels) = SwitchLevels::parse(Json::parse(text).unwrap(), &mut warnings).unwrap();
        let levels: Vec<_> = levels.iter().map(|(code, level)| format!("{code} {level}")).collect();
        assert_eq!(levels, ["switch:00000001_NA_NA retire", "switch:00F1FEF5_7_L2 isolate"]);
        assert_eq!(
            warnings.iter().map(Problem::to_string).collect::<Vec<_>>(),
            [r#"line 2: "[0x1,2,gpu,na]" is skipped: it is no code such as [0x00f1fef5,155912,npu,na]"#]
        );
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn reference_our_switch_levels_equal_mindclusters_table() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/ascend/SwitchFaultCode.json");
        let text = std::fs::read_to_string(path).unwrap();
        let SwitchLevels(theirs) = SwitchLevels::parse(Json::parse(&text).unwrap(), &mut Vec::new()).unwrap();
        assert_eq!(theirs, switches::built_in_levels().collect());
    }
}
