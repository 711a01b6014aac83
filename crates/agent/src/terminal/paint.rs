//! Colours and columns. Write through `anstream`, which drops the colours where there is no terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use chipmedic_core::Level;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub fn level(level: Level) -> Style {
    match level {
        Level::Note => PLAIN,
        Level::Degrade => WARN,
        _ => BAD,
    }
}

pub type Cell = (Style, String);

/// Writes rows with their columns aligned. A row's last cell may be of any width.
pub fn table(out: &mut dyn Write, rows: &[Vec<Cell>]) -> io::Result<()> {
    let width = |column: usize| {
        let cells = rows.iter().filter(|row| column + 1 < row.len()).filter_map(|row| row.get(column));
        cells.map(|(_, text)| text.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    for row in rows {
        for (column, ((style, text), width)) in row.iter().zip(&widths).enumerate() {
            let gap = if column + 1 < row.len() { width - text.chars().count() + 2 } else { 0 };
            // Not `{:gap$}`, which panics above 65,535.
            write!(out, "{style}{text}{style:#}{}", " ".repeat(gap))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_may_be_of_any_width() {
        let rows =
            ["x".repeat(70_000), String::new()].map(|text| vec![(PLAIN, text), (PLAIN, "end".to_owned())]);
        let mut out = Vec::new();
        table(&mut out, &rows).unwrap();
        assert_eq!(out.len(), 2 * (70_000 + "  end\n".len()));
    }
}
