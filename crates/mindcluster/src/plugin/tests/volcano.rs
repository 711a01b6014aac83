//! With Volcano.

use chipmedic_kubernetes::holders::{Holder, Owner, Table};
use tokio::time::Instant;

use super::*;
use crate::{
    names::Names,
    plugin::{
        view::{PREDICATE_TIME, SERVED},
        volcano::IdMap,
    },
};

fn node(hardware: Hardware) -> Node {
    let mut node = Node::new(hardware);
    (node.options.volcano, node.options.publish) = (true, true);
    node
}

fn placed(name: &str, counts: &[usize], time: u64, chips: &str) -> Pod {
    let annotations = [(RESOURCE.into(), chips.into()), (PREDICATE_TIME.into(), time.to_string())].into();
    Pod { annotations, ..pod(name, RESOURCE, counts) }
}

#[tokio::test]
async fn pods_get_their_chips_oldest_first_and_health_follows_the_mapping() {
    let mut node = node(a2());
    node.api_is_down.store(true, Ordering::SeqCst);
    node.show(&placed("a-young", &[1], 10, "Ascend910-6"));
    node.show(&placed("b-old", &[1], 9, "Ascend910-5"));
    let plugin = node.start(RESOURCE).await;
    assert_eq!(visible(&plugin, &["Ascend910-0"]).await, "5");
    assert_eq!(visible(&plugin, &["Ascend910-1"]).await, "6");
    node.chips_in_use_become(&[5, 6]).await;

    let mut lists = plugin.list_and_watch().await.unwrap();
    assert!(next_unhealthy(&mut lists).await.is_empty());
    node.set(6, ChipCondition::Withdrawn);
    node.set(0, ChipCondition::Withdrawn);
    assert_eq!(next_unhealthy(&mut lists).await, ["Ascend910-2", "Ascend910-1"]);
}

#[tokio::test]
async fn a_refusal_judges_the_real_chip_and_not_the_kubelets_id() {
    let mut node = node(a2());
    node.show(&placed("first", &[1], 1, "Ascend910-5"));
    node.show(&placed("second", &[1], 2, "Ascend910-6"));
    node.set(5, ChipCondition::Retiring);
    let plugin = node.start(RESOURCE).await;
    assert!(refusal(&plugin, &["Ascend910-0"]).await.contains("Ascend910-5 is withdrawn"));
    assert_eq!(visible(&plugin, &["Ascend910-5"]).await, "6");
}

#[tokio::test]
async fn the_predicate_time_is_patched_and_restored() {
    let mut node = node(a2());
    let mut job = placed("job", &[1], 1, "Ascend910-5");
    job.annotations.insert(view::REAL_DEVICES.into(), "Ascend910-5".into());
    node.show(&job);
    let plugin = node.start(RESOURCE).await;
    visible(&plugin, &["Ascend910-0"]).await;
    assert_eq!(node.patch(1).await, json!({PREDICATE_TIME: SERVED}));

    node.task.shutdown().await;
    node.list(&job, &["Ascend910-0"]);
    let seen = node.api.requests.borrow().len();
    node.spawn();
    assert_eq!(node.patch(seen + 1).await, json!({PREDICATE_TIME: SERVED}));
}

#[tokio::test]
async fn admission_out_of_order_swaps_no_chips() {
    let mut node = node(a2());
    let (old, young) = (placed("old", &[1], 1, "Ascend910-5"), placed("young", &[1], 2, "Ascend910-6"));
    node.show(&old);
    node.show(&young);
    let plugin = node.start(RESOURCE).await;
    node.list(&young, &[]);
    assert_eq!(visible(&plugin, &["Ascend910-0"]).await, "6");
    node.list(&young, &["Ascend910-0"]);
    node.list(&old, &[]);
    assert_eq!(visible(&plugin, &["Ascend910-1"]).await, "5");
}

#[tokio::test]
async fn a_pod_that_the_watch_has_not_shown_is_fetched() {
    let mut node = node(a2());
    node.show(&placed("other", &[1], 1, "Ascend910-5"));
    node.list(&pod("late", RESOURCE, &[1]), &[]);
    node.api_pods.send_replace(vec![json!({
        "metadata": {"namespace": "team", "name": "late", "uid": "1", "annotations": {RESOURCE: "Ascend910-7"}},
        "spec": {"containers": [{"resources": {"limits": {RESOURCE: "1"}}}]},
    })]);
    assert_eq!(visible(&node.start(RESOURCE).await, &["Ascend910-0"]).await, "7");
}

#[tokio::test]
async fn a_pods_containers_share_out_its_chips() {
    let mut node = node(a2());
    let mut job = placed("job", &[1, 2, 1], 1, "Ascend910-4,Ascend910-5,Ascend910-6");
    job.containers[0].kind = ContainerKind::Init;
    node.show(&job);
    node.show(&placed("next", &[1], 2, "Ascend910-7"));
    let plugin = node.start(RESOURCE).await;
    assert_eq!(visible(&plugin, &["Ascend910-0"]).await, "4");
    assert_eq!(visible(&plugin, &["Ascend910-1", "Ascend910-0"]).await, "5,4");
    assert_eq!(visible(&plugin, &["Ascend910-2"]).await, "6");
    assert_eq!(visible(&plugin, &["Ascend910-3"]).await, "7");
}

#[tokio::test]
async fn a_mismatch_with_the_kubelets_word_is_reported_once() {
    let node = node(a2());
    let inventory = node.inventory.borrow().clone().unwrap();
    let names = Names::new(&inventory.hardware, &node.options, &Customization::default());
    let view = view::View { options: &node.options, inventory, names };
    let (job, ids) = (placed("job", &[1], 1, "Ascend910-5"), ["Ascend910-0".into()]);
    let mut id_map = IdMap::default();
    let mut admission = id_map.begin(&view, &job, Instant::now()).unwrap();
    id_map.record(&ids, admission.take(&ids).unwrap(), Some(admission));

    let owner = Owner { name: pod("other", RESOURCE, &[1]).full_name(), uid: None };
    let key = DeviceKey { resource: RESOURCE.into(), id: ids[0].clone() };
    let table = Table { complete: true, holders: [(key, Holder::Pod(owner))].into() };
    let mut check = || id_map.reconcile(&view, &table, &Pods::default(), Instant::now());
    let found: Vec<_> =
        check().iter().map(|it| format!("{} {} {}", it.real, it.assigned_to, it.given_to)).collect();
    assert_eq!(found, ["Ascend910-5 team/job team/other"]);
    assert_eq!(check(), []);
}

#[tokio::test]
async fn a_malformed_annotation_fails_only_its_own_pod() {
    let mut node = node(a2());
    let bad = [
        ("Ascend910-1,../x", r#"names "../x", which this node does not offer"#),
        ("Ascend910-1,Ascend910-1", "names Ascend910-1 twice"),
        ("Ascend910-1", "names 1 NPUs, but the pod asks for 2"),
    ];
    for (time, (chips, _)) in (0..).zip(bad) {
        node.show(&placed(&format!("bad-{time}"), &[2], time, chips));
    }
    node.show(&placed("good", &[2], 9, "Ascend910-6,Ascend910-7"));
    let plugin = node.start(RESOURCE).await;
    let ids = ["Ascend910-0", "Ascend910-1"];
    for (number, (_, why)) in bad.iter().enumerate() {
        assert!(refusal(&plugin, &ids).await.ends_with(&format!("team/bad-{number} {why}")));
    }
    node.list(&pod("stray", RESOURCE, &[2]), &[]);
    node.show(&pod("stray", RESOURCE, &[2]));
    assert!(refusal(&plugin, &ids).await.contains("team/stray is missing"));
    assert_eq!(visible(&plugin, &ids).await, "6,7");
    assert!(refusal(&plugin, &ids).await.contains("found no pod"));
}

#[tokio::test]
async fn on_a5_the_annotation_holds_logic_ids_and_the_whole_node_needs_none() {
    let mut node = node(a5());
    let mut job = pod("job", "huawei.com/npu", &[1]);
    job.annotations.insert("huawei.com/npu".into(), "npu-2".into());
    node.show(&job);
    let plugin = node.start("huawei.com/npu").await;
    assert_eq!(visible(&plugin, &["npu-4"]).await, "2");
    node.chips_in_use_become(&[6]).await;
    assert_eq!(visible(&plugin, &["npu-4", "npu-5", "npu-6"]).await, "0,1,2");
}

#[tokio::test]
async fn a_container_may_ask_for_less_than_the_whole_node_that_its_init_container_had() {
    let mut node = node(a5());
    let mut job = pod("job", "huawei.com/npu", &[3, 1]);
    job.containers[0].kind = chipmedic_kubernetes::pods::ContainerKind::Init;
    node.show(&job);
    let plugin = node.start("huawei.com/npu").await;
    assert_eq!(visible(&plugin, &["npu-4", "npu-5", "npu-6"]).await, "0,1,2");
    assert_eq!(visible(&plugin, &["npu-5"]).await, "1");
}

#[tokio::test]
async fn after_a_restart_the_first_list_waits_for_the_mapping() {
    let mut node = node(a2());
    let (mut recorded, fresh) = (placed("a", &[1], 1, "Ascend910-7"), placed("b", &[1], 2, "Ascend910-6"));
    recorded.annotations.insert(view::REAL_DEVICES.into(), "Ascend910-5".into());
    node.list(&recorded, &["Ascend910-0"]);
    node.list(&fresh, &["Ascend910-1"]);
    node.set(5, ChipCondition::Withdrawn);
    node.set(6, ChipCondition::Retiring);
    node.spawn();
    assert!(
        tokio::time::timeout(Duration::from_millis(200), node.kubelet.plugin(RESOURCE, 1)).await.is_err()
    );
    assert_eq!(*node.in_use.borrow(), None);

    node.show(&recorded);
    node.show(&fresh);
    let plugin = soon(node.kubelet.plugin(RESOURCE, 1)).await.unwrap();
    assert_eq!(next_unhealthy(&mut plugin.list_and_watch().await.unwrap()).await, ["Ascend910-0"]);
    node.chips_in_use_become(&[5, 6]).await;
}
