//! How long Allocate takes for one chip, beside the emptiest call on the same connection.

use crate::{
    kubelet::Kubelet,
    support::Node,
    times::{Times, time},
};

const ALLOCATIONS: usize = 2000;

pub fn main() {
    let node = Node::new("--node a3");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    let [mut allocated, mut floor] = <[Times; 2]>::default();
    for id in plugin.latest().ids().iter().cycle().take(ALLOCATIONS) {
        allocated.0.push(time(|| plugin.allocate(&[id]).unwrap()));
        floor.0.push(time(|| plugin.options()));
    }
    allocated.print("Allocate, without Volcano or the runtime");
    floor.print("GetDevicePluginOptions");
    allocated.print_ratio("Allocate / GetDevicePluginOptions, medians", &floor);
}
