//! What pods are told of their devices.

use super::*;

const CONFIGURATION: &str = "ascend.kubectl.kubernetes.io/ascend-910-configuration";

fn publishing(hardware: Hardware, pod: &Pod, ids: &[&str]) -> Node {
    let mut node = Node::new(hardware);
    node.options.publish = true;
    node.list(pod, ids);
    node.show(pod);
    node
}

#[tokio::test]
async fn the_annotations_are_upstreams_and_are_retried_until_they_land() {
    let job = Pod { uid: "6f1c2a9e".into(), ..pod("job1-worker-0", RESOURCE, &[2]) };
    let mut hardware = hardware(CardType::A2, 0..16);
    hardware.chips[10].address = None;
    let mut node = publishing(hardware, &job, &["Ascend910-2", "Ascend910-10"]);
    node.api_is_down.store(true, Ordering::SeqCst);
    node.spawn();
    node.patch(1).await;
    node.api_is_down.store(false, Ordering::SeqCst);
    let expected = json!({
        "huawei.com/AscendReal": "Ascend910-10,Ascend910-2",
        "huawei.com/kltDev": "Ascend910-10,Ascend910-2",
        CONFIGURATION: concat!(
            r#"{"pod_name":"job1-worker-0","server_id":"6f1c2a9e","host_ip":"192.0.2.10","super_pod_id":-2,"#,
            r#""devices":[{"device_id":"2","device_ip":"198.51.100.3","super_device_id":"0"},"#,
            r#"{"device_id":"10","device_ip":"-1","super_device_id":"0"}],"#,
            r#""rack_id":0,"server_index":"-2","server_ip":"192.0.2.10"}"#,
        ),
    });
    assert_eq!(node.patch(2).await, expected);
    let request = node.api.requests.borrow()[1].clone();
    assert!(request.path.starts_with("/api/v1/namespaces/team/pods/job1-worker-0"));
    assert_eq!(request.body["metadata"]["uid"], "6f1c2a9e");
}

#[tokio::test]
async fn an_a5_pod_gets_physical_ids_and_a_decimal_server_index() {
    let mut node = publishing(a5(), &pod("job", "huawei.com/npu", &[1]), &["npu-5"]);
    node.spawn();
    let patch = node.patch(1).await;
    assert_eq!(patch["huawei.com/AscendReal"], "npu-5");
    let expected = concat!(
        r#"{"pod_name":"job","server_id":"uid-job","host_ip":"192.0.2.10","super_pod_id":7,"#,
        r#""devices":[{"device_id":"5","device_ip":"198.51.100.6","super_device_id":"0"}],"#,
        r#""rack_id":3,"server_index":"65","server_ip":"192.0.2.10"}"#,
    );
    assert_eq!(patch["ascend.kubectl.kubernetes.io/ascend-npu-configuration"], expected);
}

#[tokio::test]
async fn a_vnpu_pod_gets_only_the_configuration() {
    let job = pod("job", "huawei.com/Ascend910-4c", &[1]);
    let mut node = publishing(with_vnpus(), &job, &["Ascend910-4c-117-1"]);
    node.spawn();
    let patch = node.patch(1).await;
    assert_eq!(patch.as_object().unwrap().len(), 1);
    assert!(
        patch[CONFIGURATION].as_str().unwrap().contains(r#"[{"device_id":"1","device_ip":"127.0.0.1"}]"#)
    );
}

#[tokio::test]
async fn a_pod_is_annotated_only_if_it_has_no_record_and_all_its_devices() {
    let mut recorded = pod("a-recorded", RESOURCE, &[1]);
    recorded.annotations.insert(view::REAL_DEVICES.into(), "Ascend910-0".into());
    let mut node = publishing(a2(), &recorded, &["Ascend910-0"]);
    let job = pod("job", RESOURCE, &[1, 1]);
    node.list(&job, &["Ascend910-1"]);
    node.show(&job);
    node.spawn();
    node.chips_in_use_become(&[0, 1]).await;
    node.list(&job, &["Ascend910-1", "Ascend910-2"]);
    node.show(&job);
    assert_eq!(node.patch(1).await["huawei.com/AscendReal"], "Ascend910-1,Ascend910-2");
}
