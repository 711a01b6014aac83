//! Follows the history, and turns it into Events for the node and for the pods that it concerns.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chipmedic_core::{
    DeviceKind, Event, EventId, Fault, FaultId, Happening, Milestone, Persistence, Snapshot,
};
use chipmedic_kubernetes::{
    PodUid,
    events::{self, Draft, Kind, Lane, Outbox, STALE_AFTER},
};
use chipmedic_nvidia::kubelet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Context,
    residents::{Address, Residents},
    wording::{self, Weight},
};
use crate::{
    store::Document,
    view::{EventKind, EventView},
};

const PAGE: u16 = 250;
/// After a start, the pods are waited for this long before the node alone is told.
const PODS_WITHIN: Duration = Duration::from_secs(10);
/// Lets a fault's other sources speak, and keeps our writes out of an eviction's way.
const SETTLE: Duration = Duration::from_millis(250);

/// Its serde form is stored, so it may only be added to.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The history up to here is delivered, or in the outbox.
    cursor: Option<EventId>,
    outbox: Outbox,
}

pub async fn publish(cx: &Context, client: kube::Client, memory: Memory) {
    let (residents, outbox) = (RefCell::default(), watch::Sender::new(memory.outbox.clone()));
    tokio::join!(
        follow_pods(cx, &residents),
        follow_history(cx, &residents, &outbox, memory),
        events::send(&client, &cx.node_name, &outbox),
    );
}

async fn follow_pods(cx: &Context, residents: &RefCell<Residents>) {
    let (mut pods, mut tables, mut rosters) = (cx.pods.clone(), cx.holders.subscribe(), cx.roster.clone());
    loop {
        residents.borrow_mut().update(&pods.borrow(), &tables.borrow(), &rosters.borrow(), Timestamp::now());
        tokio::select! {
            Ok(()) = pods.changed() => {}
            Ok(()) = tables.changed() => {}
            Ok(()) = rosters.changed() => {}
            else => return,
        }
    }
}

async fn follow_history(
    cx: &Context,
    residents: &RefCell<Residents>,
    outbox: &watch::Sender<Outbox>,
    mut saved: Memory,
) {
    let recent = EventId(cx.engine.latest().history_end.0.saturating_sub(PAGE.into()));
    let not_before = saved.cursor.map_or(cx.spec.began, |_| Timestamp::MIN);
    let mut cursor = saved.cursor.unwrap_or(recent);
    let mut teller = Teller::new(&cx.engine.latest().snapshot);
    let (mut publications, mut pods, mut tables) =
        (cx.engine.publications.clone(), cx.pods.clone(), cx.holders.subscribe());
    let pods_known = async {
        let _ = pods.wait_for(|it| it.is_listed()).await;
        let _ = publications.wait_for(|it| it.snapshot.has_first_verdict()).await;
        let _ = tables.wait_for(|it| it.complete).await;
    };
    let _ = timeout(PODS_WITHIN, pods_known).await;
    let mut deliveries = outbox.subscribe();
    loop {
        sleep(SETTLE).await;
        let latest = publications.borrow_and_update().clone();
        let mut drafts = Vec::new();
        while cursor < latest.history_end {
            let until = latest.history_end.min(EventId(cursor.0.saturating_add(PAGE.into())));
            for (id, event) in cx.engine.events_for_output(cursor, until, PAGE.into()).await {
                if event.time >= not_before && Timestamp::now().duration_since(event.time) < STALE_AFTER {
                    drafts.extend(teller.of_event(id, &event, &latest.snapshot, &residents.borrow()));
                }
            }
            cursor = until;
        }
        drafts.extend(teller.of_repeats(&latest.snapshot, &residents.borrow(), Timestamp::now()));
        if !drafts.is_empty() {
            outbox
                .send_modify(|outbox| drafts.into_iter().for_each(|(lane, draft)| outbox.push(lane, draft)));
        }
        let memory = Memory { cursor: Some(cursor), outbox: deliveries.borrow_and_update().clone() };
        if memory != saved {
            cx.engine.save(Document::Kubernetes, &memory).await;
            saved = memory;
        }
        let has_news = |it: &std::sync::Arc<chipmedic_core::Publication>| {
            it.history_end > cursor || teller.has_repeats(&it.snapshot)
        };
        tokio::select! {
            news = publications.wait_for(has_news) => if news.is_err() { return },
            _ = deliveries.changed() => {}
        }
    }
}

/// The history has only the first of an error that keeps coming, which may have struck another pod.
struct Teller(BTreeMap<FaultId, Told>);

#[derive(Default)]
struct Told {
    count: u64,
    pods: BTreeSet<PodUid>,
}

impl Teller {
    fn new(snapshot: &Snapshot) -> Self {
        Self(
            errors(snapshot)
                .map(|fault| (fault.id, Told { count: fault.count(), ..Told::default() }))
                .collect(),
        )
    }

    fn of_event(
        &mut self,
        id: EventId,
        event: &Event,
        snapshot: &Snapshot,
        residents: &Residents,
    ) -> Vec<(Lane, Draft)> {
        let view = EventView::of(id, event);
        let mut pods: Vec<&Address> = Vec::new();
        let (kind, reason, message) = match &event.what {
            Happening::Raised(fault) | Happening::Regraded(fault) => {
                let time = if view.event == EventKind::Raised { fault.since } else { event.time };
                if is_jobs_error(fault) {
                    let by_now = snapshot.faults().find(|it| it.id == fault.id).unwrap_or(fault);
                    pods.extend(residents.struck_by(fault, instance(by_now), time));
                    let told =
                        Told { count: by_now.count(), pods: pods.iter().map(|it| it.1.clone()).collect() };
                    self.0.insert(fault.id, told);
                } else if wording::weight(fault) == Weight::Withdraws
                    || (wording::weight(fault) == Weight::Degrades && is_of_accelerator(fault))
                {
                    pods.extend(residents.struck_by(fault, None, time));
                }
                (Kind::Warning, reason_of(fault), format!("{}. {}", wording::summary(fault), view.message))
            }
            Happening::Ended { fault, .. } if wording::weight(fault) != Weight::Note => (
                Kind::Normal,
                "AcceleratorFaultEnded",
                format!("{}: {}", wording::heading(fault), view.message),
            ),
            Happening::Recovery { milestone, .. } => {
                if let Milestone::Evicting { holder }
                | Milestone::JobAsked { holder, .. }
                | Milestone::JobRecovered { holder, .. }
                | Milestone::JobFailed { holder, .. } = milestone
                {
                    pods.extend(residents.called(holder, event.time));
                }
                match view.event {
                    EventKind::Evicting => (Kind::Warning, "AcceleratorEviction", view.message),
                    EventKind::Recovered => (Kind::Normal, "AcceleratorRepaired", view.message),
                    EventKind::Failed => (
                        Kind::Warning,
                        "AcceleratorRepairFailed",
                        format!("{}: {}", view.subject(), view.message),
                    ),
                    _ => (Kind::Normal, "AcceleratorRepairStep", view.message),
                }
            }
            _ => return Vec::new(),
        };
        let draft =
            Draft { pod: None, serial: id.0, time: event.time, kind, reason: reason.to_owned(), message };
        let lane = |mild| if event.is_serious() { Lane::Serious } else { mild };
        let for_pods = pods
            .into_iter()
            .map(|pod| (lane(Lane::MildForPod), Draft { pod: Some(pod.clone()), ..draft.clone() }));
        for_pods.chain([(lane(Lane::MildForNode), draft.clone())]).collect()
    }

    fn has_repeats(&self, snapshot: &Snapshot) -> bool {
        errors(snapshot).any(|fault| self.0.get(&fault.id).is_none_or(|told| told.count < fault.count()))
    }

    /// Each pod hears of each error once. Only its first message is kept, so under MIG nobody can be told.
    fn of_repeats(
        &mut self,
        snapshot: &Snapshot,
        residents: &Residents,
        now: Timestamp,
    ) -> Vec<(Lane, Draft)> {
        let (mut before, mut drafts) = (std::mem::take(&mut self.0), Vec::new());
        for fault in errors(snapshot) {
            let mut told =
                before.remove(&fault.id).unwrap_or(Told { count: fault.count(), ..Told::default() });
            if std::mem::replace(&mut told.count, fault.count()) < fault.count() && instance(fault).is_none()
            {
                let pods =
                    residents.struck_by(fault, None, now).filter(|pod| told.pods.insert(pod.1.clone()));
                drafts.extend(pods.map(|pod| {
                    let (pod, reason) = (Some(pod.clone()), reason_of(fault).to_owned());
                    let (serial, message) = (fault.id.0.cast_signed(), wording::summary(fault));
                    (Lane::MildForPod, Draft { pod, serial, time: now, kind: Kind::Warning, reason, message })
                }));
            }
            self.0.insert(fault.id, told);
        }
        drafts
    }
}

fn reason_of(fault: &Fault) -> &'static str {
    match wording::weight(fault) {
        Weight::Withdraws => "AcceleratorFault",
        Weight::Degrades => "AcceleratorDegraded",
        Weight::Note => "AcceleratorError",
    }
}

fn errors(snapshot: &Snapshot) -> impl Iterator<Item = &Fault> {
    snapshot.faults().filter(|fault| is_jobs_error(fault))
}

fn is_of_accelerator(fault: &Fault) -> bool {
    fault.device.as_ref().is_some_and(|device| device.info.kind == DeviceKind::Accelerator)
}

/// It leaves the device working, but may have ended a job: an application's Xid.
fn is_jobs_error(fault: &Fault) -> bool {
    let has_happened = fault.reports.iter().any(|report| report.persistence != Persistence::Condition);
    wording::weight(fault) == Weight::Note && is_of_accelerator(fault) && has_happened
}

fn instance(fault: &Fault) -> Option<u32> {
    fault.reports.iter().find_map(|report| kubelet::instance_in(&report.claim.message))
}
