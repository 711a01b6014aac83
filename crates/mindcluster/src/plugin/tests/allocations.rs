//! What the core is told of holders and jobs.

use chipmedic_core::RecoveryId;

use super::*;
use crate::HotReset;

fn recovering(hardware: Hardware) -> Node {
    let mut node = Node::new(hardware);
    (node.options.hot_reset, node.options.publish, node.options.volcano) = (HotReset::Jobs, true, true);
    node
}

/// A running pod of the job `train`, to which Volcano gave these devices.
fn worker(name: &str, resource: &str, devices: &[&str], rank_index: &str) -> Pod {
    let annotations = [(resource, devices.join(",")), ("hccl/rankIndex", rank_index.to_owned())];
    Pod {
        phase: Phase::Running,
        admitted: Some(jiff::Timestamp::UNIX_EPOCH),
        labels: [("volcano.sh/job-name".to_owned(), "train".to_owned())].into(),
        annotations: annotations.map(|(key, value)| (key.to_owned(), value)).into(),
        ..pod(name, resource, &[devices.len()])
    }
}

impl Node {
    /// Waits for these complete allocations, with each holder written as `uid 4,5 team/train 2,3`.
    async fn holders_become(&self, expected: &[&str]) -> Allocations {
        let joined = |words: Vec<String>| words.join(",");
        let line = |holder: &chipmedic_core::Holder| {
            let job = holder.job.iter().map(|job| {
                format!(
                    " {} {}",
                    job.name,
                    joined(job.ranks.values().map(|rank| rank.0.to_string()).collect())
                )
            });
            let devices = joined(holder.devices.iter().map(ToString::to_string).collect());
            format!("{} {devices}{}", holder.id, job.collect::<String>())
        };
        let is_expected =
            |it: &Allocations| it.is_complete && it.holders.iter().map(line).eq(expected.iter().copied());
        soon(self.allocations.subscribe().wait_for(is_expected)).await.unwrap().clone()
    }
}

#[tokio::test]
async fn a5_pods_are_jobs_told_apart_by_namespace_and_uid_with_ranks_by_logic_id() {
    const NPU: &str = "huawei.com/npu";
    let mut node = recovering(a5());
    let first = worker("w0", NPU, &["npu-1", "npu-0"], "3");
    let namesake = Pod { namespace: "other".into(), ..worker("w1", NPU, &["npu-2"], "-1") };
    node.show(&first);
    node.show(&namesake);
    node.list(&first, &["npu-4", "npu-5"]);
    node.spawn();
    node.holders_become(&["uid-w0 4,5 team/train 6,7", "uid-w1 6 other/train -1"]).await;
}

#[tokio::test]
async fn only_a_running_pod_with_a_whole_ring_and_a_rank_is_a_training_job() {
    let names: Vec<String> = (0..8).map(|id| format!("Ascend910-{id}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut node = recovering(hardware(CardType::Ascend910A, 0..8));
    node.spawn();
    let whole = worker("w", RESOURCE, &names[..4], "1");
    for (pod, expected) in [
        (worker("w", RESOURCE, &names[..2], "1"), "uid-w 0,1"),
        (whole.clone(), "uid-w 0,1,2,3 team/train 4,5,6,7"),
        (worker("w", RESOURCE, &names[4..], "x"), "uid-w 4,5,6,7"),
        (Pod { terminating: true, ..whole.clone() }, "uid-w 0,1,2,3"),
        (Pod { phase: Phase::Pending, ..worker("w", RESOURCE, &names[4..], "1") }, "uid-w 4,5,6,7"),
    ] {
        node.pods.send_replace(Arc::new(Pods::listed([pod])));
        node.holders_become(&[expected]).await;
    }
    node.pods.send_replace(Arc::new(Pods::listed([Pod { phase: Phase::Ended, ..whole }])));
    node.holders_become(&[]).await;
}

#[tokio::test]
async fn whoever_sees_a_fence_confirmed_sees_every_grant_from_before_it() {
    let mut node = Node::new(a2());
    node.options.hot_reset = HotReset::Idle;
    let plugin = node.start(RESOURCE).await;
    visible(&plugin, &["Ascend910-3"]).await;
    node.change_inventory(|inventory| {
        inventory.condition.extend((0..8).map(|chip| (PhysicalId(chip), ChipCondition::Withdrawn)));
        inventory.closed_fences.insert(RecoveryId(7));
    });
    let fenced =
        soon(node.allocations.subscribe().wait_for(|it| !it.fences.is_empty())).await.unwrap().clone();
    assert_eq!(fenced.holders[0].devices, [PhysicalId(3).device_id()].into());
    assert!(refusal(&plugin, &["Ascend910-5"]).await.contains("withdrawn"));
}

#[tokio::test]
async fn a_running_pod_whose_chips_nobody_names_may_hold_any() {
    let mut node = recovering(a2());
    node.options.volcano = false;
    node.pods.send_replace(Arc::new(Pods::listed([])));
    node.spawn();
    node.holders_become(&[]).await;
    let admitted = Some(jiff::Timestamp::UNIX_EPOCH);
    let unlisted = Pod { phase: Phase::Running, admitted, ..pod("p", RESOURCE, &[1]) };
    node.show(&unlisted);
    node.holders_become(&["uid-p 0,1,2,3,4,5,6,7"]).await;
    node.list(&unlisted, &["Ascend910-2"]);
    node.show(&unlisted);
    node.holders_become(&["uid-p 2"]).await;
}

#[tokio::test]
async fn a_pod_that_is_not_yet_admitted_is_not_taken_for_the_holder_of_its_name() {
    let mut node = recovering(a2());
    let successor =
        Pod { phase: Phase::Pending, admitted: None, ..worker("w", RESOURCE, &["Ascend910-6"], "0") };
    node.show(&successor);
    // The pod that was deleted by force still runs, on a chip that nobody names any more.
    node.list(&successor, &["Ascend910-0"]);
    node.spawn();
    node.chips_in_use_become(&[6]).await;
    let allocations = node.allocations.borrow().clone();
    assert!(!allocations.is_complete && !allocations.holders[0].is_evictable, "{allocations:?}");
}

#[tokio::test]
async fn no_pod_is_judged_before_the_nodes_usage_is_known() {
    let mut node = recovering(a2());
    node.change_inventory(|inventory| inventory.is_usage_known = false);
    node.show(&worker("w", RESOURCE, &["Ascend910-3"], "0"));
    node.spawn();
    soon(node.in_use.subscribe().wait_for(Option::is_some)).await.unwrap();
    assert_eq!(*node.allocations.borrow(), Allocations::default());
    node.change_inventory(|inventory| (inventory.is_usage_known, inventory.usage) = (true, Usage::Infer));
    node.holders_become(&["uid-w 3 team/train -1"]).await;
}

#[tokio::test]
async fn a_pod_from_another_mode_keeps_its_chips_out_of_the_free_list_and_bars_every_reset() {
    let mut node = recovering(a2());
    node.pods.send_replace(Arc::new(Pods::listed([])));
    node.spawn();
    node.holders_become(&[]).await;
    let annotations = [("huawei.com/AscendReal".to_owned(), "Ascend910-2".to_owned())].into();
    let earlier = Pod { phase: Phase::Running, annotations, ..pod("p", "huawei.com/npu-core", &[1]) };
    node.list(&earlier, &["npu-core-77"]);
    node.show(&earlier);
    node.chips_in_use_become(&[2]).await;
    assert!(!node.allocations.borrow().is_complete);
}
