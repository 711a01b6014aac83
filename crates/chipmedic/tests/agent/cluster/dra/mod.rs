//! GPUs that a DRA driver offers, under the real scheduler and kubelet.

pub mod driver;

use serde_json::{Value, json};

use self::driver::{DRIVER, Driver, cluster_with_rules, pod_with, workload};
use super::{
    doctor::doctor,
    testbed::run::{GPU, reset_gpus},
};
use crate::{
    checkups::Diagnosis,
    support::{Node, becomes},
};

const TAINT: &str = "chipmedic/unhealthy";
const EXPORTER: &str = "nvidia.com/gpu.deploy.dcgm-exporter-dra";
const DRA_DRIVER: &str = "nvidia.com/gpu.deploy.dra-driver";
const PAUSED: &str = "paused-by-chipmedic";
const WITH_RULES: &str = "[brake]\ncool_down = '1s'\n[kubernetes]\ndevice_taint_rules = true";

#[test]
#[ignore = "needs the test bed"]
fn cluster_dra_rules_take_out_one_gpu_only_its_claims_are_evicted_and_the_monitors_come_back() {
    let (cluster, node) =
        (cluster_with_rules(&["SCHEDULER", "CONTROLLER_MANAGER"]), Node::new("--node h100"));
    let driver = Driver::start(&cluster, &node);
    let publish = |minor, other| {
        let instances = [driver.instance(3, minor, 0), driver.instance(3, minor, 1)];
        let instances = [instances, [driver.instance(4, other, 0), driver.instance(4, other, 1)]].concat();
        driver.publish(&[&[driver.gpu(0, 2), driver.gpu(1, 0), driver.gpu(2, 1)], &instances[..]].concat());
    };
    publish(3, 7);
    // A network card's plugin gives out no GPU, so it is no reason to taint the node.
    let card = json!({"status": {"capacity": {"nvidia.com/hostdev": "1"}}});
    cluster.kubectl(&format!("patch node testbed --subresource status -p {card}"));
    cluster.kubectl(&format!("label node testbed {EXPORTER}=true {DRA_DRIVER}=true"));
    let labels = || json!([EXPORTER, DRA_DRIVER].map(|key| cluster.node()["metadata"]["labels"][key].take()));
    driver.exporter(EXPORTER);
    driver.pod("victim", 1);
    driver.claim("team", driver.request(2));
    cluster.apply(&workload(
        "Deployment",
        pod_with("team", "resourceClaimName", "team"),
        json!({"replicas": 2}),
    ));
    becomes(|| ["exporter", "victim", "team"].map(|app| driver.running(app).len()), [1, 1, 2]);
    let (exporter, team) = (driver.running("exporter"), driver.running("team"));

    let agent = cluster.run(&node, "recover", WITH_RULES);
    agent.wait_until_seeing();
    cluster.protect("victim");
    node.sim("fault gpu1 xid:119");
    agent.wait_until_waiting("gpu1", "The disruption budget victim");
    driver.wait_for_rules(&["gpu-0"]);
    assert_eq!(
        cluster.json("get devicetaintrules")["items"][0]["metadata"]["ownerReferences"][0]["uid"],
        cluster.node()["metadata"]["uid"]
    );
    driver.pod("neighbour", 0);
    becomes(|| driver.running("neighbour").len(), 1);
    assert_eq!((cluster.taints(), reset_gpus(&node)), (vec![], vec![]));
    cluster.kubectl("delete pdb victim");
    becomes(|| reset_gpus(&node), ["gpu1"]);
    driver.wait_for_rules(&[]);
    becomes(|| cluster.reasons("victim"), ["Fault", "Eviction"]);
    let events =
        cluster.kubectl("get events --field-selector source=chipmedic,involvedObject.kind=Pod -o name");
    assert!(events.lines().all(|it| it.contains("victim")), "{events}");
    assert_eq!((driver.running("exporter"), driver.running("team")), (exporter.clone(), team.clone()));

    // A GPU that stays out keeps its rules, under whatever names it has.
    agent.ask(&["isolate", "gpu3", "--reason", "suspect"]);
    driver.wait_for_rules(&["gpu-3-mig-1g10gb-19-0", "gpu-3-mig-1g10gb-19-1"]);
    cluster.apply(&driver.pod_object("unlucky", json!({"deviceClassName": "mig.nvidia.com", "count": 3})));
    cluster.wait_for_description("pod unlucky", &["cannot allocate all claims"]);
    cluster.kubectl("delete pod unlucky");
    publish(7, 3);
    agent.ask(&["isolate", "gpu0", "--reason", "suspect"]);
    let lasting = ["gpu-2", "gpu-7-mig-1g10gb-19-0", "gpu-7-mig-1g10gb-19-1"];
    driver.wait_for_rules(&lasting);

    // Without the node's taint, each evicted pod's successor would join the shared claim.
    node.sim("hold gpu2 dcgm-exporter");
    node.sim("fault gpu2 xid:119");
    becomes(labels, json!([PAUSED, "true"]));
    becomes(
        || (driver.running("exporter").len(), driver.running("team").len(), cluster.taints()),
        (0, 0, vec![]),
    );
    let evictions = cluster
        .kubectl("get events --field-selector reason=AcceleratorEviction,involvedObject.kind=Pod -o name");
    assert_eq!(evictions.matches("team").count(), 2, "{evictions}");
    node.sim("hold gpu2 gpu-kubelet-plugin");
    becomes(labels, json!([PAUSED, PAUSED]));
    drop(agent);
    node.sim("let-go gpu2");
    let agent = cluster.run(&node, "recover", WITH_RULES);
    becomes(
        || (driver.running("exporter").len(), driver.running("team").len(), cluster.taints()),
        (1, 2, vec![]),
    );
    driver.wait_for_rules(&lasting);
    assert_eq!(
        (reset_gpus(&node), labels()),
        (vec!["gpu1".to_owned(), "gpu2".to_owned()], json!(["true", "true"]))
    );
    assert_eq!(driver.running("neighbour").len(), 1);

    drop(agent);
    let _agent = cluster.run(&node, "observe", "");
    driver.wait_for_rules(&[]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_dra_without_heeded_rules_the_node_is_tainted_and_no_claim_has_its_gpu_reset() {
    let (cluster, node) = (cluster_with_rules(&[]), Node::new("--node h100"));
    let driver = Driver::start(&cluster, &node);
    driver.publish(&[0, 1, 2, 3].map(|gpu| driver.gpu(gpu, gpu)));

    // One claim's pod cannot start, and another claim is allocated for something that is not here yet.
    let mut stuck = driver.pod_object("stuck", driver.request(1));
    stuck["spec"]["containers"][0]["image"] = "localhost/missing:testbed".into();
    cluster.apply(&stuck);
    driver.claim("early", driver.request(2));
    let result = json!({"request": "gpu", "driver": DRIVER, "pool": "testbed", "device": "gpu-2"});
    let consumer = json!({"apiGroup": "example.com", "resource": "jobs", "name": "job", "uid": "1"});
    let status =
        json!({"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}});
    cluster.kubectl(&format!("patch resourceclaim early --subresource status --type merge -p {status}"));
    becomes(|| cluster.json("get pod stuck")["status"]["startTime"].is_string(), true);

    // Rules are not trusted unasked before `v1`, and our own plugin keeps no claim away.
    let config = "[brake]\nenabled = false\n[kubernetes]\ngpu_plugin = 'env'";
    let agent = cluster.run(&node, "recover", config);
    cluster.wait_for_allocatable(GPU, 8);
    node.sim("fault gpu1 xid:119");
    becomes(
        || (reset_gpus(&node), cluster.reasons("stuck")),
        (vec!["gpu1".to_owned()], vec!["Fault".to_owned(), "Eviction".to_owned()]),
    );
    node.sim("fault gpu2 xid:119");
    agent.wait_until_waiting("gpu2", "ResourceClaim default/early");
    becomes(|| cluster.taints(), [TAINT]);
    driver.wait_for_rules(&[]);
    let diagnose =
        |config, rights_of| Diagnosis::of(&mut doctor(&cluster, &node, "recover", config, rights_of));
    diagnose(config, "observe").has("warn", "fence", "device_taint_rules = true").has(
        "fail",
        "rbac",
        "list resourceclaims",
    );
    assert_eq!(reset_gpus(&node), ["gpu1"]);
    cluster.kubectl("delete resourceclaim early");
    becomes(|| (reset_gpus(&node).len(), cluster.taints()), (2, vec![]));

    // This scheduler lacks the gate, whatever the operator believes.
    drop(agent);
    let config = format!("{config}\ndevice_taint_rules = true");
    let agent = cluster.run(&node, "recover", &config);
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu3", "--reason", "suspect"]);
    driver.wait_for_rules(&["gpu-3"]);
    let made = cluster.json("get devicetaintrules")["items"][0]["metadata"]["creationTimestamp"].take();
    let made: jiff::Timestamp = made.as_str().unwrap().parse().unwrap();
    becomes(|| jiff::Timestamp::now().duration_since(made).as_secs() >= 2, true);
    assert_eq!(cluster.taints(), [""; 0]);
    driver.pod("slips", 3);
    becomes(|| driver.running("slips").len(), 1);
    becomes(|| cluster.taints(), [TAINT]);
    driver.wait_for_rules(&[]);
    diagnose(&config, "recover").has("warn", "fence", "in spite of its rule");
    agent.ask(&["release", "gpu3"]);
    becomes(|| cluster.taints(), [""; 0]);

    // A claim that cannot be read may be a monitor's or a job's, on any GPU.
    drop(agent);
    let role = cluster.json("get clusterrole recover");
    let is_for_claims = |rule: &Value| rule["resources"][0] == "resourceclaims";
    let at = role["rules"].as_array().unwrap().iter().position(is_for_claims).unwrap();
    let patch = json!([{"op": "replace", "path": format!("/rules/{at}/verbs"), "value": ["list"]}]);
    cluster.kubectl(&format!("patch clusterrole recover --type json -p {patch}"));
    let agent = cluster.run(&node, "recover", &config);
    agent.wait_until_seeing();
    node.sim("fault gpu0 xid:119");
    agent.wait_until_waiting("gpu0", "pod default/slips");
    assert_eq!((reset_gpus(&node).len(), driver.running("slips").len()), (2, 1));
    cluster.kubectl("delete pod slips");
    becomes(|| reset_gpus(&node).len(), 3);
}
