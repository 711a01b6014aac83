//! The chart on a node with a DRA driver.

use serde_json::{Value, json};

use super::{
    super::{
        dra::driver::{DRIVER, Driver, cluster_with_rules},
        testbed::run::reset_gpus,
    },
    account::{NO_RIGHT, add_other_node},
    release::Release,
};
use crate::support::{Node, becomes};

const RULES: &str = "/apis/resource.k8s.io/v1alpha3/devicetaintrules";

#[test]
#[ignore = "needs the test bed"]
fn cluster_dra_the_chart_repairs_a_claims_gpu_confines_its_rules_and_leaves_none() {
    let (cluster, node) = (cluster_with_rules(&["SCHEDULER"]), Node::new("--node h100"));
    let driver = Driver::start(&cluster, &node);
    driver.publish(&[driver.gpu(0, 0), driver.gpu(1, 1)]);
    cluster.kubectl("label node testbed nvidia.com/gpu.present=true");
    add_other_node(&cluster);
    driver.pod("job", 1);
    becomes(|| driver.running("job").len(), 1);
    let rule = |node: &str, change: fn(&mut Value)| {
        let uid = cluster.json(&format!("get node {node}"))["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
        let mut rule = json!({
            "apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule",
            "metadata": {"name": node, "ownerReferences": [owner]},
            "spec": {
                "deviceSelector": {"driver": DRIVER, "pool": node, "device": "gpu-9"},
                "taint": {"key": "chipmedic/unhealthy", "effect": "NoSchedule"},
            },
        });
        change(&mut rule);
        rule
    };

    let release = Release::install(&cluster, &node, "nvidia");
    node.sim("fault gpu1 xid:119");
    becomes(|| cluster.reasons("job"), ["Fault"]);
    release.account().create(RULES, rule("testbed", |_| {})).is_denied(NO_RIGHT);

    release.upgrade(json!({"mode": "recover", "config": {"kubernetes": {"device_taint_rules": true}}}));
    becomes(|| (reset_gpus(&node), driver.running("job").len()), (vec!["gpu1".to_owned()], 0));
    release.ask("isolate gpu0 --reason suspect");
    driver.wait_for_rules(&["gpu-0"]);

    let agent = release.account();
    let create = |change| agent.create(RULES, rule("testbed", change));
    create(|_| {}).is_allowed();
    create(|it| it["spec"]["deviceSelector"]["pool"] = "other".into()).is_denied("of its own node");
    create(|it| it["spec"]["deviceSelector"] = json!({})).is_denied("of its own node");
    create(|it| it["spec"]["taint"]["effect"] = "NoExecute".into()).is_denied("its own taint");
    create(|it| it["metadata"]["ownerReferences"] = json!([])).is_denied("belong to its node");
    cluster.apply(&rule("other", |_| {}));
    cluster.apply(&rule("testbed", |it| it["spec"]["taint"]["key"] = "theirs".into()));
    agent.delete(&format!("{RULES}/other")).is_denied("of its own node");
    agent.delete(&format!("{RULES}/testbed")).is_denied("its own taint");

    release.uninstall();
    driver.wait_for_rules(&["gpu-9", "gpu-9"]);
}
