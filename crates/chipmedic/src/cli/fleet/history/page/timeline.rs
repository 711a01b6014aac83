//! The period from left to right: how many accelerators were out, and each incident in a lane for its cause.

use chipmedic_agent::view::IncidentView;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::parts::{Index, kind, percent, plain};
use crate::cli::fleet::history::{
    History,
    period::{Period, known_until},
    stories::Subject,
    words::{amount, count, minute},
};

const COLUMNS_MAX: i64 = 130;
const TICKS_MAX: usize = 8;
const LANES_MAX: usize = 9;
/// Beyond this, the marks of one lane overlap.
const ROWS_MAX: usize = 6;
/// The share of the period that a mark's sign takes up on a wide screen.
const MARK_SHARE: f64 = 0.01;

pub fn draw(history: &History, index: &Index) -> Markup {
    let incidents = || history.records.nodes.iter().flat_map(|node| &node.incidents);
    // The time before any node had a history would look like a time without faults.
    let starts = history.records.nodes.iter().map(|node| node.status.as_ref()?.history_since);
    let first = starts.chain(incidents().map(|it| Some(it.began))).min().flatten();
    let period =
        Period { since: first.unwrap_or(Timestamp::MIN).max(history.period.since), ..history.period };
    let columns: Vec<(Period, f64)> =
        divide(period, COLUMNS_MAX).map(|it| (it, it.lost_gpu_hours(incidents()) / it.hours())).collect();
    let peak = columns.iter().map(|(_, out)| *out).fold(0.0, f64::max);
    let ticks: Vec<Timestamp> = divide(period, 32).skip(1).map(|it| it.since).collect();
    let ticks = ticks.iter().step_by(ticks.len().div_ceil(TICKS_MAX).max(1));
    let tick_format = match period.hours() / 24.0 {
        ..8.0 => "%b %-d %H:%M",
        8.0..365.0 => "%b %-d",
        _ => "%b %Y",
    };

    let named = history.causes.get(..LANES_MAX - 1).filter(|_| history.causes.len() > LANES_MAX);
    let named = named.unwrap_or(&history.causes);
    let mut lanes: Vec<_> = named.iter().map(|it| (it.code.as_str(), it.meaning, Vec::new())).collect();
    lanes.push(("other causes", "", Vec::new()));
    for incident in &index.told {
        let lane = named.iter().position(|it| (it.kind, it.code) == (incident.kind, &incident.code));
        if let Some((.., marks)) = lanes.get_mut(lane.unwrap_or(named.len())) {
            marks.push(*incident);
        }
    }
    html! {
        section #timeline {
            div.title {
                h2 { "Timeline" }
                ul.legend {
                    li { i.mark.fault {} "fault" }
                    li { i.mark.order {} "operator's order" }
                    li { i.mark.degradation {} "degraded, in service" }
                    li { i.mark.fault.earlier.open {} "still open" }
                }
            }
            div.chart {
                div.ticks {
                    @for tick in ticks {
                        span style={ "left:" (offset(period, *tick)) } { b { (tick.strftime(tick_format)) } }
                    }
                }
                div.lane {
                    span { "GPUs out of service" small { "on average, up to " (amount(peak)) } }
                    div.columns {
                        @for (column, out) in columns.iter().filter(|(_, out)| *out > 0.0) {
                            i title={ (amount(*out)) " on average from " (minute(column.since)) }
                              style={ (extent(period, column.since, column.until)) "height:" (percent(*out, peak)) } {}
                        }
                    }
                }
                @for (label, meaning, marks) in lanes.iter().filter(|(.., marks)| !marks.is_empty()) {
                    div.lane { span title={ (label) " " (plain(meaning)) } { (label) } (lane(period, marks, index)) }
                }
            }
            @if index.told.is_empty() { p.remark { "No incident in this period." } }
            @if index.untold > 0 {
                p.remark { "The lanes and the stories leave out " (count(index.untold, "incident")) ", which every figure counts." }
            }
        }
    }
}

/// Cuts the period at round times, into about so many parts at most.
fn divide(period: Period, parts_max: i64) -> impl Iterator<Item = Period> {
    let least = period.until.duration_since(period.since).as_secs() / parts_max + 1;
    let round = [60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400].into_iter().find(|it| *it >= least);
    let step = round.unwrap_or(least);
    let part_from = move |since: Timestamp| {
        let next = Timestamp::UNIX_EPOCH
            .checked_add(SignedDuration::from_secs((since.as_second().div_euclid(step) + 1) * step));
        (since < period.until)
            .then(|| Period { since, until: next.map_or(period.until, |it| it.min(period.until)) })
    };
    std::iter::successors(part_from(period.since), move |last| part_from(last.until))
}

fn offset(period: Period, time: Timestamp) -> String {
    percent(period.hours_of(period.since, time), period.hours())
}

fn extent(period: Period, from: Timestamp, until: Timestamp) -> String {
    format!("left:{};width:{};", offset(period, from), percent(period.hours_of(from, until), period.hours()))
}

/// Each mark goes into the first row that is free, or else into the one whose last mark began longest ago.
fn lane(period: Period, incidents: &[&IncidentView], index: &Index) -> Markup {
    let (mut taken, room) = ([const { 0.0..0.0_f64 }; ROWS_MAX], period.hours() * MARK_SHARE);
    let mut place = |it: &IncidentView| {
        let [start, end] = [it.began, known_until(it)].map(|time| period.hours_of(period.since, time));
        let oldest = || (0..ROWS_MAX).min_by(|a, b| taken[*a].start.total_cmp(&taken[*b].start));
        let row = taken.iter().position(|it| it.end <= start).or_else(oldest).unwrap_or_default();
        taken[row] = start..taken[row].end.max(end + room);
        row
    };
    let rows: Vec<usize> = incidents.iter().map(|it| place(it)).collect();
    html! {
        div.marks style={ "--rows:" (rows.iter().max().map_or(1, |last| last + 1)) } {
            @for (it, row) in incidents.iter().zip(&rows) {
                // The keyboard reaches the same stories through the map and the offenders.
                button.mark.(kind(it.kind)).open[it.ended.is_none()].earlier[!period.saw_begin(it)] tabindex="-1"
                    data-story=[index.story(Subject::of(it))]
                    title={ (plain(&it.node)) " " (plain(it.subject())) ": " (it.code) ", " (minute(it.began)) }
                    style={ (extent(period, it.began, known_until(it))) "--row:" (row) } {}
            }
        }
    }
}
