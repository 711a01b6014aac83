//! `fleet --since` for people.

use std::io::{self, Write};

use chipmedic_agent::terminal::paint::{self, BAD, BOLD, Cell, DIM, PLAIN, WARN};
use chipmedic_core::printable;

use super::{
    figures::{Cause, History, Offender},
    words::{amount, count, length},
};
use crate::cli::{fleet::records::Unanswered, status};

const ROWS_MAX: usize = 10;

pub fn print(out: &mut dyn Write, history: &History, lists_all: bool) -> io::Result<()> {
    let mut size = history.size_in_words();
    if history.simulated_nodes > 0 {
        size += &format!("; {WARN}{} simulated{WARN:#}", count(history.simulated_nodes, "node"));
    }
    let rate = history.faults_per_1000_gpu_days.map_or_else(
        || "the rate is unknown".to_owned(),
        |rate| {
            format!("{} for each 1,000 GPU-days, over {} GPU-days", amount(rate), amount(history.gpu_days))
        },
    );
    let share = history.lost_share().map(|it| format!(", {it}")).unwrap_or_default();
    let repair = &history.time_to_repair;
    let times = repair.median_seconds.zip(repair.p90_seconds).map_or_else(
        || "no fault has ended".to_owned(),
        |(median, p90)| {
            format!("median {}, 90th percentile {}, of {} ended", length(median), length(p90), repair.ended)
        },
    );
    let head = [
        ("period", history.period_in_words()),
        ("fleet", size),
        ("faults", format!("{}; {rate}", history.faults)),
        ("lost", format!("{} GPU-hours{share}", amount(history.lost_gpu_hours))),
        ("repair", format!("{times}; {} open now", repair.open)),
    ];
    paint::table(out, &head.map(|(label, text)| vec![(DIM, label.to_owned()), (PLAIN, text)]))?;
    print_caveats(out, history)?;

    let rows_max = if lists_all { usize::MAX } else { ROWS_MAX };
    let offender = |it: &Offender| {
        vec![
            (BOLD, printable(it.node)),
            (PLAIN, printable(it.device.unwrap_or("node"))),
            (PLAIN, it.faults.to_string()),
            (PLAIN, amount(it.lost_gpu_hours)),
            (it.state.map_or(PLAIN, status::style), it.now(history).to_owned()),
            (PLAIN, it.codes_in_words()),
            (DIM, printable(it.board.unwrap_or("-"))),
        ]
    };
    let columns = ["NODE", "DEVICE", "FAULTS", "GPU-HOURS", "NOW", "CAUSES", "BOARD"];
    section(out, "Offenders", &columns, history.offenders.iter().map(offender), rows_max)?;
    let cause = |it: &Cause| {
        let remark = it.remark().map(|it| format!(" ({it})")).unwrap_or_default();
        vec![
            (BOLD, format!("{}{remark}", it.code)),
            (PLAIN, it.incidents.to_string()),
            (PLAIN, amount(it.lost_gpu_hours)),
            (PLAIN, printable(it.meaning)),
        ]
    };
    let columns = ["CODE", "INCIDENTS", "GPU-HOURS", "MEANING"];
    section(out, "Causes", &columns, history.causes.iter().map(cause), rows_max)?;
    print_unanswered(out, history, rows_max)
}

/// What the writer of a page must know without opening it.
pub fn print_gaps(out: &mut dyn Write, history: &History) -> io::Result<()> {
    print_caveats(out, history)?;
    print_unanswered(out, history, usize::MAX)
}

fn print_unanswered(out: &mut dyn Write, history: &History, rows_max: usize) -> io::Result<()> {
    let row = |it: &Unanswered| vec![(BAD, printable(&it.node)), (PLAIN, printable(&it.cause))];
    section(out, "No answer", &["NODE", "CAUSE"], history.unanswered.iter().map(row), rows_max)
}

fn print_caveats(out: &mut dyn Write, history: &History) -> io::Result<()> {
    history.caveats().iter().try_for_each(|it| writeln!(out, "{WARN}note{WARN:#}    {it}"))
}

fn section(
    out: &mut dyn Write,
    title: &str,
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<Cell>>,
    rows_max: usize,
) -> io::Result<()> {
    let total = rows.len();
    if total == 0 {
        return Ok(());
    }
    writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
    let heading = columns.iter().map(|it| (DIM, (*it).to_owned())).collect();
    paint::table(out, &[heading].into_iter().chain(rows.take(rows_max)).collect::<Vec<_>>())?;
    if total > rows_max {
        writeln!(out, "{DIM}and {} more; --all lists them{DIM:#}", total - rows_max)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::cli::fleet::{
        history::{Period, page},
        records::{NodeRecords, Records},
    };

    #[test]
    fn a_partial_fleet_says_so_in_the_text_and_on_the_page() {
        let records = Records {
            nodes: vec![NodeRecords { name: "a".to_owned(), status: None, incidents: Vec::new() }],
            unanswered: vec![Unanswered { node: "mute-7".to_owned(), cause: "its pod is gone".to_owned() }],
        };
        let history = History::of(&records, Period { since: Timestamp::UNIX_EPOCH, until: Timestamp::now() });
        let mut text = Vec::new();
        print(&mut text, &history, false).unwrap();
        for output in [String::from_utf8(text).unwrap(), page::draw(&history).0] {
            for words in ["1 of 2 nodes", "1 node did not answer", "mute-7", "its pod is gone"] {
                assert!(output.contains(words), "{words}\n{output}");
            }
        }
    }
}
