//! What ClusterD, Volcano and the operator read of an A3's switches and an A5's network.

use serde_json::{Value, json};

use super::testbed::Cluster;
use crate::support::{L5, Node, becomes};

const SEPARATE: &str = "[0x00f1fef5,155912,npu,na]";

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_super_pods_switch_faults_and_rank_levels_are_published() {
    let cluster = Cluster::up();
    switch_faults_of_an_a3(&cluster);
    rank_levels_of_an_a5(&cluster);
}

fn switch_faults_of_an_a3(cluster: &Cluster) {
    let node = Node::new("--node a3 --switch-library --speed 10 --reset-time 80s");
    let start = || cluster.agent(&node, &["compat", "ascend", "-hotReset=0"]);
    let info = || serde_json::from_str::<Value>(&cluster.device_info("SwitchInfoCfg")).unwrap();
    let summary = || {
        let info = info();
        let count = info["FaultCode"].as_array().map(Vec::len);
        format!("{count:?} {}/{}", info["FaultLevel"], info["NodeStatus"]).replace('"', "")
    };
    let agent = start();
    becomes(summary, "Some(0) /Healthy");
    node.sim("switch fault [0x00000001,2,cpu,na]");
    becomes(summary, "Some(0) NotHandle/Healthy");

    node.sim(&format!("switch fault {SEPARATE} --chip 2 --port 7 --peer-port 3"));
    becomes(summary, "Some(1) Separate/UnHealthy");
    let before = info();
    let entry = &before["FaultTimeAndLevelMap"][format!("{SEPARATE}_2_7")];
    let text = format!(
        "{{\"EventType\":15859445,\"AssembledFaultCode\":\"{SEPARATE}\",\"PeerPortDevice\":1,\"PeerPortId\":3,\
         \"SwitchChipId\":2,\"SwitchPortId\":7,\"Severity\":2,\"Assertion\":1,\"AlarmRaisedTime\":{}}}",
        entry["fault_time"]
    );
    assert_eq!((&before["FaultCode"][0], &entry["fault_level"]), (&json!(text), &json!("Separate")));
    assert_eq!(cluster.list("-Unhealthy"), "");

    drop(agent);
    node.sim("switch driver hang");
    node.sim("fault npu15 ascend:80E18402");
    let _agent = start();
    cluster.wait_for_list("-Unhealthy", "15");
    assert_eq!(
        (&info()["FaultCode"], summary().as_str()),
        (&before["FaultCode"], "Some(1) Separate/UnHealthy")
    );
    node.sim("switch driver ok");

    node.sim(&format!("fault npu5 {L5}"));
    becomes(|| node.resets().len(), 1);
    becomes(summary, "Some(1) NotHandle/Healthy");
    becomes(summary, "Some(1) Separate/UnHealthy");

    let table = json!({"SubHealthFaultCodes": [SEPARATE], "NotHandleFaultCodes": ["[0x00000001,2,cpu,na]"]});
    let data = json!({"SwitchFaultCode.json": table.to_string()});
    cluster.config_map("kube-system", "mindx-dl-fault-config", json!({}), data);
    becomes(summary, "Some(2) SubHealthFault/SubHealthy");
    for port in 0..16 {
        node.sim(&format!("switch fault [0x08520003,na,L2,na] --port {port}"));
    }
    becomes(summary, "Some(2) Separate/UnHealthy");
    node.sim("switch clear");
    becomes(summary, "Some(0) /Healthy");
}

fn rank_levels_of_an_a5(cluster: &Cluster) {
    let node = Node::new("--node a5 --form server --speed 10");
    let _agent = cluster.agent(&node, &["compat", "ascend"]);
    let chips = || {
        let node = cluster.json("get node testbed");
        serde_json::from_str::<Value>(node["metadata"]["annotations"]["baseDeviceInfos"].as_str().unwrap())
            .unwrap()
    };
    let uplink = || chips()["npu-5"]["levelList"][2]["info"]["ROCE"]["rank_addr_list"][0]["addr"].clone();
    becomes(uplink, "203.0.113.3");
    node.sim("address dpu2 203.0.113.99");
    becomes(uplink, "203.0.113.99");
    let chips = chips();
    let instance = &chips["npu-5"]["levelList"][0]["info"]["UB"]["net_instance_id"];
    assert_eq!((&chips["npu-5"]["DeviceID"], instance), (&json!(5), &json!("192.0.2.1")), "D24");

    cluster.wait_for_allocatable("huawei.com/npu", 8);
    cluster.pod("job", "huawei.com/npu", 8, json!({}), json!({}));
    let text = cluster.annotation("job", "ascend.kubectl.kubernetes.io/ascend-npu-configuration");
    let configuration: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(configuration["devices"][5]["levelList"], chips["npu-5"]["levelList"]);
}
