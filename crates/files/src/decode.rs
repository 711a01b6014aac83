//! A file's text, however an editor or a spreadsheet saved it.

use crate::Error;

/// In the result, lines end in `\n` and no byte-order mark is left.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let mut text = characters(bytes).replace("\r\n", "\n").replace('\r', "\n");
    // Joined files have marks in the middle, web pages add zero-width spaces, DOS ends with Ctrl-Z.
    text.retain(|c| !matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'));
    match text.lines().position(|line| line.contains('\0')) {
        Some(index) => Err(Error::Binary { line: index + 1 }),
        None => Ok(text),
    }
}

fn characters(bytes: &[u8]) -> String {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // What is not UTF-8 is taken as Latin-1. Every name and value that matters is ASCII.
        _ => bytes
            .utf8_chunks()
            .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|&byte| byte.into())))
            .collect(),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, _) = bytes.as_chunks();
    String::from_utf16_lossy(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
}
