//! The URL: where it comes from, how it is reached, and where it must not show.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use super::{receiver::OK, *};
use crate::{checkups::Diagnosis, support::chipmedic};

fn command(node: &Node, words: &str, config: &str) -> Command {
    let mut command = chipmedic();
    command.args(words.split(' ')).arg("--config").arg(node.config(config)).env("CHIPMEDIC_SIM", node.dir());
    for variable in ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"] {
        command.env(variable, node.path("no-kubelet"));
    }
    command
}

fn run(node: &Node, config: &str) -> Command {
    command(node, "run --listen 127.0.0.1:0", config)
}

#[track_caller]
fn wait_for_log(agent: &Agent, words: &str) {
    becomes(|| agent.log().contains(words), true);
}

#[test]
fn the_url_shows_nowhere() {
    let (node, receiver) = (node(), Receiver::start());
    let url = format!("http://me:{SECRET}@{}/{SECRET}?key={SECRET}", receiver.address);
    let config =
        format!("mode = 'protect'\n{}{}", alone::hooks(&node), section_for(&node, &format!("{url} x")));
    let agent = Agent::spawn(run(&node, &config).env("LOG_LEVEL", "debug"), &node);
    agent.wait_until_seeing();
    let mut shown = Vec::new();
    let mut look = || {
        for words in ["doctor", "doctor --json", "config show", "config show --json", "config check"] {
            let output = command(&node, words, &config).output().unwrap();
            shown.push((words.to_owned(), [output.stdout, output.stderr].concat()));
        }
    };
    wait_for_log(&agent, "url:1: this is not a URL");
    wait_for_metric(&agent, "failing", 1);
    look();

    receiver.answer(|_| "404 Not Found");
    section_for(&node, &url);
    agent.ask(&["isolate", "gpu1"]);
    wait_for_log(&agent, "the receiver answers 404 Not Found");
    look();
    receiver.answer(|_| OK);
    let body = receiver.wait_for(&["began gpu1"]).remove(0);
    assert!(receiver.requests()[0].head.contains("authorization: Basic bWU6czNjcmV0VDBrZW4=\r\n"));
    wait_for_log(&agent, "the webhook works again");

    let answers = ["status", "events", "incidents"].map(|it| agent.ask(&[it, "--json"])).concat();
    let texts = [("commands", answers), ("metrics", agent.get("/metrics").1), ("body", body.to_string())];
    shown.extend(texts.map(|(name, text)| (name.to_owned(), text.into_bytes())));
    let of_probes = agent.probes().into_iter().map(|pid| format!("/proc/{}", pid.as_raw_nonzero()));
    let of_probes = of_probes.flat_map(|it| ["environ", "cmdline"].map(|name| format!("{it}/{name}").into()));
    let state = fs::read_dir(node.state_dir()).unwrap().map(|it| it.unwrap().path());
    for file in of_probes.chain(state).chain(["facts", "agent.log"].map(|it| node.path(it))) {
        shown.extend(fs::read(&file).map(|content| (file.display().to_string(), content)));
    }
    for place in ["environ", "state.db", "facts", "agent.log"] {
        assert!(shown.iter().any(|(name, content)| name.ends_with(place) && !content.is_empty()), "{place}");
    }
    for (name, content) in shown {
        let content = String::from_utf8_lossy(&content);
        assert!(
            !content.contains(SECRET) && !content.contains(&receiver.address.to_string()),
            "{name}: {content}"
        );
    }
}

#[test]
fn a_url_in_the_configuration_is_refused_and_not_repeated() {
    let node = node();
    for line in ["[webhook]\nurl_file", "[webhook]\nurl", "webhook"] {
        let config = format!("{line} = 'http://127.0.0.1/{SECRET}'");
        let output = command(&node, "config show", &config).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(2) && said.contains("config.toml:") && !said.contains(SECRET),
            "{said}"
        );
    }
}

#[test]
fn doctor_checks_the_settings_and_sends_nothing() {
    let (node, receiver) = (node(), Receiver::start());
    let doctor = || command(&node, "doctor", &format!("[webhook]\nurl_file = {:?}", node.path("url")));
    Diagnosis::of(&mut doctor()).has("fail", "webhook", "url: No such file");
    section(&node, &receiver);
    fs::set_permissions(node.path("url"), fs::Permissions::from_mode(0o644)).unwrap();
    Diagnosis::of(&mut doctor())
        .has("ok", "webhook", "without a proxy")
        .has("warn", "webhook", "plain HTTP")
        .has("warn", "webhook", "every user may read");
    section_for(&node, &format!("https://{}/", receiver.address));
    Diagnosis::of(doctor().env("SSL_CERT_FILE", node.write("empty.pem", ""))).has(
        "fail",
        "webhook",
        "install ca-certificates",
    );
    assert_eq!(receiver.requests().len(), 0);
}

#[test]
fn plain_http_goes_through_the_proxy_unless_no_proxy_names_the_host() {
    let (node, receiver, proxy) = (node(), Receiver::start(), Receiver::start());
    let mut run = run(&node, &section(&node, &receiver));
    let agent = Agent::spawn(run.env("http_proxy", format!("http://me:pw@{}", proxy.address)), &node);
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu1"]);
    proxy.wait_for(&["began gpu1"]);
    let head = &proxy.requests()[0].head;
    assert!(head.starts_with(&format!("POST http://{}/hooks/", receiver.address)), "{head}");
    assert!(head.contains("proxy-authorization: Basic bWU6cHc=\r\n"), "{head}");
    wait_for_metric(&agent, "backlog", 0);
    drop(agent);

    let agent = Agent::spawn(run.env("NO_PROXY", "127.0.0.0/8"), &node);
    agent.ask(&["isolate", "gpu2"]);
    receiver.wait_for(&["began gpu2"]);
}

#[test]
#[ignore = "needs openssl"]
fn tool_https_needs_a_trusted_certificate_for_the_right_name_and_goes_through_a_tunnel() {
    let node = node();
    let receiver = Receiver::with_tls(&node.path(""));
    let url = |host: &str| format!("https://{host}:{}/{SECRET}", receiver.address.port());
    let trust = |name: &str| node.write("roots.pem", fs::read(node.path(name)).unwrap());
    let mut run = run(&node, &section_for(&node, &url("127.0.0.1")));
    let agent = Agent::spawn(run.env("SSL_CERT_FILE", trust("other.pem")), &node);
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu1"]);
    wait_for_log(&agent, "UnknownIssuer");
    trust("ca.pem");
    wait_for_log(&agent, "not valid for name \"HOST\"");
    assert_eq!(receiver.requests().len(), 0);
    section_for(&node, &url("localhost"));
    receiver.wait_for(&["began gpu1"]);
    wait_for_metric(&agent, "backlog", 0);
    drop(agent);

    let agent = Agent::spawn(run.env("HTTPS_PROXY", format!("me:pw@{}", receiver.address)), &node);
    agent.ask(&["isolate", "gpu2"]);
    receiver.wait_for(&["began gpu1", "began gpu2"]);
    let [_, tunnel, post] = &receiver.requests()[..] else { panic!("{:?}", receiver.requests()) };
    assert!(tunnel.head.starts_with("CONNECT localhost:") && !tunnel.head.contains(SECRET), "{tunnel:?}");
    assert!(tunnel.head.contains("Basic bWU6cHc=") && !post.head.contains("Basic"), "{tunnel:?} {post:?}");
}
