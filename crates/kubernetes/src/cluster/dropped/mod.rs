//! Notices a healthy device that the vendor's own device plugin has stopped offering, and restarts that plugin
//! when recovery says so. NVIDIA's calls a GPU unhealthy after most Xids, and never takes that back.
//!
//! The plugin itself is not asked: it sends each change to only one of its streams, so the kubelet could miss it.

mod judge;
mod restart;

use std::time::Duration;

use chipmedic_agent::{Clock, backend::Resources, view};
use chipmedic_core::{
    Claim, Code, DeviceState, DeviceView, Devices, Holder, Input, Snapshot, SourceName, Update,
};
use tokio::time::sleep;

use self::judge::{Judge, Look, Shortfall};
use super::{Context, spec::KnownVendor};
use crate::{Pod, Pods, allocatable, allocations, names::KUBELET_SOURCE, node::OwnNode};

const LOOK_EVERY: Duration = Duration::from_secs(10);
const LOOK_EVERY_MIN: Duration = Duration::from_millis(200);

fn code() -> Code {
    Code::new("device", "DROPPED_BY_PLUGIN")
}

fn stands(snapshot: &Snapshot) -> bool {
    snapshot.node_faults.iter().any(|fault| fault.code == code())
}

async fn report(cx: &Context, claim: Option<Claim>) {
    cx.engine.input(&SourceName::new(KUBELET_SOURCE), Input::NodeReading(claim.into_iter().collect())).await;
}

/// Ends the fault that an earlier run may have left, where the vendor's plugin no longer decides what is offered.
pub async fn forget(cx: &Context) {
    while stands(&cx.engine.latest().snapshot) {
        report(cx, None).await;
        sleep(LOOK_EVERY).await;
    }
}

/// While the node has all that its plugins list, the kubelet is asked only when the node's object changes.
pub async fn watch(cx: &Context, own: &OwnNode, clock: Clock) {
    let (mut nodes, mut told) = (own.subscribe(), None);
    let mut judges: Vec<Judge> = cx.resources.iter().map(|_| Judge::default()).collect();
    let mut granted = cx.derive(|snapshot| snapshot.recovery.plugin_restart.clone());
    loop {
        let node = nodes.borrow_and_update().clone();
        let allocatable = allocatable::ask(&cx.node.settings.pod_resources_socket).await.ok();
        let (latest, pods) = (cx.engine.latest(), cx.node.pods.borrow().clone());
        let snapshot = &latest.snapshot;
        let (mut messages, mut wanted, mut is_judged) = (Vec::new(), None, true);
        for ((vendor, resources), judge) in cx.resources.iter().zip(&mut judges) {
            let (plugin, map) = (plugin_pod(vendor, &pods), resources.borrow().clone());
            let known = node.as_deref().zip(allocatable.as_ref()).filter(|_| can_judge(snapshot, resources));
            let (is_resource, device_resources) = (vendor.names.is_resource, vendor.plugin.device_resources);
            let look = known.map(|(node, allocatable)| Look {
                is_resource,
                device_resources,
                map: &*map,
                node,
                allocatable,
                plugin,
            });
            let Some(shortfalls) = look.and_then(|look| judge.shortfalls(&look, snapshot.tick)) else {
                is_judged = false;
                continue;
            };
            for shortfall in shortfalls {
                let Some(devices) = healthy_among(&shortfall, &map.devices(), snapshot) else { continue };
                messages.push(describe(vendor, &shortfall, &devices, snapshot));
                let plugin =
                    plugin.filter(|pod| node.as_ref().is_some_and(|it| restart::would_return(pod, it)));
                wanted = plugin.map(|pod| Holder { devices, ..allocations::of_pod(pod) }).or(wanted);
            }
        }
        if !messages.is_empty() || (is_judged && stands(snapshot)) {
            report(cx, (!messages.is_empty()).then(|| Claim::new(code(), messages.join("; ")))).await;
        }
        let wanted = wanted
            .filter(|_| cx.spec.repairs() && snapshot.devices.iter().all(|it| it.withdrawn_by.is_none()));
        if wanted != told {
            told.clone_from(&wanted);
            cx.engine.update(Update::PluginToRestart(wanted)).await;
        }
        let is_short = node.is_some_and(|node| {
            cx.spec.vendors.iter().any(|it| judge::is_short(&node, it.names.is_resource))
        });
        let is_starting = !snapshot.has_first_verdict();
        let pause = clock.real(LOOK_EVERY).max(LOOK_EVERY_MIN);
        tokio::select! {
            () = sleep(pause), if is_short || is_starting || stands(snapshot) => {}
            change = nodes.changed() => if change.is_err() { return },
            Ok(()) = granted.changed() => {}
        }
        let Some(id) = granted.borrow_and_update().clone() else { continue };
        tokio::select! {
            () = restart::carry_out(cx, own, id.as_str().into()) => {}
            _ = granted.changed() => {}
        }
        cx.node.release_scheduler(&cx.engine.latest().snapshot).await;
        judges.iter_mut().for_each(Judge::look_afresh);
        told = None;
        cx.engine.update(Update::PluginToRestart(None)).await;
        _ = granted.wait_for(Option::is_none).await;
    }
}

fn can_judge(snapshot: &Snapshot, resources: &Resources) -> bool {
    snapshot.may_give_all_clear()
        && snapshot.maintenance.is_none()
        && !resources.borrow().devices().is_empty()
}

/// None also if there are several, as during an upgrade.
fn plugin_pod<'a>(vendor: &KnownVendor, pods: &'a Pods) -> Option<&'a Pod> {
    let is_plugin = |pod: &&Pod| {
        pod.is_live() && pod.containers.iter().any(|it| vendor.plugin.rival_containers.contains(&&*it.name))
    };
    let mut plugins = pods.iter().filter(is_plugin);
    plugins.next().filter(|pod| !pod.terminating && plugins.next().is_none())
}

/// The devices that may be the ones left out, though we call them healthy. None if a fault explains the shortfall.
fn healthy_among(shortfall: &Shortfall, all: &Devices, snapshot: &Snapshot) -> Option<Devices> {
    let is_healthy = |it: &&DeviceView| {
        it.is_schedulable() && matches!(it.state, DeviceState::Healthy | DeviceState::Degraded)
    };
    let healthy: Devices =
        snapshot.devices.iter().filter(is_healthy).map(|it| it.device.info.id.clone()).collect();
    match &shortfall.devices {
        Some(named) => Some(named & &healthy).filter(|devices| !devices.is_empty()),
        None => all.is_subset(&healthy).then(|| all.clone()),
    }
}

fn describe(vendor: &KnownVendor, shortfall: &Shortfall, devices: &Devices, snapshot: &Snapshot) -> String {
    let Shortfall { resource, capacity, offered, .. } = shortfall;
    let views = snapshot.devices.iter().filter(|it| devices.contains(&it.device.info.id));
    let names = view::list(&views.map(|it| it.device.name.clone()).collect::<Vec<_>>());
    let which = match shortfall.devices {
        Some(_) => format!("has dropped {names} without a fault that bars new work"),
        None => format!("no fault bars new work on any {}", vendor.plugin.noun),
    };
    format!("The device plugin offers {offered} of its {capacity} {resource}, and {which}")
}
