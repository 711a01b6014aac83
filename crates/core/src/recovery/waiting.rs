use crate::{Client, DeviceId, Method, Tick};

/// Why a device that is out of service is not back yet.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitingOn {
    /// The names of those that hold a device of its group.
    Holders(Vec<String>),
    Processes {
        device: DeviceId,
        pids: Vec<i32>,
    },
    Clients {
        device: DeviceId,
        clients: Vec<Client>,
    },
    /// The names of those that have been asked to leave.
    Eviction(Vec<String>),
    /// Of an eviction, as by a disruption budget.
    Refusal {
        holder: String,
        cause: String,
    },
    Brake(String),
    /// The driver does not say whether anything runs on it.
    UnknownUse {
        device: DeviceId,
        cause: String,
    },
    /// Why the reset or the reboot cannot run, or might take down more than it should.
    Objection(String),
    /// No source confirms or clears the fault.
    Data,
    /// It is not known who holds which device.
    Allocations,
    Fence,
    Store,
    /// The job's notice has not been delivered.
    Notice,
    Clearing {
        until: Tick,
    },
    /// A look at its processes, another group's reset call, or the pause after a call that failed.
    Turn,
    Reset(Method),
    Boot {
        until: Tick,
    },
    Check,
    Settling {
        until: Tick,
    },
    Reboot,
    /// The mode resets nothing.
    Mode,
    /// It is in no reset group.
    Means,
    /// Its repair failed. It returns if it comes to read clean.
    Repair,
    Person,
}

impl WaitingOn {
    /// Whether the agent means to reset the device once the wait is over.
    pub fn leads_to_reset(&self) -> bool {
        !matches!(
            self,
            WaitingOn::Objection(_)
                | WaitingOn::Reboot
                | WaitingOn::Mode
                | WaitingOn::Means
                | WaitingOn::Repair
                | WaitingOn::Person
        )
    }

    /// A word for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            WaitingOn::Holders(_) => "job",
            WaitingOn::Processes { .. } | WaitingOn::Clients { .. } => "process",
            WaitingOn::Eviction(_) | WaitingOn::Refusal { .. } => "eviction",
            WaitingOn::Brake(_) => "brake",
            WaitingOn::UnknownUse { .. } | WaitingOn::Data | WaitingOn::Allocations => "blind",
            WaitingOn::Fence => "fence",
            WaitingOn::Store => "store",
            WaitingOn::Notice => "notice",
            WaitingOn::Clearing { .. } => "clearing",
            WaitingOn::Turn | WaitingOn::Reset(_) => "reset",
            WaitingOn::Boot { .. } | WaitingOn::Check => "boot",
            WaitingOn::Settling { .. } => "settling",
            WaitingOn::Reboot => "reboot",
            WaitingOn::Objection(_)
            | WaitingOn::Mode
            | WaitingOn::Means
            | WaitingOn::Repair
            | WaitingOn::Person => "person",
        }
    }
}
