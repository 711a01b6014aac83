//! The offenders and the causes.

use maud::{Markup, html};

use super::parts::{Index, kind, percent, plain};
use crate::cli::fleet::history::{History, words::amount};

/// The rest open on request.
const ROWS_SHOWN: usize = 8;
const ROWS_MAX: usize = 500;

pub fn offenders(history: &History, index: &Index) -> Markup {
    let most = history.offenders.iter().map(|it| it.lost_gpu_hours).fold(0.0, f64::max);
    let rows = history.offenders.iter().map(|it| {
        html! {
            td {
                button.link data-story=[index.story(it.subject)] {
                    (plain(it.node)) @if let Some(device) = it.device { " " (plain(device)) }
                }
                small { (it.codes_in_words()) }
            }
            td { (it.now(history)) }
            td.number { (it.faults) }
            (hours(it.lost_gpu_hours, most, "fault"))
        }
    });
    let head = html! { th { "Board" } th.state { "Now" } th.number { "Faults" } };
    section("offenders", "Offenders", &head, rows)
}

pub fn causes(history: &History) -> Markup {
    let most = history.causes.iter().map(|it| it.lost_gpu_hours).fold(0.0, f64::max);
    let rows = history.causes.iter().map(|it| {
        html! {
            td {
                b { (it.code) } @if let Some(remark) = it.remark() { " " span.tag { (remark) } }
                small title=(plain(it.meaning)) { (plain(it.meaning)) }
            }
            td.number { (it.incidents) }
            (hours(it.lost_gpu_hours, most, kind(it.kind)))
        }
    });
    section("causes", "Causes", &html! { th { "Code" } th.number { "Incidents" } }, rows)
}

fn hours(hours: f64, most: f64, class: &str) -> Markup {
    html! { td.hours { (amount(hours)) @if hours > 0.0 { i.(class) style={ "width:" (percent(hours, most)) } {} } } }
}

fn section(id: &str, title: &str, head: &Markup, rows: impl ExactSizeIterator<Item = Markup>) -> Markup {
    let total = rows.len();
    html! {
        section id=(id) {
            div.title {
                h2 { (title) }
                @if total > ROWS_SHOWN {
                    label { input.more type="checkbox"; @if total > ROWS_MAX { "Show " (ROWS_MAX) " of " } @else { "Show all " } (total) }
                }
            }
            @if total == 0 { p.remark { "None in this period." } } @else {
                table {
                    thead { tr { (head) th.hours { "Lost GPU-hours" } } }
                    tbody { @for (number, row) in rows.take(ROWS_MAX).enumerate() { tr.rest[number >= ROWS_SHOWN] { (row) } } }
                }
            }
        }
    }
}
