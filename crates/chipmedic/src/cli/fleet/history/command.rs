//! The flags that ask for the history, and the way from them to an output.

use std::path::PathBuf;

use chipmedic_agent::{terminal::screen as terminal, usage};
use jiff::{SignedDuration, Timestamp};

use super::{
    figures::History,
    narrowing,
    page::PageFile,
    period::{Period, known_until},
    saved::Saved,
    screen, stories,
    words::minute,
};
use crate::cli::{
    fleet::{filter::Filter, records::Records},
    since,
};

const USUAL_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(clap::Args)]
#[group(id = "history")]
pub struct Args {
    /// Sum up the incidents since then: 30d, 2027-03-01 or 2027-03-01T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = since::parse)]
    since: Option<Timestamp>,

    /// Write that history as one self-contained page; 30 days without --since
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Saved output of `incidents --json` and `status --json`, to read in place of a cluster; - is standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["selector", "namespace", "kubeconfig", "context"])]
    files: Vec<PathBuf>,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.html.is_some() || !self.files.is_empty()
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    pub lists_all: bool,
}

/// `gather` asks the cluster for the incidents since a time. It is not called if files are given.
pub fn main(
    args: &Args,
    filter: &Filter,
    output: Output,
    gather: impl FnOnce(Timestamp) -> anyhow::Result<Records>,
) -> anyhow::Result<()> {
    let page = args.html.as_deref().map(PageFile::new).transpose()?;
    let since = args.since.unwrap_or_else(|| Timestamp::now() - USUAL_PERIOD);
    let mut saved = Saved::read(&args.files)?;
    let mut records = if args.files.is_empty() { gather(since)? } else { saved.take_records() };
    // The time after the files were saved must not count as a time without faults.
    let until = saved.as_of.unwrap_or(Timestamp::MAX).min(Timestamp::now());
    if saved.as_of.is_some() && until < since {
        let saved = minute(until);
        return Err(usage(format!(
            "the files end at {saved} UTC, before the period begins; give an earlier --since"
        )));
    }
    let has_no_answer = records.nodes.is_empty() && !records.unanswered.is_empty();
    for node in &mut records.nodes {
        node.incidents.retain(|it| known_until(it) >= since);
        node.incidents.iter_mut().for_each(|it| it.node.clone_from(&node.name));
    }
    stories::forget_shared_ids(&mut records);
    narrowing::narrow(&mut records, filter)?;
    let mut history = History::of(&records, Period { since, until });
    (history.empty_files, history.filter) = (saved.empty_files, narrowing::in_words(filter));

    page.iter().try_for_each(|page| page.write(&history))?;
    match args.html.as_ref().filter(|_| !output.json) {
        Some(path) => terminal::complain(|out| {
            screen::print_gaps(out, &history)?;
            writeln!(out, "Wrote {}: {}.", path.display(), history.size_in_words())
        })?,
        None => terminal::print_or_json(output.json, &history, |out| {
            screen::print(out, &history, output.lists_all)
        })?,
    }
    anyhow::ensure!(!has_no_answer, "no node has answered");
    Ok(())
}
