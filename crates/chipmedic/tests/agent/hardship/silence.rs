//! Peers that take a connection, or make one, and then say nothing.

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    time::Duration,
};

use super::*;
use crate::support::{L5, eventually};

/// Only ever reached by a test that fails.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(90));

fn mute(socket: &Path) -> UnixListener {
    let listener = UnixListener::bind(socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

#[track_caller]
fn wait_for_hang_up(mut stream: impl Read) {
    let outcome = io::copy(&mut stream, &mut io::sink()).map_err(|cause| cause.kind());
    assert!(matches!(outcome, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn a_connector_and_a_kubelet_that_never_answer_are_given_up_and_hold_up_only_the_reset() {
    let node = Node::new("--node 910b --speed 10");
    fs::create_dir(Kubelet::folder(&node)).unwrap();
    let sockets = [
        Connector::socket(&node),
        node.path("pod-resources.sock"),
        Kubelet::folder(&node).join("kubelet.sock"),
    ];
    let listeners = sockets.each_ref().map(|socket| mute(socket));
    let agent = Agent::spawn(&mut Kubelet::run_command_for(&node, "recover", &to_connector(&node)), &node);
    agent.wait_until_seeing();
    node.sim(&format!("fault npu2 {L5}"));
    wait_for(&agent, "npu2", "waiting_kind", "blind");
    for listener in &listeners {
        let (stream, _) = eventually(|| listener.accept().map_err(|cause| cause.to_string()));
        stream.set_read_timeout(PATIENCE).unwrap();
        wait_for_hang_up(stream);
    }
    for words in ["events wait for the platform connector", "cannot ask the kubelet", "cannot register"] {
        wait_for_log(&agent, words);
    }
    assert_eq!((node.resets(), agent.get("/healthz").0), (vec![], 200));

    drop(listeners);
    let connector = Connector::new(&node);
    becomes(|| connector.briefs().iter().any(|it| it.contains("NPU=2") && it.contains("RESET")), true);
    fs::rename(Kubelet::folder(&node), node.path("earlier-plugins")).unwrap();
    let _kubelet = Kubelet::new(&node);
    wait_for(&agent, "npu2", "state", "healthy");
    assert_eq!(node.resets().len(), 1);
}

#[test]
fn clients_that_neither_speak_nor_listen_hold_up_nobody_and_do_not_pile_up() {
    let node = gpus();
    let agent = node.watched();
    let address = agent.status()["listen"].as_str().unwrap().to_owned();
    let mut of_http: Vec<TcpStream> = (0..300).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let control = || UnixStream::connect(node.state_dir().join("agent.sock")).unwrap();
    let (speechless, mut deaf) = (control(), control());
    writeln!(deaf, r#"{{"Events": {{"last": 1000, "follow": true}}}}"#).unwrap();
    // These events overflow its socket.
    for verb in ["Isolate", "Release"].repeat(120) {
        let mut stream = control();
        writeln!(stream, r#"{{"{verb}": {{"device": "gpu0", "reason": "{}"}}}}"#, "x".repeat(1000)).unwrap();
        wait_for_hang_up(stream);
    }

    node.sim("fault gpu3 xid:119");
    wait_for(&agent, "gpu3", "state", "faulty");
    assert_eq!(agent.get("/healthz").0, 200);
    of_http[0].set_read_timeout(PATIENCE).unwrap();
    wait_for_hang_up(&mut of_http[0]);
    speechless.set_read_timeout(PATIENCE).unwrap();
    wait_for_hang_up(speechless);
}
