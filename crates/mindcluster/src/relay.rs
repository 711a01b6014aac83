//! The tasks that carry state between the engine, the device plugin and the store.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use chipmedic_agent::update;
use chipmedic_ascend::hardware::AiCores;
use chipmedic_core::{Allocations, AllocatorName, RecoveryId, Update};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::warn;

use crate::{
    DOCUMENT, Slicing,
    context::{Context, NodeFacts},
    faults::{self, Catalogs},
    plugin::{CORE_RESOURCE, ChipInventory, cores::Claims},
};

/// On a first start, what the cluster has on record comes before the kubelet's first list. But an API
/// server that is away must not keep the kubelet waiting.
const RECORDS_WITHIN: Duration = Duration::from_secs(3);

pub fn allocator() -> AllocatorName {
    AllocatorName::new("mindcluster")
}

pub async fn keep_inventory(
    cx: &Context,
    inventory: &watch::Sender<Option<Arc<ChipInventory>>>,
    mirrored_key: &watch::Sender<Option<String>>,
) {
    let (mut health_feed, mut facts) = (cx.health_feed.clone(), cx.facts.subscribe());
    let ai_cores = health_feed.take().await.hardware.ai_cores;
    if cx.options.slicing == Slicing::DynamicVnpus && ai_cores == AiCores::Unknown {
        warn!("{CORE_RESOURCE} is not offered until the driver says how many a chip has");
    }
    let _ = tokio::time::timeout(RECORDS_WITHIN, cx.adopted.subscribe().wait_for(|done| *done)).await;
    let mut unknown_templates = Vec::new();
    loop {
        let node_health = health_feed.take().await;
        let NodeFacts { address, labelled_infer } = facts.borrow_and_update().clone();
        let is_usage_known = labelled_infer.is_some() || !cx.options.publish;
        let labelled_infer = labelled_infer.unwrap_or(false);
        update(&cx.hints.labelled_infer, labelled_infer);
        let condition = node_health.chips.iter().map(|(chip, health)| (*chip, health.condition)).collect();
        let hardware = node_health.hardware;
        let fresh = ChipInventory {
            usage: hardware.usage(labelled_infer),
            hardware: hardware.clone(),
            node_ip: address,
            condition,
            fences: node_health.fences,
            closed_fences: node_health.closed_fences,
            is_usage_known,
        };
        update(inventory, Some(Arc::new(fresh)));

        let names = cx.names(&hardware);
        update(mirrored_key, hardware.card.is_910_family().then(|| names.base_resource.clone()));
        for (chip, template) in
            names.unknown_templates.iter().filter(|each| !unknown_templates.contains(*each))
        {
            warn!("a vNPU on npu{chip} is not offered, since its template {template:?} is unknown");
        }
        unknown_templates = names.unknown_templates;
        tokio::select! {
            () = health_feed.changed() => {}
            Ok(()) = facts.changed() => {}
        }
    }
}

/// A fence counts once Allocate refuses its chips and, where Volcano may be reading, the ConfigMap lists them.
pub async fn keep_allocations(
    cx: &Context,
    mut allocations: watch::Receiver<Allocations>,
    mut announced: watch::Receiver<BTreeSet<RecoveryId>>,
) {
    loop {
        tokio::select! {
            Ok(()) = allocations.changed() => {}
            Ok(()) = announced.changed() => {}
            else => return,
        }
        let mut latest = allocations.borrow_and_update().clone();
        if cx.options.publish {
            latest.fences = &latest.fences & &announced.borrow_and_update();
        }
        cx.update(Update::Allocations { allocator: allocator(), allocations: latest }).await;
    }
}

pub async fn keep_grades(cx: &Context, client: Option<kube::Client>, Catalogs { base, in_force }: Catalogs) {
    let last = cx.stored().fault_config;
    let (catalog_sender, mut catalogs) = watch::channel(in_force);
    let (key_sender, mut keys) = watch::channel(last.clone());
    let (listed_sender, mut listed) = watch::channel(false);
    let apply = async {
        loop {
            tokio::select! {
                // The catalog first, so that `graded` means that the engine has it.
                biased;
                Ok(()) = catalogs.changed() => {
                    let catalog = catalogs.borrow_and_update().clone();
                    cx.engine.regrade(catalog).await;
                }
                Ok(()) = keys.changed() => cx.remember(|memory| memory.fault_config = keys.borrow_and_update().clone()),
                Ok(()) = listed.changed() => update(&cx.graded, *listed.borrow_and_update()),
                else => return,
            }
        }
    };
    let senders = faults::Senders {
        catalogs: catalog_sender,
        grace: cx.hints.grace.clone(),
        switch_table: cx.switch_table.clone(),
        remember: key_sender,
        listed: listed_sender,
    };
    tokio::join!(faults::follow(cx.options.config_dir.clone(), client, base, last, senders), apply);
}

pub async fn keep_memory(cx: &Context) {
    let mut memory = cx.memory.subscribe();
    loop {
        let latest = memory.borrow_and_update().clone();
        cx.engine.save(&DOCUMENT, &latest).await;
        let _ = memory.changed().await;
    }
}

/// Stores the claims on dynamic vNPUs. In any other mode it ends at once.
pub async fn keep_claims(cx: &Context, mut to_store: mpsc::Receiver<(Claims, oneshot::Sender<()>)>) {
    while let Some((claims, reply)) = to_store.recv().await {
        cx.remember(|memory| memory.vnpu_claims = claims);
        cx.engine.save(&DOCUMENT, &cx.stored()).await;
        let _ = reply.send(());
    }
}
