//! Dynamic vNPUs, on four chips of eight cores and a driver that is only a table.

use std::ops::Range;

use chipmedic_ascend::vnpu::{Job, Report};
use chipmedic_core::RecoveryId;
use tokio::sync::mpsc;

use super::*;
use crate::{
    HotReset, Slicing,
    plugin::{
        cores::Claims,
        view::{CORE_RESOURCE as CORES, PREDICATE_TIME, REAL_DEVICES, SERVED},
    },
};

#[derive(Default)]
struct Driver {
    vnpus: BTreeMap<u32, (PhysicalId, String)>,
    jobs: Vec<Job>,
    is_stalled: bool,
    claims: Claims,
}

impl Driver {
    fn on(&self, chip: PhysicalId) -> Vec<Vnpu> {
        let vnpus = self.vnpus.iter().filter(|(_, (on, _))| *on == chip);
        vnpus.map(|(id, it)| Vnpu { id: VnpuId(*id), template: it.1.clone(), group: id - 100 }).collect()
    }

    fn carry_out(&mut self, job: &Job) -> Report {
        let mut report = Report::default();
        match job {
            Job::List(chips) => report.chips.extend(chips.iter().map(|chip| (*chip, self.on(*chip)))),
            Job::Create { template, .. } if template == "vir01" => {
                report.failure = Some("status -8005".into())
            }
            Job::Create { chip, template } => {
                let id = (100..200).find(|id| !self.vnpus.contains_key(id)).unwrap();
                self.vnpus.insert(id, (*chip, template.clone()));
                report.created = self.on(*chip).into_iter().find(|it| it.id.0 == id);
            }
            Job::Destroy { vnpus, .. } => self.vnpus.retain(|id, _| vnpus.iter().all(|it| it.id.0 != *id)),
        }
        report.chips.extend(job.changes().map(|chip| (chip, self.on(chip))));
        report
    }
}

struct Rig {
    node: Node,
    driver: watch::Sender<Driver>,
    starts: usize,
}

impl Rig {
    /// The vNPUs that are there already get the ids from 100.
    fn new(vnpus: &[(u32, &str)]) -> Self {
        let mut node =
            Node::new(Hardware { ai_cores: AiCores::Count(8), ..hardware(CardType::Ascend310P, 0..4) });
        (node.options.volcano, node.options.publish) = (true, true);
        (node.options.slicing, node.options.hot_reset) = (Slicing::DynamicVnpus, HotReset::Inference);
        node.pods.send_replace(Arc::new(Pods::listed([])));
        let vnpus =
            (100..).zip(vnpus.iter().map(|(chip, it)| (PhysicalId(*chip), (*it).to_owned()))).collect();
        Self { node, driver: watch::Sender::new(Driver { vnpus, ..Driver::default() }), starts: 0 }
    }

    /// Kills the last run first.
    async fn start(&mut self) -> PluginClient {
        self.node.task.shutdown().await;
        let ((driver, mut jobs), (store, mut to_store)) = (mpsc::channel(1), mpsc::channel(1));
        let claims = serde_json::from_value(json!(self.driver.borrow().claims)).unwrap();
        self.node.vnpus = Some(cores::VnpuLink { driver, claims, store });
        let (table, disk) = (self.driver.clone(), self.driver.clone());
        self.node.task.spawn(async move {
            while let Some((job, reply)) = jobs.recv().await {
                table.send_modify(|it| it.jobs.push(job.clone()));
                table.subscribe().wait_for(|it| !it.is_stalled).await.unwrap();
                table.send_modify(|it| _ = reply.send(it.carry_out(&job)));
            }
        });
        self.node.task.spawn(async move {
            while let Some((claims, reply)) = to_store.recv().await {
                disk.send_modify(|it| it.claims = claims);
                let _ = reply.send(());
            }
        });
        self.node.spawn();
        self.starts += 1;
        soon(self.node.kubelet.plugin(CORES, self.starts)).await.unwrap()
    }

    /// These are all the pods, for the watch and for a list. The kubelet lists each with its cores, if any.
    fn pods_are(&self, pods: &[(&Pod, Range<u32>)]) {
        self.node.pod_resources.change(|listing| {
            let key = |id: String| DeviceKey { resource: CORES.into(), id: id.as_str().into() };
            let held = pods.iter().filter(|(_, cores)| !cores.is_empty());
            *listing = held.map(|(pod, cores)| (pod.full_name(), ids(cores).map(key).collect())).collect();
        });
        self.node.api_pods.send_replace(pods.iter().map(|(pod, _)| object(pod)).collect());
        self.node.pods.send_replace(Arc::new(Pods::listed(pods.iter().map(|(pod, _)| (*pod).clone()))));
    }

    fn vnpus(&self) -> Vec<u32> {
        self.driver.borrow().vnpus.keys().copied().collect()
    }

    async fn vnpus_become(&self, expected: &[u32]) {
        soon(self.driver.subscribe().wait_for(|it| it.vnpus.keys().eq(expected))).await.unwrap();
    }

    async fn recorded(&self, pod: &Pod) -> Value {
        let real = |it: &chipmedic_kubernetes::fake::SeenRequest| {
            let metadata = Some(&it.body["metadata"]).filter(|it| it["uid"] == pod.uid.0)?;
            metadata["annotations"].get(REAL_DEVICES).cloned()
        };
        let mut requests = self.node.api.requests.clone();
        let all = soon(requests.wait_for(|all| all.iter().any(|it| real(it).is_some()))).await.unwrap();
        all.iter().find_map(real).unwrap()
    }

    async fn tenants_become(&self, expected: &[&str]) {
        let line = |it: &chipmedic_core::Holder| format!("{} {}", it.id, json!(it.devices)).replace('"', "");
        let is_expected =
            |it: &Allocations| it.is_complete && it.holders.iter().map(line).eq(expected.iter().copied());
        soon(self.node.allocations.subscribe().wait_for(is_expected)).await.unwrap();
    }
}

fn object(pod: &Pod) -> Value {
    let container = |it: &Container| json!({"resources": {"limits": BTreeMap::from_iter(it.limits.iter().map(|(name, n)| (&name.0, n.to_string())))}});
    let phase = if pod.phase == Phase::Ended { "Failed".to_owned() } else { format!("{:?}", pod.phase) };
    json!({
        "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "annotations": pod.annotations},
        "spec": {"containers": Vec::from_iter(pod.containers.iter().map(container))},
        "status": {"phase": phase},
    })
}

fn placed(name: &str, counts: &[usize], order: &str) -> Pod {
    let annotations = [(CORES.into(), order.into()), (PREDICATE_TIME.into(), "1".into())].into();
    Pod { annotations, ..pod(name, CORES, counts) }
}

/// As upstream's plugin leaves it.
fn served(name: &str, count: usize, order: &str, real: Option<&str>) -> Pod {
    let mut pod = Pod { phase: Phase::Running, ..placed(name, &[count], order) };
    pod.annotations.insert(PREDICATE_TIME.into(), SERVED.into());
    pod.annotations.extend(real.map(|real| (REAL_DEVICES.to_owned(), real.to_owned())));
    pod
}

fn ids(cores: &Range<u32>) -> impl Iterator<Item = String> {
    cores.clone().map(|n| format!("npu-core-{n}"))
}

/// The container's variables, or the refusal.
async fn allocate(plugin: &PluginClient, cores: Range<u32>) -> Result<BTreeMap<String, String>, String> {
    let ids = Vec::from_iter(ids(&cores));
    let answer = soon(plugin.allocate(&Vec::from_iter(ids.iter().map(String::as_str)))).await;
    answer.map(|it| it.envs.into_iter().collect()).map_err(|error| error.to_string())
}

async fn given(plugin: &PluginClient, cores: Range<u32>) -> String {
    allocate(plugin, cores).await.unwrap()["ASCEND_VISIBLE_DEVICES"].clone()
}

#[tokio::test]
async fn a_pod_gets_a_new_vnpu_which_ends_with_it() {
    let (mut rig, job) = (Rig::new(&[]), placed("job", &[2], "1-vir02_1c"));
    rig.pods_are(&[(&job, 0..0)]);
    let plugin = rig.start().await;
    rig.tenants_become(&["uid-job [1]"]).await;
    let envs = allocate(&plugin, 0..2).await.unwrap();
    let shown = ["ASCEND_VISIBLE_DEVICES", "ASCEND_RUNTIME_OPTIONS", "CM_LOCAL_WORKER", "LOCAL_RANK"];
    assert_eq!((shown.map(|name| envs[name].as_str()), envs.len()), (["100", "VIRTUAL", "1", "0"], 9));

    rig.pods_are(&[(&job, 0..2)]);
    assert_eq!(rig.recorded(&job).await, "Ascend310P-2c.1cpu-100-1_0");
    rig.node.chips_in_use_become(&[1]).await;
    rig.pods_are(&[(&Pod { phase: Phase::Ended, ..job }, 0..2)]);
    rig.vnpus_become(&[]).await;
    rig.tenants_become(&[]).await;
}

#[tokio::test]
async fn whole_chips_are_dealt_to_containers_and_an_init_containers_go_round_again() {
    let (mut rig, mut job) = (Rig::new(&[(3, "vir02")]), placed("job", &[16, 8, 16], "3,0,2"));
    job.containers[0].kind = ContainerKind::Init;
    rig.pods_are(&[(&job, 0..0)]);
    let plugin = rig.start().await;
    let envs = allocate(&plugin, 0..16).await.unwrap();
    let shown = ["ASCEND_VISIBLE_DEVICES", "ASCEND_RUNTIME_OPTIONS", "WORLD_SIZE", "LOCAL_RANK"];
    assert_eq!(shown.map(|name| envs[name].as_str()), ["3,0", "", "2", "0,1"]);
    assert_eq!([given(&plugin, 4..12).await, given(&plugin, 12..28).await], ["3", "0,2"]);
    rig.pods_are(&[(&job, 4..28)]);
    assert_eq!(rig.recorded(&job).await, "Ascend310P-0,Ascend310P-2,Ascend310P-3");
}

#[tokio::test]
async fn a_bad_chip_takes_its_pods_cores_and_enough_free_ones() {
    let (mut rig, job) = (Rig::new(&[(1, "vir02")]), served("job", 2, "1-vir02", None));
    rig.pods_are(&[(&job, 20..22)]);
    let mut lists = rig.start().await.list_and_watch().await.unwrap();
    assert_eq!(soon(lists.next()).await.unwrap().unwrap().len(), 32);
    rig.recorded(&job).await;
    let mut next = async || next_unhealthy(&mut lists).await.join(",").replace("npu-core-", "");
    rig.node.set(1, ChipCondition::Retiring);
    assert_eq!(next().await, "0,1,10,11,12,13");
    rig.node.set(1, ChipCondition::Withdrawn);
    assert_eq!(next().await, "0,1,10,11,12,13,20,21");
    rig.node.set(1, ChipCondition::Usable);
    assert_eq!(next().await, "");
}

#[tokio::test]
async fn each_refusal_names_its_cause_and_leaves_nothing() {
    let mut rig = Rig::new(&[(2, "vir99")]);
    rig.node.set(3, ChipCondition::Retiring);
    let plugin = rig.start().await;
    for (counts, order, cause) in [
        (&[2][..], "0-vir02_x", r#"of pod team/0-vir02_x names the unknown vNPU template "vir02_x""#),
        (&[1], "0-vir01", "cannot create a vNPU of template vir01 on npu0: status -8005"),
        (&[2], "0-vir04", "makes 4 AI cores, but the pod asks for 2"),
        (&[2, 2], "1-vir04", "devices of 4 AI cores each, but a container asks for 2"),
        (&[2], "4-vir02", r#"names "4-vir02", which this node does not offer"#),
        (&[16], "1,1", "names 1 twice"),
        (&[8], "", r#"names "", which"#),
        (&[2], "3-vir02", "Ascend310P-3 is withdrawn"),
        (&[8], "2", "a whole chip, but npu2 has the vNPUs 100 (vir99)"),
    ] {
        rig.pods_are(&[(&placed(order, counts, order), 0..0)]);
        let refusal = allocate(&plugin, 0..counts[0].try_into().unwrap()).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(rig.vnpus(), [100]);
    }
}

#[tokio::test]
async fn a_vnpu_whose_chip_fails_while_it_is_made_is_taken_back() {
    let (mut rig, job) = (Rig::new(&[(0, "vir02")]), placed("job", &[4], "1-vir04"));
    let plugin = rig.start().await;
    rig.vnpus_become(&[]).await;
    rig.driver.send_modify(|it| it.is_stalled = true);
    rig.pods_are(&[(&job, 0..0)]);
    let fail = async {
        rig.tenants_become(&["uid-job [1]", "vnpu-job [1]"]).await;
        rig.node.set(1, ChipCondition::Withdrawn);
        rig.driver.send_modify(|it| it.is_stalled = false);
    };
    let (answer, ()) = tokio::join!(allocate(&plugin, 0..4), fail);
    assert!(answer.unwrap_err().contains("Ascend310P-1 is withdrawn"));
    assert!(rig.vnpus().is_empty());
}

#[tokio::test]
async fn twins_keep_their_own_vnpus_over_a_restart_before_either_is_annotated() {
    let (mut rig, [one, two]) = (Rig::new(&[]), ["one", "two"].map(|name| placed(name, &[2], "0-vir02")));
    rig.pods_are(&[(&one, 0..0), (&two, 0..0)]);
    let plugin = rig.start().await;
    assert_eq!([given(&plugin, 0..2).await, given(&plugin, 2..4).await], ["100", "101"]);
    rig.node.task.shutdown().await;

    rig.driver.send_modify(|it| _ = it.vnpus.insert(102, (PhysicalId(0), "vir02".into())));
    rig.pods_are(&[(&one, 0..2), (&two, 2..4)]);
    rig.start().await;
    rig.vnpus_become(&[100, 101]).await;
    assert_eq!(rig.recorded(&two).await, "Ascend310P-2c-101-0_1");
    rig.pods_are(&[(&two, 2..4)]);
    rig.vnpus_become(&[101]).await;
}

#[tokio::test]
async fn whatever_another_plugins_pod_may_have_is_spared() {
    let there =
        [(0, "vir02"), (0, "vir02"), (1, "vir02"), (1, "vir02"), (1, "vir04"), (2, "vir04"), (3, "vir04")];
    let (mut rig, statically) = (Rig::new(&there), pod("static", "huawei.com/Ascend310P-4c", &[1]));
    let annotated = served("annotated", 2, "0-vir02", Some("Ascend310P-2c-101-0_1"));
    // The kubelet has just started, and lists neither of the two.
    rig.pods_are(&[(&annotated, 0..0), (&served("bare", 2, "1-vir02", None), 0..0), (&statically, 0..0)]);
    rig.node.list(&statically, &["Ascend310P-4c-105-2"]);
    rig.start().await;
    rig.vnpus_become(&[101, 102, 103, 105]).await;
}

#[tokio::test]
async fn nothing_is_destroyed_until_the_kubelet_and_the_api_server_account_for_every_core() {
    let obstacles: [fn(&Node); 3] = [
        |node| node.api_is_down.store(true, Ordering::SeqCst),
        |node| std::fs::remove_file(&node.options.pod_resources_socket).unwrap(),
        |node| node.list(&placed("deleted-by-force", &[1], ""), &["npu-core-9"]),
    ];
    for obstacle in obstacles {
        let (mut rig, job) = (Rig::new(&[(0, "vir04")]), placed("job", &[2], "0-vir02"));
        rig.pods_are(&[(&job, 0..0)]);
        obstacle(&rig.node);
        // An Allocate sweeps its chip first.
        given(&rig.start().await, 0..2).await;
        assert_eq!(rig.vnpus(), [100, 101]);
    }
}

#[tokio::test]
async fn waiting_pods_do_not_keep_their_predecessors_vnpus_in_their_own_way() {
    let mut rig = Rig::new(&[(0, "vir04"), (0, "vir04")]);
    rig.pods_are(&[(&placed("one", &[4], "0-vir04"), 0..0), (&placed("two", &[4], "0-vir04"), 0..0)]);
    let plugin = rig.start().await;
    assert_eq!((given(&plugin, 0..4).await, rig.vnpus()), ("100".to_owned(), vec![100]));
}

#[tokio::test]
async fn a_vnpu_stays_with_the_pod_that_the_kubelet_gave_it_to() {
    let mut rig = Rig::new(&[]);
    let (presumed, actual) = (placed("a", &[2], "0-vir02"), placed("b", &[2], "1-vir02"));
    rig.pods_are(&[(&presumed, 0..0), (&actual, 0..0)]);
    assert_eq!(given(&rig.start().await, 0..2).await, "100");
    rig.pods_are(&[(&actual, 0..2)]);
    assert_eq!(rig.recorded(&actual).await, "Ascend310P-2c-100-0_0");
}

#[tokio::test]
async fn a_fenced_chip_is_left_alone_until_its_reset_is_over() {
    let mut rig = Rig::new(&[(0, "vir02"), (1, "vir02")]);
    rig.node.set(0, ChipCondition::Withdrawn);
    rig.node.change_inventory(|inventory| {
        inventory.fences = [serde_json::from_str::<RecoveryId>("1").unwrap()].into()
    });
    rig.start().await;
    rig.vnpus_become(&[100]).await;
    assert!(!rig.driver.borrow().jobs.contains(&Job::List(vec![PhysicalId(0)])));
    rig.node.change_inventory(|inventory| inventory.fences.clear());
    rig.vnpus_become(&[]).await;
}
