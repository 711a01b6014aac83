//! What a scan prints: every fault line for a program, or a summary for a person.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use chipmedic_core::{Code, DeviceKind, Level, PciAddress, printable};
use serde::Serialize;

use super::summary::Summary;
use crate::{
    paint::{self, BOLD, Cell, DIM, GOOD, PLAIN},
    screen,
};

/// More than any node has to say. Beyond it the mildest rows give way, which bounds the memory.
const ROWS_MAX: usize = 1000;

/// One fault line. Its JSON form is public.
#[derive(Serialize)]
pub struct Found<'a> {
    pub code: Code,
    pub pci: Option<PciAddress>,
    #[serde(skip)]
    pub kind: DeviceKind,
    pub level: Level,
    pub meaning: String,
    pub message: String,
    pub file: &'a str,
    pub line: u64,
    pub time: Option<String>,
}

pub trait Report {
    fn add(&mut self, found: Found) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self, lines: u64) -> io::Result<()>;
}

pub struct JsonLines<'a>(pub &'a mut dyn Write);

impl Report for JsonLines<'_> {
    fn add(&mut self, found: Found) -> io::Result<()> {
        let mut line = serde_json::to_vec(&found)?;
        line.push(b'\n');
        self.0.write_all(&line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn finish(&mut self, _lines: u64) -> io::Result<()> {
        self.flush()
    }
}

/// What makes lines repeats of each other. Two files may be two nodes, so they are kept apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    level: Reverse<Level>,
    file: String,
    pci: Option<PciAddress>,
    code: Code,
}

struct Row {
    kind: DeviceKind,
    count: u64,
    meaning: String,
    first_line: u64,
    last_time: Option<String>,
}

pub struct Table<'a> {
    out: &'a mut dyn Write,
    names_files: bool,
    /// Of the terminal, if it goes to one.
    columns: Option<usize>,
    rows: BTreeMap<Key, Row>,
    fault_lines: u64,
}

impl<'a> Table<'a> {
    pub fn new(out: &'a mut dyn Write, names_files: bool, columns: Option<usize>) -> Self {
        Self { out, names_files, columns, rows: BTreeMap::new(), fault_lines: 0 }
    }

    fn sorted(&self) -> Vec<(&Key, &Row)> {
        // Of equally bad faults the earliest comes first, since it is often the cause of the others.
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(key, row)| (key.level, &key.file, row.first_line));
        rows
    }

    fn cells(&self) -> Vec<Vec<Cell>> {
        let heads = ["LEVEL", "DEVICE", "CODE", "COUNT", "FROM LINE", "LAST SEEN", "MEANING"];
        let mut cells = vec![heads.map(|head| (BOLD, head.to_owned())).to_vec()];
        cells.extend(self.sorted().into_iter().map(|(key, row)| {
            let file = if self.names_files { printable(&key.file) + ":" } else { String::new() };
            vec![
                (paint::level(key.level.0), key.level.0.to_string()),
                (PLAIN, key.pci.map_or("-".to_owned(), |pci| pci.to_string())),
                (PLAIN, key.code.to_string()),
                (PLAIN, row.count.to_string()),
                (DIM, format!("{file}{}", row.first_line)),
                (DIM, row.last_time.as_deref().unwrap_or("-").to_owned()),
                (PLAIN, row.meaning.clone()),
            ]
        }));
        cells
    }

    /// Where the meanings do not fit beside their rows, they go under them.
    fn print_rows(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut cells = self.cells();
        let lines = |cells: &[Vec<Cell>], columns| screen::folded(columns, |out| paint::table(out, cells));
        match self.columns {
            Some(columns) if lines(&cells, columns)?.len() > cells.len() => {
                let meanings: Vec<Cell> = cells.iter_mut().filter_map(Vec::pop).collect();
                for (index, (row, (_, meaning))) in
                    lines(&cells, usize::MAX)?.iter().zip(meanings).enumerate()
                {
                    writeln!(out, "{row}")?;
                    if index > 0 {
                        writeln!(out, "  {meaning}")?;
                    }
                }
                Ok(())
            }
            _ => paint::table(out, &cells),
        }
    }

    fn print(&self, out: &mut dyn Write, lines: u64) -> io::Result<()> {
        let lines = counted(lines, "line");
        if self.rows.is_empty() {
            return writeln!(out, "{GOOD}No GPU faults in {lines}.{GOOD:#}");
        }
        self.print_rows(out)?;
        writeln!(out, "\n{} in {lines}.", counted(self.fault_lines, "fault line"))?;
        let left_out = self.fault_lines - self.rows.values().map(|row| row.count).sum::<u64>();
        if left_out > 0 {
            writeln!(out, "The table leaves out the mildest {left_out}; --json lists all.")?;
        }
        let mut summary = Summary::default();
        for (key, row) in self.sorted() {
            let file = self.names_files.then_some(key.file.as_str());
            summary.add((file, row.kind, key.pci), &key.code, key.level.0, row.count);
        }
        summary.print(out)
    }
}

impl Report for Table<'_> {
    fn add(&mut self, found: Found) -> io::Result<()> {
        let Found { code, pci, kind, level, meaning, file, line, time, .. } = found;
        let key = Key { level: Reverse(level), file: file.to_owned(), pci, code };
        let first = Row { kind, count: 0, meaning, first_line: line, last_time: None };
        let row = self.rows.entry(key).or_insert(first);
        row.count += 1;
        row.last_time = time;
        self.fault_lines += 1;
        if self.rows.len() > ROWS_MAX {
            self.rows.pop_last();
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, lines: u64) -> io::Result<()> {
        for line in screen::folded(self.columns.unwrap_or(usize::MAX), |out| self.print(out, lines))? {
            writeln!(self.out, "{line}")?;
        }
        self.out.flush()
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
