//! What DRA changes for the outputs: claims hold devices, and rules or the node's taint withdraw them.

mod holders;
mod plan;
mod withdrawal;

use std::{rc::Rc, sync::Arc};

use chipmedic_agent::backend::{OperatorClient, Resolved};
use chipmedic_core::{DeviceId, Slice, Snapshot, WaitingOn};
use tokio::{sync::watch, task::spawn_local};

use super::{
    Context,
    dra_view::{Cover, Fences},
    spec::KnownVendor,
};
use crate::{
    dra::{self, DeviceName},
    node::{
        OwnNode,
        marks::{DesiredMarks, Taints},
    },
    update,
};

/// What a DRA device stands for.
#[derive(Debug, PartialEq)]
enum Target {
    On(DeviceId, Option<Slice>),
    Elsewhere,
    Unknown,
}

impl Context {
    /// This runs in every mode, since an earlier run may have left rules.
    pub(super) fn start_dra(self: &Rc<Self>, client: kube::Client, node: Arc<OwnNode>) {
        self.spawn(async move |cx| {
            let Some(tracker) = &cx.dra.tracker else { return };
            let follow_slices = async {
                // An agent that only reports needs the slices only to explain a claim.
                let _ = tracker
                    .claims
                    .subscribe()
                    .wait_for(|it| cx.spec.fence.is_some() || !it.allocated.is_empty())
                    .await;
                dra::follow_slices(
                    &client,
                    &cx.node.settings.node_name,
                    &cx.spec.dra_drivers(),
                    &cx.dra.slices,
                )
                .await;
            };
            let (follow_claims, withdraw) =
                (tracker.follow(cx.node.pods.clone()), withdrawal::keep(cx, &client, &node));
            tokio::join!(follow_slices, follow_claims, withdraw);
        });
    }

    /// Leaves the node's taint out of the marks while nothing relies on it.
    pub(super) fn taint_if_needed(
        self: &Rc<Self>,
        mut marks: watch::Receiver<DesiredMarks>,
    ) -> watch::Receiver<DesiredMarks> {
        let (mut covers, mut relay, cx) = (self.dra.cover.subscribe(), self.relay.subscribe(), self.clone());
        let adjusted = move |marks: &DesiredMarks, cover: &Cover| match cover {
            Cover::NodeTaint => marks.clone(),
            Cover::Unneeded if cx.fences_by_taint() => marks.clone(),
            Cover::Undecided => DesiredMarks { taint: Taints::AsItIs, ..marks.clone() },
            Cover::Unneeded | Cover::Rules(_) => {
                DesiredMarks { taint: Taints::No, fences: Fences::new(), ..marks.clone() }
            }
        };
        let (sender, receiver) = watch::channel(adjusted(&marks.borrow(), &covers.borrow()));
        spawn_local(async move {
            loop {
                tokio::select! {
                    change = marks.changed() => if change.is_err() { return },
                    Ok(()) = covers.changed() => {}
                    Ok(()) = relay.changed() => {}
                }
                update(&sender, adjusted(&marks.borrow_and_update(), &covers.borrow_and_update()));
            }
        });
        receiver
    }

    /// Narrows a device plugin's fences to those that hold for claims too. Every change of a fence that is relied
    /// on is passed on, even if it is undone at once.
    pub(super) fn fence_claims_too(
        self: &Rc<Self>,
        mut plugin: watch::Receiver<Fences>,
    ) -> watch::Receiver<Fences> {
        let (mut covers, mut taint) = (self.dra.cover.subscribe(), self.marks.fences.subscribe());
        let cx = self.clone();
        let (sender, receiver) = watch::channel(Fences::new());
        spawn_local(async move {
            loop {
                let (of_plugin, cover) =
                    (plugin.borrow_and_update().clone(), covers.borrow_and_update().clone());
                let of_taint = taint.borrow_and_update().clone();
                sender.send_replace(match &cover {
                    Cover::Unneeded => of_plugin,
                    Cover::Undecided => Fences::new(),
                    Cover::NodeTaint => &of_plugin & &of_taint,
                    Cover::Rules(of_rules) if cx.fences_by_taint() => of_rules.clone(),
                    Cover::Rules(of_rules) => &of_plugin & of_rules,
                });
                tokio::select! {
                    change = covers.changed() => if change.is_err() { return },
                    Ok(()) = plugin.changed() => {}
                    Ok(()) = taint.changed(), if cover == Cover::NodeTaint => {}
                }
            }
        });
        receiver
    }

    /// No pod with a claim starts while the DRA driver is away, so it is paused only if it has a device open.
    pub(super) fn spares_dra_driver(&self, client: &OperatorClient, snapshot: &Snapshot) -> bool {
        let is_in_the_way = |on: &WaitingOn| matches!(on, WaitingOn::Clients { clients, .. } if clients.iter().any(|it| it.name == client.program));
        self.spec.dra_drivers().iter().any(|it| it.program == client.program)
            && !snapshot.devices.iter().filter_map(|it| it.waiting_on.as_ref()).any(is_in_the_way)
    }

    fn target(&self, name: &DeviceName) -> Target {
        let slices = self.dra.slices.borrow();
        let vendor = self.resources.iter().find(|(vendor, _)| vendor.has_driver(&name.driver));
        let Some(((vendor, map), identities)) = vendor.zip(slices.remembered.get(name)) else {
            return Target::Unknown;
        };
        let map = map.borrow();
        let found = identities.iter().find_map(|id| match map.resolve(vendor.plugin.resource, id) {
            Resolved::On(id, slice) => Some(Target::On(id.clone(), slice)),
            Resolved::Elsewhere => Some(Target::Elsewhere),
            Resolved::PerhapsOn(_) | Resolved::Unknown => None,
        });
        found.unwrap_or(Target::Unknown)
    }
}

impl KnownVendor {
    fn has_driver(&self, driver: &str) -> bool {
        self.names.dra.as_ref().is_some_and(|it| it.driver == driver)
    }
}
