//! Our taint, our cordon and the labels that we pause. Each is known as ours by the node's object alone,
//! so it is undone even if the agent's state is lost.

use std::{collections::BTreeSet, time::Duration};

use chipmedic_core::RecoveryId;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{ResourceExt, api::GetParams};
use serde_json::{Map, Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::OwnNode;
use crate::{
    AUTHOR, Error,
    names::{ANNOTATION_PREFIX, CORDONED, PAUSED_LABELS, PAUSED_VALUE, REPAIR_TAINT, TAINT},
    retry::Retry,
    update,
};

const EFFECT: &str = "NoSchedule";
/// A watch can die in silence, and a repair must not rely on a mark that has gone.
const VERIFY_EVERY: Duration = Duration::from_secs(10);
/// Limits our rate of writes if a controller undoes each of them.
const REWRITE_AFTER: Duration = Duration::from_secs(1);
/// The kubelet writes the node too, and may come between our read and our write.
const ERASE_ATTEMPTS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredMarks {
    pub taint: Taints,
    /// The [`crate::gate`] looks after its own taint. Without a gate, that taint is left from an earlier run.
    pub keeps_repair_taint: bool,
    /// The recoveries that rely on the taint.
    pub fences: BTreeSet<RecoveryId>,
    pub cordon: Option<RecoveryId>,
    /// A cordon of ours stays though no reboot needs it, as when that may have been lost with the state.
    pub keeps_cordon: bool,
    /// The labels to pause, if they are "true".
    pub pauses: Vec<&'static str>,
    /// The fleet's brake holds every repair, so none is about to rely on a mark.
    pub is_braked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Taints {
    Yes,
    #[default]
    No,
    /// It is too early to tell.
    AsItIs,
}

/// What the API server has confirmed. A mark that goes missing is taken out before it is put back, so
/// what was read before any change of these may be out of date.
#[derive(Default)]
pub struct Confirmed {
    pub fences: watch::Sender<BTreeSet<RecoveryId>>,
    pub cordon: watch::Sender<Option<RecoveryId>>,
}

impl Confirmed {
    fn set(&self, desired: &DesiredMarks, node: Option<&Node>) {
        let is_tainted = node.is_some_and(|node| has_taint(node, TAINT));
        update(&self.fences, if is_tainted { desired.fences.clone() } else { BTreeSet::new() });
        update(&self.cordon, desired.cordon.filter(|_| node.is_some_and(is_cordoned)));
    }
}

/// Keeps the node as the channel says, and ends when that is closed.
pub async fn keep(own: &OwnNode, mut desired_marks: watch::Receiver<DesiredMarks>, confirmed: &Confirmed) {
    let mut nodes = own.latest.subscribe();
    let mut retry = Retry::new("keep this node's taint, cordon and labels");
    let (mut keeper, mut look) = (Keeper { own, confirmed, last_write: None }, Look::Fresh);
    loop {
        let desired = desired_marks.borrow_and_update().clone();
        let outcome = match keeper.reconcile(&desired, look).await {
            Err(error) if error.status() == Some(409) => keeper.reconcile(&desired, Look::Fresh).await,
            other => other,
        };
        let is_relied_on = |desired: &DesiredMarks| !desired.fences.is_empty() || desired.cordon.is_some();
        let pause = match &outcome {
            Ok(()) => {
                retry.succeeded();
                if is_relied_on(&desired) { VERIFY_EVERY } else { Duration::MAX }
            }
            Err(error) => {
                confirmed.set(&desired, None);
                retry.failed(error)
            }
        };
        look = tokio::select! {
            // In a storm nearly every node is braked. When that ends, the desired marks change and force a fresh read.
            () = sleep(pause) => if outcome.is_ok() && desired.is_braked { Look::Cached } else { Look::Fresh },
            Ok(()) = nodes.changed(), if outcome.is_ok() => Look::Watched,
            change = desired_marks.changed() => match change {
                Ok(()) if outcome.is_err() || is_relied_on(&desired_marks.borrow()) => Look::Fresh,
                Ok(()) => Look::Watched,
                Err(_) => return,
            },
        };
    }
}

/// Whether a pause sets this label, or has set it.
pub fn can_pause(node: &Node, key: &str) -> bool {
    match node.labels().get(key).map(String::as_str) {
        Some("true") => !was_paused(node, key),
        value => value == Some(PAUSED_VALUE),
    }
}

fn was_paused(node: &Node, key: &str) -> bool {
    node.annotations().get(PAUSED_LABELS).is_some_and(|noted| noted.split(',').any(|it| it == key))
}

impl OwnNode {
    /// Takes everything of ours off the node, for an uninstall.
    pub async fn erase(&self, condition_types: impl Iterator<Item = &str>) -> Result<(), Error> {
        // The marks go first, since only their annotations tell our cordon from a person's.
        for attempt in 1..=ERASE_ATTEMPTS {
            let node = self.read().await?;
            let Some(change) = Change::towards(&DesiredMarks::default(), &node) else { break };
            match self.patch(change.patch(&node)).await {
                Err(error) if error.status() == Some(409) && attempt < ERASE_ATTEMPTS => {}
                Err(error) => return Err(error),
                Ok(_) => break,
            }
        }
        let node = self.read().await?;
        let ours = node.annotations().keys().filter(|key| key.starts_with(ANNOTATION_PREFIX));
        let annotations: Map<String, Value> = ours.map(|key| (key.clone(), Value::Null)).collect();
        let conditions: Vec<Value> =
            condition_types.map(|kind| json!({"type": kind, "$patch": "delete"})).collect();
        let patch = json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
        self.patch_status(patch).await.map(drop)
    }

    /// Judges the node as it is now, and returns whether it has the taint afterwards.
    pub async fn set_repair_taint(&self, is_wanted: impl FnOnce(&Node) -> bool) -> Result<bool, Error> {
        let (node, mut change) = (self.read().await?, Change::default());
        let is_wanted = is_wanted(&node);
        change.taints(&[(REPAIR_TAINT, if is_wanted { Taints::Yes } else { Taints::No })], &node);
        if !change.log.is_empty() {
            self.patch(change.patch(&node)).await?;
            info!("{}", change.log.join("; "));
        }
        Ok(is_wanted)
    }
}

#[derive(Clone, Copy)]
enum Look {
    Watched,
    /// From the API server's cache, as a watch is. It costs etcd nothing.
    Cached,
    Fresh,
}

struct Keeper<'a> {
    own: &'a OwnNode,
    confirmed: &'a Confirmed,
    last_write: Option<(DesiredMarks, Instant)>,
}

impl Keeper<'_> {
    async fn reconcile(&mut self, desired: &DesiredMarks, look: Look) -> Result<(), Error> {
        let node = match look {
            Look::Watched => self.own.known_or_read().await?,
            Look::Cached => self.own.call(self.own.api.get_with(&self.own.name, &GetParams::any())).await?,
            Look::Fresh => self.own.read().await?,
        };
        self.confirmed.set(desired, Some(&node));
        let Some(change) = Change::towards(desired, &node) else { return Ok(()) };
        if let Some((_, at)) = self.last_write.as_ref().filter(|(written, _)| written == desired) {
            sleep_until(*at + REWRITE_AFTER).await;
        }
        let node = self.own.patch(change.patch(&node)).await?;
        info!("{}", change.log.join("; "));
        self.confirmed.set(desired, Some(&node));
        self.last_write = Some((desired.clone(), Instant::now()));
        Ok(())
    }
}

#[derive(Default)]
struct Change {
    spec: Map<String, Value>,
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
    log: Vec<String>,
}

impl Change {
    fn towards(desired: &DesiredMarks, node: &Node) -> Option<Self> {
        let mut change = Self::default();
        let repair_taint = if desired.keeps_repair_taint { Taints::AsItIs } else { Taints::No };
        change.taints(&[(TAINT, desired.taint), (REPAIR_TAINT, repair_taint)], node);
        if desired.cordon.is_some() || !desired.keeps_cordon {
            change.cordon(desired.cordon.is_some(), node);
        }
        change.pause(&desired.pauses, node);
        (!change.log.is_empty()).then_some(change)
    }

    /// The version makes it fail if anyone has written since the node was read.
    fn patch(&self, node: &Node) -> Value {
        let Self { spec, labels, annotations, .. } = self;
        let version = &node.metadata.resource_version;
        json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}, "spec": spec})
    }

    fn taints(&mut self, wanted: &[(&str, Taints)], node: &Node) {
        let mut all: Vec<Taint> = taints(node).cloned().collect();
        for &(key, desired) in wanted {
            match (desired, has_taint(node, key)) {
                (Taints::Yes, false) => {
                    all.push(Taint { key: key.to_owned(), effect: EFFECT.to_owned(), ..Taint::default() });
                    self.log.push(format!("tainted the node with {key}"));
                }
                (Taints::No, true) => {
                    all.retain(|it| it.key != key || it.effect != EFFECT);
                    self.log.push(format!("took our taint {key} off the node"));
                }
                _ => continue,
            }
            self.spec.insert("taints".into(), json!(all));
        }
    }

    fn cordon(&mut self, is_wanted: bool, node: &Node) {
        let is_noted = node.annotations().contains_key(CORDONED);
        let is_ours = is_noted && is_cordoned(node) && !has_another_cordoned(node);
        let (note, line) = if is_wanted && !is_cordoned(node) {
            self.spec.insert("unschedulable".into(), true.into());
            ("for a reboot".into(), "cordoned the node")
        } else if is_ours && !is_wanted {
            self.spec.insert("unschedulable".into(), Value::Null);
            (Value::Null, "uncordoned the node")
        } else if is_noted && !is_ours {
            (Value::Null, "someone else has lifted our cordon")
        } else {
            return;
        };
        self.annotations.insert(CORDONED.into(), note);
        self.log.push(line.to_owned());
    }

    /// A label is paused once, so one that a person sets back stays so.
    fn pause(&mut self, keys: &[&str], node: &Node) {
        let noted = node.annotations().get(PAUSED_LABELS).map(String::as_str);
        let (from, to, verb) = if keys.is_empty() {
            (PAUSED_VALUE, "true", "restored")
        } else {
            ("true", PAUSED_VALUE, "paused")
        };
        let is_due = |key: &str| keys.is_empty() || (keys.contains(&key) && !was_paused(node, key));
        let labels = node.labels().iter();
        let due: Vec<&str> = labels
            .filter(|(key, value)| *value == from && is_due(key))
            .map(|(key, _)| key.as_str())
            .collect();
        if due.is_empty() && (noted.is_none() || !keys.is_empty()) {
            return;
        }
        self.labels.extend(due.iter().map(|&key| (key.to_owned(), to.into())));
        let all: Vec<&str> = noted.into_iter().chain(due.iter().copied()).collect();
        let note = if keys.is_empty() { Value::Null } else { all.join(",").into() };
        self.annotations.insert(PAUSED_LABELS.into(), note);
        self.log.push(format!("{verb} the node's labels {due:?}"));
    }
}

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

pub(crate) fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).any(|taint| taint.key == key && taint.effect == EFFECT)
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// Someone who lifted our cordon and set their own, while we did not look, has become the field's manager.
fn has_another_cordoned(node: &Node) -> bool {
    let entries = node.metadata.managed_fields.iter().flatten();
    let mut others = entries.filter(|entry| entry.manager.as_deref() != Some(AUTHOR));
    others.any(|it| it.fields_v1.as_ref().is_some_and(|it| it.0.pointer("/f:spec/f:unschedulable").is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is written to the spec, the labels and the annotations.
    fn change(desired: &DesiredMarks, metadata: Value, spec: Value) -> Value {
        let node: Node = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        Change::towards(desired, &node).map_or(Value::Null, |it| json!([it.spec, it.labels, it.annotations]))
    }

    #[test]
    fn only_our_taint_comes_and_goes() {
        let (ours, theirs) =
            (json!({"key": TAINT, "effect": EFFECT}), json!({"key": TAINT, "effect": "NoExecute"}));
        let with = |taint, taints| {
            change(&DesiredMarks { taint, ..DesiredMarks::default() }, json!({}), json!({"taints": taints}))
        };
        assert_eq!(with(Taints::Yes, json!([theirs]))[0], json!({"taints": [theirs, ours]}));
        assert_eq!(with(Taints::No, json!([ours, theirs]))[0], json!({"taints": [theirs]}));
        for (desired, taints) in [(Taints::Yes, &ours), (Taints::AsItIs, &ours), (Taints::AsItIs, &theirs)] {
            assert_eq!(with(desired, json!([taints])), Value::Null);
        }
    }

    #[test]
    fn only_our_cordon_is_lifted() {
        let (wanted, cordoned) = (
            DesiredMarks { cordon: Some(RecoveryId(1)), ..DesiredMarks::default() },
            || json!({"unschedulable": true}),
        );
        let by = |manager: &str| {
            let entry = json!({"manager": manager, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}});
            json!({"annotations": {CORDONED: ""}, "managedFields": [entry]})
        };
        assert_eq!(
            change(&wanted, json!({}), json!({})),
            json!([cordoned(), {}, {CORDONED: "for a reboot"}])
        );
        assert_eq!(change(&wanted, json!({}), cordoned()), Value::Null);
        assert_eq!(change(&DesiredMarks::default(), json!({}), cordoned()), Value::Null);
        let lifted = json!([{"unschedulable": null}, {}, {CORDONED: null}]);
        assert_eq!(change(&DesiredMarks::default(), by(AUTHOR), cordoned()), lifted);
        let in_doubt = DesiredMarks { keeps_cordon: true, ..DesiredMarks::default() };
        assert_eq!(change(&in_doubt, by(AUTHOR), cordoned()), Value::Null);
        assert_eq!(
            change(&DesiredMarks::default(), by("kubectl"), cordoned()),
            json!([{}, {}, {CORDONED: null}])
        );
    }

    #[test]
    fn a_label_that_a_person_has_changed_is_neither_paused_again_nor_restored() {
        let pause = DesiredMarks { pauses: ["a", "b", "c", "d"].into(), ..DesiredMarks::default() };
        let before = json!({"labels": {"a": "true", "b": "true", "c": "false", "other": "true"}});
        assert_eq!(
            change(&pause, before, json!({})),
            json!([{}, {"a": PAUSED_VALUE, "b": PAUSED_VALUE}, {PAUSED_LABELS: "a,b"}])
        );
        let edited =
            |b| json!({"labels": {"a": PAUSED_VALUE, "b": b}, "annotations": {PAUSED_LABELS: "a,b"}});
        assert_eq!(change(&pause, edited("true"), json!({})), Value::Null);
        let restored = json!([{}, {"a": "true"}, {PAUSED_LABELS: null}]);
        assert_eq!(change(&DesiredMarks::default(), edited("false"), json!({})), restored);
    }
}
