//! Kubernetes Events, from a queue that outlives the agent.

use std::{collections::VecDeque, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    AUTHOR, Error, PodName, PodUid,
    error::within,
    retry::{DEADLINE, Retry},
};

/// The API server keeps an Event for this long.
pub const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// The limit of an Event's message, and of a condition's.
pub const MESSAGE_MAX: usize = 1024;
/// Leaves room for the suffix in a name of 253.
const NAME_MAX: usize = 200;

/// Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    /// None for the node.
    pub pod: Option<(PodName, PodUid)>,
    /// The Event's name is made of this and the time, so an Event that is sent twice is stored once.
    pub serial: i64,
    pub time: Timestamp,
    pub kind: Kind,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Normal,
    Warning,
}

/// Each lane has a queue, a rate and a sender of its own, so none waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Serious,
    MildForPod,
    MildForNode,
}

/// Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbox {
    serious: VecDeque<Draft>,
    mild_for_pods: VecDeque<Draft>,
    mild_for_node: VecDeque<Draft>,
}

impl Lane {
    /// How many may go in a burst, and the pause between those after it.
    fn rate(self) -> (u32, Duration) {
        match self {
            Lane::Serious => (100, Duration::from_secs(1)),
            Lane::MildForPod | Lane::MildForNode => (20, Duration::from_secs(10)),
        }
    }

    fn length_max(self) -> usize {
        if self == Lane::Serious { 500 } else { 32 }
    }
}

impl Outbox {
    /// A queue that is full loses its oldest.
    pub fn push(&mut self, lane: Lane, draft: Draft) {
        let queue = self.queue_mut(lane);
        queue.push_back(Draft { message: shortened(&draft.message), ..draft });
        queue.drain(..queue.len().saturating_sub(lane.length_max()));
    }

    fn first(&self, lane: Lane) -> Option<&Draft> {
        match lane {
            Lane::Serious => self.serious.front(),
            Lane::MildForPod => self.mild_for_pods.front(),
            Lane::MildForNode => self.mild_for_node.front(),
        }
    }

    fn queue_mut(&mut self, lane: Lane) -> &mut VecDeque<Draft> {
        match lane {
            Lane::Serious => &mut self.serious,
            Lane::MildForPod => &mut self.mild_for_pods,
            Lane::MildForNode => &mut self.mild_for_node,
        }
    }
}

/// Takes out of the outbox what has been delivered, and never ends.
pub async fn send(client: &Client, node_name: &str, outbox: &watch::Sender<Outbox>) {
    let lane = |lane| send_lane(client, node_name, outbox, lane);
    tokio::join!(lane(Lane::Serious), lane(Lane::MildForPod), lane(Lane::MildForNode));
}

async fn send_lane(client: &Client, node_name: &str, outbox: &watch::Sender<Outbox>, lane: Lane) {
    let (mut changes, mut retry) = (outbox.subscribe(), Retry::new("send Events"));
    let ((burst, pace), mut paid_until) = (lane.rate(), Instant::now());
    loop {
        sleep(paid_until.saturating_duration_since(Instant::now()).saturating_sub(pace * (burst - 1))).await;
        let first = changes.wait_for(|it| it.first(lane).is_some()).await.map(|it| it.first(lane).cloned());
        let Ok(Some(draft)) = first else { return };
        // The clock may have jumped, so age only ends the retries of what the API server refuses.
        let is_stale = Timestamp::now().duration_since(draft.time) > STALE_AFTER;
        let outcome = create(client, draft.event(node_name)).await;
        // One namespace that refuses must not hold up the others.
        let is_refused = outcome.as_ref().is_err_and(|error| error.status().is_some());
        if outcome.is_ok() || is_refused {
            outbox.send_modify(|outbox| {
                let queue = outbox.queue_mut(lane);
                queue.retain(|it| *it != draft);
                queue.extend((is_refused && !is_stale).then_some(draft));
            });
        }
        match outcome {
            Ok(()) => {
                retry.succeeded();
                paid_until = paid_until.max(Instant::now()) + pace;
            }
            Err(error) => sleep(retry.failed(&error)).await,
        }
    }
}

/// Also succeeds if the Event was sent before, or will never be taken.
async fn create(client: &Client, event: Event) -> Result<(), Error> {
    let api =
        Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
    match within(DEADLINE, api.create(&PostParams::default(), &event)).await {
        Err(error) if error.status() == Some(422) => {
            tracing::warn!("the API server refuses an Event: {error}")
        }
        Err(error)
            if matches!(error.status(), Some(404 | 409)) || error.has_cause("NamespaceTerminating") => {}
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    Ok(())
}

impl Draft {
    fn event(&self, node_name: &str) -> Event {
        let text = |text: &str| Some(text.to_owned());
        // `kubectl describe` looks for a pod's Events by its uid, and for a node's with its name as the uid.
        let (kind, namespace, name, uid) = match &self.pod {
            Some((pod, uid)) => ("Pod", Some(pod.namespace.as_str()), pod.name.as_str(), uid.0.as_str()),
            None => ("Node", None, node_name, node_name),
        };
        let stem = name[..name.floor_char_boundary(NAME_MAX)].trim_end_matches(['-', '.']);
        let own_name =
            format!("{stem}.{:x}.{:x}.{}", self.time.as_nanosecond(), self.serial, kind.to_lowercase());
        Event {
            metadata: ObjectMeta {
                name: Some(own_name),
                namespace: text(namespace.unwrap_or("default")),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: text("v1"),
                kind: text(kind),
                namespace: namespace.and_then(text),
                name: text(name),
                uid: text(uid),
                ..ObjectReference::default()
            },
            type_: Some(format!("{:?}", self.kind)),
            reason: text(&self.reason),
            message: text(&self.message),
            count: Some(1),
            first_timestamp: Some(Time(self.time)),
            last_timestamp: Some(Time(self.time)),
            source: Some(EventSource { component: text(AUTHOR), host: text(node_name) }),
            reporting_component: text(AUTHOR),
            reporting_instance: text(node_name),
            ..Event::default()
        }
    }
}

pub(crate) fn shortened(message: &str) -> String {
    chipmedic_core::shortened(message, MESSAGE_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::FakeApi;

    fn draft(namespace: &str, serial: i64) -> Draft {
        let pod = Some((PodName { namespace: namespace.into(), name: "job".into() }, "1".into()));
        let (reason, message) = ("Why".to_owned(), "é".repeat(2000));
        Draft { pod, serial, time: Timestamp::now(), kind: Kind::Warning, reason, message }
    }

    #[tokio::test]
    async fn an_event_that_a_jump_of_the_clock_has_aged_is_sent_and_only_a_refusal_drops_it() {
        let api = FakeApi::new(|request| match request.body["metadata"]["namespace"].as_str()? {
            "closed" => Some((403, r#"{"code": 403}"#.to_owned())),
            _ => Some((201, request.body.to_string())),
        });
        let mut outbox = Outbox::default();
        for namespace in ["open", "closed"] {
            outbox.push(Lane::Serious, Draft { time: Timestamp::UNIX_EPOCH, ..draft(namespace, 0) });
        }
        let (outbox, mut left) = watch::channel(outbox);
        tokio::select! {
            () = send(&api.client, "node", &outbox) => panic!("it has ended"),
            _ = left.wait_for(|it| it.serious.is_empty()) => assert_eq!(api.requests.borrow().len(), 2),
        }
    }

    #[tokio::test]
    async fn a_serious_event_waits_neither_for_noise_nor_for_a_namespace_that_refuses() {
        let api = FakeApi::new(|request| match request.body["metadata"]["namespace"].as_str()? {
            "noisy" => None,
            "closed" => Some((403, r#"{"code": 403}"#.to_owned())),
            "sent" => Some((409, r#"{"code": 409}"#.to_owned())),
            _ => Some((201, request.body.to_string())),
        });
        let mut outbox = Outbox::default();
        (0..1000).for_each(|serial| outbox.push(Lane::MildForPod, draft("noisy", serial)));
        for namespace in ["closed", "sent", "open"] {
            outbox.push(Lane::Serious, draft(namespace, 0));
        }
        let (outbox, mut left) = watch::channel(outbox);
        let delivered =
            tokio::time::timeout(Duration::from_secs(60), left.wait_for(|it| it.serious.len() == 1));
        tokio::select! {
            () = send(&api.client, "node", &outbox) => panic!("it has ended"),
            left = delivered => {
                let left = left.unwrap().unwrap();
                assert_eq!(left.serious[0].pod, draft("closed", 0).pod);
                assert_eq!((left.mild_for_pods.len(), left.serious[0].message.len()), (32, 1023));
            }
        }
    }
}
