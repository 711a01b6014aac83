//! The webhook's Secret and the alert rules, as a real kubelet and API server take them.

use serde_json::json;

use super::{super::testbed::Cluster, release::Release};
use crate::support::{Node, becomes};

#[test]
#[ignore = "needs the test bed"]
fn cluster_an_agent_runs_without_the_webhooks_secret_and_takes_it_up_when_it_comes() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    cluster.kubectl("label node testbed nvidia.com/gpu.present=true");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "prometheusrules.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced",
            "names": {"kind": "PrometheusRule", "plural": "prometheusrules"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.kubectl(&format!("create -f {}", node.write("crd.json", definition.to_string()).display()));
    let release = Release::install(&cluster, &node, "nvidia");
    release.upgrade(json!({"webhook": {"secretName": "chat"}, "prometheusRule": {"enabled": true}}));

    // The file writes this annotation once, and refers to it with a YAML alias.
    let rules =
        cluster.json("-n chipmedic get prometheusrule chipmedic")["spec"]["groups"][0]["rules"].take();
    let code = rules[0]["annotations"]["code"].as_str().unwrap();
    assert!(code.contains("chipmedic_fault_active") && rules[1]["annotations"]["code"] == code, "{rules}");

    let logs = || cluster.kubectl("-n chipmedic logs daemonset/chipmedic-nvidia");
    becomes(|| logs().contains("the webhook fails: /etc/chipmedic-webhook/url: No such file"), true);
    release.ask("isolate gpu1");
    // The agent's own HTTP server is the only one in its pod, and refuses a POST.
    let url = "http://127.0.0.1:9843/healthz?s3cret";
    cluster.kubectl(&format!("-n chipmedic create secret generic chat --from-literal=url={url}"));
    // A change to the pod makes the kubelet refresh its volumes at once.
    cluster.kubectl("-n chipmedic annotate pods -l app.kubernetes.io/component=nvidia refresh=now");
    becomes(|| logs().contains("the webhook fails: the receiver answers 405"), true);
    let objects = cluster.kubectl("-n chipmedic get configmaps,daemonsets,pods,events -o yaml");
    assert!(!(objects + &logs()).contains("s3cret"));
    release.assert_runs_in("observe");
}
