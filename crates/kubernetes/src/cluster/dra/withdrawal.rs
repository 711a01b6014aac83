//! Keeps a DeviceTaintRule on each withdrawn device, and calls for the node's taint where rules will not do.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_agent::view::is_unproven;
use chipmedic_core::{DeviceId, DeviceView, Devices, Snapshot, Vendor};
use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::{
    Context, Cover, Fences,
    plan::{Plan, Wanted, defies},
};
use crate::{
    Error, Retry,
    cluster::taint,
    dra::{Claims, Rule, Rules, Sight},
    names::{AWAITED_MONITORS, RULES_IGNORED, TAINT},
    node::{OwnNode, marks::has_taint},
    update,
};

/// How often the rules are read while a repair relies on them, and while a device is only out.
const VERIFY_FENCE_EVERY: Duration = Duration::from_secs(5);
const VERIFY_EVERY: Duration = Duration::from_secs(30);
/// The scheduler follows nodes and rules apart, so one takes over from the other only after this.
const OVERLAP: Duration = Duration::from_secs(1);
/// From the end of a pause until its monitors' pods are bound again.
const MONITORS_WITHIN: Duration = Duration::from_mins(2);

/// The part of the snapshot that the rules follow.
#[derive(Clone, PartialEq)]
struct Verdicts {
    out: Devices,
    /// None while no device can be called sound.
    unproven: Option<Devices>,
    listed: Devices,
    fences: Fences,
    pauses_clients: bool,
}

impl Verdicts {
    fn of(snapshot: &Snapshot, vendors: &[Vendor]) -> Self {
        let ours = || snapshot.devices.iter().filter(|it| vendors.contains(&it.device.info.vendor));
        let id = |view: &DeviceView| view.device.info.id.clone();
        let unproven = ours().filter(|it| is_unproven(it, snapshot));
        Self {
            out: ours().filter(|it| taint::is_out(it, snapshot)).map(id).collect(),
            unproven: snapshot.may_give_all_clear().then(|| unproven.map(id).collect()),
            listed: ours().map(id).collect(),
            fences: snapshot.recovery.fences.clone(),
            pauses_clients: snapshot.recovery.pauses_clients,
        }
    }

    /// A fence may outlast its devices' place in the snapshot.
    fn is_sound(&self, id: &DeviceId) -> bool {
        !self.out.contains(id)
            && self.unproven.as_ref().is_some_and(|it| !it.contains(id))
            && (self.listed.contains(id) || self.fences.is_empty())
    }
}

/// Never ends, except in a mode that withdraws nothing.
pub async fn keep(cx: &Context, client: &Client, own: &OwnNode) {
    let mut retry = Retry::new("keep this node's DeviceTaintRules");
    if cx.spec.fence.is_none() {
        // Without the right to delete rules, an earlier run of this role has made none.
        while let Some(error) = Rules::erase(client, &cx.node.settings.node_name)
            .await
            .err()
            .filter(|it| it.status() != Some(403))
        {
            sleep(retry.failed(&error)).await;
        }
        return;
    }
    let vendors: Vec<_> = cx.spec.vendors.iter().map(|it| it.id.clone()).collect();
    let mut verdicts = cx.derive(move |snapshot| Verdicts::of(snapshot, &vendors));
    let (mut nodes, mut changes, mut pods) = (own.subscribe(), cx.dra.changes(), cx.node.pods.clone());
    let mut keeper =
        Keeper { cx, client, own, rules: None, standing: Vec::new(), read: None, monitors_until: None };
    let (mut resources, mut relay) = (cx.resources.clone(), cx.relay.subscribe());
    loop {
        let (now, node) = (verdicts.borrow_and_update().clone(), nodes.borrow_and_update().clone());
        let wake_at = match keeper.reconcile(&now, node.as_deref()).await {
            Ok(()) => {
                retry.succeeded();
                keeper.verify_at(&now).into_iter().chain(keeper.monitors_until).min()
            }
            Err(error) => {
                (keeper.read, keeper.rules) = (None, None);
                keeper.cover(if keeper.has_dra() { Cover::NodeTaint } else { Cover::Unneeded });
                sleep(retry.failed(&error)).await;
                continue;
            }
        };
        let mut maps: FuturesUnordered<_> = resources.iter_mut().map(|(_, it)| it.changed()).collect();
        tokio::select! {
            change = verdicts.changed() => if change.is_err() { return },
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            Ok(()) = nodes.changed() => {}
            Ok(()) = changes.changed() => {}
            Ok(()) = pods.changed() => {}
            Ok(()) = relay.changed() => {}
            Some(Ok(())) = maps.next() => {}
        }
    }
}

struct Keeper<'a> {
    cx: &'a Context,
    client: &'a Client,
    own: &'a OwnNode,
    /// None if they are not served.
    rules: Option<Rules>,
    standing: Vec<Rule>,
    /// When `standing` was read, and behind which fences.
    read: Option<(Instant, Fences)>,
    monitors_until: Option<Instant>,
}

impl Keeper<'_> {
    fn cover(&self, cover: Cover) {
        update(&self.cx.dra.cover, cover);
    }

    fn claims(&self) -> Claims {
        self.cx.dra.tracker.as_ref().map(|it| it.claims.borrow().clone()).unwrap_or_default()
    }

    /// The kubelet deletes the slices of a driver that is away, and the driver may be back at any moment.
    fn has_dra(&self) -> bool {
        let slices = self.cx.dra.slices.borrow();
        slices.sight != Sight::Listed
            || !slices.remembered.is_empty()
            || !self.standing.is_empty()
            || !self.claims().allocated.is_empty()
    }

    fn verify_at(&self, verdicts: &Verdicts) -> Option<Instant> {
        let every = if verdicts.fences.is_empty() { VERIFY_EVERY } else { VERIFY_FENCE_EVERY };
        let (at, _) = self.read.as_ref().filter(|_| !self.standing.is_empty())?;
        Some(*at + every)
    }

    async fn read_if_due(&mut self, verdicts: &Verdicts) -> Result<(), Error> {
        let is_current =
            |(_, fences): &(Instant, Fences)| !self.has_dra() || verdicts.fences.is_subset(fences);
        if self.read.as_ref().is_some_and(is_current)
            && self.verify_at(verdicts).is_none_or(|at| Instant::now() < at)
        {
            return Ok(());
        }
        if self.rules.is_none() {
            self.rules = Rules::find(self.client, &self.cx.node.settings.node_name).await?;
        }
        if let Some(rules) = &self.rules {
            self.standing = match rules.list().await {
                Err(error) if error.status() == Some(403) && !self.has_dra() => Vec::new(),
                listed => listed?,
            };
        }
        self.read = Some((Instant::now(), verdicts.fences.clone()));
        Ok(())
    }

    async fn reconcile(&mut self, verdicts: &Verdicts, node: Option<&Node>) -> Result<(), Error> {
        let sight = self.cx.dra.slices.borrow().sight;
        match sight {
            Sight::Awaited => return Ok(()),
            // These two need not wait for a request about rules.
            Sight::Blind => self.cover(Cover::NodeTaint),
            Sight::Listed if !self.has_dra() => self.cover(Cover::Unneeded),
            Sight::Listed => {}
        }
        self.read_if_due(verdicts).await?;
        if !self.has_dra() {
            self.cover(Cover::Unneeded);
            return Ok(());
        }
        let Some(node) = node else { return Ok(()) };
        let claims = self.claims();
        let names: Vec<_> = self.cx.dra.slices.borrow().published.keys().cloned().collect();
        let published: BTreeMap<_, _> =
            names.into_iter().map(|it| (it.clone(), self.cx.target(&it))).collect();
        let plan = Plan {
            out: &verdicts.out,
            is_sound: &|id| verdicts.is_sound(id),
            published: &published,
            standing: &self.standing,
        };
        let (wanted, suffices) = (plan.wanted(), plan.suffices(claims.allocated.values()));

        let lets_monitors_in = self.awaits_monitors(verdicts, node, &claims).await? && !wanted.is_empty();
        if !self.trusts_rules(node, &claims).await? || lets_monitors_in {
            self.cover(Cover::NodeTaint);
            let mut kept = wanted;
            if !self.standing.is_empty() && has_taint(node, TAINT) {
                sleep(OVERLAP).await;
                kept.clear();
            }
            return self.delete_all_but(&kept).await;
        }
        let needs_taint = !suffices || self.has_foreign_plugin(node);
        let is_complete = wanted
            .iter()
            .all(|(name, id)| self.standing.iter().any(|it| it.selects == *name && it.withdraws == *id));
        let was_tainted = has_taint(node, TAINT);
        if needs_taint {
            self.cover(Cover::NodeTaint);
        } else if !is_complete && !was_tainted {
            self.cover(Cover::Rules(Fences::new()));
        }
        self.create(&wanted, node).await?;
        self.delete_all_but(&wanted).await?;
        if !needs_taint {
            if !is_complete && was_tainted {
                sleep(OVERLAP).await;
            }
            self.cover(Cover::Rules(verdicts.fences.clone()));
        }
        Ok(())
    }

    async fn create(&mut self, wanted: &Wanted, node: &Node) -> Result<(), Error> {
        let Some(rules) = &self.rules else { return Ok(()) };
        for (name, id) in wanted {
            if !self.standing.iter().any(|it| it.selects == *name && it.withdraws == *id) {
                self.standing.push(rules.create(name, id, node).await?);
            }
        }
        Ok(())
    }

    /// A request whose answer was lost may have made a rule twice, and the second goes too.
    async fn delete_all_but(&mut self, kept: &Wanted) -> Result<(), Error> {
        let (Some(rules), mut kept) = (&self.rules, kept.clone()) else { return Ok(()) };
        for rule in self.standing.clone() {
            if kept.get(&rule.selects) == Some(&rule.withdraws) {
                kept.remove(&rule.selects);
            } else {
                rules.delete(&rule).await?;
                self.standing.retain(|it| *it != rule);
            }
        }
        Ok(())
    }

    /// The node's taint is then all that keeps that plugin's pods away.
    fn has_foreign_plugin(&self, node: &Node) -> bool {
        let mut capacity = node.status.iter().flat_map(|status| status.capacity.iter().flatten());
        let beginnings = || self.cx.spec.vendors.iter().flat_map(|it| it.plugin.device_resources);
        let is_device = |name: &str| beginnings().any(|it| name.starts_with(it));
        self.cx.fences_by_taint() && capacity.any(|(name, count)| is_device(name) && count.0 != "0")
    }

    /// Without the slices we could not see a rule fail. The note of a failure is on the node, so that
    /// it outlasts the agent and an operator can remove it.
    async fn trusts_rules(&self, node: &Node, claims: &Claims) -> Result<bool, Error> {
        let is_on =
            self.rules.as_ref().is_some_and(|it| self.cx.spec.device_taint_rules.unwrap_or(it.are_stable()));
        let can_see = self.cx.dra.slices.borrow().sight == Sight::Listed;
        if !is_on || !can_see || node.annotations().contains_key(RULES_IGNORED) {
            return Ok(false);
        }
        let proof = claims
            .allocated
            .iter()
            .find_map(|(name, claim)| Some((name, self.standing.iter().find(|it| defies(claim, it))?)));
        let Some((claim, rule)) = proof else { return Ok(true) };
        let note = format!("the ResourceClaim {claim} got {} in spite of its rule", rule.selects.device);
        self.own.annotate(RULES_IGNORED, Some(&note)).await?;
        warn!("a scheduler ignores DeviceTaintRules, so the node's taint takes their place: {note}");
        Ok(false)
    }

    /// One rule blocks a claim for all devices, so the monitors that a pause has stopped cannot come back while
    /// any stands. They tolerate the node's taint, which takes the rules' place until they are back. Their number
    /// is noted on the node, where it outlasts the agent.
    async fn awaits_monitors(
        &mut self,
        verdicts: &Verdicts,
        node: &Node,
        claims: &Claims,
    ) -> Result<bool, Error> {
        let pods = self.cx.node.pods.borrow().clone();
        let monitors = pods
            .iter()
            .filter(|pod| pod.is_live() && !pod.terminating && claims.of(pod).any(|it| it.is_monitor));
        let (here, note) = (monitors.count(), node.annotations().get(AWAITED_MONITORS));
        let awaited = note.and_then(|it| it.parse().ok()).unwrap_or(0);
        if verdicts.pauses_clients && here > awaited {
            self.own.annotate(AWAITED_MONITORS, Some(&here.to_string())).await?;
        }
        if note.is_none() || verdicts.pauses_clients || !verdicts.fences.is_empty() {
            self.monitors_until = None;
            return Ok(false);
        }
        let until = *self.monitors_until.get_or_insert_with(|| Instant::now() + MONITORS_WITHIN);
        if here < awaited && Instant::now() < until {
            return Ok(true);
        }
        self.own.annotate(AWAITED_MONITORS, None).await?;
        self.monitors_until = None;
        Ok(false)
    }
}
