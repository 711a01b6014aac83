//! Writes the ConfigMap whenever its content changes or someone else edits it.

use std::time::Duration;

use chipmedic_agent::update;
use chipmedic_kubernetes::Retry;
use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    content::{self, Content},
    separation, stowing, switches,
};
use crate::{
    NAMESPACE, config_map,
    context::Context,
    memory::ChipSets,
    node_health::{ChipHealth, HealthFeed},
    plugin::InUse,
};

const HEARTBEAT: Duration = Duration::from_secs(300);
/// `UpdateTime` is in seconds, and Volcano ignores an update in which it has not risen.
const WRITES_APART: Duration = Duration::from_secs(1);
const HOLDERS_WITHIN: Duration = Duration::from_secs(5);
/// We may not watch the node, so its recover labels are read this often while they hold a chip.
const LABELS_EVERY: Duration = Duration::from_secs(5);

struct Writer<'a> {
    cx: &'a Context,
    maps: Api<ConfigMap>,
    nodes: Api<Node>,
    name: String,
    health_feed: HealthFeed,
    switches: switches::Follower,
    in_use: watch::Receiver<Option<InUse>>,
    held: ChipSets,
    written: Option<Written>,
}

struct Written {
    content: Content,
    version: Option<String>,
    at: Instant,
}

pub(crate) async fn publish(cx: &Context, client: kube::Client) {
    let name = format!("mindx-dl-deviceinfo-{}", cx.options.node_name);
    let mut edits = config_map::watch(client.clone(), NAMESPACE, &name);
    let mut writer = Writer {
        cx,
        maps: Api::namespaced(client.clone(), NAMESPACE),
        nodes: Api::all(client),
        name,
        health_feed: cx.health_feed.clone(),
        switches: switches::Follower::new(cx),
        in_use: cx.in_use.subscribe(),
        held: ChipSets::default(),
        written: None,
    };
    let mut retry = Retry::new("write the device-info ConfigMap");
    // Recorded faults must be graded by the cluster's tables, so wait for those.
    let _ = cx.graded.subscribe().wait_for(|graded| *graded).await;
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
            () = sleep(LABELS_EVERY), if self.held != ChipSets::default() => {}
        }
        if let Some(at) = at {
            sleep_until(at + WRITES_APART).await;
        }
    }

    /// Reads, applies what an operator has changed, and writes under the version that was read. So a
    /// failed read releases nothing, and no edit is overwritten unseen.
    async fn reconcile(&mut self) -> kube::Result<()> {
        let cx = self.cx;
        let existing = self.maps.get_opt(&self.name).await?;
        let data = existing.as_ref().and_then(|map| map.data.clone()).unwrap_or_default();
        let names = cx.names(&self.health_feed.take().await.hardware);
        let listed = separation::apply_edits(cx, &mut self.health_feed, &names, &data).await;
        update(&cx.adopted, true);

        // Faults must reach Volcano even while the kubelet is silent.
        if self.written.is_none() {
            let _ = timeout(HOLDERS_WITHIN, self.in_use.wait_for(Option::is_some)).await;
            self.switches.await_first_report().await;
        }
        let node_health = self.health_feed.take_decided().await;
        let switch_faults = self.switches.take().map(|faults| faults.muted_during_reset(&node_health));
        let in_use = self.in_use.borrow_and_update().clone();
        let in_use = in_use.unwrap_or_else(|| content::presumed_in_use(&data, &names));
        let names = cx.names(&node_health.hardware);
        if !cx.options.auto_stowing && node_health.hardware.card.is_910_family() {
            let unhealthy = ChipSets {
                chips: node_health.chips_where(|health| health.is_faulty),
                networks: node_health.chips_where(ChipHealth::is_network_unhealthy),
            };
            let earlier = cx.stored().device_info.unhealthy;
            self.held =
                stowing::update(&self.nodes, &cx.options.node_name, &names, &earlier, &unhealthy).await?;
            cx.remember(|memory| memory.device_info.unhealthy = unhealthy);
        }
        let content =
            Content::of(&node_health, &names, &in_use, &self.held, &listed.unknown_names, switch_faults);
        let version = existing.as_ref().and_then(ResourceExt::resource_version);
        let is_current = |written: &Written| {
            written.content == content && written.version == version && written.at.elapsed() < HEARTBEAT
        };
        if !self.written.as_ref().is_some_and(is_current) {
            let mut map = existing.unwrap_or_default();
            map.metadata.name = Some(self.name.clone());
            map.labels_mut().insert("mx-consumer-cim".to_owned(), "true".to_owned());
            let after_last = content::update_time(&data).map_or(0, |last| last.saturating_add(1));
            map.data = Some(content.data(jiff::Timestamp::now().as_second().max(after_last)));
            let stored = match version {
                Some(_) => self.maps.replace(&self.name, &PostParams::default(), &map).await?,
                None => self.maps.create(&PostParams::default(), &map).await?,
            };
            let separated = node_health.chips_where(ChipHealth::is_set_aside);
            cx.remember(|memory| memory.device_info.separated = Some(separated));
            self.written = Some(Written { content, version: stored.resource_version(), at: Instant::now() });
        }
        update(&cx.announced_spared, node_health.spared);
        update(&cx.announced_fences, node_health.closed_fences);
        Ok(())
    }
}
