//! How soon an Xid in the kernel log reaches NVSentinel's connector.

use std::{fs::File, io::Write, time::Instant};

use crate::{
    support::{Connector, Node},
    times::Times,
};

const KERNEL_LINES: u32 = 1000;

pub fn main() {
    let (published, floor) = kernel_line();
    published.print("kernel line to event");
    floor.print("one synced write, same folder");
    published.print_ratio("kernel line / synced write, medians", &floor);
}

/// From the kernel's write to the connector's receipt, and what the disk alone takes.
fn kernel_line() -> (Times, Times) {
    let node = Node::new("--node h100");
    let connector = Connector::new(&node);
    let agent = node.start(&format!("[nvsentinel]\nsocket = {:?}", Connector::socket(&node)));
    connector.wait_for_greeting();
    let mut log = File::options().append(true).open(node.dir().join("kmsg")).unwrap();
    let mut scratch = File::create(node.state_dir().join("scratch")).unwrap();
    let (mut published, mut floor) = (Vec::new(), Vec::new());
    for sequence in 1000..1000 + KERNEL_LINES {
        let record = format!(
            "4,{sequence},{},-;NVRM: Xid (PCI:0000:18:00): 119, Timeout\n",
            node.uptime().as_micros()
        );
        let start = Instant::now();
        log.write_all(record.as_bytes()).unwrap();
        published.push(connector.arrival("All GPU=0 XID_ERROR") - start);
        connector.clear();
        agent.ask(&["release", "gpu0"]);
        connector.arrival("All GPU=0 ok");
        connector.clear();

        let start = Instant::now();
        scratch.write_all(&[0; 4096]).and_then(|()| scratch.sync_data()).unwrap();
        floor.push(start.elapsed());
    }
    (Times(published), Times(floor))
}
