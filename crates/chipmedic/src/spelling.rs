//! What someone meant by a word or a fault code that does not exist.

use chipmedic_core::{Catalog, Code};

/// Fits at the end of a complaint.
pub fn did_you_mean(meant: impl std::fmt::Display) -> String {
    format!("; did you mean `{meant}`?")
}

/// The closest, if it is within one slip for every three letters.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = bare(word);
    let slips = |candidate: &str| {
        let candidate = bare(candidate);
        let slips_max = word.len().min(candidate.len()).div_ceil(3).min(3);
        let is_shortened = word.len() >= 4 && candidate.starts_with(&word);
        let slips = strsim::osa_distance(&word, &candidate);
        (slips <= slips_max || is_shortened).then_some(slips)
    };
    known.into_iter().filter_map(|candidate| Some((slips(candidate)?, candidate))).min().map(|(_, it)| it)
}

/// The code that the text is another way to write: `Xid 79`, `0x8C1FA006`, `DCGM_FR_NVLINK_DOWN`.
pub fn respelled_code(text: &str, catalog: &Catalog) -> Option<Code> {
    let text = bare(text);
    let is_meant = |code: &Code| {
        let name = text.strip_prefix(code.family()).unwrap_or(&text);
        let name = ["0x", "dcgmfr", "fr"].iter().filter_map(|it| name.strip_prefix(it)).chain([name]);
        let known = bare(code.name());
        name.into_iter().any(|name| name.trim_start_matches('0') == known.trim_start_matches('0'))
    };
    catalog.codes().find(is_meant)
}

/// A number is never corrected: the one next to it is another fault altogether.
pub fn nearest_code(text: &str, catalog: &Catalog) -> Option<Code> {
    respelled_code(text, catalog).or_else(|| {
        let (family, name) = text.split_once(':')?;
        let codes: Vec<Code> = catalog.codes().collect();
        let family = nearest(family, codes.iter().map(Code::family))?;
        let is_number = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let of_family = codes.iter().filter(|code| code.family() == family).map(Code::name);
        let names = of_family.filter(|known| !is_number(known) || known.eq_ignore_ascii_case(name.trim()));
        Some(Code::new(family, nearest(name, names)?))
    })
}

/// Letter case and punctuation are no slips.
fn bare(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).take(100).map(|c| c.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_recognised_however_they_are_written_but_numbers_are_not_guessed() {
        let catalog = crate::catalog().unwrap();
        for (text, meant) in [
            ("Xid 79", Some("xid:79")),
            ("79", Some("xid:79")),
            ("xid:079", Some("xid:79")),
            ("zid:79", Some("xid:79")),
            ("ascend:0x8c1fa006", Some("ascend:8C1FA006")),
            ("DCGM_FR_NVLINK_DOWN", Some("dcgm:NVLINK_DOWN")),
            ("dcgm:NVLINK_DWON", Some("dcgm:NVLINK_DOWN")),
            ("xid:7900", None),
            ("ascend:8C1FA0F6", None),
            ("gpu3", None),
            ("", None),
        ] {
            assert_eq!(nearest_code(text, &catalog).as_ref().map(Code::as_str), meant, "{text}");
        }
    }
}
