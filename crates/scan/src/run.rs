//! Scans each file in turn, and collects what could not be read.

use std::{
    io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, bail};
use chipmedic_agent::{environment::Variable, terminal::screen, view::counted};
use chipmedic_core::{Catalog, printable};
use rustix::fs::{FileType, fstat};

use crate::{
    Failure, STANDARD_INPUT, label,
    lines::{Lines, Tally},
    report::{Coverage, JsonLines, Report, Table},
    search,
    unpack::{Unpacker, Visitor},
};

/// Further unreadable files are only counted.
const ERRORS_MAX: usize = 20;

pub struct ScanArgs {
    /// None, or `-`, is standard input.
    pub files: Vec<PathBuf>,
    pub json: bool,
}

pub fn run(args: &ScanArgs, catalog: &Catalog) -> anyhow::Result<()> {
    if args.files.is_empty() && io::stdin().is_terminal() {
        remark("Reading a log from the terminal; Ctrl-D ends it. Try: sudo dmesg | chipmedic scan");
    }
    // JSON has no colours to drop, and looking for them would cost more than the scan.
    if args.json {
        scan(args, catalog, Terminal::of(args), &mut BufWriter::new(io::stdout().lock()))
    } else {
        scan(args, catalog, Terminal::of(args), &mut anstream::stdout().lock())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Terminal {
    /// The terminal's width. None unless the report goes to a terminal.
    pub columns: Option<usize>,
    pub shows_progress: bool,
}

impl Terminal {
    fn of(args: &ScanArgs) -> Self {
        // Lines of JSON may reach the same terminal at any time, unless they go into a file.
        let is_ours =
            !args.json || fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
        let can_erase = io::stderr().is_terminal() && Variable::Term.get().is_none_or(|term| term != "dumb");
        Self { columns: screen::size().map(|size| size.columns), shows_progress: is_ours && can_erase }
    }
}

pub(crate) fn scan(
    args: &ScanArgs,
    catalog: &Catalog,
    terminal: Terminal,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let standard_input = [PathBuf::from(STANDARD_INPUT)];
    let paths = if args.files.is_empty() { &standard_input[..] } else { &args.files };
    let Terminal { columns, shows_progress } = terminal;
    let mut report: Box<dyn Report> =
        if args.json { Box::new(JsonLines(out)) } else { Box::new(Table::new(out, columns)) };
    let mut scan = Scan::new(catalog, &mut *report);
    let mut unpacker = Unpacker::new(&mut scan, shows_progress);
    let written = paths
        .iter()
        .try_for_each(|path| unpacker.path(path))
        .and_then(|()| scan.report.finish(&scan.coverage));
    if scan.coverage.unreadable > 0 {
        let more = scan.coverage.unreadable - scan.errors.len() as u64;
        scan.errors.extend((more > 0).then(|| format!("cannot read {} either", counted(more, "more file"))));
        bail!("{}", scan.errors.join("\n"));
    }
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write the report"),
    }
}

pub(crate) struct Scan<'a> {
    catalog: &'a Catalog,
    report: &'a mut dyn Report,
    pub coverage: Coverage,
    pub errors: Vec<String>,
    /// How far the log that has just failed was read.
    failed_after: u64,
}

impl<'a> Scan<'a> {
    pub fn new(catalog: &'a Catalog, report: &'a mut dyn Report) -> Self {
        Self { catalog, report, coverage: Coverage::default(), errors: Vec::new(), failed_after: 0 }
    }
}

impl Visitor for Scan<'_> {
    fn log(&mut self, name: &str, text: &mut dyn Read) -> Result<(), Failure> {
        let mut lines = Lines::new(name, self.catalog, self.report);
        let searched = search::search(text, &mut lines);
        self.coverage.logs += 1;
        self.coverage.lines += searched.lines;
        self.coverage.quotations += lines.quotations.count;
        if lines.quotations.count > 0 {
            self.coverage
                .first_quotation
                .get_or_insert_with(|| format!("{}:{}", label(name), lines.quotations.first));
        }
        searched.outcome.inspect_err(|_| self.failed_after = searched.lines)?;
        if let Some((line, what)) = searched.packed_after {
            self.failed_after = line;
            return Err(Failure::read(what));
        }
        match lines.damaged {
            Tally { count: 0, .. } => Ok(()),
            Tally { count, first } => Err(Failure::read(format!(
                "it has {} whose address or number is damaged, the first at line {first}",
                counted(count, "Xid")
            ))),
        }
    }

    fn binary(&mut self, name: &str, bytes: &mut dyn Read) -> Result<(), Failure> {
        search::search(bytes, &mut Lines::new(name, self.catalog, self.report)).outcome
    }

    fn unreadable(&mut self, name: &str, error: io::Error) {
        let extent = match std::mem::take(&mut self.failed_after) {
            0 => String::new(),
            lines => format!(" beyond line {lines}"),
        };
        self.coverage.unreadable += 1;
        if self.errors.len() < ERRORS_MAX {
            self.errors.push(printable(&format!("cannot read {}{extent}: {error}", label(name))));
        }
    }
}

pub fn remark(text: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{text}");
}
