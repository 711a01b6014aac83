//! Which pod an incident names, and what the real Job controller makes of a pod whose GPU failed.

use serde_json::{Value, json};

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, uuid},
    },
};
use crate::support::{Agent, Node, becomes, eventually};

const MANUAL: &str = include_str!("../../../../../docs/guide/jobs.md");
const FAILED: &str = "AcceleratorFailed";

/// A Job with the manual's policy, and with a GPU of its own under a resource named after it.
struct Job<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

impl<'a> Job<'a> {
    fn start(cluster: &'a Cluster, node: &Node, name: &'a str) -> Self {
        let example = MANUAL.split("```yaml\n").find(|it| it.starts_with("apiVersion: batch/v1")).unwrap();
        let file = node.write("job.yaml", example.split_once("```").unwrap().0);
        let mut job = cluster.json(&format!("create --dry-run=client -f {}", file.display()));
        let mut pod = Cluster::gpu_pod_object(name, &format!("{GPU}.{name}"), 1)["spec"].take();
        pod["restartPolicy"] = "Never".into();
        pod["containers"][0]["command"][2] = "trap 'exit 1' TERM; echo started; sleep 3600 & wait".into();
        job["metadata"]["name"] = name.into();
        job["spec"]["template"]["spec"] = pod;
        // With this, a failure that is counted ends the Job.
        job["spec"]["backoffLimit"] = 0.into();
        cluster.apply(&job);
        Self { cluster, name }
    }

    fn pods(&self) -> Vec<Value> {
        self.cluster.json(&format!("get pods -l job-name={}", self.name))["items"].as_array().unwrap().clone()
    }

    /// The name of its running pod, and that pod as an incident lists it.
    #[track_caller]
    fn running(&self) -> (String, Value) {
        let running = || self.pods().into_iter().find(|it| it["status"]["phase"] == "Running");
        let pod = eventually(|| running().ok_or(format!("a pod of {}", self.name)))["metadata"].take();
        let (name, owner) = (pod["name"].as_str().unwrap(), json!({"kind": "Job", "name": self.name}));
        self.cluster.visible_devices(name);
        (
            name.to_owned(),
            json!({"kind": "pod", "namespace": "default", "name": name, "uid": pod["uid"], "owner": owner}),
        )
    }

    fn status(&self) -> Value {
        self.cluster.json(&format!("get job {}", self.name))["status"].take()
    }
}

fn condition(status: &Value, kind: &str) -> Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

fn pod_status(cluster: &Cluster, pod: &str) -> Value {
    cluster.json(&format!("get pod {pod}"))["status"].take()
}

/// The pod's program exits with 1. The `exec` may die with it.
fn crash(cluster: &Cluster, pod: &str) {
    eventually(|| {
        cluster.command().args(["exec", pod, "--", "kill", "1"]).output().unwrap();
        (pod_status(cluster, pod)["phase"] == "Failed").then_some(()).ok_or(format!("the end of {pod}"))
    });
}

/// Puts a process of the pod on the GPU.
fn run_process(node: &Node, gpu: u32, pod: &Value) {
    node.sim(&format!("busy gpu{gpu} 1"));
    let cgroup = format!("0::/kubepods/pod{}/1", pod["uid"].as_str().unwrap());
    std::fs::write(node.dir().join(format!("root/proc/50{gpu}0000/cgroup")), cgroup).unwrap();
}

fn start(cluster: &Cluster, node: &Node, mode: &str, config: &str) -> Agent {
    let agent =
        cluster.run(node, mode, &format!("{config}\n[kubernetes]\nreport = false\npod_condition = true"));
    agent.wait_until_seeing();
    agent
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_an_incident_names_its_job_which_retries_a_hardware_failure_uncounted_and_fails_on_a_bug() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    let names = ["train", "bug", "late", "neighbour"];
    let resources = names.map(|name| format!("{GPU}.{name}"));
    let offer: Vec<_> =
        (0..).zip(&resources).map(|(gpu, it)| (it.as_str(), vec![uuid(&node, gpu)])).collect();
    let _plugin = StandIn::start(&cluster, &offer);
    cluster.kubectl("create clusterrole pod-status --verb patch --resource pods/status");
    cluster.kubectl("create clusterrolebinding pod-status --clusterrole pod-status --group system:serviceaccounts:kube-system");
    let [train, bug, late, neighbour] = names.map(|name| Job::start(&cluster, &node, name));
    let [(train_pod, train_named), (bug_pod, bug_named), (late_pod, late_named), (_, neighbour_named)] =
        [&train, &bug, &late, &neighbour].map(Job::running);
    // A pod's process is not listed beside it, and shows the pod on a GPU that it was not given.
    run_process(&node, 0, &train_named);
    run_process(&node, 5, &neighbour_named);
    let agent = start(&cluster, &node, "observe", "");
    node.sim("fault gpu5 xid:92");
    becomes(|| agent.workloads("gpu5"), json!([neighbour_named]));
    node.sim("busy gpu5 0");

    // None of these fails a job through the hardware: its own Xid, one that it may cause, a degrade, an order.
    for code in ["xid:31", "xid:109", "xid:92"] {
        node.sim(&format!("fault gpu1 {code}"));
    }
    let pci = agent.device("gpu1")["pci"].as_str().unwrap().replace(".0", "");
    let asks = "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
    node.sim_words(&["kmsg", &format!("NVRM: Xid (PCI:{pci}): {asks}")]);
    becomes(|| agent.faults().concat().contains("xid:154/reset"), true);
    agent.ask(&["isolate", "gpu1"]);
    agent.ask(&["isolate", "gpu2"]);
    becomes(|| [agent.workloads("gpu1"), agent.workloads("gpu2")], [json!([bug_named]), json!([late_named])]);

    node.sim("fault gpu0 xid:62");
    becomes(|| condition(&pod_status(&cluster, &train_pod), FAILED)["status"].take(), "True");
    becomes(|| agent.workloads("gpu0"), json!([train_named]));
    crash(&cluster, &train_pod);
    crash(&cluster, &bug_pod);
    let kept = condition(&pod_status(&cluster, &train_pod), FAILED);
    assert!(kept["message"].as_str().unwrap().starts_with("gpu0 xid:62 (reset)"), "{kept}");
    becomes(|| condition(&bug.status(), "Failed")["reason"].take(), "PodFailurePolicy");
    assert_eq!((bug.pods().len(), condition(&pod_status(&cluster, &bug_pod), FAILED)), (1, Value::Null));

    // A pod that has failed before the fault is read gets the condition too, which counts until it is judged.
    cluster.control("stop", "controller-manager");
    crash(&cluster, &late_pod);
    node.sim("fault gpu2 xid:94");
    becomes(|| condition(&pod_status(&cluster, &late_pod), FAILED)["status"].take(), "True");
    cluster.control("start", "controller-manager");
    let [(retry, _), _] = [&train, &late].map(Job::running);
    assert_eq!([train.status()["failed"].take(), late.status()["failed"].take()], [Value::Null, Value::Null]);

    // The retry has the same GPU, since `observe` withdraws none. It came after the fault, also for the next agent.
    node.sim("busy gpu0 0");
    drop(agent);
    let agent = start(&cluster, &node, "observe", "");
    agent.ask(&["isolate", "gpu3"]);
    becomes(|| agent.workloads("gpu3"), json!([neighbour_named]));
    assert_eq!(agent.workloads("gpu0"), json!([train_named]));
    assert_eq!(condition(&pod_status(&cluster, &retry), FAILED), Value::Null);

    // A pod on a sound GPU that is evicted for a reboot is named too, and the policy spares its Job.
    for gpu in 0..4 {
        node.sim(&format!("clear gpu{gpu}"));
        agent.ask(&["release", &format!("gpu{gpu}")]);
    }
    drop(agent);
    let agent =
        start(&cluster, &node, "recover", &format!("[reboot]\nsentinel = {:?}", node.path("sentinel")));
    node.sim("fault gpu7 xid:79 --until reboot");
    becomes(|| agent.workloads("gpu7").as_array().is_some_and(|it| it.contains(&neighbour_named)), true);
    let is_new = |pod: &Value| pod["metadata"]["uid"] != neighbour_named["uid"];
    becomes(|| neighbour.pods().iter().any(is_new), true);
    assert_eq!(neighbour.status()["failed"], Value::Null);
    assert!(!agent.log().contains("forbidden"));
}
