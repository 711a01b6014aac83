//! Writes a report as Markdown. Every text from the agent goes into a code span or a code block, where no link,
//! tag or mention works.

use std::fmt::{self, Display, Formatter};

use chipmedic_agent::{
    evidence::Sheet,
    view::{BoardReport, Capture, Moment, ReportedIncident, ReportedTest, RmaVerdict, counted},
};
use chipmedic_core::printable;

const NOT_KNOWN: &str = "not known";

pub struct Ticket<'a> {
    pub report: &'a BoardReport,
    pub sheet: &'a Sheet,
}

/// One line, without the two marks that could end a code span or a table's cell.
fn inert(text: impl Display) -> String {
    printable(&text.to_string()).replace('`', "'").replace('|', "¦")
}

fn code(text: impl Display) -> String {
    let text = inert(text);
    if text.is_empty() { text } else { format!("`{text}`") }
}

fn code_if_known(text: Option<impl Display>) -> String {
    text.map_or(NOT_KNOWN.to_owned(), code)
}

fn count(count: Option<&u64>) -> String {
    count.map_or(NOT_KNOWN.to_owned(), u64::to_string)
}

fn verdict(verdict: RmaVerdict) -> &'static str {
    match verdict {
        RmaVerdict::Met => "met",
        RmaVerdict::NotMet => "not met",
        RmaVerdict::NotKnown => NOT_KNOWN,
    }
}

fn moment(capture: &Capture) -> String {
    let words = match capture.moment {
        Moment::BeforeFault => "Before the fault",
        Moment::Fault => "After a fault",
        Moment::BeforeReset => "Before the reset",
        Moment::BeforeReboot => "Before the reboot",
    };
    format!("{words}, {:.0}", capture.time)
}

fn table<R: AsRef<[String]>>(
    f: &mut Formatter,
    head: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> fmt::Result {
    writeln!(f, "\n| {} |\n|{}", head.join(" | "), "---|".repeat(head.len()))?;
    rows.into_iter().try_for_each(|row| writeln!(f, "| {} |", row.as_ref().join(" | ")))
}

impl Display for Ticket<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let report = self.report;
        writeln!(f, "# Hardware report: {} on {}", code(&report.device), code(&report.node))?;
        writeln!(f, "\nWritten by chipmedic at {:.0}.", report.as_of)?;
        self.board(f)?;
        if let Some(rma) = &report.rma {
            writeln!(f, "\n## RMA criteria: {}", verdict(rma.verdict))?;
            // The words are this program's own, unless the agent has a criterion that it does not know.
            let rule = |name: &str| {
                self.sheet.criteria.iter().find(|it| it.flag == name).map(|it| it.rule.to_owned())
            };
            let rows = rma
                .criteria
                .iter()
                .map(|it| [rule(&it.name).unwrap_or_else(|| code(&it.rule)), verdict(it.verdict).to_owned()]);
            table(f, &["Criterion", "Verdict"], rows)?;
            if rma.verdict == RmaVerdict::NotKnown {
                writeln!(f, "\nThe driver has not given every flag, or not since the board's last fault.")?;
            }
            writeln!(f, "\n{}", self.sheet.confirmation)?;
        }
        self.counters(f)?;
        writeln!(f, "\n## Incidents\n")?;
        let all = report.incidents.len().saturating_add(report.older_incidents);
        write!(
            f,
            "{} since {:.0}, when this node's history begins.",
            counted(all, "incident"),
            report.history_since
        )?;
        if report.older_incidents > 0 {
            write!(f, " The oldest {} are left out.", report.older_incidents)?;
        }
        writeln!(f)?;
        report.incidents.iter().try_for_each(|it| self.incident(f, it))?;
        writeln!(f, "\n## Tests")?;
        if report.tests.is_empty() {
            writeln!(f, "\nThe history has none.")?;
        } else {
            table(f, &["Time", "Result", "Findings", "Covered"], report.tests.iter().map(test))?;
        }
        if !report.earlier_boards.is_empty() {
            writeln!(f, "\n## Earlier boards in this slot")?;
            let rows = report
                .earlier_boards
                .iter()
                .map(|it| [format!("{:.0}", it.replaced), code(format!("chipmedic report {}", it.name))]);
            table(f, &["Replaced", "Its report"], rows)?;
        }
        Ok(())
    }
}

impl Ticket<'_> {
    fn board(&self, f: &mut Formatter) -> fmt::Result {
        let report = self.report;
        let state = match (report.state, report.replaced) {
            (Some(state), _) => state.to_string(),
            (None, Some(time)) => format!("gone; another board was in its slot at {time:.0}"),
            (None, None) => "gone".to_owned(),
        };
        let facts =
            self.sheet.facts.iter().map(|(name, label)| (*label, code_if_known(report.facts.get(*name))));
        let rows = [("Model", code_if_known(report.model.as_ref()))].into_iter().chain(facts).chain([
            ("Device id", code(&report.device_id)),
            ("PCI address", code_if_known(report.pci)),
            ("State", state),
        ]);
        table(f, &["Board", ""], rows.map(|(label, value)| [label.to_owned(), value]))
    }

    fn counters(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "\n## Counters")?;
        if let Some(problem) = &self.report.problem {
            writeln!(f, "\nThey could not be read now: {}", code(problem))?;
        }
        let Some(counters) = &self.report.counters else { return writeln!(f, "\nNone has ever been read.") };
        let rows = self.sheet.counters.iter();
        let rows = rows.map(|(name, label)| [(*label).to_owned(), count(counters.values.get(*name))]);
        table(f, &["Counter", &format!("At {:.0}", counters.time)], rows)
    }

    fn incident(&self, f: &mut Formatter, it: &ReportedIncident) -> fmt::Result {
        writeln!(f, "\n### Incident {}: {} on {}\n", it.id, code(&it.code), code(&it.device))?;
        writeln!(f, "- Meaning: {}\n- Began: {:.0}", code(&it.meaning), it.began)?;
        it.repairs.iter().try_for_each(|it| writeln!(f, "- {:.0}: {}", it.time, code(&it.step)))?;
        let ended = it.ended.map(|time| format!(", at {time:.0}")).unwrap_or_default();
        writeln!(f, "- Outcome: {}{ended}", it.outcome.in_words())?;
        if !it.is_board_known {
            writeln!(
                f,
                "- The board could not be identified then. This one is the last known in that slot."
            )?;
        }
        for run in &it.runs {
            let (outcome, files) = (code(&run.outcome), counted(run.files, "file"));
            writeln!(f, "- {:.0}: {outcome}; the bundle has {files} in {}", run.time, code(&run.folder))?;
        }
        let faults = it.faults.iter().map(|it| {
            [
                format!("{:.0}", it.since),
                code(&it.code),
                it.level.to_string(),
                it.count.to_string(),
                code(&it.message),
            ]
        });
        table(f, &["Time", "Fault", "Level", "Count", "Message"], faults)?;
        self.captures(f, &it.captures)?;
        if let Some(problem) = &it.log_problem {
            writeln!(f, "\nKernel lines may be missing: {}", code(problem))?;
        }
        if it.kernel_lines.is_empty() {
            return writeln!(f, "\nNo kernel line is saved.");
        }
        let which = if it.are_lines_cut { "The first and the last kernel lines" } else { "Kernel lines" };
        writeln!(f, "\n{which}:\n\n```text")?;
        it.kernel_lines.iter().try_for_each(|line| writeln!(f, "{}", inert(line)))?;
        writeln!(f, "```")
    }

    /// Shows only the counters that were ever above zero.
    fn captures(&self, f: &mut Formatter, captures: &[Capture]) -> fmt::Result {
        let (read, unread): (Vec<&Capture>, _) = captures.iter().partition(|it| !it.counters.is_empty());
        let values = |name: &'static str| read.iter().map(move |it| it.counters.get(name));
        let raised = self.sheet.counters.iter().filter(|(name, _)| values(name).any(|it| it > Some(&0)));
        let rows: Vec<Vec<String>> = raised
            .map(|(name, label)| [(*label).to_owned()].into_iter().chain(values(name).map(count)).collect())
            .collect();
        let moments: Vec<String> = read.iter().map(|it| moment(it)).collect();
        if !rows.is_empty() {
            table(
                f,
                &Vec::from_iter(["Counter"].into_iter().chain(moments.iter().map(String::as_str))),
                rows,
            )?;
        } else if !read.is_empty() {
            writeln!(f, "\nEvery counter was 0 in these readings:\n\n- {}", moments.join("\n- "))?;
        }
        unread.iter().try_for_each(|it| {
            let cause = it.problem.as_ref().map(|it| format!(": {}", code(it))).unwrap_or_default();
            writeln!(f, "\n{}, no counter could be read{cause}", moment(it))
        })
    }
}

fn test(ReportedTest { time, test }: &ReportedTest) -> [String; 4] {
    let findings = test.faults.iter().map(|it| code(format!("{}: {}", it.code, it.message)));
    let speeds = test.speeds.iter().map(|it| code(format!("{} {} {}", it.name, it.value, it.unit)));
    let covered = test.covered.iter().map(code).chain(speeds);
    [
        format!("{time:.0}"),
        test.outcome.in_words(),
        Vec::from_iter(findings).join(", "),
        Vec::from_iter(covered).join(", "),
    ]
}
