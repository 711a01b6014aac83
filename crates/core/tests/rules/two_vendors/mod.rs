//! A node with two vendors: neither holds up the other's reset, and a reboot needs both.

mod dependencies;
mod reboots;
mod resets;
mod world;

use chipmedic_core::*;

use self::world::{VENDORS, World, device, pod};

/// Each vendor, with the other.
const PAIRS: [(&str, &str); 2] = [("gpu", "npu"), ("npu", "gpu")];

impl World {
    fn fault(&mut self, vendor: &str, name: &str) {
        self.run_for(2);
        self.log(device(vendor), name);
    }
}
