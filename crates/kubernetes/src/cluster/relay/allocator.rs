//! Answers the kubelet for the relayed plugin: its lists with our health, and its own answers to Allocate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chipmedic_agent::{
    backend::{Resolved, Resources},
    engine::EngineHandle,
};
use chipmedic_core::{DeviceId, Slice};
use tokio::sync::watch;
use tracing::{info, warn};

use super::health::Judge;
use crate::{
    DeviceKey, GroupId, KubeletId, NumaNode, ResourceName,
    gate::Gate,
    holders::Holders,
    plugin::{Allocator, Device, Health, Placement, Resource},
    relay::{Plugin, Plugins},
    wire::plugin as wire,
};

pub struct RelayAllocator {
    /// In `observe` the plugin's lists pass unchanged.
    pub withdraws: bool,
    pub engine: EngineHandle,
    pub holders: Arc<Holders>,
    pub resources: Resources,
    pub gate: watch::Receiver<Gate>,
    pub plugins: watch::Sender<Plugins>,
    /// The ids of slices that we knew, and that are gone though the plugin still lists them.
    pub stale: watch::Sender<BTreeSet<DeviceKey>>,
    /// The last list of each resource that a kubelet listens to.
    pub sent: watch::Sender<BTreeMap<ResourceName, Resource>>,
    pub relist: watch::Sender<()>,
}

impl RelayAllocator {
    /// Every id that the plugin lists.
    pub fn keys(&self) -> Vec<DeviceKey> {
        let plugins = self.plugins.borrow();
        let ids = plugins.iter().flat_map(|(name, it)| it.devices.iter().map(move |it| (name, &it.id)));
        ids.map(|(name, id)| key(name, id)).collect()
    }

    /// The plugin's ids that stand for a slice.
    pub fn slices(&self) -> BTreeMap<DeviceKey, (DeviceId, Slice)> {
        let map = self.resources.borrow();
        let slice = |key: DeviceKey| match map.resolve(&key.resource.0, &key.id.0) {
            Resolved::On(id, Some(slice)) => Some((key, (id.clone(), slice))),
            _ => None,
        };
        self.keys().into_iter().filter_map(slice).collect()
    }

    /// Lends a function that says why an id is withheld at this moment, if it is.
    pub fn judging<T>(&self, work: impl FnOnce(&dyn Fn(&DeviceKey) -> Option<String>) -> T) -> T {
        let (latest, map) = (self.engine.latest(), self.resources.borrow().clone());
        let (gate, stale) = (self.gate.borrow().clone(), self.stale.borrow().clone());
        let listed_slices = &self.slices().into_values().collect();
        let judge = Judge { snapshot: &latest.snapshot, map: &*map, gate: &gate, listed_slices };
        work(&|key| {
            let is_gone = || stale.contains(key).then(|| format!("{} is no longer there", key.id));
            self.withdraws.then(|| judge.objection(key).or_else(is_gone)).flatten()
        })
    }

    pub fn offer(&self) -> Vec<Resource> {
        let plugins = self.plugins.borrow().clone();
        self.judging(|objection| plugins.iter().map(|(name, it)| resource(name, it, objection)).collect())
    }

    /// Whether the kubelet has every resource from us, and no id that Allocate would refuse is healthy there.
    pub fn is_sent(&self) -> bool {
        let sent = self.sent.borrow();
        let mut healthy = sent.values().flat_map(|resource| {
            let healthy = resource.devices.iter().filter(|it| it.health == Health::Healthy);
            healthy.map(|it| key(&resource.name, &it.id.0))
        });
        self.judging(|objection| healthy.all(|key| objection(&key).is_none()))
    }

    fn plugin(&self, resource: &ResourceName) -> Option<Arc<Plugin>> {
        self.plugins.borrow().get(resource).cloned()
    }
}

fn key(resource: &ResourceName, id: &str) -> DeviceKey {
    DeviceKey { resource: resource.clone(), id: id.into() }
}

fn resource(
    name: &ResourceName,
    plugin: &Plugin,
    objection: &dyn Fn(&DeviceKey) -> Option<String>,
) -> Resource {
    let device = |it: &wire::Device| {
        let is_healthy = it.health == wire::HEALTHY && objection(&key(name, &it.id)).is_none();
        let numa_node = it.topology.iter().flat_map(|it| &it.nodes).find_map(|it| it.id.try_into().ok());
        Device {
            id: KubeletId(it.id.clone()),
            health: if is_healthy { Health::Healthy } else { Health::Unhealthy },
            group: GroupId(0),
            numa_node: numa_node.map(NumaNode),
        }
    };
    Resource {
        name: name.clone(),
        socket: format!("chipmedic-{}.sock", name.0.rsplit('/').next().unwrap_or_default()),
        placement: Placement::Grouped,
        devices: plugin.devices.iter().map(device).collect(),
    }
}

impl Allocator for RelayAllocator {
    type Refusal = String;

    /// The grant is recorded before the first wait, so whoever sees a fence and then reads the holders
    /// either sees this grant, or has prevented it.
    async fn allocate(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<wire::ContainerAllocateResponse, String> {
        let plugin = self.plugin(resource).ok_or("the relayed device plugin is not running")?;
        if let Some(why) =
            self.judging(|objection| ids.iter().find_map(|id| objection(&key(resource, &id.0))))
        {
            return Err(why);
        }
        self.holders.grant(resource, ids);
        let answer = plugin.allocate(ids).await.map_err(|error| format!("the relayed plugin: {error}"))?;
        info!("allocated {}", ids.iter().map(|id| id.0.as_str()).collect::<Vec<_>>().join(","));
        Ok(answer)
    }

    /// An empty answer leaves the choice to the kubelet, whereas an error would fail the pod. The plugin
    /// fails for every device once one is lost. It also opens them all, which would spoil a reset.
    async fn prefer(
        &self,
        of: &Resource,
        request: wire::ContainerPreferredAllocationRequest,
    ) -> wire::DeviceIds {
        let is_resetting = self.engine.latest().snapshot.recovery.is_resetting;
        let Some(plugin) = self.plugin(&of.name).filter(|_| !is_resetting) else {
            return wire::DeviceIds::default();
        };
        let answer = plugin.prefer(request).await;
        answer
            .inspect_err(|error| warn!("the kubelet chooses among {} itself: {error}", of.name))
            .unwrap_or_default()
    }

    fn listed(&self, name: &ResourceName, list: Option<&Resource>) {
        self.sent.send_modify(|sent| match list {
            Some(list) => _ = sent.insert(name.clone(), list.clone()),
            None => _ = sent.remove(name),
        });
    }

    fn relists(&self) -> watch::Receiver<()> {
        self.relist.subscribe()
    }
}
