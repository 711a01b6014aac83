//! What a container gets, and when it gets nothing.

use chipmedic_kubernetes::wire::plugin::ContainerAllocateResponse;

use super::{kubelet::Kubelet, node};
use crate::support::Agent;

const RUNTIME: &str = "[ascend]\nruntime = true";

fn environment(response: &ContainerAllocateResponse) -> Vec<String> {
    response.envs.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

/// The chips' device nodes, as `host:container`.
fn chip_nodes(response: &ContainerAllocateResponse) -> Vec<String> {
    let chips = response.devices.iter().filter(|node| node.host_path.contains("davinci"));
    let chips = chips.filter(|node| node.host_path != "/dev/davinci_manager");
    chips.map(|node| format!("{}:{}", node.host_path, node.container_path)).collect()
}

#[test]
fn with_the_runtime_a_container_gets_physical_ids_and_no_device_nodes() {
    let node = node("910b --skip-physical 2");
    let kubelet = Kubelet::new(&node);
    let mut command = kubelet.command();
    let _agent = Agent::spawn(command.args(["compat", "ascend"]).env("ASCEND_DOCKER_RUNTIME", "True"), &node);
    let response = kubelet.plugin("Ascend910", 1).allocate(&["Ascend910-1", "Ascend910-7"]).unwrap();
    assert_eq!(environment(&response), ["ASCEND_RUNTIME_OPTIONS=", "ASCEND_VISIBLE_DEVICES=1,7"]);
    assert_eq!(response.devices, []);
}

#[test]
fn without_the_runtime_a_container_gets_device_nodes_and_no_variables() {
    let node = node("910b --shift-physical 8");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect("");
    let response = kubelet.plugin("Ascend910", 1).allocate(&["Ascend910-9", "Ascend910-15"]).unwrap();
    assert_eq!(chip_nodes(&response), ["/dev/davinci9:/dev/davinci9", "/dev/davinci15:/dev/davinci15"]);
    assert!(response.devices.iter().any(|node| node.host_path == "/dev/davinci_manager"));
    assert!(response.devices.iter().all(|node| node.permissions == "rw"));
    assert!(response.envs.is_empty());
}

#[test]
fn an_a5_is_offered_and_withdrawn_by_physical_id_and_made_visible_by_logic_id() {
    let node = node("a5 --shift-physical 4");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect(RUNTIME);
    let plugin = kubelet.plugin("npu", 1);
    assert_eq!(plugin.latest().ids(), (4..12).map(|id| format!("npu-{id}")).collect::<Vec<_>>());
    node.sim("fault npu9 ascend:80E18402");
    plugin.wait_for_unhealthy(&["npu-9"]);
    let response = plugin.allocate(&["npu-5", "npu-11"]).unwrap();
    assert_eq!(response.envs["ASCEND_VISIBLE_DEVICES"], "1,7");
    assert!(response.envs["HCCL_TOPO_FILE_PATH"].ends_with("/atlas_950_1.json"));
}

#[test]
fn static_vnpus_replace_their_chip_and_follow_it() {
    let node = node("310p --chips 2 --vnpu npu0=vir04,vir04");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let (chips, vnpus) = (kubelet.plugin("Ascend310P", 1), kubelet.plugin("Ascend310P-4c", 1));
    let ids = ["Ascend310P-4c-100-0", "Ascend310P-4c-101-0"];
    assert_eq!(chips.latest().ids(), ["Ascend310P-1"]);
    assert_eq!(vnpus.latest().ids(), ids);
    assert_eq!(chip_nodes(&vnpus.allocate(&ids[1..]).unwrap()), ["/dev/vdavinci101:/dev/davinci101"]);

    drop(agent);
    let _agent = kubelet.protect(RUNTIME);
    let (chips, vnpus) = (kubelet.plugin("Ascend310P", 2), kubelet.plugin("Ascend310P-4c", 2));
    let response = vnpus.allocate(&ids[..1]).unwrap();
    assert_eq!(environment(&response), ["ASCEND_RUNTIME_OPTIONS=VIRTUAL", "ASCEND_VISIBLE_DEVICES=100"]);
    node.sim("fault npu0 ascend:80E18402");
    vnpus.wait_for_unhealthy(&ids);
    assert_eq!(chips.history(), [""]);
    node.sim("clear npu0");
    vnpus.wait_for_unhealthy(&[]);
}

#[test]
fn shares_follow_their_chip() {
    let node = node("310p --chips 2");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect(&format!("{RUNTIME}\nshares_per_chip = 2"));
    let plugin = kubelet.plugin("Ascend310P", 1);
    let ids = ["Ascend310P-0-0", "Ascend310P-0-1", "Ascend310P-1-0", "Ascend310P-1-1"];
    assert_eq!(plugin.latest().ids(), ids);
    assert_eq!(plugin.allocate(&ids[2..]).unwrap().envs["ASCEND_VISIBLE_DEVICES"], "1");
    node.sim("fault npu1 ascend:80E18402");
    plugin.wait_for_unhealthy(&ids[2..]);
    node.sim("clear npu1");
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn an_unknown_id_and_a_withdrawn_chip_are_refused_and_the_next_allocate_works() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect(RUNTIME);
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu3 ascend:80E18402");
    plugin.wait_for_unhealthy(&["Ascend910-3"]);
    for id in ["Ascend910-8", "Ascend910-3"] {
        let refusal = plugin.allocate(&["Ascend910-0", id]).unwrap_err();
        assert!(refusal.contains(id), "{refusal}");
    }
    assert_eq!(plugin.allocate(&["Ascend910-0"]).unwrap().envs["ASCEND_VISIBLE_DEVICES"], "0");
}

#[test]
fn allocate_answers_while_the_driver_hangs() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("driver hang");
    plugin.allocate(&["Ascend910-0"]).unwrap();
    agent.wait_until_blind("dcmi", "");
    plugin.allocate(&["Ascend910-1"]).unwrap();
    assert_eq!(plugin.history(), [""]);
}
