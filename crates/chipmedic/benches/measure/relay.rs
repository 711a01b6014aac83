//! What the relay adds to Allocate, and how soon an Xid in the kernel log reaches the kubelet through it.

use std::{fs::File, io::Write, time::Instant};

use chipmedic_kubernetes::fake::PluginClient;

use crate::{
    kubelet::Kubelet,
    support::{
        Node,
        nvidia_plugin::{self, RELAY},
    },
    times::{Times, time},
};

const ALLOCATIONS: usize = 2000;
const FAULTS: u32 = 1000;
const REPLICAS: usize = 4;

pub fn main() {
    let node = Node::new("--node h100");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(RELAY);
    agent.wait_until_seeing();
    let _plugin = nvidia_plugin::start(&node, &Kubelet::folder(&node), REPLICAS);
    let gpus = kubelet.resource("nvidia.com/gpu", 1);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut ways = ["chipmedic-gpu.sock", "nvidia-gpu.sock"].map(|socket| {
        let client = runtime.block_on(PluginClient::connect(&Kubelet::folder(&node).join(socket)));
        (client.unwrap(), Times::default())
    });
    for id in gpus.latest().ids().iter().cycle().take(ALLOCATIONS) {
        for (client, times) in &mut ways {
            times.0.push(time(|| runtime.block_on(client.allocate(&[id])).unwrap()));
        }
    }
    let [(_, relayed), (_, direct)] = ways;
    relayed.print("Allocate through the relay");
    direct.print("Allocate, straight to the plugin");
    relayed.print_ratio("relayed / straight, medians", &direct);

    let mut log = File::options().append(true).open(node.dir().join("kmsg")).unwrap();
    let mut scratch = File::create(node.state_dir().join("scratch")).unwrap();
    let [mut withdrawn, mut floor] = <[Times; 2]>::default();
    for sequence in 1000..1000 + FAULTS {
        let micros = node.uptime().as_micros();
        let record = format!("4,{sequence},{micros},-;NVRM: Xid (PCI:0000:18:00): 119, Timeout\n");
        let start = Instant::now();
        log.write_all(record.as_bytes()).unwrap();
        withdrawn.0.push(gpus.wait_for_list(|list| list.unhealthy().len() == REPLICAS).at - start);
        agent.ask(&["release", "gpu0"]);
        gpus.wait_for_list(|list| list.unhealthy().is_empty());
        floor.0.push(time(|| scratch.write_all(&[0; 4096]).and_then(|()| scratch.sync_data()).unwrap()));
    }
    withdrawn.print("kernel line to the kubelet's list");
    floor.print("one synced write, same folder");
    withdrawn.print_ratio("kernel line / synced write, medians", &floor);
}
