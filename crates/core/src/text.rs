/// Longer than any driver's message, short enough that a flood of them stays small.
const LENGTH_MAX: usize = 4096;

/// Text from a driver, a log or a user, made safe to store and to show on one line of a terminal.
pub fn printable(text: &str) -> String {
    // Line separators and direction overrides are not "control" characters, but they can disguise a line.
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let kept = text.trim_start_matches(|c: char| c.is_whitespace() || is_unsafe(c)).chars().take(LENGTH_MAX);
    // Trimmed last, so that text which is read back passes unchanged.
    kept.map(|c| if is_unsafe(c) { ' ' } else { c }).collect::<String>().trim_end().to_owned()
}
