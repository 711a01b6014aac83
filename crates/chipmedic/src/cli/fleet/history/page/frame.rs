//! The document, with its head and its headline figures.

use std::hash::{BuildHasher, RandomState};

use chipmedic_core::DeviceKind;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    map,
    parts::{Index, plain},
    story, tables, timeline,
};
use crate::cli::fleet::history::{
    History,
    words::{amount, count, length, number},
};

pub fn draw(history: &History) -> Markup {
    let index = Index::of(history);
    // Only our own script has this word, which foreign text cannot foresee.
    let nonce = format!("{:016x}", RandomState::new().hash_one(()));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         base-uri 'none'; form-action 'none'"
    );
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                // Without an icon, a browser asks the server for one.
                link rel="icon" href="data:,";
                title { "Fleet health, " (history.period_in_words()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (header(history))
                main {
                    (headlines(history))
                    (timeline::draw(history, &index))
                    div.pair { (tables::offenders(history, &index)) (tables::causes(history)) }
                    (map::draw(history, &index))
                }
                footer {
                    "Written by chipmedic " (chipmedic_agent::VERSION) ". Times are UTC. "
                    "A fault is an incident that took a device out of service. An NPU counts as a GPU."
                }
                (story::draw_all(history, &index))
                script nonce=(nonce) { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

fn header(history: &History) -> Markup {
    let caveats = history.caveats();
    html! {
        header {
            h1 { "Fleet health" }
            @match history.simulated_nodes {
                0 => {},
                all if all == history.nodes => { span.badge { "Simulated fleet" } },
                some => { span.badge { (count(some, "node")) " simulated" } },
            }
            p { span { (history.size_in_words()) } " " span { (history.period_in_words()) } }
        }
        @if !caveats.is_empty() {
            ul.caveats { @for caveat in &caveats { li { (plain(caveat)) } } }
        }
    }
}

fn headlines(history: &History) -> Markup {
    let statuses = history.records.nodes.iter().filter_map(|node| node.status.as_ref());
    let devices = statuses.flat_map(|it| &it.devices).filter(|it| it.kind == DeviceKind::Accelerator);
    let out = devices.filter(|it| !it.schedulable).count();
    let repair = &history.time_to_repair;
    let whole = |value: usize| number(value as f64, 0);
    let tiles = [
        (
            "Out of service now",
            history.accelerators.map(|_| whole(out)),
            history.accelerators.map(|it| format!("of {}", count(it, "accelerator"))),
        ),
        ("Faults", Some(whole(history.faults)), Some(format!("{} open now", whole(repair.open)))),
        (
            "Faults per 1,000 GPU-days",
            history.faults_per_1000_gpu_days.map(amount),
            history.faults_per_1000_gpu_days.map(|_| format!("over {} GPU-days", amount(history.gpu_days))),
        ),
        ("Lost GPU-hours", Some(amount(history.lost_gpu_hours)), history.lost_share()),
        (
            "Median time to repair",
            repair.median_seconds.map(length),
            repair
                .p90_seconds
                .map(|it| format!("90% within {}, of {} ended", length(it), whole(repair.ended))),
        ),
    ];
    html! {
        dl.headlines {
            @for (label, value, remark) in tiles {
                div { dt { (label) } dd { b { (value.as_deref().unwrap_or("unknown")) } (remark.unwrap_or_default()) } }
            }
        }
    }
}
