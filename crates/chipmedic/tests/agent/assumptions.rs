//! What DCGM's source shows that it says of GPUs that are fine.

use crate::support::{Node, becomes};

#[test]
fn a_fabric_state_that_dcgm_cannot_read_takes_no_gpu_out() {
    let node = Node::dcgm_only();
    // A driver older than R550, a state that DCGM does not know, and its error code in place of a state.
    for (gpu, state) in [(0, 6), (1, 5), (2, 99)] {
        node.sim(&format!("set gpu{gpu} 170 {state}"));
    }
    node.sim("set gpu3 170 4");
    node.sim("set gpu4 170 1");
    let agent = node.watched();
    agent.wait_for_faults(&[
        "gpu3 faulty dcgm:FABRIC_PROBE_STATE/retire",
        "gpu4 faulty dcgm:FABRIC_PROBE_STATE/retire",
    ]);
    assert_eq!(agent.history().len(), 2);
}

#[test]
fn an_xid_that_dcgm_files_under_a_counter_does_not_degrade_a_gpu_for_good() {
    let node = Node::dcgm_only();
    let agent = node.watched();
    node.sim("fault gpu2 dcgm:PCI_REPLAY_RATE");
    node.sim("xid gpu1 42");
    node.sim("xid gpu1 60");
    node.checked_again();
    let has = |gpu: &str, code: &str| {
        let device = agent.device(gpu);
        device["faults"].as_array().unwrap().iter().any(|it| it["code"].as_str().unwrap().starts_with(code))
    };
    becomes(|| [has("gpu1", "dcgm:"), has("gpu2", "dcgm:PCI_REPLAY_RATE")], [false, true]);
    becomes(|| agent.history().contains(&"raised gpu1 xid:42".to_owned()), true);
}
