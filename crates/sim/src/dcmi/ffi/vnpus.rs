//! Creating and destroying vNPUs. The second generation has neither.

use bytemuck::Zeroable;

use super::abi::{VnpuCreated, VnpuWanted};
use super::boundary::{Out, exports};
use crate::ascend::operations::change;
use crate::calls::BLOCKED_POLL;
use crate::dcmi::status::{Failure, Outcome};
use crate::dcmi::view::{Address, View};
use crate::node::hardware_log::{self, Event};
use crate::state::ascend::{Chip, Conduct, VnpuMishaps};

const DRIVER_CHOOSES: u32 = u32::MAX;

exports! {
    node {}
    chip {
        dcmi_create_vdevice => create(wanted: Out<VnpuWanted>, created: Out<VnpuCreated>);
        dcmi_set_destroy_vdevice => destroy(id: u32);
    }
}

fn create(view: &View, address: Address, wanted: Out<VnpuWanted>, created: Out<VnpuCreated>) -> Outcome {
    let work = |chip: &str| {
        let wanted = wanted.get()?;
        created.put(VnpuCreated::zeroed())?;
        if (wanted.id, wanted.group) != (DRIVER_CHOOSES, DRIVER_CHOOSES) {
            return Err(Failure::Unsupported);
        }
        let template = String::from_utf8_lossy(&wanted.template);
        let made = change(view.node, |node| node.create_vnpu(chip, template.trim_end_matches('\0')))?;
        let vnpu = made.ok_or(Failure::BadArgument)?;
        created.put(VnpuCreated { id: vnpu.id, group: vnpu.group, ..VnpuCreated::zeroed() })
    };
    attempt(view, address, "create", |mishaps| mishaps.create, work)
}

fn destroy(view: &View, address: Address, id: u32) -> Outcome {
    let work = |chip: &str| {
        change(view.node, |node| node.destroy_vnpu(chip, id))?.map(drop).ok_or(Failure::NoSuchDevice)
    };
    attempt(view, address, "destroy", |mishaps| mishaps.destroy, work)
}

fn attempt(
    view: &View,
    address: Address,
    call: &'static str,
    conduct_of: fn(VnpuMishaps) -> Conduct,
    work: impl FnOnce(&str) -> Outcome,
) -> Outcome {
    let outcome = view.chip(address).and_then(|chip| match conduct_of(view.server.vnpu_mishaps) {
        Conduct::Ok => work(&chip.name()),
        Conduct::Fail => Err(Failure::Internal),
        Conduct::FailAfter => work(&chip.name()).and(Err(Failure::Internal)),
        Conduct::HangAfter => {
            work(&chip.name())?;
            let hangs = |mishaps| conduct_of(mishaps) == Conduct::HangAfter;
            while view.node.state()?.ascend.as_ref().is_some_and(|server| hangs(server.vnpu_mishaps)) {
                std::thread::sleep(BLOCKED_POLL);
            }
            Ok(())
        }
    });
    if let Err(failure) = outcome {
        let device = view.fitted_chip(address).ok().map(Chip::name);
        hardware_log::record(view.node, Event::VnpuRefused { device, call, status: failure as i32 })?;
    }
    outcome
}
