//! Faults in words, for conditions and Events alike.

use chipmedic_core::{DeviceView, Fault, Level, WaitingOn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Note,
    Degrades,
    Withdraws,
}

pub fn weight(fault: &Fault) -> Weight {
    if fault.withdraws() {
        Weight::Withdraws
    } else if fault.level > Level::Note {
        Weight::Degrades
    } else {
        Weight::Note
    }
}

/// `gpu3 xid:119 (reset)`
pub fn heading(fault: &Fault) -> String {
    let subject = fault.device.as_ref().map_or("node", |device| &device.name);
    format!("{subject} {} ({})", fault.code, fault.level)
}

/// It stays the same while the fault does, which the source's own message may not.
pub fn summary(fault: &Fault) -> String {
    format!("{}: {}", heading(fault), fault.meaning)
}

/// Whether the wait's text has the time that is left, which would cause a write each second.
pub fn counts_down(on: &WaitingOn) -> bool {
    matches!(
        on,
        WaitingOn::Clearing { .. }
            | WaitingOn::Boot { .. }
            | WaitingOn::Settling { .. }
            | WaitingOn::Grace { .. }
    )
}

/// Why Allocate refuses a device that is out of service. The kubelet shows it as the pod's reason.
pub fn refusal(view: &DeviceView) -> String {
    match view.withdrawn_by.as_ref().map(|fault| (&fault.device, &fault.code)) {
        Some((Some(it), _)) => format!("{} is faulty; see `chipmedic explain {0}`", it.name),
        Some((None, code)) => format!("the node has the fault {code}; see `chipmedic status`"),
        None => format!("{} is {}; see `chipmedic explain {0}`", view.device.name, view.state),
    }
}
