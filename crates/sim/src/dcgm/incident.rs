//! Incidents, and DCGM's wording of them: a finding, a space, and a piece of advice.

use crate::{
    nvidia::{codes, codes::*},
    state::dcgm::Entity,
};

/// The bits of a watch mask.
pub mod system {
    pub const PCIE: u32 = 0x1;
    pub const NVLINK: u32 = 0x2;
    pub const MEMORY: u32 = 0x10;
    pub const INFOROM: u32 = 0x40;
    pub const THERMAL: u32 = 0x80;
    pub const POWER: u32 = 0x100;
    pub const DRIVER: u32 = 0x200;
    pub const SWITCH_NON_FATAL: u32 = 0x400;
    pub const SWITCH_FATAL: u32 = 0x800;
    pub const ALL: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Warn = 10,
    Fail = 20,
}

#[derive(Clone, Debug)]
pub struct Incident {
    pub entity: Entity,
    pub system: u32,
    pub health: Health,
    pub code: u32,
    pub finding: String,
}

impl Incident {
    /// An incident that was raised by its number, with no reading behind it.
    pub fn raw(entity: Entity, code: u32) -> Self {
        let (system, health) = match code {
            IMEX_UNHEALTHY => (system::NVLINK, Health::Fail),
            _ if entity.group == Entity::SWITCH => (system::SWITCH_FATAL, Health::Fail),
            UNCONTAINED_ERROR | XID_ERROR | FALLEN_OFF_BUS => (system::ALL, Health::Fail),
            CONTAINED_ERROR => (system::ALL, Health::Warn),
            GPU_RECOVERY_DRAIN_P2P => (system::DRIVER, Health::Warn),
            _ => (system_by_name(codes::name(code).unwrap_or_default()), Health::Fail),
        };
        Self { entity, system, health, code, finding: plain_finding(code, entity.id) }
    }

    pub fn message(&self) -> String {
        format!("{} {}", self.finding, advice(self.code))
    }
}

fn system_by_name(name: &str) -> u32 {
    let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    if has(&["NVLINK", "FABRIC"]) {
        system::NVLINK
    } else if has(&["PCIE"]) {
        system::PCIE
    } else if has(&["MEMORY", "PAGES", "REMAP", "SBE", "DBE", "SRAM"]) {
        system::MEMORY
    } else if has(&["THERMAL", "TEMP"]) {
        system::THERMAL
    } else {
        system::DRIVER
    }
}

/// The finding for a code, given nothing but the entity's id.
pub fn plain_finding(code: u32, id: u32) -> String {
    match code {
        PENDING_PAGE_RETIREMENTS => format!("A pending retired page has been detected in GPU {id}."),
        CORRUPT_INFOROM => format!("A corrupt InfoROM has been detected in GPU {id}."),
        CLOCK_THROTTLE_THERMAL => format!("Detected clocks event due to thermal violation in GPU {id}."),
        POWER_UNREADABLE => format!("Cannot reliably read the power usage for GPU {id}."),
        CLOCK_THROTTLE_POWER => format!("Detected clocks event due to power violation in GPU {id}."),
        NVSWITCH_FATAL_ERROR => format!("Detected fatal errors on NvSwitch {id} link 0"),
        NVSWITCH_NON_FATAL_ERROR => format!("Detected nonfatal errors on NvSwitch {id} link 0"),
        ROW_REMAP_FAILURE => format!("GPU {id} had uncorrectable memory errors and row remapping failed."),
        UNCONTAINED_ERROR => "GPU had an uncontained error (XID 95)".to_owned(),
        CONTAINED_ERROR => "GPU had a contained error.".to_owned(),
        FALLEN_OFF_BUS => format!("GPU {id} has fallen off the bus"),
        IMEX_UNHEALTHY => "IMEX domain status is DOWN (unhealthy)".to_owned(),
        GPU_RECOVERY_RESET => {
            format!("GPU {id} requires a reset to recover from a fault. Recovery action: 1 (GPU_RESET).")
        }
        GPU_RECOVERY_REBOOT => format!(
            "GPU {id} fault may have left the OS in an inconsistent state. \
             Recovery action: 2 (NODE_REBOOT)."
        ),
        GPU_RECOVERY_DRAIN_P2P => {
            format!("GPU {id} requires peer-to-peer traffic to be quiesced. Recovery action: 3 (DRAIN_P2P).")
        }
        GPU_RECOVERY_DRAIN_RESET => format!(
            "GPU {id} operating at reduced capacity due to a fault. \
             Recovery action: 4 (DRAIN_AND_RESET)."
        ),
        _ => format!("Simulated error {code} on device {id}."),
    }
}

fn advice(code: u32) -> &'static str {
    match code {
        PCI_REPLAY_RATE => {
            "Reconnect PCIe card. Run system side PCIE diagnostic utilities to verify hops off the \
             GPU board. If issue is on the board, run the field diagnostic."
        }
        VOLATILE_DBE_DETECTED | UNCONTAINED_ERROR => "Drain the GPU and reset it or reboot the node.",
        PENDING_PAGE_RETIREMENTS => "Monitor - this GPU can still perform workload",
        CORRUPT_INFOROM => "Flash the InfoROM to clear this corruption.",
        CLOCK_THROTTLE_THERMAL | THERMAL_VIOLATIONS => {
            "Verify that the cooling on this machine is functional, including external, thermal \
             material interface, fans, and any other components."
        }
        POWER_UNREADABLE | NVLINK_DOWN => {
            "Check DCGM and system logs for errors. Reset GPU. Restart DCGM. Rerun diagnostics."
        }
        CLOCK_THROTTLE_POWER => "Monitor the power conditions. This GPU can still perform workload.",
        NVLINK_ERROR_THRESHOLD => "Monitor the NVLink. It can still perform workload.",
        NVSWITCH_NON_FATAL_ERROR => "Monitor the NVSwitch. It can still perform workload.",
        XID_ERROR => "Please consult the documentation for details of this XID.",
        FALLEN_OFF_BUS => {
            "Please re-seat the GPU, check for thermal and power issues, and verify that there is \
             no outstanding bug against your driver or BIOS versions. If the issue persists, \
             please run a field diagnostic on the GPU."
        }
        IMEX_UNHEALTHY => {
            "Check IMEX installation, configuration, domain and daemon status, and network \
             connectivity."
        }
        GPU_RECOVERY_RESET => "Terminate all GPU processes and reset the GPU.",
        GPU_RECOVERY_REBOOT => "Reboot the operating system to restore a consistent state.",
        GPU_RECOVERY_DRAIN_P2P => {
            "Terminate GPU processes conducting peer-to-peer traffic and disable UVM persistence \
             mode. Check GPU health status again after draining."
        }
        GPU_RECOVERY_DRAIN_RESET => {
            "Do not schedule new work on this GPU. Reset the GPU after existing work has drained."
        }
        CONTAINED_ERROR => {
            "Restart the application that encountered the error. Other applications on the GPU can \
             continue running. GPU reset can be deferred until a convenient time."
        }
        _ => "Run a field diagnostic on the GPU.",
    }
}
