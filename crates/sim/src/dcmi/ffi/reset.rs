//! Resetting a chip, and watching it boot. A chip need not answer to be reset.

use super::boundary::{Out, driver_calls};
use crate::{
    ascend::{operations::change, ring_reset::Refusal},
    dcmi::{Address, Failure, Outcome, View},
    node::{Event, hardware_log},
    state::{
        Channel,
        ascend::{Chip, Phase},
    },
};

driver_calls! {
    chip {
        dcmi_set_device_reset | dcmiv2_reset_device => reset(channel: u32);
        dcmi_get_device_outband_channel_state | dcmiv2_get_device_outband_channel_state
            => channel_state(out: Out<i32>);
        dcmi_pre_reset_soc | dcmiv2_pre_reset_device => prepare();
        dcmi_rescan_soc | dcmiv2_rescan_device => rescan();
        dcmi_get_device_boot_status | dcmiv2_get_device_boot_status => boot_status(out: Out<u32>);
    }
}

fn reset(view: &View, address: Address, channel: u32) -> Outcome {
    let channel = match channel {
        0 => Some(Channel::OutOfBand),
        1 => Some(Channel::InBand),
        _ => None,
    };
    let outcome = channel.ok_or(Failure::BadArgument).and_then(|channel| try_reset(view, address, channel));
    if let Err(failure) = outcome {
        let device = view.installed_chip(address).ok().map(Chip::name);
        hardware_log::record(view.node, Event::ResetRefused { device, channel, status: failure as i32 })?;
    }
    outcome
}

fn try_reset(view: &View, address: Address, channel: Channel) -> Outcome {
    let name = view.listed_chip(address)?.name();
    change(view.node, |node| node.reset_ring(&name, channel))?.map_err(|refusal| match refusal {
        Refusal::UnderWay => Failure::Busy,
        Refusal::WrongRoute => Failure::Unsupported,
        Refusal::NotPrepared => Failure::Ioctl,
        Refusal::InjectedFailure => Failure::Internal,
    })
}

fn channel_state(view: &View, address: Address, out: Out<i32>) -> Outcome {
    view.listed_chip(address)?;
    out.put(view.model().has_out_of_band_channel().into())
}

fn prepare(view: &View, address: Address) -> Outcome {
    let chip = view.listed_chip(address)?;
    if matches!(chip.phase, Phase::Booting { .. }) {
        return Err(Failure::Busy);
    }
    Ok(change(view.node, |node| node.prepare_reset(&chip.name()))?)
}

fn rescan(view: &View, address: Address) -> Outcome {
    let chip = view.installed_chip(address)?;
    if !matches!(chip.phase, Phase::AwaitingRescan(_)) {
        view.listed_chip(address)?;
    }
    Ok(change(view.node, |node| node.rescan(&chip.name()))?)
}

fn boot_status(view: &View, address: Address, out: Out<u32>) -> Outcome {
    let phase = view.listed_chip(address)?.phase;
    if phase == Phase::Running {
        view.chip(address)?;
    }
    out.put(phase.boot_status(view.state.clock.now()).ok_or(Failure::Ioctl)?)
}
