//! The plugin between a fake kubelet, on real sockets, and a fake API server.

mod allocations;
mod annotations;
mod kubelet;
mod soft_shares;
mod vnpus;
mod volcano;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU8,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use chipmedic_ascend::hardware::{
    AiCores, CardType, Chip, Hardware, LogicId, PhysicalId, SuperPod, Usage, Vnpu, VnpuId,
};
use chipmedic_core::Allocations;
use chipmedic_kubernetes::{
    DeviceKey, Pod, Pods,
    fake::{DeviceLists, FakeApi, FakeKubelet, FakePodResources, PluginClient},
    holders::Holders,
    pods::{Container, ContainerKind, Phase},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::watch, task::JoinSet};

use super::*;
use crate::{Options, Runtime, names::Customization, node_health::ChipCondition};

const RESOURCE: &str = "huawei.com/Ascend910";

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(10), future).await.expect("it did not happen in time")
}

/// Logic ids count from 0 whatever the physical ids are.
fn hardware(card: CardType, physical: impl IntoIterator<Item = u32>) -> Hardware {
    let chips = physical.into_iter().zip(0..).map(|(physical, logic)| Chip {
        physical: PhysicalId(physical),
        logic: LogicId(logic),
        seat: None,
        product: None,
        die_serial: None,
        pci: None,
        numa_node: Some(physical / 4),
        address: format!("198.51.100.{}", physical + 1).parse().ok(),
        super_device_id: None,
        brother_card: None,
        wiring: Default::default(),
        vnpus: Vec::new(),
    });
    Hardware {
        card,
        chip_name: String::new(),
        board_id: None,
        mainboard_id: None,
        driver_version: None,
        ai_cores: AiCores::Unknown,
        hbm_mb: None,
        super_pod: None,
        chips: chips.collect(),
        dpus: None,
        work_mode: None,
    }
}

fn a2() -> Hardware {
    hardware(CardType::A2, 0..8)
}

fn a5() -> Hardware {
    let super_pod = SuperPod { id: 7, size: 64, kind: 1, server_index: 65, rack: 3 };
    Hardware { super_pod: Some(super_pod), ..hardware(CardType::A5, [4, 5, 6]) }
}

fn with_vnpus() -> Hardware {
    let mut hardware = hardware(CardType::Ascend910A, 0..2);
    hardware.chips[1].vnpus =
        [116, 117].map(|id| Vnpu { id: VnpuId(id), template: "vir04".into(), group: 0 }).into();
    hardware
}

fn pod(name: &str, resource: &str, counts: &[usize]) -> Pod {
    let container = |&count| Container {
        name: "main".into(),
        kind: ContainerKind::Main,
        limits: [(resource.into(), count)].into(),
    };
    let (namespace, uid) = ("team".into(), format!("uid-{name}").as_str().into());
    Pod {
        namespace,
        name: name.into(),
        uid,
        containers: counts.iter().map(container).collect(),
        ..Pod::default()
    }
}

struct Node {
    root: TempDir,
    options: Options,
    kubelet: FakeKubelet,
    pod_resources: FakePodResources,
    api: FakeApi,
    api_is_down: Arc<AtomicBool>,
    /// What a list from the API server returns, whatever the watch shows.
    api_pods: watch::Sender<Vec<Value>>,
    pods: watch::Sender<Arc<Pods>>,
    inventory: watch::Sender<Option<Arc<ChipInventory>>>,
    in_use: watch::Sender<Option<InUse>>,
    allocations: watch::Sender<Allocations>,
    vnpus: Option<cores::VnpuLink>,
    task: JoinSet<()>,
}

impl Node {
    fn new(hardware: Hardware) -> Node {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("plugins");
        std::fs::create_dir(&folder).unwrap();
        let options = Options {
            node_name: "node-1".into(),
            root: root.path().into(),
            config_dir: root.path().into(),
            device_plugin_dir: folder.clone(),
            pod_resources_socket: root.path().join("pod-resources.sock"),
            shares_per_chip: NonZeroU8::MIN,
            runtime: Runtime::Ascend,
            ..crate::names::tests::options()
        };
        let (api_is_down, (api_pods, listed)) =
            (Arc::new(AtomicBool::new(false)), watch::channel(Vec::new()));
        let is_down = api_is_down.clone();
        let api = FakeApi::new(move |_| {
            let status = if is_down.load(Ordering::SeqCst) { 500 } else { 200 };
            Some((status, json!({"metadata": {}, "items": *listed.borrow()}).to_string()))
        });
        let (usage, node_ip) = (hardware.usage(false), Some("192.0.2.10".into()));
        let inventory = ChipInventory {
            hardware: Arc::new(hardware),
            usage,
            node_ip,
            condition: BTreeMap::new(),
            fences: BTreeSet::new(),
            closed_fences: BTreeSet::new(),
            is_usage_known: true,
        };
        Node {
            kubelet: FakeKubelet::start(&folder).unwrap(),
            pod_resources: FakePodResources::start(&options.pod_resources_socket).unwrap(),
            root,
            options,
            api,
            api_is_down,
            api_pods,
            pods: watch::Sender::default(),
            inventory: watch::Sender::new(Some(Arc::new(inventory))),
            in_use: watch::Sender::default(),
            allocations: watch::Sender::default(),
            vnpus: None,
            task: JoinSet::new(),
        }
    }

    fn spawn(&mut self) {
        let holders =
            Arc::new(Holders::new(self.options.pod_resources_socket.clone(), self.pods.subscribe(), None));
        let followed = holders.clone();
        self.task.spawn(async move { followed.follow().await });
        self.task.spawn(serve(
            Arc::new(self.options.clone()),
            Arc::new(Customization::load(&self.options.config_dir)),
            Some(self.api.client.clone()),
            (self.pods.subscribe(), holders),
            self.inventory.subscribe(),
            Occupancy {
                in_use: self.in_use.clone(),
                allocations: self.allocations.clone(),
                counts: watch::Sender::default(),
                vnpus: self.vnpus.take(),
            },
            Arc::default(),
        ));
    }

    async fn start(&mut self, resource: &str) -> PluginClient {
        self.spawn();
        soon(self.kubelet.plugin(resource, 1)).await.unwrap()
    }

    fn change_inventory(&self, change: impl FnOnce(&mut ChipInventory)) {
        self.inventory.send_modify(|inventory| change(Arc::make_mut(inventory.as_mut().unwrap())));
    }

    fn set(&self, chip: u32, condition: ChipCondition) {
        self.change_inventory(|inventory| inventory.condition.extend([(PhysicalId(chip), condition)]));
    }

    /// The watch shows it.
    fn show(&self, pod: &Pod) {
        let pods = self.pods.borrow().clone();
        self.pods.send_replace(Arc::new(Pods::listed(pods.iter().chain([pod]).cloned())));
    }

    /// The kubelet lists it with these ids.
    fn list(&self, pod: &Pod, ids: &[&str]) {
        let resource = pod.containers[0].limits.keys().next().unwrap();
        let held = ids.iter().map(|&id| DeviceKey { resource: resource.clone(), id: id.into() }).collect();
        self.pod_resources.change(|listing| drop(listing.insert(pod.full_name(), held)));
    }

    async fn chips_in_use_become(&self, chips: &[u32]) {
        let chips: BTreeSet<_> = chips.iter().copied().map(PhysicalId).collect();
        let mut in_use = self.in_use.subscribe();
        soon(in_use.wait_for(|it| it.as_ref().is_some_and(|it| it.chips == chips))).await.unwrap();
    }

    /// The annotations in the API server's `nth` request, counting from 1.
    async fn patch(&self, nth: usize) -> Value {
        let mut requests = self.api.requests.clone();
        let request = soon(requests.wait_for(|all| all.len() >= nth)).await.unwrap()[nth - 1].clone();
        assert_eq!(request.method, "PATCH");
        request.body["metadata"]["annotations"].clone()
    }
}

async fn visible(plugin: &PluginClient, ids: &[&str]) -> String {
    soon(plugin.allocate(ids)).await.unwrap().envs["ASCEND_VISIBLE_DEVICES"].clone()
}

async fn refusal(plugin: &PluginClient, ids: &[&str]) -> String {
    soon(plugin.allocate(ids)).await.unwrap_err().to_string()
}

async fn next_unhealthy(lists: &mut DeviceLists) -> Vec<String> {
    let list = soon(lists.next()).await.unwrap().unwrap();
    list.into_iter().filter(|it| it.health == "Unhealthy").map(|it| it.id).collect()
}
