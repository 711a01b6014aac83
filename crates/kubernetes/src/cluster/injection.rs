//! Keeps track of how a container would get each device of our plugin, and tells why one would not.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chipmedic_agent::{
    Host,
    backend::{ContainerEdits, Injection, Offer, PluginNames, Resources},
    update,
};
use chipmedic_core::{DeviceId, Snapshot};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    task::{spawn_blocking, spawn_local},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::Context;
use crate::{
    events::{self, Draft, Kind, Lane, Outbox},
    names::reasons,
    retry::FailureLog,
    wire::plugin::{CdiDevice, ContainerAllocateResponse, DeviceSpec},
};

/// The answer rests on many files, in folders that come and go and are mounted over, which no watch follows.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// The API server drops an Event after an hour.
const REMIND_EVERY: Duration = Duration::from_mins(30);

/// An answer holds for one device at one minor number.
#[derive(Clone, Default, PartialEq)]
pub struct Injections(BTreeMap<(DeviceId, Option<u32>), Result<ContainerEdits, String>>);

impl Injections {
    /// None until the node's files have been read for this device.
    pub fn of(&self, offer: &Offer) -> Option<&Result<ContainerEdits, String>> {
        self.0.get(&(offer.id.clone(), offer.minor))
    }
}

pub fn follow(
    cx: &Context,
    host: Host,
    names: &'static PluginNames,
    mut resources: Resources,
    injection: Injection,
) -> watch::Receiver<Injections> {
    let ((sender, receiver), outbox) =
        (watch::channel(Injections::default()), watch::Sender::<Outbox>::default());
    if let Some(client) = cx.node.client.clone().filter(|_| cx.spec.reports) {
        let (node_name, outbox) = (cx.node.settings.node_name.clone(), outbox.clone());
        spawn_local(async move { events::send(&client, &node_name, &outbox).await });
    }
    let engine = cx.engine.clone();
    spawn_local(async move {
        let (mut told, mut told_at, mut failures) = (Vec::new(), Instant::now(), FailureLog::default());
        loop {
            let (offers, host) = (resources.borrow_and_update().offers(), host.clone());
            let look = move || ((names.container_edits)(&host, &offers, injection), offers);
            let Ok((answers, offers)) = spawn_blocking(look).await else { return };
            // The runtime goes on as it was while its file is broken, so the last answers hold.
            let answers =
                answers.inspect_err(|cause| failures.report(cause.clone())).unwrap_or_else(|cause| {
                    offers
                        .iter()
                        .map(|it| sender.borrow().of(it).cloned().unwrap_or(Err(cause.clone())))
                        .collect()
                });
            let injections =
                Injections(offers.iter().map(|it| (it.id.clone(), it.minor)).zip(answers).collect());
            let complaints = complaints(&engine.latest().snapshot, &offers, &injections);
            update(&sender, injections);
            if complaints.is_empty() && !told.is_empty() {
                info!("containers can get every {} now", names.noun);
            }
            if complaints != told || told_at.elapsed() >= REMIND_EVERY {
                (0..).zip(&complaints).for_each(|(serial, message)| tell(&outbox, serial, message));
                (told, told_at) = (complaints, Instant::now());
            }
            tokio::select! {
                () = sleep(LOOK_EVERY) => {}
                change = resources.changed() => if change.is_err() { return },
            }
        }
    });
    receiver
}

/// One sentence for each reason, with the devices that it concerns.
fn complaints(snapshot: &Snapshot, offers: &[Offer], injections: &Injections) -> Vec<String> {
    let mut by_reason = BTreeMap::<String, Vec<String>>::new();
    for view in snapshot.devices.iter().filter(|it| it.listed_this_boot) {
        let Some(offer) = offers.iter().find(|it| it.id == view.device.info.id) else { continue };
        let obstacle = offer.obstacle.map(|it| format!("it {it}"));
        if let Some(reason) = obstacle.or_else(|| injections.of(offer)?.clone().err()) {
            by_reason.entry(reason).or_default().push(view.device.name.to_string());
        }
    }
    by_reason
        .iter()
        .map(|(reason, devices)| format!("not offering {}: {reason}", devices.join(", ")))
        .collect()
}

fn tell(outbox: &watch::Sender<Outbox>, serial: i64, message: &str) {
    warn!("{message}");
    let (reason, message) = (reasons::NOT_OFFERED.to_owned(), message.to_owned());
    let draft = Draft { pod: None, serial, time: Timestamp::now(), kind: Kind::Warning, reason, message };
    outbox.send_modify(|it| it.push(Lane::MildForNode, draft));
}

/// Joins the edits for a container's devices. A variable lists its different values with commas.
pub fn response(devices: &[ContainerEdits]) -> ContainerAllocateResponse {
    let mut values = BTreeMap::<&String, Vec<&str>>::new();
    for (name, value) in devices.iter().flat_map(|it| &it.variables) {
        let list = values.entry(name).or_default();
        if !list.contains(&value.as_str()) {
            list.push(value);
        }
    }
    let nodes: BTreeSet<_> = devices.iter().flat_map(|it| &it.device_nodes).collect();
    let specs = nodes.into_iter().map(|it| DeviceSpec {
        container_path: it.in_container.clone(),
        host_path: it.on_host.clone(),
        permissions: "rw".to_owned(),
    });
    ContainerAllocateResponse {
        envs: values.into_iter().map(|(name, list)| (name.clone(), list.join(","))).collect(),
        cdi_devices: devices
            .iter()
            .flat_map(|it| &it.cdi_devices)
            .map(|it| CdiDevice { name: it.clone() })
            .collect(),
        devices: specs.collect(),
        ..ContainerAllocateResponse::default()
    }
}
