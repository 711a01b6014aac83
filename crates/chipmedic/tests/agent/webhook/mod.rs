//! The webhook, against servers on loopback.

mod delivery;
mod messages;
pub mod receiver;
mod secret;

use self::receiver::Receiver;
use crate::{
    alone,
    support::{Agent, Node, becomes},
};

const SECRET: &str = "s3cretT0ken";

/// Puts the receiver's URL into a file, as Notepad would save it, and gives the section that names the file.
pub fn section(node: &Node, receiver: &Receiver) -> String {
    section_for(node, &format!("http://{}/hooks/{SECRET}", receiver.address))
}

fn section_for(node: &Node, url: &str) -> String {
    format!("[webhook]\nurl_file = {:?}\n", node.write("url", format!("\u{feff}{url}\r\n")))
}

/// It has no DCGM, which would tell of each Xid again, and later.
fn node() -> Node {
    Node::new("--node h100 --speed 20 --no-dcgm")
}

fn observe(node: &Node, config: &str) -> Agent {
    let agent = alone::start(node, "observe", config);
    agent.wait_until_seeing();
    agent
}

#[track_caller]
fn wait_for_metric(agent: &Agent, name: &str, value: u8) {
    becomes(|| agent.metric(&format!("chipmedic_webhook_{name}")), Some(f64::from(value)));
}
