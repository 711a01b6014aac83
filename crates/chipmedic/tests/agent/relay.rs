//! The relay between a stand-in for NVIDIA's device plugin and a fake kubelet, with no API server.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use chipmedic_kubernetes::fake::FakeDevicePlugin;

use crate::{
    ascend::kubelet::{Kubelet, Plugin},
    cluster::testbed::run::{GPU, reset_gpus, uuid},
    support::{
        Agent, Node, becomes,
        nvidia_plugin::{self, LOST, RELAY},
    },
};

const MIG: &str = "nvidia.com/mig-1g.10gb";

fn node() -> Node {
    Node::new("--node h100 --speed 5 --no-dcgm")
}

/// Starts the plugin once the relay listens, so that it starts only once.
fn plugin(node: &Node, agent: &Agent, replicas: usize) -> FakeDevicePlugin {
    agent.wait_until_seeing();
    nvidia_plugin::start(node, &Kubelet::folder(node), replicas)
}

fn mig_ids(node: &Node, gpu: &str) -> Vec<String> {
    node.sim(&format!("mig {gpu}")).lines().skip(1).map(str::to_owned).collect()
}

#[track_caller]
fn wait_for_unhealthy(resource: &Plugin, ids: &[String]) {
    becomes(|| resource.latest().unhealthy(), ids);
}

/// The stand-in sends its socket's path as the authority, as Go does, so this also holds the `@` in our name.
#[test]
fn the_plugins_answers_pass_and_a_fault_takes_out_every_replica_of_its_gpu_and_no_other() {
    let node = node();
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    becomes(|| agent.status()["relay"].take(), "no-plugin");
    assert_eq!(agent.metric("chipmedic_relay_up"), Some(0.0));
    assert!(agent.ask(&["status"]).contains("the relay is down"));
    let _plugin = plugin(&node, &agent, 2);
    let gpus = kubelet.resource(GPU, 1);
    becomes(|| agent.metric("chipmedic_relay_up"), Some(1.0));
    let replica = |gpu, replica| format!("{}::{replica}", uuid(&node, gpu));

    node.sim("fault gpu3 xid:119");
    wait_for_unhealthy(&gpus, &[replica(3, 0), replica(3, 1)]);
    assert!(gpus.allocate(&[&replica(3, 1)]).unwrap_err().contains("gpu3 is faulty"));
    let answer = gpus.allocate(&[&replica(2, 1)]).unwrap();
    assert_eq!(answer.envs["NVIDIA_VISIBLE_DEVICES"], uuid(&node, 2));
    assert_eq!(answer.annotations["example.com/devices"], uuid(&node, 2));
    assert_eq!(gpus.preferred(&[&replica(2, 0), &replica(2, 1)], 1), [replica(2, 1)]);
    assert_eq!(gpus.latest().ids().len(), 16);
}

#[test]
fn with_a_gpu_lost_the_others_are_given_out_across_restarts_of_the_agent_and_the_kubelet() {
    let node = node();
    let mut kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    let plugin = plugin(&node, &agent, 1);
    let works = |gpus: Plugin| {
        wait_for_unhealthy(&gpus, &[uuid(&node, 3)]);
        assert_eq!(gpus.preferred(&[&uuid(&node, 0), &uuid(&node, 1)], 1), [""; 0]);
        gpus.allocate(&[&uuid(&node, 0)]).unwrap();
    };
    let first = kubelet.resource(GPU, 1);
    node.write(LOST, "");
    node.sim("fault gpu3 xid:79");
    works(first);

    kubelet.restart();
    works(kubelet.resource(GPU, 2));
    drop(agent);
    let _agent = kubelet.protect(RELAY);
    works(kubelet.resource(GPU, 3));
    assert_eq!(plugin.starts(), 1);
}

#[test]
fn a_plugin_that_has_gone_leaves_no_list_and_the_next_finds_the_relay_though_the_kubelet_deleted_it() {
    let node = node();
    let mut kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    let first = plugin(&node, &agent, 1);
    kubelet.resource(GPU, 1);
    kubelet.restart();
    let gpus = kubelet.resource(GPU, 2);
    // The real kubelet follows the symlink, and so takes it for a socket.
    fs::remove_file(Kubelet::folder(&node).join("chipmedic@relay.sock")).unwrap();

    drop(first);
    gpus.wait_for_end();
    becomes(|| agent.status()["relay"].take(), "no-plugin");
    let _next = plugin(&node, &agent, 3);
    assert_eq!(kubelet.resource(GPU, 3).latest().ids().len(), 24);
}

#[test]
fn a_stopping_agent_hands_the_plugin_to_the_kubelet_unless_a_gpu_is_withdrawn() {
    let node = node();
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    let plugin = plugin(&node, &agent, 1);
    let relayed = kubelet.resource(GPU, 1);
    becomes(|| agent.status()["relay"].take(), "up");
    assert!(agent.terminate().success());
    relayed.wait_for_end();
    kubelet.resource(GPU, 2).allocate(&[&uuid(&node, 3)]).unwrap();

    node.sim("fault gpu3 xid:119");
    let agent = kubelet.protect(RELAY);
    let relayed = kubelet.resource(GPU, 3);
    assert_eq!(relayed.history()[0], uuid(&node, 3));
    becomes(|| agent.status()["relay"].take(), "up");
    assert!(agent.terminate().success());
    assert_eq!((kubelet.registrations().len(), plugin.starts()), (3, 1));
}

#[test]
fn a_plugin_that_restarts_between_two_agents_reaches_the_kubelet_and_then_the_next_relay() {
    let node = node();
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    let first = plugin(&node, &agent, 1);
    kubelet.resource(GPU, 1);
    becomes(|| agent.status()["relay"].take(), "up");
    assert!(agent.terminate().success());
    drop(first);
    let _next = nvidia_plugin::start(&node, &Kubelet::folder(&node), 1);
    kubelet.resource(GPU, 3);
    let _agent = kubelet.protect(RELAY);
    kubelet.resource(GPU, 4);
    let endpoints: Vec<String> = kubelet.registrations().into_iter().map(|it| it.endpoint).collect();
    assert_eq!(endpoints[2..], ["nvidia-gpu.sock", "chipmedic-gpu.sock"]);
}

#[test]
fn an_agent_that_stops_without_a_plugin_sends_the_next_one_to_the_kubelet_unless_a_gpu_is_withdrawn() {
    for (code, is_redirected) in [("xid:13", true), ("xid:119", false)] {
        let node = node();
        let kubelet = Kubelet::new(&node);
        let agent = kubelet.protect(RELAY);
        agent.wait_until_seeing();
        node.sim(&format!("fault gpu3 {code}"));
        becomes(|| agent.device("gpu3").to_string().contains(code), true);
        assert!(agent.terminate().success());
        let target = fs::canonicalize(Kubelet::folder(&node).join("chipmedic@relay.sock"));
        assert_eq!(target.is_ok_and(|it| it.ends_with("kubelet.sock")), is_redirected, "{code}");
    }
}

#[test]
fn in_observe_the_plugins_list_passes_unchanged() {
    let node = node();
    let kubelet = Kubelet::new(&node);
    node.sim("fault gpu3 xid:119");
    let agent = Agent::spawn(&mut kubelet.run_command("observe", RELAY), &node);
    let _plugin = plugin(&node, &agent, 1);
    becomes(|| agent.device("gpu3")["state"].take(), "faulty");
    let gpus = kubelet.resource(GPU, 1);
    gpus.allocate(&[&uuid(&node, 3)]).unwrap();
    assert_eq!(gpus.history(), [""]);
}

#[test]
fn a_fault_that_names_a_mig_instance_withdraws_it_alone_until_one_names_the_whole_gpu() {
    let node = node();
    node.sim("mig gpu2 1g.10gb,1g.10gb,1g.10gb");
    let (kubelet, ids) = (Kubelet::new(&node), mig_ids(&node, "gpu2"));
    let agent = kubelet.protect(RELAY);
    let _plugin = plugin(&node, &agent, 1);
    let (gpus, instances) = (kubelet.resource(GPU, 1), kubelet.resource(MIG, 1));

    node.sim("fault gpu2/0 xid:109");
    wait_for_unhealthy(&instances, &ids[..1]);
    assert!(instances.allocate(&[&ids[0]]).unwrap_err().contains("gpu2 is faulty"));
    instances.allocate(&[&ids[1]]).unwrap();
    node.sim("fault gpu2/1 xid:109");
    wait_for_unhealthy(&instances, &ids[..2]);

    drop(agent);
    let _agent = kubelet.protect(RELAY);
    let instances = kubelet.resource(MIG, 2);
    wait_for_unhealthy(&instances, &ids[..2]);
    node.sim("fault gpu2 xid:109");
    wait_for_unhealthy(&instances, &ids);
    assert!(gpus.history().iter().all(String::is_empty));
}

#[test]
fn an_xid_that_names_a_mig_instance_withdraws_it_alone_under_dcgm_too() {
    let node = Node::new("--node h100 --speed 5");
    node.sim("mig gpu2 1g.10gb,1g.10gb");
    let (kubelet, ids) = (Kubelet::new(&node), mig_ids(&node, "gpu2"));
    let agent = kubelet.protect(RELAY);
    agent.wait_until_seeing();
    let _plugin = plugin(&node, &agent, 1);
    let instances = kubelet.resource(MIG, 1);

    node.sim("fault gpu2/0 xid:109");
    // Once DCGM has told of a later Xid, it has had its turn on the first.
    node.sim("fault gpu3 xid:109");
    becomes(|| agent.device("gpu3")["faults"][0]["sources"].to_string().contains("dcgm"), true);
    instances.allocate(&[&ids[1]]).unwrap();
    wait_for_unhealthy(&instances, &ids[..1]);
}

#[test]
fn the_plugin_stays_through_a_reset_and_restarts_only_to_drop_mig_devices_that_are_gone() {
    let node = node();
    node.sim("mig gpu2 1g.10gb");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.recover(RELAY);
    let plugin = plugin(&node, &agent, 1);
    let (gpus, instances) = (kubelet.resource(GPU, 1), kubelet.resource(MIG, 1));
    node.sim("fault gpu3 xid:119");
    becomes(|| reset_gpus(&node), ["gpu3"]);
    wait_for_unhealthy(&gpus, &[]);
    assert_eq!(plugin.starts(), 1);

    node.write(LOST, "");
    node.sim("fault gpu5 xid:79");
    wait_for_unhealthy(&gpus, &[uuid(&node, 5)]);
    let old = mig_ids(&node, "gpu2");
    node.sim("mig gpu2 1g.10gb@3");
    wait_for_unhealthy(&instances, &old);
    drop(agent);
    let agent = kubelet.protect(RELAY);
    let instances = kubelet.resource(MIG, 2);
    wait_for_unhealthy(&instances, &old);

    // Under the strategy `single`, the plugin exits if a GPU in MIG mode has no instance.
    node.sim("mig gpu2 on");
    node.pass(40);
    fs::remove_file(node.path(LOST)).unwrap();
    node.sim("reset gpu5");
    agent.ask(&["release", "gpu5"]);
    becomes(|| agent.device("gpu5")["state"].take(), "healthy");
    node.pass(10);
    assert_eq!(plugin.starts(), 1);

    node.sim("mig gpu2 1g.10gb@3");
    // The relay keeps its stream to the kubelet if the plugin registers again before its old one is seen to end.
    let new = mig_ids(&node, "gpu2");
    becomes(|| instances.has_ended() || instances.latest().ids() == new, true);
    let instances = if instances.has_ended() { kubelet.resource(MIG, 3) } else { instances };
    assert_eq!(instances.latest().ids(), new);
    assert_eq!(plugin.starts(), 2);
}

#[test]
fn a_plugin_that_starts_while_a_reset_has_taken_mig_devices_away_is_restarted_when_they_are_back() {
    let node = Node::new("--node h100 --no-dcgm --reset-time 1s");
    node.sim("mig gpu2 1g.10gb");
    let (kubelet, old) = (Kubelet::new(&node), mig_ids(&node, "gpu2"));
    let agent = kubelet.recover(RELAY);
    let first = plugin(&node, &agent, 1);
    kubelet.resource(MIG, 1);
    let _gpus = kubelet.resource(GPU, 1);
    drop(first);
    becomes(|| agent.status()["relay"].take(), "no-plugin");
    // This one finds no MIG device at its first start. The reset waits for it, since only it gives a fence.
    let (starts, ids, whole) = (AtomicUsize::new(0), old.clone(), vec![uuid(&node, 0)]);
    let offered = move || {
        let instances = (starts.fetch_add(1, Ordering::SeqCst) > 0).then(|| (MIG.to_owned(), ids.clone()));
        Some([(GPU.to_owned(), whole.clone())].into_iter().chain(instances).collect())
    };
    node.sim("fault gpu2 xid:119");
    becomes(|| agent.device("gpu2")["state"].take(), "recovering");
    let _next = FakeDevicePlugin::start(Kubelet::folder(&node).join("chipmedic@relay.sock"), offered);
    let _gpus = kubelet.resource(GPU, 2);
    assert_eq!(kubelet.resource(MIG, 2).latest().ids(), old);
    assert_eq!(reset_gpus(&node), ["gpu2"]);
}

#[test]
fn a_registration_of_another_vendor_or_under_a_path_is_refused_with_its_cause() {
    let node = node();
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    agent.wait_until_seeing();
    let names = ["example.com/fpga", "nvidia.com/../gpu", GPU];
    let offered = move || Some(names.map(|name| (name.to_owned(), vec!["0".to_owned()])).into());
    let _plugin = FakeDevicePlugin::start(Kubelet::folder(&node).join("chipmedic@relay.sock"), offered);
    kubelet.resource(GPU, 1);
    for name in &names[..2] {
        assert!(agent.log().contains(&format!("cannot relay {name}: it is no resource")), "{name}");
    }
    assert_eq!(kubelet.registrations().len(), 1);
}
