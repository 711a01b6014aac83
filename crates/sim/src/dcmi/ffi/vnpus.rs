//! Creating and destroying vNPUs. The `dcmiv2` interface has neither function.

use bytemuck::Zeroable;

use super::{
    abi::{VnpuCreated, VnpuRequest},
    boundary::{Out, driver_calls},
};
use crate::{
    ascend::operations::change,
    calls::BLOCKED_POLL,
    dcmi::{Address, Failure, Outcome, View},
    node::{Event, hardware_log},
    state::ascend::{Chip, VnpuCallMode, VnpuFailures},
};

const DRIVER_CHOOSES: u32 = u32::MAX;

driver_calls! {
    chip {
        dcmi_create_vdevice => create(request: Out<VnpuRequest>, created: Out<VnpuCreated>);
        dcmi_set_destroy_vdevice => destroy(id: u32);
    }
}

fn create(view: &View, address: Address, request: Out<VnpuRequest>, created: Out<VnpuCreated>) -> Outcome {
    let work = |chip: &str| {
        let request = request.get()?;
        created.put(VnpuCreated::zeroed())?;
        if (request.id, request.group) != (DRIVER_CHOOSES, DRIVER_CHOOSES) {
            return Err(Failure::Unsupported);
        }
        let template = String::from_utf8_lossy(&request.template);
        let made = change(view.node, |node| node.create_vnpu(chip, template.trim_end_matches('\0')))?;
        let vnpu = made.ok_or(Failure::BadArgument)?;
        created.put(VnpuCreated { id: vnpu.id, group: vnpu.group, ..VnpuCreated::zeroed() })
    };
    attempt(view, address, "create", |failures| failures.create, work)
}

fn destroy(view: &View, address: Address, id: u32) -> Outcome {
    let work = |chip: &str| {
        change(view.node, |node| node.destroy_vnpu(chip, id))?.map(drop).ok_or(Failure::NoSuchDevice)
    };
    attempt(view, address, "destroy", |failures| failures.destroy, work)
}

fn attempt(
    view: &View,
    address: Address,
    call: &'static str,
    mode_of: fn(VnpuFailures) -> VnpuCallMode,
    work: impl FnOnce(&str) -> Outcome,
) -> Outcome {
    let outcome = view.chip(address).and_then(|chip| match mode_of(view.server.vnpu_failures) {
        VnpuCallMode::Ok => work(&chip.name()),
        VnpuCallMode::Fail => Err(Failure::Internal),
        VnpuCallMode::FailAfter => work(&chip.name()).and(Err(Failure::Internal)),
        VnpuCallMode::HangAfter => {
            work(&chip.name())?;
            let hangs = |failures| mode_of(failures) == VnpuCallMode::HangAfter;
            while view.node.state()?.ascend.as_ref().is_some_and(|server| hangs(server.vnpu_failures)) {
                std::thread::sleep(BLOCKED_POLL);
            }
            Ok(())
        }
    });
    if let Err(failure) = outcome {
        let device = view.installed_chip(address).ok().map(Chip::name);
        hardware_log::record(view.node, Event::VnpuRefused { device, call, status: failure as i32 })?;
    }
    outcome
}
