//! Questions with `--node` under the chart's roles for people.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

use super::{
    super::{
        fleet::{assert_told, told},
        stand_in::StandIn,
        testbed::{
            Cluster,
            run::{GPU, uuid},
        },
    },
    release::Release,
};
use crate::support::{Node, becomes, chipmedic, eventually};

const AS_READER: &str = "--as chipmedic:reader:chipmedic";
const AGENT: &str = "app.kubernetes.io/name=chipmedic";

/// An account that is bound to these ClusterRoles.
struct Person<'a> {
    cluster: &'a Cluster,
    kubeconfig: PathBuf,
}

/// Ends a command that goes on for ever.
struct Following(Child, PathBuf);

impl<'a> Person<'a> {
    fn new(cluster: &'a Cluster, name: &str, roles: &[&str]) -> Self {
        cluster.kubectl(&format!("create serviceaccount {name}"));
        for role in roles {
            let binding = format!("{name}-{role} --clusterrole {role} --serviceaccount default:{name}");
            cluster.kubectl(&format!("create clusterrolebinding {binding}"));
        }
        let mut config = cluster.json("config view --raw --flatten --minify");
        config["users"][0]["user"] =
            json!({"token": cluster.kubectl(&format!("create token {name}")).trim()});
        let kubeconfig = cluster.file(&format!("{name}.person"));
        fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { cluster, kubeconfig }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = chipmedic();
        command.args(words.split(' ')).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Waits, since rights, policies and the summary take a moment to be in force.
    #[track_caller]
    fn is_told(&self, words: &str, code: i32, part: &str) -> String {
        eventually(|| match told(self.command(words).output().unwrap()) {
            (seen, text) if seen == code && text.contains(part) => Ok(text),
            other => Err(format!("{part:?} from {words}, not {other:?}")),
        })
    }

    fn kubectl(&self, words: &str, input: &str) -> (i32, String) {
        let mut command = self.cluster.command();
        command.env("KUBECONFIG", &self.kubeconfig).args(["-n", "chipmedic"]).args(words.split(' '));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        told(child.wait_with_output().unwrap())
    }

    fn follow(&self, words: &str, output: PathBuf) -> Following {
        Following(self.command(words).stdout(File::create(&output).unwrap()).spawn().unwrap(), output)
    }
}

impl Following {
    #[track_caller]
    fn shows(&self, part: &str) {
        eventually(|| {
            let text = fs::read_to_string(&self.1).unwrap();
            text.contains(part).then_some(()).ok_or(format!("{part:?} in {text}"))
        });
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn pod_name(release: &Release) -> String {
    release.pod()["metadata"]["name"].as_str().unwrap().to_owned()
}

/// A tenant's pod with the agent's labels and container, in the namespace that a kubeconfig means by default.
fn add_look_alike(cluster: &Cluster, release: &Release) {
    let mut pod = Cluster::gpu_pod_object(&pod_name(release), "cpu", 0);
    pod["metadata"]["labels"] = release.pod()["metadata"]["labels"].take();
    pod["spec"]["containers"][0]["name"] = "chipmedic".into();
    cluster.apply(&pod);
    cluster.kubectl(&format!("wait pod -l {AGENT} --for condition=Ready"));
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_reader_asks_the_charts_agent_and_can_run_nothing_else_in_its_pod() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --no-dcgm"));
    let _plugin = StandIn::start(&cluster, &[(GPU, vec![uuid(&node, 1)])]);
    cluster.kubectl("label node testbed nvidia.com/gpu.present=true");
    cluster.gpu_pods(GPU, &["confidential-job"]);
    let release = Release::install(&cluster, &node, "nvidia");
    add_look_alike(&cluster, &release);
    let reader = Person::new(&cluster, "reader", &["chipmedic-reader"]);
    let others = Person::new(&cluster, "others", &["chipmedic-viewer", "chipmedic-operator"]);
    let admin = Person::new(&cluster, "admin", &["edit", "chipmedic-viewer", "chipmedic-reader"]);

    a_reader_gets_every_answer(&reader, &release, &node);
    others.is_told("status --node testbed", 1, "that takes the chart's ClusterRole chipmedic-reader");
    others.is_told("fleet --since 1d", 1, "chipmedic-reader");

    let pod = pod_name(&release);
    // `kubectl exec` reads the pod first.
    cluster.kubectl("-n chipmedic create rolebinding see --clusterrole view --group system:authenticated");
    let exec = |who: &Person, flags: &str, command: &str, input: &str| {
        who.kubectl(&format!("exec {pod} {flags} -- {command}"), input)
    };
    let as_reader = format!("-i {AS_READER}");
    becomes(|| exec(&reader, &as_reader, "chipmedic answer", "[\"Status\"]\n").0, 0);
    for command in ["sleep 0", "chipmedic release gpu1", "chipmedic answer --state-dir /tmp", "chipmedic"] {
        assert_told(exec(&reader, &as_reader, command, ""), 1, "may run only `chipmedic answer`");
    }
    let order = json!([{"Release": {"device": "gpu1", "reason": ""}}]).to_string();
    assert_told(exec(&reader, &as_reader, "chipmedic answer", &order), 2, "only questions");
    assert_told(exec(&reader, "-i", "sleep 0", ""), 1, "forbidden");
    assert_told(exec(&others, &as_reader, "chipmedic answer", ""), 1, "cannot impersonate");
    assert_told(reader.kubectl(&format!("attach {pod} {AS_READER}"), ""), 1, "forbidden");
    // Whoever could run any command still can, also with the reader's role.
    assert_told(exec(&admin, "-i", "sleep 0", ""), 0, "");

    for path in ["metrics", "healthz", "readyz"] {
        let page =
            cluster.kubectl(&format!("get --raw /api/v1/namespaces/chipmedic/pods/{pod}:9843/proxy/{path}"));
        assert!(!page.is_empty() && !page.contains("confidential"), "{page}");
    }

    // A watch outlasts its pod. Without the policy, the reader's role is gone, and one's own right still works.
    let watch = admin.follow("status --watch --json --node testbed", node.path("watch"));
    watch.shows("\"observe\"");
    release.upgrade(json!({"mode": "protect", "admissionPolicy": {"enabled": false}}));
    watch.shows("\"protect\"");
    drop(watch);
    let pod = pod_name(&release);
    assert_told(reader.kubectl(&format!("exec {pod} {AS_READER} -- sleep 0"), ""), 1, "cannot impersonate");
    reader.is_told("status --node testbed", 1, "cannot read the node");

    // With no summary, only the operator can say which namespace is to be trusted.
    release.upgrade(json!({"config": {"kubernetes": {"report": false}}}));
    admin.is_told("status --node testbed", 1, "give --namespace");
    admin.is_told("status --node testbed --namespace chipmedic", 0, "gpu5");
    admin.is_told("status --node testbed --namespace kube-system", 1, "no agent's pod runs on it");
}

fn a_reader_gets_every_answer(reader: &Person, release: &Release, node: &Node) {
    let cluster = reader.cluster;
    reader.is_told("status --node testbed", 0, "healthy");
    let events = reader.follow("events --follow --node testbed", node.path("events"));
    let watch = reader.follow("status --watch --node testbed", node.path("watch"));
    watch.shows("healthy");
    node.sim("fault gpu1 xid:62");
    [&events, &watch].iter().for_each(|it| it.shows("xid:62"));
    becomes(|| cluster.reasons("confidential-job"), ["Fault"]);
    release.ask("isolate gpu5 --reason confidential");
    events.shows("confidential");

    // Nothing stays behind in the pod.
    let running = || {
        cluster
            .on_node("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' _; true")
            .matches("chipmedic_answer_")
            .count()
    };
    assert_eq!(running(), 2);
    drop((events, watch));
    becomes(running, 0);

    let json = |words: &str| serde_json::from_str::<Value>(&reader.is_told(words, 0, "{")).unwrap();
    becomes(|| json("status --json --node testbed") == release.status(), true);
    reader.is_told("explain gpu5 --node testbed", 0, "confidential");
    reader.is_told("explain gpu9 --node testbed", 2, "there is no device");
    reader.is_told("incidents gpu1 --since 1d --node testbed --namespace chipmedic", 0, "xid:62");
    // The three commands of an alert give the job, the cause and a ticket.
    let alerts = include_str!("../../../../../../deploy/chart/files/alerts.yaml");
    let alerts = alerts.replace("{{ $labels.device }}", "gpu1").replace("{{ $labels.node }}", "testbed");
    let commands = alerts.split("`chipmedic ").skip(1).filter_map(|it| it.split('`').next());
    for (command, part) in commands.zip(["pod default/confidential-job", "xid:62", "] NVRM: Xid"]) {
        let answer = reader.is_told(command, 0, part);
        assert!(answer.contains("xid:62"), "{answer}");
        assert_eq!(answer.contains("confidential"), !command.starts_with("report"), "{answer}");
    }
    reader.is_told("isolate gpu0 --node testbed", 1, "cannot patch");
    let history = json("fleet --since 30d --json");
    assert_eq!(json!([history["nodes"], history["faults"], history["unanswered"]]), json!([1, 1, []]));
    becomes(
        || json("fleet --json --state faulty,silent --code xid:62")["causes"].take(),
        json!([{"code": "xid:62", "devices": 1, "nodes": 1}]),
    );
}
