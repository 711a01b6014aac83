//! What the outputs know of DRA on this node.

use std::collections::BTreeSet;

use chipmedic_core::RecoveryId;
use tokio::{sync::watch, task::spawn_local};

use super::spec::ClusterSpec;
use crate::{
    Error, NodeContext,
    dra::{Slices, Tracker},
};

pub type Fences = BTreeSet<RecoveryId>;

/// What keeps new claims off the withdrawn devices.
#[derive(Clone, Debug, PartialEq)]
pub enum Cover {
    /// The node has no DRA driver.
    Unneeded,
    /// Just after the start.
    Undecided,
    NodeTaint,
    /// Rules stand for the devices of these fences.
    Rules(Fences),
}

pub struct Dra {
    pub slices: watch::Sender<Slices>,
    /// None without the API, or without a vendor that has a DRA driver.
    pub tracker: Option<Tracker>,
    pub cover: watch::Sender<Cover>,
}

impl Dra {
    pub fn new(spec: &ClusterSpec, node: &NodeContext) -> Self {
        let drivers: Vec<_> = spec.dra_drivers().iter().map(|it| it.driver).collect();
        let client = node.client.clone().filter(|_| !drivers.is_empty());
        let tracker = client.map(|client| Tracker::new(client, node.settings.node_name.clone(), drivers));
        let cover =
            if tracker.is_some() && spec.fence.is_some() { Cover::Undecided } else { Cover::Unneeded };
        Self { slices: watch::Sender::default(), tracker, cover: watch::Sender::new(cover) }
    }

    /// Whether the scheduler may give out devices without asking any device plugin.
    pub fn is_in_use(&self) -> bool {
        *self.cover.borrow() != Cover::Unneeded
    }

    /// After it, every claim that was allocated here before the call is known.
    pub async fn recount(&self) -> Result<(), Error> {
        match self.tracker.as_ref().filter(|_| self.is_in_use()) {
            Some(tracker) => tracker.recount().await,
            None => Ok(()),
        }
    }

    /// It wakes whenever the claims or the slices change.
    pub fn changes(&self) -> watch::Receiver<()> {
        let Some(tracker) = &self.tracker else { return watch::channel(()).1 };
        let (mut claims, mut slices) = (tracker.claims.subscribe(), self.slices.subscribe());
        let (sender, receiver) = watch::channel(());
        spawn_local(async move {
            loop {
                tokio::select! {
                    Ok(()) = claims.changed() => {}
                    Ok(()) = slices.changed() => {}
                    () = sender.closed() => return,
                }
                sender.send_replace(());
            }
        });
        receiver
    }
}
