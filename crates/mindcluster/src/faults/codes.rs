//! `faultCode.json`: the level of each code.

use std::collections::BTreeMap;

use chipmedic_core::Code;

use super::{
    FAMILY,
    FaultLevel::{self, *},
    source::Format,
};
use crate::go_json::{Json, Problem};

/// The one code that decides network health, where only three levels exist.
const LINK_DOWN: &str = "81078603";

/// Each list's key, the level that it gives a chip code, and the level that it gives [`LINK_DOWN`].
const LISTS: [(&str, Option<FaultLevel>, Option<FaultLevel>); 11] = [
    ("NotHandleFaultCodes", Some(NotHandleFault), Some(NotHandleFault)),
    ("SubHealthFaultCodes", Some(SubHealthFault), None),
    ("RestartRequestCodes", Some(RestartRequest), Some(NotHandleFault)),
    ("RestartBusinessCodes", Some(RestartBusiness), Some(NotHandleFault)),
    ("FreeRestartNPUCodes", Some(FreeRestartNPU), Some(NotHandleFault)),
    ("RestartNPUCodes", Some(RestartNPU), Some(NotHandleFault)),
    ("PreSeparateNPUCodes", Some(PreSeparateNPU), Some(PreSeparateNPU)),
    ("SeparateNPUCodes", Some(SeparateNPU), Some(SeparateNPU)),
    ("NotHandleFaultNetworkCodes", None, Some(NotHandleFault)),
    ("PreSeparateNPUNetworkCodes", None, Some(PreSeparateNPU)),
    ("SeparateNPUNetworkCodes", None, Some(SeparateNPU)),
];

pub(super) struct Levels(pub BTreeMap<Code, FaultLevel>);

impl Format for Levels {
    const NAME: &str = "faultCode.json";

    fn parse(json: Json<'_>, warnings: &mut Vec<Problem>) -> Result<Levels, Problem> {
        let lists = json.document(&LISTS.map(|(key, ..)| key), warnings)?;
        let mut levels = BTreeMap::new();
        for (key, of_chip, of_link) in LISTS {
            for (code, item) in codes(lists.get(key), warnings)? {
                match if code.name() == LINK_DOWN { of_link } else { of_chip } {
                    Some(level) => {
                        let worst = levels.entry(code).or_insert(level);
                        *worst = level.max(*worst);
                    }
                    None => warnings.push(item.problem(format!("{} has no effect in {key}", code.name()))),
                }
            }
        }
        levels.entry(Code::new(FAMILY, LINK_DOWN)).or_insert(PreSeparateNPU);
        Ok(Levels(levels))
    }
}

/// The codes of a list, each with its place.
pub(super) fn codes<'a>(
    list: Json<'a>,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<(Code, Json<'a>)>, Problem> {
    let mut codes = Vec::new();
    for item in list.list()? {
        let text = item.string()?;
        let digits = text.trim().to_ascii_lowercase();
        match u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16) {
            Ok(number) => codes.push((Code::new(FAMILY, format!("{number:08X}")), item)),
            Err(_) => warnings.push(item.problem(format!("{text:?} is skipped: it is no hexadecimal code"))),
        }
    }
    Ok(codes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> (Vec<(String, FaultLevel)>, Vec<String>) {
        let mut warnings = Vec::new();
        let Levels(levels) = Levels::parse(Json::parse(text).unwrap(), &mut warnings).unwrap();
        let levels = levels.into_iter().map(|(code, level)| (code.name().to_owned(), level)).collect();
        (levels, warnings.iter().map(Problem::to_string).collect())
    }

    #[test]
    fn a_code_takes_its_worst_list_in_any_spelling() {
        let (levels, warnings) = parse(
            r#"{"SeparateNPUCodes": ["a2301001"], "RestartNPUCodes": ["0xA2301001", "1f", "1100001010"],
                "NotHandleFaultCodes": ["0000001F", "80E1840G"], "PreSeparateNPUCodes": null,
                "SeparateNPUNetworkCodes": ["1F"]}"#,
        );
        let expected = [
            ("0000001F", RestartNPU),
            ("1100001010", RestartNPU),
            (LINK_DOWN, PreSeparateNPU),
            ("A2301001", SeparateNPU),
        ];
        assert_eq!(levels, expected.map(|(name, level)| (name.to_owned(), level)));
        assert_eq!(
            warnings,
            [
                "line 2: \"80E1840G\" is skipped: it is no hexadecimal code",
                "line 3: 0000001F has no effect in SeparateNPUNetworkCodes"
            ]
        );
    }

    #[test]
    fn link_down_has_only_the_network_levels() {
        for (lists, level) in [
            (&["NotHandleFaultCodes"][..], NotHandleFault),
            (&["RestartNPUCodes"], NotHandleFault),
            (&["RestartRequestCodes", "SubHealthFaultCodes"], NotHandleFault),
            (&["SubHealthFaultCodes"], PreSeparateNPU),
            (&["SeparateNPUCodes", "NotHandleFaultNetworkCodes"], SeparateNPU),
            (&["RestartNPUCodes", "SeparateNPUNetworkCodes"], SeparateNPU),
        ] {
            let lists: BTreeMap<_, _> = lists.iter().map(|key| (key, [LINK_DOWN])).collect();
            let text = serde_json::to_string(&lists).unwrap();
            assert_eq!(parse(&text).0, [(LINK_DOWN.to_owned(), level)], "{text}");
        }
    }
}
