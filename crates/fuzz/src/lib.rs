//! Seeded inputs for the tests of parsers and encoders, whose names begin with `fuzz_`.
//!
//! ```sh
//! FUZZ_CASES=1000000 cargo test --workspace fuzz_
//! ```

#![forbid(unsafe_code)]

use std::{env, thread};

pub use fastrand::Rng;

const QUICK_CASES: u64 = 500;

/// What parsers, terminals and shells take for more than text.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "\0", "\n", "\r", "\r\n", "\t", " ", "\"", "'", "\\", "\\x0a", "\\u0000", "\\ud800", "\\u001b", "#012", ",", ";",
    ":", "=", "#", ".", "..", "/", "-", "+", "_", "%", "(", ")", "[", "]", "{", "}", "<", ">", "&", "|", "$(a)", "`",
    "\x1b", "\x1b[2J", "\x1b]0;a\x07", "\x7f", "\u{85}", "\u{9b}", "\u{a0}", "\u{200b}", "\u{200f}", "\u{2028}",
    "\u{202e}", "\u{feff}", "\u{201c}", "é", "İ", "五", "\u{1f600}", "a", "null", "true", "nan", "0x", "0", "1", "-1",
    "1e999", "256", "65536", "2147483648", "4294967296", "9223372036854775807", "18446744073709551615",
];

/// Says how to run the case again, if it fails.
struct Case(u64);

impl Drop for Case {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay this with FUZZ_FIRST={} FUZZ_CASES=1", self.0);
        }
    }
}

/// Runs `FUZZ_CASES` cases. Each has its number as its seed, from `FUZZ_FIRST` on.
pub fn cases(mut check: impl FnMut(&mut Rng)) {
    let number = |name| env::var(name).ok()?.parse::<u64>().ok();
    let first = number("FUZZ_FIRST").unwrap_or(0);
    for seed in first..first + number("FUZZ_CASES").unwrap_or(QUICK_CASES) {
        let _case = Case(seed);
        check(&mut Rng::with_seed(seed));
    }
}

pub fn pick<T: Copy>(items: &[T], rng: &mut Rng) -> T {
    items[rng.usize(..items.len())]
}

/// A short, hostile text.
pub fn text(rng: &mut Rng) -> String {
    let piece = |rng: &mut Rng| match rng.u8(..8) {
        0 => rng.char(..).to_string(),
        _ => pick(PIECES, rng).to_owned(),
    };
    (0..rng.usize(..12)).map(|_| piece(rng)).collect()
}

/// Each case is one of the samples, with a few random edits.
pub fn mutations(samples: &[&str], mut check: impl FnMut(&[u8])) {
    cases(|rng| {
        let mut bytes = pick(samples, rng).as_bytes().to_vec();
        for _ in 0..pick(&[1, 1, 2, 3, 8], rng) {
            edit(&mut bytes, pick(samples, rng).as_bytes(), rng);
        }
        check(&bytes);
    });
}

/// The same, for a parser that takes only UTF-8.
pub fn text_mutations(samples: &[&str], mut check: impl FnMut(&str)) {
    mutations(samples, |bytes| check(&String::from_utf8_lossy(bytes)));
}

fn edit(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let start = rng.usize(..=bytes.len());
    let word = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let some = rng.usize(..=(bytes.len() - start).min(16));
    let piece = pick(PIECES, rng).as_bytes();
    let from = rng.usize(..=donor.len());
    let (length, new) = match rng.u8(..16) {
        0..4 => (0, piece.to_vec()),
        4..8 => (word, piece.to_vec()),
        8..10 => (some, Vec::new()),
        10..12 => (some.min(1), vec![rng.u8(..)]),
        12 => (0, donor[from..rng.usize(from..=donor.len())].to_vec()),
        13 => (0, piece.repeat(rng.usize(..200))),
        14 => (0, bytes[start..start + some].repeat(rng.usize(..8))),
        _ => (bytes.len() - start, Vec::new()),
    };
    bytes.splice(start..start + length, new);
}

/// As some editor saves it: with LF or CRLF, in UTF-8 or UTF-16.
pub fn saved(text: &str, rng: &mut Rng) -> Vec<u8> {
    let text = text.replace('\n', if rng.bool() { "\n" } else { "\r\n" });
    let marked = format!("\u{feff}{text}");
    match rng.u8(..4) {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

/// It is one line, and nothing in it commands a terminal or turns the text around.
#[track_caller]
pub fn assert_plain(text: &str) {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{200f}' | '\u{2028}' | '\u{202e}');
    assert!(!text.contains(is_active), "{text:?}");
}
