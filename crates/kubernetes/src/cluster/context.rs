//! What the outputs share.

use std::{collections::BTreeSet, rc::Rc};

use chipmedic_agent::{
    backend::{Resolved, Resources},
    engine::EngineHandle,
    update,
    view::RelayState,
};
use chipmedic_core::{DeviceId, Slice, Snapshot};
use tokio::{sync::watch, task::spawn_local};

use super::{
    dra_view::Dra,
    spec::{ClusterSpec, FenceKind, KnownVendor},
};
use crate::{DeviceKey, NodeContext, Pod, node::marks::Confirmed};

pub struct Context {
    pub spec: ClusterSpec,
    pub node: Rc<NodeContext>,
    pub engine: EngineHandle,
    pub resources: Vec<(KnownVendor, Resources)>,
    pub marks: Confirmed,
    pub dra: Dra,
    pub relay: watch::Sender<Option<RelayState>>,
}

impl Context {
    pub fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Context) + 'static) {
        let cx = self.clone();
        spawn_local(async move { task(&cx).await });
    }

    /// Whether the vendor's plugin gives the devices out unchecked, so that only the node's taint withdraws one.
    pub fn fences_by_taint(&self) -> bool {
        self.spec.fence == Some(FenceKind::Taint) && *self.relay.borrow() != Some(RelayState::Up)
    }

    /// Follows a part of the snapshot. The receiver wakes only when that part changes.
    pub fn derive<T: PartialEq + 'static>(
        &self,
        mut part: impl FnMut(&Snapshot) -> T + 'static,
    ) -> watch::Receiver<T> {
        let mut publications = self.engine.publications.clone();
        let first = publications.borrow_and_update().clone();
        let (sender, receiver) = watch::channel(part(&first.snapshot));
        spawn_local(async move {
            while publications.changed().await.is_ok() {
                let latest = publications.borrow_and_update().clone();
                update(&sender, part(&latest.snapshot));
            }
        });
        receiver
    }

    /// The devices behind a pod's claims and the kubelet's ids for it, each with its slice if it has one that we know.
    pub fn devices_of(&self, pod: &Pod, held: &[&DeviceKey]) -> BTreeSet<(DeviceId, Option<Slice>)> {
        let mut devices = BTreeSet::new();
        for (vendor, resources) in &self.resources {
            let map = resources.borrow();
            let ours = held.iter().filter(|key| (vendor.names.is_resource)(&key.resource.0));
            devices.extend(ours.filter_map(|key| match map.resolve(&key.resource.0, &key.id.0) {
                Resolved::On(id, slice) => Some((id.clone(), slice)),
                Resolved::PerhapsOn(id) => Some((id.clone(), None)),
                Resolved::Elsewhere | Resolved::Unknown => None,
            }));
        }
        devices.extend(self.claimed_by(pod));
        devices
    }
}
