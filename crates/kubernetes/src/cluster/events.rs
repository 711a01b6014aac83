//! Follows the history, and keeps the Events that it leads to until they are delivered.

use std::{cell::RefCell, sync::Arc, time::Duration};

use chipmedic_agent::store::{AfterDamage, Document};
use chipmedic_core::{EventId, Publication};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Context, event_builder::EventBuilder, mistyped, recent_pods::RecentPods};
use crate::events::{self, Outbox, STALE_AFTER};

pub const DOCUMENT: Document<Memory> = Document::new("kubernetes", AfterDamage::Forget);

const PAGE: u16 = 250;
/// After a start, the pods are waited for this long before the node alone is told.
const PODS_WITHIN: Duration = Duration::from_secs(10);
/// Lets a fault's other sources report it, and keeps our writes out of an eviction's way.
const SETTLE: Duration = Duration::from_millis(250);

/// Its serde form is stored, so it may only be added to.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The history up to here is delivered, or in the outbox.
    cursor: Option<EventId>,
    outbox: Outbox,
}

pub async fn publish(cx: &Context, client: kube::Client, memory: Memory, recent_pods: &RefCell<RecentPods>) {
    let outbox = watch::Sender::new(memory.outbox.clone());
    tokio::join!(
        follow_history(cx, recent_pods, &outbox, memory),
        mistyped::report(cx, &outbox),
        events::send(&client, &cx.node.settings.node_name, &outbox),
    );
}

async fn follow_history(
    cx: &Context,
    recent_pods: &RefCell<RecentPods>,
    outbox: &watch::Sender<Outbox>,
    mut saved: Memory,
) {
    let mut cursor = match saved.cursor {
        Some(cursor) => cursor,
        None => first_cursor(cx).await,
    };
    save(cx, &mut saved, cursor, outbox).await;
    let old_until = cx.engine.latest().history_end;
    let mut event_builder = EventBuilder::new(&cx.engine.latest().snapshot);
    let (mut publications, mut pods, mut tables) =
        (cx.engine.publications.clone(), cx.node.pods.clone(), cx.node.holders.subscribe());
    let pods_known = async {
        let _ = pods.wait_for(|it| it.is_listed()).await;
        let _ = publications.wait_for(|it| it.snapshot.has_first_verdict()).await;
        let _ = tables.wait_for(|it| it.complete).await;
        let _ = cx.dra.changes().wait_for(|()| cx.knows_claims()).await;
    };
    let _ = timeout(PODS_WITHIN, pods_known).await;
    let mut deliveries = outbox.subscribe();
    loop {
        sleep(SETTLE).await;
        let latest = publications.borrow_and_update().clone();
        recent_pods.borrow_mut().allow_for_clock(Timestamp::now());
        let mut drafts = Vec::new();
        while cursor < latest.history_end {
            let until = latest.history_end.min(EventId(cursor.0.saturating_add(PAGE.into())));
            for (id, event) in cx.engine.events_for_output(cursor, until, PAGE.into()).await {
                // What has happened since the start is always sent, whatever the clock has done meanwhile.
                if id > old_until || Timestamp::now().duration_since(event.time) < STALE_AFTER {
                    drafts.extend(event_builder.of_event(
                        id,
                        &event,
                        &latest.snapshot,
                        &recent_pods.borrow(),
                    ));
                }
            }
            cursor = until;
        }
        drafts.extend(event_builder.of_repeats(&latest.snapshot, &recent_pods.borrow(), Timestamp::now()));
        if !drafts.is_empty() {
            outbox
                .send_modify(|outbox| drafts.into_iter().for_each(|(lane, draft)| outbox.push(lane, draft)));
        }
        deliveries.mark_unchanged();
        save(cx, &mut saved, cursor, outbox).await;
        let has_work =
            |it: &Arc<Publication>| it.history_end > cursor || event_builder.has_repeats(&it.snapshot);
        tokio::select! {
            work = publications.wait_for(has_work) => if work.is_err() { return },
            _ = deliveries.changed() => {}
        }
    }
}

/// The sources were started before this output, and may have reported already.
async fn first_cursor(cx: &Context) -> EventId {
    let end = cx.engine.latest().history_end;
    let recent = cx.engine.events_for_output(EventId(0), end, PAGE.into()).await;
    let first = recent.iter().find(|(_, event)| event.time >= cx.spec.began);
    first.map_or(end, |(id, _)| EventId(id.0.saturating_sub(1)))
}

async fn save(cx: &Context, saved: &mut Memory, cursor: EventId, outbox: &watch::Sender<Outbox>) {
    let memory = Memory { cursor: Some(cursor), outbox: outbox.borrow().clone() };
    if memory != *saved {
        cx.engine.save(&DOCUMENT, &memory).await;
        *saved = memory;
    }
}
