//! The device-info ConfigMap, which ClusterD and Volcano read and in which an operator releases chips.

mod content;
mod separation;
pub(crate) mod stowing;
mod switches;

use std::{collections::BTreeSet, time::Duration};

use chipmedic_agent::update;
use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_core::{Devices, RecoveryId};
use chipmedic_kubernetes::Retry;
use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use self::{content::Content, stowing::Held};
use crate::{
    NAMESPACE,
    context::Context,
    faults::config_map,
    node_health::{HealthFeed, NodeHealth},
    plugin::InUse,
};

pub(crate) use self::switches::SwitchTable;

const HEARTBEAT: Duration = Duration::from_secs(300);
/// `UpdateTime` is in seconds, and Volcano ignores an update in which it has not risen.
const WRITES_APART: Duration = Duration::from_secs(1);
const HOLDERS_WITHIN: Duration = Duration::from_secs(5);
/// We may not watch the node, so its recover labels are read this often while they hold a chip.
const LABELS_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// The chips that the ConfigMap is known to have listed as set aside. None until it has been read.
    separated: Option<BTreeSet<PhysicalId>>,
    /// The chips that were unhealthy at the last look.
    unhealthy: Held,
}

impl Memory {
    pub fn has_seen_cluster(&self) -> bool {
        self.separated.is_some()
    }
}

/// What the ConfigMap is known to show.
#[derive(Default)]
pub(crate) struct Announced {
    pub spared: watch::Sender<Devices>,
    pub closed_fences: watch::Sender<BTreeSet<RecoveryId>>,
}

impl Announced {
    fn set(&self, node_health: NodeHealth) {
        update(&self.spared, node_health.spared);
        update(&self.closed_fences, node_health.closed_fences);
    }
}

struct Writer<'a> {
    cx: &'a Context,
    maps: Api<ConfigMap>,
    nodes: Api<Node>,
    name: String,
    health_feed: HealthFeed,
    switches: switches::Follower,
    in_use: watch::Receiver<Option<InUse>>,
    adopted: &'a watch::Sender<bool>,
    announced: &'a Announced,
    held: Held,
    written: Option<Written>,
}

struct Written {
    content: Content,
    version: Option<String>,
    at: Instant,
}

pub(crate) async fn publish<'a>(
    cx: &'a Context,
    client: kube::Client,
    in_use: watch::Receiver<Option<InUse>>,
    mut graded: watch::Receiver<bool>,
    adopted: &'a watch::Sender<bool>,
    announced: &'a Announced,
) {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let name = format!("mindx-dl-deviceinfo-{}", cx.options.node_name);
    let mut edits = config_map::watch(client.clone(), NAMESPACE, &name);
    let (nodes, health_feed) = (Api::all(client), cx.health_feed.clone());
    let mut writer = Writer {
        cx,
        maps,
        nodes,
        name,
        health_feed,
        switches: switches::Follower::new(
            cx.engine.publications.clone(),
            cx.switches.clone(),
            cx.switch_table.subscribe(),
        ),
        in_use,
        adopted,
        announced,
        held: Held::default(),
        written: None,
    };
    let mut retry = Retry::new("write the device-info ConfigMap");
    // What is on record is adopted under the cluster's own rules.
    let _ = graded.wait_for(|graded| *graded).await;
    loop {
        writer.health_feed.take().await;
        if retry.attempt(writer.reconcile()).await.is_some() {
            writer.wait(&mut edits).await;
        }
    }
}

impl Writer<'_> {
    /// Returns when there may be something to write, and it is not too soon.
    async fn wait(&mut self, edits: &mut (impl Stream<Item = Option<ConfigMap>> + Unpin)) {
        let (version, at) =
            self.written.as_ref().map_or((None, None), |written| (written.version.clone(), Some(written.at)));
        let is_foreign =
            |state: &Option<ConfigMap>| state.as_ref().is_none_or(|map| map.resource_version() != version);
        let edited = async { while edits.next().await.is_some_and(|event| !is_foreign(&event)) {} };
        tokio::select! {
            () = self.health_feed.changed() => {}
            Ok(()) = self.in_use.changed() => {}
            () = self.switches.changed() => {}
            () = edited => {}
            () = sleep_until(at.unwrap_or_else(Instant::now) + HEARTBEAT) => {}
            () = sleep(LABELS_EVERY), if self.held != Held::default() => {}
        }
        if let Some(at) = at {
            sleep_until(at + WRITES_APART).await;
        }
    }

    /// Reads, takes in what an operator has changed, and writes under the version that was read. So a
    /// failed read releases nothing, and no edit is overwritten unseen.
    async fn reconcile(&mut self) -> kube::Result<()> {
        let cx = self.cx;
        let standing = self.maps.get_opt(&self.name).await?;
        let data = standing.as_ref().and_then(|map| map.data.clone()).unwrap_or_default();
        let names = cx.names(&self.health_feed.take().await.hardware);
        let listed = separation::take_in(cx, &mut self.health_feed, &names, &data).await;
        update(self.adopted, true);

        // Faults must reach Volcano even while the kubelet is silent.
        if self.written.is_none() {
            let _ = timeout(HOLDERS_WITHIN, self.in_use.wait_for(Option::is_some)).await;
            self.switches.await_first_word().await;
        }
        let node_health = self.health_feed.take_decided().await;
        let switch_faults = self.switches.take().map(|faults| faults.given(&node_health));
        let in_use = self.in_use.borrow_and_update().clone();
        let in_use = in_use.unwrap_or_else(|| content::presumed_in_use(&data, &names));
        let names = cx.names(&node_health.hardware);
        if !cx.options.auto_stowing && node_health.hardware.card.is_910_family() {
            let unhealthy = Held::unhealthy(&node_health);
            let earlier = cx.recall().device_info.unhealthy;
            self.held =
                stowing::update(&self.nodes, &cx.options.node_name, &names, &earlier, &unhealthy).await?;
            cx.remember(|memory| memory.device_info.unhealthy = unhealthy);
        }
        let content = Content::of(&node_health, &names, &in_use, &self.held, &listed.strangers);
        let content = content.with_switches(switch_faults);
        let version = standing.as_ref().and_then(ResourceExt::resource_version);
        let is_current = |written: &Written| {
            written.content == content && written.version == version && written.at.elapsed() < HEARTBEAT
        };
        if self.written.as_ref().is_some_and(is_current) {
            self.announced.set(node_health);
            return Ok(());
        }

        let mut map = standing.unwrap_or_default();
        map.metadata.name = Some(self.name.clone());
        map.labels_mut().insert("mx-consumer-cim".to_owned(), "true".to_owned());
        let after_last = content::update_time(&data).map_or(0, |last| last.saturating_add(1));
        map.data = Some(content.data(jiff::Timestamp::now().as_second().max(after_last)));
        let stored = match version {
            Some(_) => self.maps.replace(&self.name, &PostParams::default(), &map).await?,
            None => self.maps.create(&PostParams::default(), &map).await?,
        };
        let separated =
            node_health.chips.iter().filter(|(_, health)| health.is_set_aside()).map(|(chip, _)| *chip);
        cx.remember(|memory| memory.device_info.separated = Some(separated.collect()));
        self.written = Some(Written { content, version: stored.resource_version(), at: Instant::now() });
        self.announced.set(node_health);
        Ok(())
    }
}
