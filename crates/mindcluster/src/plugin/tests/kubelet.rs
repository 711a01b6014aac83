//! Without Volcano.

use std::fs;

use super::*;

#[tokio::test]
async fn nothing_is_registered_before_the_first_verdict_and_the_first_list_is_right() {
    let mut node = Node::new(a2());
    let job = pod("job", RESOURCE, &[1]);
    node.list(&job, &["Ascend910-1"]);
    node.set(1, ChipCondition::Retiring);
    node.set(4, ChipCondition::Withdrawn);
    let verdict = node.inventory.send_replace(None);
    node.spawn();
    assert!(
        tokio::time::timeout(Duration::from_millis(200), node.kubelet.plugin(RESOURCE, 1)).await.is_err()
    );
    assert_eq!(*node.in_use.borrow(), None);

    node.inventory.send_replace(verdict);
    let plugin = soon(node.kubelet.plugin(RESOURCE, 1)).await.unwrap();
    assert_eq!(next_unhealthy(&mut plugin.list_and_watch().await.unwrap()).await, ["Ascend910-4"]);
    assert_eq!(node.kubelet.registrations()[0].endpoint, "Ascend910.sock");
    assert!(!plugin.options().await.unwrap().get_preferred_allocation_available);
}

#[tokio::test]
async fn a_retiring_chip_is_healthy_only_while_a_live_pod_holds_it() {
    let mut node = Node::new(a5());
    let plugin = node.start("huawei.com/npu").await;
    node.chips_in_use_become(&[]).await;
    assert_eq!(visible(&plugin, &["npu-5"]).await, "1");
    assert_eq!(node.in_use.borrow().clone().unwrap().chips, [PhysicalId(5)].into());

    let mut job = pod("job", "huawei.com/npu", &[1]);
    node.list(&job, &["npu-5"]);
    node.show(&job);
    let mut lists = plugin.list_and_watch().await.unwrap();
    assert!(next_unhealthy(&mut lists).await.is_empty());
    node.set(5, ChipCondition::Retiring);
    node.set(6, ChipCondition::Retiring);
    assert_eq!(next_unhealthy(&mut lists).await, ["npu-6"]);
    assert!(refusal(&plugin, &["npu-6"]).await.contains("npu-6 is withdrawn"));

    // After a restart the holder is known from the kubelet alone, which goes on listing the failed pod.
    node.task.shutdown().await;
    node.in_use.send_replace(None);
    node.spawn();
    let mut lists =
        soon(node.kubelet.plugin("huawei.com/npu", 2)).await.unwrap().list_and_watch().await.unwrap();
    assert_eq!(next_unhealthy(&mut lists).await, ["npu-6"]);
    job.phase = Phase::Ended;
    node.show(&job);
    assert_eq!(next_unhealthy(&mut lists).await, ["npu-5", "npu-6"]);
    node.chips_in_use_become(&[]).await;
}

#[tokio::test]
async fn a_running_pod_that_the_kubelet_has_not_listed_yet_holds_what_it_records() {
    let mut node = Node::new(a2());
    for (name, count, real) in [("job", 1, "Ascend910-3"), ("pretender", 0, "Ascend910-4")] {
        let annotations = [(view::REAL_DEVICES.into(), real.into())].into();
        node.show(&Pod { phase: Phase::Running, annotations, ..pod(name, RESOURCE, &[count]) });
    }
    node.spawn();
    node.chips_in_use_become(&[3]).await;
}

#[tokio::test]
async fn and_field_failure_15_a_lost_chip_and_a_dead_api_server_fail_no_other_allocation() {
    let mut node = Node::new(hardware(CardType::Ascend910A, 0..8));
    (node.options.placement_hints, node.options.publish) = (true, true);
    node.options.pod_resources_socket = node.root.path().join("absent.sock");
    node.api_is_down.store(true, Ordering::SeqCst);
    let plugin = node.start(RESOURCE).await;
    let mut lists = plugin.list_and_watch().await.unwrap();
    let list = soon(lists.next()).await.unwrap().unwrap();
    assert_eq!(list[5].topology.as_ref().unwrap().nodes[0].id, 1);

    node.set(5, ChipCondition::Withdrawn);
    assert_eq!(next_unhealthy(&mut lists).await, ["Ascend910-5"]);
    let all: Vec<_> = list.iter().map(|it| it.id.as_str()).collect();
    assert_eq!(plugin.preferred(&all, &[], 3).await.unwrap(), ["Ascend910-4", "Ascend910-6", "Ascend910-7"]);
    assert!(refusal(&plugin, &["Ascend910-4", "Ascend910-5"]).await.contains("Ascend910-5 is withdrawn"));
    assert_eq!(visible(&plugin, &["Ascend910-6", "Ascend910-4"]).await, "6,4");
    assert!(node.api.requests.borrow().is_empty());
    assert_eq!(*node.in_use.borrow(), None);
}

#[tokio::test]
async fn field_failure_7_chips_that_come_late_are_offered() {
    let mut node = Node::new(hardware(CardType::A2, 0..1));
    let mut lists = node.start(RESOURCE).await.list_and_watch().await.unwrap();
    assert_eq!(soon(lists.next()).await.unwrap().unwrap().len(), 1);
    // The change alone must send it: not the kubelet's first answer, nor the end of the wait for that.
    node.chips_in_use_become(&[]).await;
    node.change_inventory(|inventory| inventory.hardware = Arc::new(a2()));
    let list = tokio::time::timeout(Duration::from_secs(2), lists.next()).await.unwrap();
    assert_eq!(list.unwrap().unwrap().len(), 8);
}

#[tokio::test]
async fn without_the_runtime_an_a5_container_gets_the_nodes_of_its_logic_ids() {
    let mut node = Node::new(a5());
    node.options.runtime = Runtime::Plain;
    let plugin = node.start("huawei.com/npu").await;
    assert!(refusal(&plugin, &["npu-6"]).await.contains("/dev/davinci_manager is missing"));

    fs::create_dir_all(node.options.on_node("/dev/uburma/folder")).unwrap();
    for path in ["/dev/davinci_manager", "/dev/devmm_svm", "/dev/uburma/udma0"] {
        fs::write(node.options.on_node(path), "").unwrap();
    }
    let response = plugin.allocate(&["npu-6"]).await.unwrap();
    let paths: Vec<_> = response.devices.iter().map(|it| it.host_path.as_str()).collect();
    assert_eq!(paths, ["/dev/davinci_manager", "/dev/devmm_svm", "/dev/davinci2", "/dev/uburma/udma0"]);
    assert!(response.devices.iter().all(|it| it.container_path == it.host_path && it.permissions == "rw"));
    let topology = "/usr/local/Ascend/driver/topo/950/atlas_950_1.json";
    assert_eq!(response.envs, [("HCCL_TOPO_FILE_PATH".into(), topology.into())].into());
}

#[tokio::test]
async fn vnpus_are_a_resource_of_their_own_that_volcano_does_not_pick_and_follow_their_chip() {
    let mut node = Node::new(with_vnpus());
    node.options.volcano = true;
    let plugin = node.start("huawei.com/Ascend910-4c").await;
    let both = ["Ascend910-4c-116-1", "Ascend910-4c-117-1"];
    assert!(refusal(&plugin, &both).await.contains("one vNPU, not 2"));
    let envs = plugin.allocate(&both[..1]).await.unwrap().envs;
    assert_eq!((&*envs["ASCEND_VISIBLE_DEVICES"], &*envs["ASCEND_RUNTIME_OPTIONS"]), ("116", "VIRTUAL"));
    node.chips_in_use_become(&[1]).await;

    let mut lists = plugin.list_and_watch().await.unwrap();
    assert!(next_unhealthy(&mut lists).await.is_empty());
    node.set(1, ChipCondition::Retiring);
    assert_eq!(next_unhealthy(&mut lists).await, both[1..]);
    node.set(1, ChipCondition::Withdrawn);
    assert_eq!(next_unhealthy(&mut lists).await, both);
}

#[tokio::test]
async fn two_shares_of_one_chip_name_it_once() {
    let mut node = Node::new(hardware(CardType::Ascend310P, 0..2));
    node.options.shares_per_chip = NonZeroU8::new(2).unwrap();
    let plugin = node.start("huawei.com/Ascend310P").await;
    assert_eq!(visible(&plugin, &["Ascend310P-1-0", "Ascend310P-0-1", "Ascend310P-1-1"]).await, "1,0");
}
