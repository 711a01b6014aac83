//! Dynamic vNPUs need an API server, so most of their tests are on the test bed.

use std::net::TcpListener;

use serde_json::json;

use super::{kubelet::Kubelet, node};
use crate::support::Agent;

#[test]
fn only_the_cards_that_can_be_split_offer_cores_and_the_others_exit_2() {
    let silent_api = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", silent_api.local_addr().unwrap())}}],
    });
    for (model, expected) in [
        ("310p", Ok(64)),
        ("a3", Ok(384)),
        ("910a", Err("has 910A chips")),
        ("a5", Err("has Ascend950DT chips")),
        ("310p-duo", Err("has an Atlas 300I Duo")),
    ] {
        let node = node(model);
        let kubelet = Kubelet::new(&node);
        let mut command = kubelet.command();
        command.args(["compat", "ascend", "-volcanoType", "-presetVirtualDevice=false"]);
        command.env("KUBECONFIG", node.write("kubeconfig", kubeconfig.to_string()));
        let mut agent = Agent::spawn(&mut command, &node);
        match expected {
            Ok(cores) => assert_eq!(kubelet.plugin("npu-core", 1).latest().ids().len(), cores),
            Err(cause) => {
                assert_eq!(agent.wait_for_exit().code(), Some(2));
                assert!(agent.log().contains(cause), "{}", agent.log());
            }
        }
        assert_eq!(kubelet.registrations().len(), usize::from(expected.is_ok()));
    }
}
