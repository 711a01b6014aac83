//! Fits coloured text to the terminal.

use std::{
    io::{self, Write},
    os::fd::AsFd,
};

use rustix::termios::tcgetwinsize;

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The size of standard output, if that is a terminal.
pub fn size() -> Option<Size> {
    size_of(io::stdout())
}

fn size_of(stream: impl AsFd) -> Option<Size> {
    let size = tcgetwinsize(stream).ok()?;
    // A serial line, or a container's terminal at its start, has no size.
    let or = |known: u16, usual: usize| if known == 0 { usual } else { known.into() };
    Some(Size { columns: or(size.ws_col, 80), rows: or(size.ws_row, 24) })
}

/// Prints what `draw` writes. Lines are folded only on a terminal, so that `grep` finds them whole.
pub fn print(draw: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    write(&mut anstream::stdout().lock(), size(), draw)
}

/// Prints the value as one line of JSON if `json` is set, and else what `draw` writes.
pub fn print_or_json(
    json: bool,
    value: &impl serde::Serialize,
    draw: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if json { writeln!(io::stdout(), "{}", serde_json::to_string(value)?) } else { print(draw) }
}

/// As [`print`], on standard error.
pub fn complain(draw: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    write(&mut anstream::stderr().lock(), size_of(io::stderr()), draw)
}

fn write(
    out: &mut dyn Write,
    size: Option<Size>,
    draw: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let Some(size) = size else { return draw(out) };
    folded(size.columns, draw)?.iter().try_for_each(|line| writeln!(out, "{line}"))
}

pub fn folded(
    columns: usize,
    draw: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Vec<String>> {
    let mut text = Vec::new();
    draw(&mut text)?;
    Ok(String::from_utf8_lossy(&text).lines().flat_map(|line| fold(line, columns)).collect())
}

fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// Breaks a line between words. The rest is indented to the line's last column, if that leaves room.
fn fold(line: &str, columns: usize) -> Vec<String> {
    let text: Vec<char> = plain(line).trim_end().chars().collect();
    let last_column_within = |width: usize| {
        let gap =
            text[..width.min(text.len())].windows(3).rposition(|it| it[..2] == [' '; 2] && it[2] != ' ');
        gap.map_or(2, |gap| gap + 2)
    };
    let indent = last_column_within(columns / 2).min(columns / 2);
    // A column that starts far to the right moves down whole.
    let moved =
        Some(last_column_within(text.len())).filter(|start| *start > columns / 2 && text.len() > columns);
    let (mut lines, mut current, mut used) = (Vec::new(), String::new(), 0);
    for word in line.split_inclusive(' ') {
        let shown = plain(word);
        let overflows = used + shown.trim_end().chars().count() > columns;
        if used > indent
            && !shown.trim().is_empty()
            && (overflows || (lines.is_empty() && Some(used) == moved))
        {
            lines.push(current.trim_end().to_owned());
            (current, used) = (" ".repeat(indent), indent);
        }
        current += word;
        used += shown.chars().count();
    }
    lines.push(current.trim_end().to_owned());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terminal::paint::DIM;

    #[test]
    fn a_long_line_goes_on_under_its_text_and_colours_take_no_room() {
        let lines = fold(&format!("  {DIM}said{DIM:#}  one two four three five"), 20);
        assert_eq!(plain(&lines.join("\n")), "  said  one two four\n        three five");
        assert_eq!(fold("at  raised x:1  one two three", 20), ["at  raised x:1", "    one two three"]);
        assert_eq!(fold("unbreakable word", 0), ["unbreakable", "word"]);
    }
}
