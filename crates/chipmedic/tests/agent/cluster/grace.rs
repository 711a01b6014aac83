//! Eviction policies, from the configuration and from pods' annotations.

use jiff::Timestamp;

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
};
use crate::support::{Node, becomes};

const WEB: &str = "example.com/other";

fn messages(cluster: &Cluster, pod: &str, reason: &str) -> Vec<String> {
    let selector = format!("involvedObject.name={pod},reason=Accelerator{reason}");
    let list = cluster.json(&format!("get events --field-selector {selector}"));
    list["items"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_job_stays_for_as_long_as_its_policy_says_and_is_told_so() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    let _plugin = StandIn::start(&cluster, &[(GPU, vec![uuid(&node, 0)]), (WEB, vec!["x".into()])]);
    cluster.gpu_pods(GPU, &["job"]);
    cluster.gpu_pods(WEB, &["web"]);
    cluster.kubectl("annotate pod job chipmedic/eviction=nevr");
    cluster.kubectl("annotate pod web karpenter.sh/do-not-disrupt=true");
    let config = format!(
        "[evictions]\npolicies = {{ 'def*' = '15s' }}\n[brake]\ncool_down = '1s'\n[reboot]\nsentinel = {:?}",
        node.path("reboot-required")
    );
    let agent = cluster.run(&node, "recover", &config);
    cluster.wait_for_description("pod job", &["EvictionPolicyInvalid", "\"nevr\" is no eviction policy"]);
    agent.wait_until_seeing();
    node.sim("fault gpu0 xid:119");
    agent.wait_until_waiting("gpu0", "pod default/job to end, which the eviction policy protects");
    assert!(agent.ask(&["explain", "gpu0"]).contains("[evictions]"));
    assert_eq!(
        cluster.kubectl("-n kube-system get leases -l chipmedic/brake -o name").matches("slot").count(),
        0
    );

    // The namespace's notice applies now, and a restart does not begin it again.
    cluster.kubectl("annotate pod job chipmedic/eviction-");
    becomes(|| messages(&cluster, "job", "EvictionNotice").len(), 1);
    drop(agent);
    let agent = cluster.run(&node, "recover", &config);
    becomes(|| reset_gpus(&node), ["gpu0"]);
    let [notice] = &messages(&cluster, "job", "EvictionNotice")[..] else { panic!("it was told twice") };
    let end: Timestamp = notice.split(", ").nth(1).unwrap().trim_start_matches("at ").parse().unwrap();
    let eviction = agent.events().into_iter().find(|it| it["event"] == "evicting").unwrap();
    assert!(eviction["time"].as_str().unwrap().parse::<Timestamp>().unwrap() >= end, "{notice}: {eviction}");

    node.sim("fault gpu3 xid:79 --until reboot");
    agent.wait_until_waiting("gpu3", "pod default/web to end, which the eviction policy protects");
    assert!(cluster.node()["spec"]["unschedulable"].is_null());
    assert_eq!(cluster.undisturbed_pods(), ["web"]);
    cluster.kubectl("annotate pod web chipmedic/eviction=at-once");
    becomes(|| node.path("reboot-required").exists(), true);
}
