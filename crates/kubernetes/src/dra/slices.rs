//! The devices that DRA drivers publish for this node.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_agent::backend::DraNames;
use futures_util::{FutureExt, StreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
    runtime::watcher::Event,
};
use serde_json::Value;
use tokio::{sync::watch::Sender, time::sleep};

use super::{DeviceName, served};
use crate::{
    Error, Retry,
    error::{root_cause, within},
    retry::{DEADLINE, spread},
    update, watching,
};

const PLURAL: &str = "resourceslices";
/// The node's taint waits for the first list, but no longer than this.
const FIRST_WITHIN: Duration = Duration::from_secs(3);
/// A cluster may be upgraded to DRA while we run.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(10);
/// Far more than a node has, with every placement of every MIG profile.
const REMEMBERED_MAX: usize = 4096;

/// Each device with the values of its [`DraNames::identities`], in that order.
type Identities = BTreeMap<DeviceName, Vec<String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slices {
    pub sight: Sight,
    pub published: Identities,
    /// Also the devices that have left the slices. A claim outlasts a restart of its driver.
    pub remembered: Identities,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sight {
    /// The first request is under way.
    #[default]
    Awaited,
    /// They have never been read, so the node may have any.
    Blind,
    /// During an outage the last list stays.
    Listed,
}

impl Slices {
    fn publish<'a>(&mut self, slices: impl Iterator<Item = &'a DynamicObject>, drivers: &[&DraNames]) {
        let mut specs: Vec<&Value> = slices.map(|it| &it.data["spec"]).collect();
        // While a pool is replaced, its newest generation says what a name stands for.
        specs.sort_by_key(|spec| spec["pool"]["generation"].as_i64());
        self.published = specs.into_iter().flat_map(|spec| devices(spec, drivers)).collect();
        if self.remembered.len() > REMEMBERED_MAX {
            self.remembered.clear();
        }
        self.remembered.extend(self.published.clone());
        self.sight = Sight::Listed;
    }
}

fn devices(spec: &Value, drivers: &[&DraNames]) -> Vec<(DeviceName, Vec<String>)> {
    let Some(names) = drivers.iter().find(|it| spec["driver"] == it.driver) else { return Vec::new() };
    let read = |device: &Value| {
        // Before v1beta2 the attributes are under `basic`.
        let attributes = &device.get("basic").unwrap_or(device)["attributes"];
        let text = |key: &&str| {
            let attribute = attributes.get(key).or(attributes.get(format!("{}/{key}", names.driver)))?;
            attribute["string"].as_str().map(str::to_owned)
        };
        let name = DeviceName {
            driver: names.driver.to_owned(),
            pool: spec["pool"]["name"].as_str()?.to_owned(),
            device: device["name"].as_str()?.to_owned(),
        };
        Some((name, names.identities.iter().filter_map(text).collect()))
    };
    spec["devices"].as_array().into_iter().flatten().filter_map(read).collect()
}

fn selector(node_name: &str, drivers: &[&DraNames]) -> String {
    match drivers {
        // Another driver may publish thousands of devices for the node.
        [only] => format!("spec.nodeName={node_name},spec.driver={}", only.driver),
        _ => format!("spec.nodeName={node_name}"),
    }
}

/// Reads them once. None if the cluster has no DRA.
pub async fn list(client: &Client, node_name: &str, drivers: &[&DraNames]) -> Result<Option<Slices>, Error> {
    let Some(resource) = served(client, PLURAL).await? else { return Ok(None) };
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let list =
        within(DEADLINE, api.list(&ListParams::default().fields(&selector(node_name, drivers)))).await?;
    let mut slices = Slices::default();
    slices.publish(list.iter(), drivers);
    Ok(Some(slices))
}

/// Keeps the channel current, and never ends.
pub async fn follow(client: &Client, node_name: &str, drivers: &[&DraNames], sender: &Sender<Slices>) {
    let stop_waiting = || {
        if sender.borrow().sight == Sight::Awaited {
            sender.send_modify(|slices| slices.sight = Sight::Blind);
        }
    };
    let mut retry = Retry::new("watch this node's ResourceSlices");
    // Any error starts all over, since the server may have dropped the version.
    let keep_watching = async {
        loop {
            let pause = match watch(client, node_name, drivers, sender, &mut retry).await {
                Ok(()) => spread(ASK_AGAIN_AFTER),
                Err(error) => retry.failed(&error),
            };
            stop_waiting();
            sleep(pause).await;
        }
    };
    tokio::join!(keep_watching, sleep(FIRST_WITHIN).map(|()| stop_waiting()));
}

/// It ends without an error only if the cluster has no DRA.
async fn watch(
    client: &Client,
    node_name: &str,
    drivers: &[&DraNames],
    sender: &Sender<Slices>,
    retry: &mut Retry,
) -> Result<(), Error> {
    let mut events = match served(client, PLURAL).await? {
        Some(resource) => {
            let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
            watching::watch(api, watching::narrow(&selector(node_name, drivers)))
        }
        None => stream::iter([Ok(Event::InitDone)]).boxed(),
    };
    let mut all = BTreeMap::new();
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| Error::Api(root_cause(&error)))?;
        let is_whole = !matches!(event, Event::Init | Event::InitApply(_));
        match event {
            Event::Init => all.clear(),
            Event::InitApply(slice) | Event::Apply(slice) => _ = all.insert(slice.name_any(), slice),
            Event::Delete(slice) => _ = all.remove(&slice.name_any()),
            Event::InitDone => retry.succeeded(),
        }
        if is_whole {
            let mut slices = sender.borrow().clone();
            slices.publish(all.values(), drivers);
            update(sender, slices);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_version_of_a_slice_gives_identities_and_a_name_keeps_its_last_meaning() {
        let names = DraNames { driver: "example.com", identities: &["uuid", "parent"], program: "" };
        let slice = |driver: &str, generation: u32, devices: Value| -> DynamicObject {
            let spec = json!({"driver": driver, "pool": {"name": "n", "generation": generation}, "devices": devices});
            serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap()
        };
        let uuid = |uuid: &str| json!({"uuid": {"string": uuid}});
        let part = json!({"example.com/parent": {"string": "p"}, "uuid": {"int": 1}});
        let all = [
            slice("example.com", 2, json!([{"name": "a", "attributes": uuid("new")}, {}, 7])),
            slice("example.com", 1, json!([{"name": "a", "attributes": uuid("old")}])),
            slice("example.com", 2, json!([{"name": "b", "basic": {"attributes": part}}, {"name": "c"}])),
            slice("example.org", 1, json!([{"name": "nic", "attributes": uuid("x")}])),
        ];
        let words = |all: &Identities| {
            all.iter().map(|(it, ids)| format!("{}={}", it.device, ids.concat())).collect::<Vec<_>>()
        };
        let mut slices = Slices::default();
        slices.publish(all.iter(), &[&names]);
        assert_eq!(words(&slices.published), ["a=new", "b=p", "c="]);
        slices.publish([].iter(), &[&names]);
        assert!(slices.published.is_empty());
        assert_eq!(words(&slices.remembered), ["a=new", "b=p", "c="]);
    }
}
