//! Finds missing devices by comparing the inventory with the driver's list and with the bus.

use std::sync::LazyLock;

use crate::{
    Binding, Check, Claim, Code, DeviceKind, Finding, Persistence, SourceName, Subject,
    inventory::{Device, Inventory, Listing, OnBus},
};

/// The check under which the `device:` codes are found.
pub fn presence_check() -> Check {
    static CHECK: LazyLock<Check> = LazyLock::new(|| Check::new("presence"));
    CHECK.clone()
}

/// The devices on which a comparison reached a verdict, and what it found.
#[derive(Default)]
pub(crate) struct Comparison {
    pub judged: Vec<Subject>,
    pub findings: Vec<Finding>,
}

impl Comparison {
    fn add(&mut self, device: &Device, problem: Option<(&str, &str)>) {
        let subject = Subject::Device(device.info.id.clone());
        if let Some((name, what)) = problem {
            let is_since_boot = device.listed_by.is_some() && !device.listed_this_boot && name != "LOST";
            let (name, what) = if is_since_boot {
                ("ABSENT", "has not come back since the node booted")
            } else {
                (name, what)
            };
            let place = device.info.pci.map(|pci| format!(" at {pci}")).unwrap_or_default();
            let identity = device
                .info
                .own_id()
                .map(|id| id.as_str())
                .filter(|id| id.parse::<u32>().is_err())
                .unwrap_or("The device");
            self.findings.push(Finding {
                subject: subject.clone(),
                check: presence_check(),
                claim: Claim::new(Code::new("device", name), format!("{identity}{place} {what}")),
                persistence: Persistence::Condition,
            });
        }
        self.judged.push(subject);
    }
}

pub(crate) fn against_bus(inventory: &Inventory) -> Comparison {
    let mut comparison = Comparison::default();
    for device in inventory.devices() {
        // A device that the driver still reads has not left, whatever our view of the bus says.
        let readable = device.is_read() && device.info.kind == DeviceKind::Accelerator;
        let left = device.has_left_bus() && !readable;
        comparison.add(device, left.then_some(("OFF_BUS", "has left the PCI bus")));
    }
    comparison
}

/// Compares with the list that `source` has just given.
pub(crate) fn against_list(inventory: &Inventory, source: &SourceName) -> Comparison {
    let lists = |device: &Device| device.is_listed_by(source);
    let mut comparison = Comparison::default();
    for device in inventory.devices() {
        let expected =
            device.info.kind == DeviceKind::Accelerator && device.on_bus != OnBus::Yes(Binding::Foreign);
        if device.is_read() {
            // What one source still reads is there, whatever another says.
            comparison.add(device, None);
        } else if lists(device) {
            match device.listing_by(source) {
                Listing::Lost if device.on_bus != OnBus::Yes(Binding::Foreign) => {
                    comparison.add(device, Some(("LOST", "is lost to the driver")));
                }
                // The comparison with the bus reports this one, as OFF_BUS.
                Listing::Absent if device.has_left_bus() => {}
                Listing::Absent if expected => {
                    comparison.add(device, Some(("MISSING", "is no longer listed by the driver")));
                }
                Listing::Readable { .. } | Listing::Absent | Listing::Lost => comparison.add(device, None),
                Listing::Unreadable | Listing::Unknown => {}
            }
        } else if device.listed_by.is_none() {
            let siblings = || {
                inventory.devices().iter().filter(|other| lists(other) && other.info.kind == device.info.kind)
            };
            // A listed device without an address could be this very one.
            if siblings().any(|other| other.info.vendor == device.info.vendor)
                && siblings().all(|other| other.info.pci.is_some())
            {
                let unlisted = expected && !device.excused && device.on_bus == OnBus::Yes(Binding::Ours);
                comparison.add(
                    device,
                    unlisted.then_some(("UNLISTED", "is on the bus, but the driver does not list it")),
                );
            }
        }
    }
    comparison
}
