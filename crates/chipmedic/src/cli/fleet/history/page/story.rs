//! Each board's story, as a template that the script shows in the dialog.

use std::collections::BTreeMap;

use chipmedic_agent::view::IncidentView;
use maud::{Markup, html};

use super::parts::{Index, Look, kind, plain};
use crate::cli::fleet::history::{
    History,
    stories::{Story, Subject},
    words::{amount, count, length, minute},
};

pub fn draw_all(history: &History, index: &Index) -> Markup {
    let mut told = BTreeMap::<Subject, Vec<&IncidentView>>::new();
    index.told.iter().rev().for_each(|it| told.entry(Subject::of(it)).or_default().push(it));
    html! {
           dialog aria-labelledby="subject" {
               button #close aria-label="Close" { "×" }
               div #story tabindex="0" autofocus {}
           }
           template #quiet { h2 #subject {} p.remark { "It had no incident of its own in this period"
    @if let Some(filter) = &history.filter { " that matches " (filter) } "." } }
           @for (subject, story) in &history.stories {
               template id={ "story-" (index.story(*subject).unwrap_or_default()) } {
                   (draw(history, story, told.get(subject).map_or(&[], Vec::as_slice)))
               }
           }
       }
}

fn draw(history: &History, story: &Story, told: &[&IncidentView]) -> Markup {
    let (node, device) = story.place();
    let serial = story.incidents.iter().rev().find_map(|it| it.serial.as_deref());
    let lost = history.period.lost_gpu_hours(story.incidents.iter().copied());
    let untold = story.incidents.len().saturating_sub(told.len());
    html! {
        h2 #subject {
            (plain(node)) @if let Some(device) = device { " " (plain(device)) }
            @if let Some((_, device)) = story.present { ": " (Look::of(device).name()) }
        }
        dl {
            (fact("Waiting on", story.present.and_then(|(_, it)| it.waiting_on.as_deref())))
            (fact("Model", story.latest.model.as_deref()))
            (fact("Board", story.latest.board.as_deref()))
            (fact("Serial", serial))
            dt { "In all" }
            dd { (count(story.incidents.len(), "incident")) ", " (amount(lost)) " GPU-hours lost in this period" }
        }
        @for it in told { (incident(it)) }
        @if untold > 0 { p.remark { "The page leaves out " (count(untold, "incident")) "; `chipmedic incidents` has all." } }
    }
}

fn fact(label: &str, text: Option<&str>) -> Markup {
    html! { @if let Some(text) = text.filter(|it| !it.is_empty()) { dt { (label) } dd { (plain(text)) } } }
}

fn incident(it: &IncidentView) -> Markup {
    let others = it.faults.iter().filter(|fault| fault.code != it.code);
    let raised = others.map(|fault| (fault.since, format!("{}: {}", fault.code, fault.message)));
    let mut steps: Vec<_> =
        it.actions.iter().map(|step| (step.time, step.message.clone())).chain(raised).collect();
    steps.sort_by_key(|(time, _)| *time);
    let workloads: Vec<String> = it.workloads.iter().map(ToString::to_string).collect();
    html! {
        article.(kind(it.kind)) {
            h3 { (it.code) @if it.count > 1 { " ×" (it.count) } " " span.tag { (it.outcome.in_words()) } }
            p { (plain(&it.meaning)) }
            dl {
                dt { "Began" } dd { (minute(it.began)) " on " (plain(&it.node)) " " (plain(it.subject())) ", as incident " (it.id.0) }
                (fact("Out for", (it.out_of_service_seconds > 0).then(|| length(it.out_of_service_seconds)).as_deref()))
                (fact("Said", Some(&it.message)))
                (fact("Jobs", Some(&workloads.join("; "))))
                (fact("Test", it.test.as_ref().map(|test| test.outcome.in_words()).as_deref()))
            }
            ol { @for (time, step) in steps { li { time { (time.strftime("%b %-d %H:%M")) } (plain(&step)) } } }
        }
    }
}
