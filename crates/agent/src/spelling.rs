//! What someone meant by a word or a fault code that does not exist.

use chipmedic_core::{Catalog, Code};

/// A hint to append to an error message.
pub fn did_you_mean(meant: impl std::fmt::Display) -> String {
    format!("; did you mean `{meant}`?")
}

/// The closest known word, if it is within one typo for every three letters.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = bare(word);
    let slips = |candidate: &str| {
        let candidate = bare(candidate);
        let slips_max = word.len().min(candidate.len()).div_ceil(3).min(3);
        // A plural may turn a final y into "ies".
        let is_shortened = word.len() >= 4 && candidate.starts_with(word.strip_suffix('y').unwrap_or(&word));
        let slips = strsim::osa_distance(&word, &candidate);
        (slips <= slips_max || is_shortened).then_some(slips)
    };
    known.into_iter().filter_map(|candidate| Some((slips(candidate)?, candidate))).min().map(|(_, it)| it)
}

/// The code that the text is another way to write: `Xid 79`, `0x8C1FA006`, `DCGM_FR_NVLINK_DOWN`.
fn respelled_code(text: &str, catalog: &Catalog) -> Option<Code> {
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

/// The code under which a source would report this, whether or not the catalog knows it.
pub fn reported_code(text: &str, catalog: &Catalog) -> Result<Code, String> {
    let hinted = |cause: String| cause + &nearest_code(text, catalog).map(did_you_mean).unwrap_or_default();
    let code = text.parse::<Code>().map_err(|cause| hinted(cause.to_string()))?;
    let prefix = format!("{}:", code.family());
    if !catalog.entries().any(|(key, _)| key.starts_with(&prefix)) {
        return Err(hinted(format!("no source reports codes of the family {:?}", code.family())));
    }
    Ok(Code::new(code.family(), code.name().trim_start_matches("DCGM_FR_")))
}

/// Drops letter case and punctuation, which do not count as typos.
fn bare(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).take(100).map(|c| c.to_ascii_lowercase()).collect()
}
