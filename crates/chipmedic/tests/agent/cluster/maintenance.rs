//! Maintenance in a cluster, with the test in the place of NVIDIA's driver manager.

use serde_json::{Map, Value, json};

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
};
use crate::support::{Node, becomes, chipmedic};

const EXPORTER: &str = "nvidia.com/gpu.deploy.dcgm-exporter";
const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";

/// As the real one does, it reads the labels once, and later writes back what it read, whatever has happened since.
struct DriverManager<'a> {
    cluster: &'a Cluster,
    found: Vec<(String, String)>,
}

impl<'a> DriverManager<'a> {
    fn stop_clients(cluster: &'a Cluster) -> Self {
        let labels = cluster.node()["metadata"]["labels"].take();
        let keys = ["dcgm-exporter", "device-plugin", "nvsm"].map(|it| format!("nvidia.com/gpu.deploy.{it}"));
        let found = keys.map(|key| (key.clone(), labels[key].as_str().unwrap_or_default().to_owned())).into();
        let manager = Self { cluster, found };
        manager.write(|value| match value {
            "" => String::new(),
            "true" => "paused-for-driver-upgrade".to_owned(),
            other => format!("{other}_paused-for-driver-upgrade"),
        });
        cluster.kubectl("cordon testbed");
        manager
    }

    /// The new driver is not loaded yet.
    fn finish(self) {
        self.cluster.kubectl("uncordon testbed");
        self.write(str::to_owned);
    }

    fn write(&self, value: impl Fn(&str) -> String) {
        let labels: Map<_, _> = self.found.iter().map(|(key, it)| (key.clone(), value(it).into())).collect();
        self.cluster.kubectl(&format!("patch node testbed -p {}", json!({"metadata": {"labels": labels}})));
    }
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_driver_upgrade_and_an_order_pause_the_agent_and_its_labels_do_not_fight_the_driver_managers() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --speed 5 --no-dcgm"));
    let _plugin = StandIn::start(&cluster, &[(GPU, vec![uuid(&node, 1)])]);
    cluster.kubectl(&format!("label node testbed {EXPORTER}=true nvidia.com/gpu.deploy.device-plugin=true"));
    let exporter = || cluster.node()["metadata"]["labels"][EXPORTER].take();
    let as_admin = |words: &str| {
        let (mut command, kubectl) = (chipmedic(), cluster.command());
        command.envs(kubectl.get_envs().filter_map(|(key, value)| Some((key, value?))));
        let output = command.args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let agent = cluster.run(&node, "recover", "");
    let paused_by = || agent.status()["paused"]["by"].take();
    agent.wait_until_seeing();

    // The upgrade begins while we have the clients paused for a reset.
    node.sim("hold gpu1 dcgm-exporter");
    node.sim("fault gpu1 xid:119");
    becomes(exporter, "paused-by-chipmedic");
    let manager = DriverManager::stop_clients(&cluster);
    becomes(paused_by, "gpu-operator");
    becomes(|| cluster.condition("AcceleratorUnmonitored")["reason"].take(), "Paused");
    becomes(|| agent.probes(), []);
    node.sim("let-go gpu1");
    node.sim("modprobe -r");
    node.sim("xid gpu2 119");
    assert_eq!(exporter(), "paused-by-chipmedic_paused-for-driver-upgrade");

    cluster.kubectl(&format!("label node testbed {UPGRADE_STATE}=pod-restart-required"));
    manager.finish();
    becomes(exporter, "true");
    node.sim("modprobe");
    node.pass(10);
    assert_eq!(paused_by(), "gpu-operator");
    becomes(|| cluster.taints(), ["chipmedic/unhealthy"]);
    cluster.kubectl(&format!("label node testbed --overwrite {UPGRADE_STATE}=validation-required"));
    becomes(|| cluster.taints(), [""; 0]);
    let history = agent.history();
    assert!(history.iter().all(|it| it.contains(" gpu1 ")) && history.last().unwrap().ends_with(" reset"));
    assert_eq!((paused_by(), reset_gpus(&node)), (Value::Null, vec![]));

    assert!(as_admin("pause --node testbed --for 1h --reason firmware").contains("has let go of the driver"));
    assert_eq!((paused_by(), agent.probes()), (json!("person"), vec![]));
    let in_fleet = || serde_json::from_str::<Value>(&as_admin("fleet --json")).unwrap()["nodes"][0].take();
    becomes(|| in_fleet()["state"].take(), "paused");
    assert_eq!((&in_fleet()["paused"], cluster.taints()), (&agent.status()["paused"], vec![]));
    assert!(as_admin("fleet").contains(": firmware"));
    assert!(as_admin("resume --node testbed").contains("resumed"));
    becomes(|| in_fleet()["state"].take(), "healthy");
    becomes(|| cluster.condition("AcceleratorUnmonitored")["status"].take(), "False");
}
