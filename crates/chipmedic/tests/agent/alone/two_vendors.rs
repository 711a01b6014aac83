//! A node with GPUs and NPUs.

use super::{hooks, start};
use crate::{
    cluster::testbed::run::reset_gpus,
    support::{L5, Node, becomes},
};

fn mixed() -> Node {
    Node::new("--node h100 --no-dcgm --with-npus 910b-infer --speed 20")
}

#[test]
fn one_gpu_and_one_npu_are_each_reset_and_returned() {
    let node = mixed();
    let agent = start(&node, "recover", &hooks(&node));
    agent.wait_until_seeing();
    node.sim("busy gpu2 1");
    node.sim("fault gpu2 xid:48");
    node.sim(&format!("fault npu5 {L5}"));
    // The GPU's job holds up no NPU.
    becomes(|| reset_gpus(&node), ["npu5"]);
    agent.wait_until_waiting("gpu2", "process");
    node.sim("busy gpu2 0");
    becomes(|| reset_gpus(&node), ["npu5", "gpu2"]);
    becomes(|| ["gpu2", "npu5"].map(|it| agent.device(it)["state"].take()), ["healthy"; 2]);
}

#[test]
fn an_empty_ascend_section_does_not_stop_a_gpus_reset() {
    let node = Node::new("--node h100 --no-dcgm --speed 20");
    let agent = start(&node, "recover", &(hooks(&node) + "[ascend]"));
    becomes(|| agent.device("gpu2")["state"].take(), "healthy");
    node.sim("fault gpu2 xid:119");
    becomes(|| reset_gpus(&node), ["gpu2"]);
    becomes(|| agent.device("gpu2")["state"].take(), "healthy");
}

#[test]
fn a_faulty_nvswitch_withdraws_no_npu() {
    let node = mixed();
    let agent = start(&node, "protect", &hooks(&node));
    agent.wait_until_seeing();
    node.sim("fault nvswitch0 sxid:24007");
    becomes(|| agent.device("gpu0")["schedulable"].take(), false);
    assert_eq!(agent.device("npu0")["schedulable"], true);
}

#[test]
fn a_reboot_waits_for_the_processes_of_either_vendor() {
    let node = mixed();
    let sentinel = node.path("reboot-required");
    let agent = start(&node, "recover", &format!("{}[reboot]\nsentinel = {sentinel:?}", hooks(&node)));
    agent.wait_until_seeing();
    node.sim("busy npu1 1");
    node.sim("fault gpu2 xid:79");
    agent.wait_until_waiting("gpu2", "process");
    assert!(!sentinel.exists());
    node.sim("busy npu1 0");
    becomes(|| sentinel.exists(), true);
}
