use super::*;
use crate::support::L5;

#[test]
fn hooks_hear_of_each_device_that_goes_and_returns_and_of_those_still_out() {
    let node = Node::h100();
    let agent = start(&node, "protect", &hooks(&node));
    agent.wait_until_seeing();
    node.sim("fault gpu1 xid:31");
    node.sim("fault gpu3 xid:62");
    wait_for_calls(&node, &["withdraw gpu3 xid:62 [gpu3]"]);
    let reason = "$(touch pwned); `false` 'quoted'";
    agent.ask(&["isolate", "gpu5", "--reason", reason]);
    let facts = || fs::read_to_string(node.path("facts")).unwrap_or_default();
    becomes(|| facts().lines().any(|line| line == format!("CHIPMEDIC_MESSAGE={reason}")), true);
    let gpu = agent.device("gpu5");
    for (name, value) in [
        ("DEVICE_ID", &gpu["id"]),
        ("PCI", &gpu["pci"]),
        ("LEVEL", &"isolate".into()),
        ("NODE", &"node-1".into()),
    ] {
        assert!(facts().contains(&format!("CHIPMEDIC_{name}={}\n", value.as_str().unwrap())), "{name}");
    }
    agent.ask(&["release", "gpu3"]);
    becomes(|| calls(&node).len(), 3);
    agent.ask(&["release", "gpu5"]);
    wait_for_calls(
        &node,
        &[
            "withdraw gpu3 xid:62 [gpu3]",
            "withdraw gpu5 device:ISOLATED [gpu3 gpu5]",
            "return gpu3  [gpu5]",
            "return gpu5  []",
        ],
    );
}

#[test]
fn nothing_is_reset_until_the_withdraw_hook_has_succeeded() {
    let node = Node::h100();
    let refuse = node.write("refuse", "");
    let agent = start(&node, "recover", &hooks(&node));
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:62 --until reset");
    becomes(|| agent.log().contains("exit status: 3: not now"), true);
    agent.wait_until_waiting("gpu3", "withdrawal to be confirmed");
    node.pass(30);
    assert_eq!(node.count("reset"), 0);

    fs::remove_file(refuse).unwrap();
    wait_for_calls(&node, &["withdraw gpu3 xid:62 [gpu3]", "return gpu3  []"]);
    assert_eq!(node.count("reset"), 1);
}

#[test]
fn a_whole_ring_of_npus_is_withdrawn_through_the_hook_before_its_reset() {
    let node = Node::new("--node 910a --speed 20");
    let agent =
        start(&node, "recover", &format!("{}[recovery.waits]\nidle = '0s'\nboot = '24h'", hooks(&node)));
    agent.wait_until_seeing();
    node.sim(&format!("fault npu1 {L5} --until reset"));
    becomes(|| calls(&node).len(), 8);
    let events: Vec<String> = calls(&node).iter().map(|call| call[..6].to_owned()).collect();
    assert_eq!(events, [["withdr"; 4], ["return"; 4]].concat());
    assert_eq!(node.resets(), ["in-band 0,1,2,3 with 0"]);
}

#[test]
fn a_return_hook_that_is_owed_outlives_a_kill_and_a_change_of_mode() {
    let node = Node::h100();
    let agent = start(&node, "protect", &hooks(&node));
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu2"]);
    becomes(|| calls(&node).len(), 1);
    drop(agent);
    let _agent = start(&node, "observe", &hooks(&node));
    wait_for_calls(&node, &["withdraw gpu2 device:ISOLATED [gpu2]", "return gpu2  []"]);
}

#[test]
fn a_hook_that_hangs_is_ended_and_named() {
    let node = Node::h100();
    let agent = start(&node, "protect", "[hooks]\nwithdraw = ['/bin/sleep', '600']\ndeadline = '1s'");
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu2"]);
    becomes(|| agent.log().contains("/bin/sleep did not end within 1s"), true);
}

#[test]
fn wrong_settings_are_refused_with_their_line() {
    for (config, complaint) in [
        ("[hooks]\nwithdraw = 'scontrol update'", "config.toml:2: this must be a list of words"),
        ("[hooks]\nwithdraw = []", "config.toml:2: this must be a list of words"),
        ("[hooks]\nreturn = ['true']", "config.toml:1: missing field `withdraw`"),
        ("\n[reboot]", "config.toml:2: [reboot] needs either"),
        ("[reboot]\nsentinel = '/a'\ncommand = ['true']", "config.toml:1: [reboot] needs either"),
        ("[reboot]\nsentinel = 'a'", "config.toml:1: the sentinel must be an absolute path"),
        ("[brake]\nslots = 0", "config.toml:2: this must be a number from 1 to 255"),
        ("[brake]\nenabled = true", "[brake] needs the Kubernetes API"),
    ] {
        let node = Node::h100();
        let mut agent = start(&node, "recover", config);
        assert_eq!(agent.wait_for_exit().code(), Some(2), "{config}");
        assert!(agent.log().contains(complaint), "{config}: {}", agent.log());
    }
}
