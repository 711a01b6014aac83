//! How single values and lists are spelt. Each error is a cause, without its place.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use super::file::excerpt;

pub(super) const COUNT_MAX: u32 = 1_000_000;
const SECONDS: RangeInclusive<f64> = 0.001..=1_000_000.0;

const QUOTES: [char; 6] = ['"', '\'', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}'];

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "t" | "yes" | "y" | "on" => Ok(true),
        "0" | "false" | "f" | "no" | "n" | "off" => Ok(false),
        _ => Err(format!("{} is neither true nor false; write one of the two", excerpt(text))),
    }
}

pub(super) fn whole(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    // Templates turn 15 into 15.0. More zeros could be a thousands group.
    let digits = text.strip_suffix(".0").unwrap_or(text);
    digits.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        format!("{} is not valid; write a whole number from {min} to {max}", excerpt(text))
    })
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse::<f64>() {
        Ok(0.0) => Ok(Duration::ZERO),
        Ok(seconds) if SECONDS.contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!(
            "{} is not valid; write 0, or seconds from {} to {} such as 45 or 2.5",
            excerpt(text),
            SECONDS.start(),
            SECONDS.end()
        )),
    }
}

pub(super) fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() {
        return Err("the value is empty; write a path".to_owned());
    }
    if text.starts_with(QUOTES) || text.ends_with(QUOTES) {
        return Err(format!("{} has an unmatched quote; remove it", excerpt(text)));
    }
    if text.split("%%").any(|part| part.contains("%(")) {
        return Err(format!("{} refers to another key; write the path in full", excerpt(text)));
    }
    Ok(text.replace("%%", "%").into())
}

pub(super) fn unquote(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || QUOTES.contains(&c))
}

/// One value, without its quotes, its comment or a separator after it.
pub(super) fn single(text: &str) -> &str {
    let text = text.trim();
    if let Some((inside, rest)) = text.strip_prefix(QUOTES).and_then(|rest| rest.split_once(QUOTES))
        && before_comment(rest).is_empty()
    {
        return inside.trim();
    }
    before_comment(text)
}

/// A mark with text close on both sides, as in `15;30`, belongs to the value.
fn before_comment(text: &str) -> &str {
    let is_apart = |c: Option<char>| c.is_none_or(char::is_whitespace);
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| at);
    let end =
        marks.find(|&at| is_apart(text[..at].chars().next_back()) || is_apart(text[at + 1..].chars().next()));
    text[..end.unwrap_or(text.len())].trim_end_matches([',', ';']).trim()
}

/// The items on one line of a list. A `;` before an item separates; before prose it starts a comment.
pub(super) fn items(line: &str) -> Result<Vec<&str>, String> {
    let line = line.split('#').next().unwrap_or_default();
    let mut items = Vec::new();
    let mut before: Option<&str> = None;
    for part in line.split(';') {
        let first = bare(part.split(',').next().unwrap_or_default());
        if let Some(before) = before.filter(|_| !first.is_empty()) {
            let space_before = before.is_empty() || before.ends_with(char::is_whitespace);
            if is_item(first) && space_before {
                return Err(format!(
                    "the \";\" before {} could be a separator or start a comment; \
                     write \",\" to separate or \"#\" to comment",
                    excerpt(first)
                ));
            }
            if !is_item(first) && (space_before || part.trim_end().contains(char::is_whitespace)) {
                break;
            }
        }
        for item in part.split(',').map(bare).filter(|item| !item.is_empty()) {
            if item.split_whitespace().all(|word| word.contains('_')) {
                items.extend(item.split_whitespace());
            } else {
                items.push(item);
            }
        }
        before = Some(part);
    }
    Ok(items)
}

/// Brackets come from a list that a template printed without joining it.
fn bare(item: &str) -> &str {
    unquote(item.trim().trim_matches(['[', ']']))
}

/// Whether this is names or `NAME=N`, and not prose.
fn is_item(text: &str) -> bool {
    let names = text.split(['=', ':']).next().unwrap_or_default().to_ascii_lowercase();
    let is_name =
        |word: &str| word.contains('_') || word.ends_with("processor") || word.parse::<u32>().is_ok();
    !names.trim().is_empty() && names.split_whitespace().all(is_name)
}
