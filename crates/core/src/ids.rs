//! One type for each kind of name, so that none is passed for another.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

macro_rules! text_ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

text_ids! {
    /// A device's lasting identity: its UUID, else its PCI address.
    DeviceId,
    Vendor,
    /// Something that tells us about devices: a vendor library, the kernel log, the PCI bus.
    SourceName,
    /// Something that gives devices to workloads, or keeps work off them: a device plugin, a taint, hooks.
    AllocatorName,
    /// A family of findings that a source judges together, such as `mem`.
    Check,
    /// A form of a code that has a grade of its own, such as `fatal`.
    Variant,
    /// Shared by the codes that describe one and the same failure.
    Failure,
    /// The name of a number that a source reads from a device.
    Measure,
    BootId,
    /// Something that holds devices, such as a pod. An id is never reused.
    HolderId,
    /// The job that notices are addressed to. Its holders share the name, here and on other nodes.
    JobName,
}

/// The driver's number for a device. Only a label: it shifts when a device goes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeviceIndex(pub u32);

impl fmt::Display for DeviceIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A part of a device, such as a MIG GPU instance, by the driver's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Slice(pub u32);

/// An event's place in the stored history. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EventId(pub i64);

macro_rules! serial_numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub(crate) fn increment(&mut self) -> Self {
                self.0 = self.0.saturating_add(1);
                *self
            }
        }
    )*};
}

serial_numbers! {
    /// One episode of a fault, from its raising to its end.
    FaultId,
    /// One job's ladder, or one group's reset.
    RecoveryId,
    NoticeId,
    /// One incident on this node. The first is 1.
    IncidentId,
    /// One test, with a result for each of its devices.
    TestId,
    /// One task for a source. Unique within one run of the agent.
    TaskId,
    /// One request to the brake. Unique within one run of the agent.
    BrakeRequestId,
}

impl fmt::Display for IncidentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A device's place among all of its job's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rank(pub i64);
