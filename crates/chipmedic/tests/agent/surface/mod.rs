//! The JSON that the commands print. `src/cli/reference/surface.rs` holds the other public names.

mod snapshot;

use serde_json::Value;

use self::snapshot::Surface;
use crate::{
    support::{Node, chipmedic},
    webhook::{self, receiver::Receiver},
};

const BOTH_RULES: &str = r#"
[faults."gpu:POWER_BRAKE"]
lasting = { after = "1h", level = "retire" }
repeating = { times = 9, within = "1h", level = "retire" }
"#;

#[test]
fn the_public_surface_keeps_its_json() {
    let node = Node::h100();
    let receiver = Receiver::start();
    let agent = node.start(&(webhook::section(&node, &receiver) + BOTH_RULES));
    agent.wait_until_seeing();
    // So that there is a fault, an event and a problem to show.
    agent.ask(&["isolate", "gpu3"]);
    crate::reports::captured(&agent, "gpu3", "fault");
    let log = node.write("log", "NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus.\n");

    let mut surface = Surface::default();
    for (name, words) in [
        ("status", &["status"][..]),
        ("events", &["events"]),
        ("explain DEVICE", &["explain", "gpu3"]),
        ("explain CODE", &["explain", "gpu:POWER_BRAKE"]),
        ("explain CODE", &["explain", "xid:154"]),
        ("report", &["report", "gpu3"]),
        ("check", &["check"]),
        ("doctor", &["doctor", "--listen", "127.0.0.1:0"]),
        ("config check", &["config", "check"]),
        ("config show", &["config", "show"]),
        ("scan", &["scan", log.to_str().unwrap()]),
    ] {
        let mut command = chipmedic();
        command.args(words).arg("--json").env("CHIPMEDIC_SIM", node.dir());
        command.env("CHIPMEDIC_DEVICE_PLUGIN_DIR", node.path("no-kubelet"));
        let output = command.env("CHIPMEDIC_POD_RESOURCES_SOCKET", node.path("no-kubelet")).output().unwrap();
        assert!(!output.stdout.is_empty(), "{words:?}: {output:?}");
        for object in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            surface.add_fields(&format!("json of {name}"), &object.unwrap());
        }
    }
    let mut body = receiver.wait_for_requests(1).remove(0).body;
    // Its fields are those of `incidents`.
    body["incident"] = Value::Null;
    surface.add_fields("json of the webhook", &body);
    node.sim("fault gpu0 xid:48 --until reset");
    crate::support::becomes(|| agent.device("gpu0")["state"].clone(), "faulty");
    let saved = node.write("saved", agent.ask(&["status", "--json"]) + &agent.ask(&["incidents", "--json"]));
    let history = agent.ask(&["fleet", "--json", "--since", "1d", saved.to_str().unwrap()]);
    surface.add_fields("json of fleet --since", &serde_json::from_str(&history).unwrap());
    agent.ask(&["pause"]);
    surface.add_fields("json of status", &agent.status());
    surface.hold();
}
