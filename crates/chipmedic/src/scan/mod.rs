//! `chipmedic scan`: kernel logs to graded faults, with no agent and no hardware.

mod decode;
mod prefix;
mod progress;
mod report;
mod search;
mod summary;

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use chipmedic_core::{Catalog, printable};

use self::{
    progress::Progress,
    report::{JsonLines, Report, Table},
    search::{Failure, Totals},
};
use crate::{config::Config, screen, usage::usage};

const STANDARD_INPUT: &str = "-";

#[derive(Debug, clap::Args)]
pub struct ScanArgs {
    /// Logs from dmesg, journalctl, syslog or /dev/kmsg, plain or gzip; none, or -, is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Grade by this configuration's [faults] too
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Print one JSON object for each fault line
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: &ScanArgs, catalog: &Catalog) -> anyhow::Result<()> {
    let mut catalog = Cow::Borrowed(catalog);
    if let Some(path) = &args.config {
        let (_, warnings) = Config::load(path, catalog.to_mut()).map_err(usage)?;
        warnings.iter().for_each(|warning| remark(warning));
    }
    if args.files.is_empty() && io::stdin().is_terminal() {
        remark("Reading a log from the terminal; Ctrl-D ends it. Try: sudo dmesg | chipmedic scan");
    }
    // JSON has no colours to drop, and looking for them would cost more than the scan.
    if args.json {
        scan(args, &catalog, Terminal::of(args), &mut BufWriter::new(io::stdout().lock()))
    } else {
        scan(args, &catalog, Terminal::of(args), &mut anstream::stdout().lock())
    }
}

#[derive(Clone, Copy, Default)]
struct Terminal {
    /// None unless the report goes there.
    columns: Option<usize>,
    shows_progress: bool,
}

impl Terminal {
    fn of(args: &ScanArgs) -> Self {
        // Lines of JSON may reach the same terminal at any time, unless they go into a file.
        let is_ours = !args.json || size_of_file(io::stdout()).is_some();
        let can_erase =
            io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { columns: screen::size().map(|size| size.columns), shows_progress: is_ours && can_erase }
    }
}

fn scan(args: &ScanArgs, catalog: &Catalog, terminal: Terminal, out: &mut dyn Write) -> anyhow::Result<()> {
    let standard_input = [PathBuf::from(STANDARD_INPUT)];
    let paths = if args.files.is_empty() { &standard_input[..] } else { &args.files };
    let Terminal { columns, shows_progress } = terminal;
    let mut report: Box<dyn Report> = if args.json {
        Box::new(JsonLines(out))
    } else {
        Box::new(Table::new(out, paths.len() > 1, columns))
    };
    let mut unreadable = Vec::new();
    let written = scan_files(paths, catalog, shows_progress, &mut *report, &mut unreadable);
    if !unreadable.is_empty() {
        bail!("{}", unreadable.join("\n"));
    }
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write the report"),
    }
}

/// Fails only if the report cannot be written.
fn scan_files(
    paths: &[PathBuf],
    catalog: &Catalog,
    shows_progress: bool,
    report: &mut dyn Report,
    unreadable: &mut Vec<String>,
) -> io::Result<()> {
    let mut totals = Totals::default();
    for path in paths {
        let name = path.to_string_lossy();
        let label = if name == STANDARD_INPUT { "standard input" } else { &name };
        let lines_before = totals.lines;
        let outcome = open(path, shows_progress.then_some(label))
            .map_err(Failure::Read)
            .and_then(|mut text| search::search(&mut *text, &name, catalog, report, &mut totals));
        match outcome {
            Ok(()) => {}
            Err(Failure::Write(error)) => return Err(error),
            Err(Failure::Read(error)) => {
                let extent = match totals.lines - lines_before {
                    0 => String::new(),
                    lines => format!(" beyond line {lines}"),
                };
                unreadable.push(format!("cannot read {}{extent}: {error}", printable(label)));
            }
        }
    }
    // Having read nothing is no reason to say that all is well.
    if totals.lines > 0 || unreadable.is_empty() {
        report.finish(totals.lines)?;
    }
    if let Some(first) = totals.first_bare_cr {
        remark(&format!(
            "Not searched: what follows a CR within a line, first at {}. If the log's lines end in CR, try: \
             tr '\\r' '\\n' <FILE | chipmedic scan",
            printable(&first),
        ));
    }
    if let Some(first) = totals.first_quotation {
        remark(&format!(
            "Not counted: {} with a GPU fault's text but no kernel log prefix, the first at {}.",
            report::counted(totals.quotations, "line"),
            printable(&first),
        ));
    }
    Ok(())
}

fn open(path: &Path, progress_label: Option<&str>) -> io::Result<Box<dyn Read>> {
    let (size, raw): (_, Box<dyn Read>) = if path == Path::new(STANDARD_INPUT) {
        (size_of_file(io::stdin()), Box::new(io::stdin().lock()))
    } else {
        let file = File::open(path)?;
        if is_endless_device(&file)? {
            return Err(io::Error::other(
                "it is a device, not a saved log; try: sudo dmesg | chipmedic scan",
            ));
        }
        (size_of_file(&file), Box::new(file))
    };
    decode::text(match progress_label {
        Some(label) => Box::new(Progress::new(raw, label, size)),
        None => raw,
    })
}

fn is_endless_device(file: &File) -> io::Result<bool> {
    let (metadata, null) = (file.metadata()?, rustix::fs::makedev(1, 3));
    Ok(metadata.file_type().is_char_device() && metadata.rdev() != null && !file.is_terminal())
}

/// None for a pipe, a terminal or a device.
fn size_of_file(open: impl AsFd) -> Option<u64> {
    let metadata = File::from(open.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    metadata.is_file().then_some(metadata.len())
}

fn remark(text: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{text}");
}

#[cfg(test)]
mod fuzz_tests;
#[cfg(test)]
mod reference_tests;
#[cfg(test)]
mod tests;
