//! Makes text safe to store and show, and stores types as text.

/// Longer than any driver's message, short enough that a flood of them stays small.
const LENGTH_MAX: usize = 4096;

/// Text from a driver, a log or a user, made safe to store and to show on one line of a terminal.
pub fn printable(text: &str) -> String {
    // Line separators and direction overrides are not "control" characters, but they can disguise a line.
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let kept = text.trim_start_matches(|c: char| c.is_whitespace() || is_unsafe(c)).chars();
    let plain: String = kept.take(LENGTH_MAX + 1).map(|c| if is_unsafe(c) { ' ' } else { c }).collect();
    let bytes_max = plain.char_indices().nth(LENGTH_MAX).map_or(plain.len(), |(at, _)| at);
    // Trimmed last, so that text which is read back passes unchanged.
    whole_words(&plain, bytes_max).trim_end().to_owned()
}

/// Cuts between two words, and marks the cut.
pub fn shortened(text: &str, bytes_max: usize) -> String {
    const MARK: &str = "...";
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    whole_words(text, bytes_max.saturating_sub(MARK.len())).trim_end().to_owned() + MARK
}

/// The beginning of the text. Only a first word that is too long is cut within.
fn whole_words(text: &str, bytes_max: usize) -> &str {
    let (head, rest) = text.split_at(text.floor_char_boundary(bytes_max));
    if rest.is_empty() || rest.starts_with(' ') {
        head
    } else {
        head.rsplit_once(' ').map_or(head, |(words, _)| words)
    }
}

/// The conversions that serde's `try_from` and `into` need, made from `FromStr` and `Display`.
macro_rules! stored_as_text {
    ($name:ty) => {
        impl TryFrom<String> for $name {
            type Error = <Self as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    };
}
pub(crate) use stored_as_text;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_words() {
        assert_eq!(shortened("gpu3 has xid:119", 16), "gpu3 has xid:119");
        assert_eq!(shortened("gpu3 has xid:119 again", 18), "gpu3 has...");
        assert_eq!(shortened("gpu3 has xid:119 again", 19), "gpu3 has xid:119...");
        assert_eq!(shortened("故障故障", 10), "故障...");
        assert!(printable(&"xid:119; ".repeat(1000)).ends_with(" xid:119;"));
    }
}
