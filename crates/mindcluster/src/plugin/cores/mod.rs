//! Dynamic vNPUs. The kubelet is offered AI cores, which stand only for a count. Volcano writes on each pod
//! which chips it gets, or which vNPU is to be made for it.
//!
//! The rules are here, free of I/O. `allocator` acts on them. It uses no other folder.

mod claims;
mod evidence;
mod inventory;
mod offer;
mod request;

use chipmedic_ascend::vnpu::{Job, Report};
use tokio::sync::{mpsc, oneshot};

pub use claims::{Backing, Claims};
pub use evidence::UsageEvidence;
pub use inventory::VnpuInventory;
pub use offer::{per_chip, resource, why_unsupported};
pub use request::CoreRequest;

/// Each job is answered, at the latest by its deadline.
pub type VnpuDriver = mpsc::Sender<(Job, oneshot::Sender<Report>)>;

/// What this mode needs of the agent.
pub struct VnpuLink {
    pub driver: VnpuDriver,
    /// The claims as the last run stored them.
    pub claims: Claims,
    /// Stores claims, and answers when that is done.
    pub store: mpsc::Sender<(Claims, oneshot::Sender<()>)>,
}
