//! What the agent does through the API: it evicts, cordons, and pauses the driver's clients.

use std::collections::{BTreeMap, VecDeque};

use chipmedic_core::{HolderId, RecoveryId, RecoveryView, Update};

use super::{
    agent::Message,
    clients::Clients,
    cluster::{Cluster, Pod},
    context::{Context, Time},
    hazards::Hazard,
};

#[derive(Default)]
pub struct Steward {
    refusals: BTreeMap<HolderId, String>,
    marks_at: Option<Time>,
    /// The reboot, and the cluster's revision, in the last list of pods to drain.
    last_read: Option<(RecoveryId, u32)>,
    in_transit: VecDeque<(Time, Update)>,
}

impl Steward {
    pub fn follow(
        &mut self,
        cx: &mut Context,
        cluster: &mut Cluster,
        clients: &mut Clients,
        wanted: &RecoveryView,
        inbox: &mut Vec<Message>,
    ) {
        if cx.now >= cluster.api_down_until {
            self.mark(cx, cluster, clients, wanted);
            self.evict(cx, cluster, wanted, inbox);
            let cordon = wanted.reboot.filter(|_| cluster.is_cordoned).map(|reboot| reboot.id);
            self.report_pods_to_drain(cx, cluster, cordon.unwrap_or_default(), cluster.pods.iter());
        }
        self.hand_in(cx, inbox);
    }

    /// Without a cluster there is nothing to cordon or drain.
    pub fn follow_alone(
        &mut self,
        cx: &mut Context,
        cluster: &Cluster,
        wanted: &RecoveryView,
        inbox: &mut Vec<Message>,
    ) {
        if let Some(reboot) = wanted.reboot {
            self.report_pods_to_drain(cx, cluster, reboot.id, [].iter());
        }
        self.hand_in(cx, inbox);
    }

    fn hand_in(&mut self, cx: &Context, inbox: &mut Vec<Message>) {
        while let Some((_, update)) = self.in_transit.pop_front_if(|(at, _)| cx.now >= *at) {
            inbox.push(Message::Update(update));
        }
    }

    fn mark(
        &mut self,
        cx: &mut Context,
        cluster: &mut Cluster,
        clients: &mut Clients,
        wanted: &RecoveryView,
    ) {
        let marks = (wanted.reboot.is_some(), wanted.pauses_clients);
        if marks == (cluster.is_cordoned, clients.are_paused) {
            self.marks_at = None;
        } else if cx.now >= *self.marks_at.get_or_insert_with(|| cx.soon()) {
            (cluster.is_cordoned, clients.are_paused) = marks;
            cx.say(format_args!("cordoned: {}, clients paused: {}", marks.0, marks.1));
        }
    }

    fn evict(
        &mut self,
        cx: &mut Context,
        cluster: &mut Cluster,
        wanted: &RecoveryView,
        inbox: &mut Vec<Message>,
    ) {
        let mut refusals = BTreeMap::new();
        for pod in cluster.pods.iter_mut().filter(|pod| wanted.evictions.contains(&pod.id)) {
            if pod.leaves_at.is_some() {
            } else if cx.now < pod.protected_until {
                refusals.insert(pod.id.clone(), "its disruption budget".to_owned());
            } else if !cx.strikes(Hazard::ApiError) {
                cx.reach(if pod.chips.is_empty() { "pod without chips evicted" } else { "pod evicted" });
                if pod.terms.notice().is_some() {
                    cx.reach("pod evicted after its notice");
                }
                let grace = if cx.strikes(Hazard::PodLingers) { 3000..40_000 } else { 0..1500 };
                pod.leaves_at = Some(cx.after(grace));
                cluster.claims.note_eviction(cx, &pod.id);
            }
        }
        if refusals != self.refusals {
            if !refusals.is_empty() {
                cx.reach("eviction refused");
            }
            inbox.push(Message::Update(Update::Refusals(refusals.clone())));
            self.refusals = refusals;
        }
    }

    fn report_pods_to_drain<'a>(
        &mut self,
        cx: &mut Context,
        cluster: &Cluster,
        id: RecoveryId,
        pods_to_drain: impl Iterator<Item = &'a Pod>,
    ) {
        if self.last_read.replace((id, cluster.revision)) != Some((id, cluster.revision)) {
            self.in_transit
                .push_back((cx.soon(), Update::Drain(id, pods_to_drain.map(Pod::holder).collect())));
        }
    }
}
