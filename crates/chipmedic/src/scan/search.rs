//! Finds the fault lines of one log. Only lines that hold a driver's marker are looked at.

use std::{
    io::{self, ErrorKind, Read},
    ops::Range,
};

use chipmedic_core::{Catalog, printable};
use chipmedic_nvidia::kernel::{Line, MARKERS, Parser};
use memchr::{memchr_iter, memchr2, memmem::Finder, memrchr2};

use super::{
    prefix,
    report::{Found, Report},
};
use crate::kernel_log::blocks::Blocks;

pub enum Failure {
    Read(io::Error),
    Write(io::Error),
}

#[derive(Default)]
pub struct Totals {
    pub lines: u64,
    /// Lines that hold a fault's text but are not the kernel's, or are in a format that we do not know.
    pub quotations: u64,
    pub first_quotation: Option<String>,
    /// A CR ends no line, or a user's line could hold one that passes for the kernel's.
    pub first_bare_cr: Option<String>,
}

pub fn search(
    text: &mut dyn Read,
    file: &str,
    catalog: &Catalog,
    report: &mut dyn Report,
    totals: &mut Totals,
) -> Result<(), Failure> {
    let (parser, finders) = (Parser::default(), MARKERS.map(Finder::new));
    let mut search = Search { file, catalog, report, totals, parser, finders, lines: 0, opening: None };
    let mut blocks = Blocks::new();
    loop {
        match blocks.read(text) {
            Ok(Some(block)) => search.block(block).map_err(Failure::Write)?,
            Ok(None) => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Failure::Read(error)),
        }
    }
    match blocks.unfinished() {
        [] => Ok(()),
        last => search.block(&[last, b"\n"].concat()).map_err(Failure::Write),
    }
}

/// A line's number, and its time.
type Place = (u64, Option<String>);

struct Search<'a> {
    file: &'a str,
    catalog: &'a Catalog,
    report: &'a mut dyn Report,
    totals: &'a mut Totals,
    parser: Parser,
    finders: [Finder<'static>; MARKERS.len()],
    /// How many lines of this log have been passed.
    lines: u64,
    /// Where the latest report of several lines began.
    opening: Option<Place>,
}

impl Search<'_> {
    fn block(&mut self, block: &[u8]) -> io::Result<()> {
        self.note_bare_cr(block);
        let hits = self.finders.iter().flat_map(|finder| finder.find_iter(block));
        let mut hits: Vec<usize> = hits.collect();
        hits.sort_unstable();
        let mut passed = 0;
        for hit in hits {
            if hit >= passed {
                let line = line_around(block, hit);
                self.pass(&block[passed..line.start]);
                passed = line.end;
                self.line(&block[line.clone()], hit - line.start)?;
            }
        }
        self.pass(&block[passed..]);
        // The log may be a pipe that now stays quiet for hours.
        self.report.flush()
    }

    fn note_bare_cr(&mut self, block: &[u8]) {
        let is_bare = |at: &usize| !matches!(block.get(at + 1), Some(b'\r' | b'\n' | 0));
        if self.totals.first_bare_cr.is_none()
            && let Some(at) = memchr_iter(b'\r', block).find(is_bare)
        {
            let line = self.lines + 1 + memchr_iter(b'\n', &block[..at]).count() as u64;
            self.totals.first_bare_cr = Some(format!("{}:{line}", self.file));
        }
    }

    fn pass(&mut self, text: &[u8]) {
        let lines = memchr_iter(b'\n', text).count() as u64;
        self.lines += lines;
        self.totals.lines += lines;
    }

    fn line(&mut self, line: &[u8], marker: usize) -> io::Result<()> {
        let Some((fault, (number, time))) = self.parse(&undecorated(&String::from_utf8_lossy(line))) else {
            if Parser::default().message(&String::from_utf8_lossy(&line[marker..])).is_some() {
                self.totals.quotations += 1;
                let place = || format!("{}:{}", self.file, self.lines + 1);
                self.totals.first_quotation.get_or_insert_with(place);
            }
            return Ok(());
        };
        let grade = self.catalog.grade(&fault.claim.code, fault.claim.variant.as_ref());
        if grade.ignore {
            return Ok(());
        }
        self.report.add(Found {
            code: fault.claim.code,
            pci: fault.device.pci,
            kind: fault.device.kind,
            level: grade.level,
            meaning: grade.meaning,
            message: printable(&fault.claim.message),
            file: self.file,
            line: number,
            time,
        })
    }

    fn parse(&mut self, line: &str) -> Option<(Line, Place)> {
        let entry = prefix::strip(line.trim_end())?;
        let here = || (self.lines + 1, entry.time.as_deref().map(printable));
        let fault = if entry.is_continuation {
            self.parser.continuation(&entry.message)
        } else {
            if Parser::opens_report(&entry.message) {
                self.opening = Some(here());
            }
            self.parser.message(&entry.message)
        }?;
        let opening = self.opening.take_if(|_| Parser::opens_report(&fault.claim.message));
        Some((fault, opening.unwrap_or_else(here)))
    }
}

/// A NUL bounds a line too: it marks where a crash cut one off and the next boot went on.
fn line_around(block: &[u8], at: usize) -> Range<usize> {
    let start = memrchr2(b'\n', 0, &block[..at]).map_or(0, |before| before + 1);
    start..memchr2(b'\n', 0, &block[at..]).map_or(block.len(), |length| at + length)
}

/// Without a terminal's colours, and with plain spaces for those of a web page or a chat.
fn undecorated(line: &str) -> String {
    let mut parts = line.split_inclusive('\x1b');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let ending = part
            .strip_prefix('[')
            .map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        let after_colour = ending.and_then(|ending| ending.strip_prefix(['m', 'K']));
        if after_colour.is_some() {
            plain.pop();
        }
        plain.push_str(after_colour.unwrap_or(part));
    }
    plain.replace('\u{a0}', " ")
}
