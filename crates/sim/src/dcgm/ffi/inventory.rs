//! Which devices there are, what they are, and the states of their links.

use super::{
    abi::{DeviceAttributes, EntityLinks, LinkStatus, LinkStatusV3, LinkStatusV4, LinkStatusV5, Versioned},
    boundary::{AnyVersion, Pointer, put_all, require},
};
use crate::{
    calls::exports,
    dcgm::{Handle, Request, View},
    misbehave::{self, put_text},
    node::pci::Function,
    state::{
        LinkState,
        dcgm::{Entity, Failure, Outcome, Version},
        nvidia::Device,
    },
};

const FLAG_ONLY_USABLE: u32 = 1;
const STATUS_UNKNOWN: i32 = 0;
const STATUS_OK: i32 = 1;
const STATUS_LOST: i32 = 4;
const STRING_BLANK: &str = "<<<NULL>>>";

exports!(
    fn dcgmGetEntityGroupEntities(
        handle: Handle,
        entity_group: i32,
        ids: *mut u32,
        count: *mut i32,
        flags: u32,
    ) -> Outcome {
        require(ids)?;
        require(count)?;
        let entities = Request::send(NAME, handle)?.read(|view| {
            let mut entities = view.entities(entity_group)?;
            entities.retain(|entity| flags & FLAG_ONLY_USABLE == 0 || view.is_usable(*entity));
            Ok(entities)
        })?;
        let found = i32::try_from(entities.len()).map_err(|_| Failure::MaxLimit)?;
        let reported = misbehave::count(found.cast_unsigned()).cast_signed();
        // SAFETY: it was checked above, and the caller passes the capacity of `ids` in it.
        if unsafe { count.replace(reported) } < found {
            return Err(Failure::InsufficientSize);
        }
        for (index, entity) in entities.iter().enumerate() {
            // SAFETY: the index is below that capacity.
            unsafe { ids.add(index).write(entity.id) };
        }
        Ok(())
    }

    fn dcgmGetGpuStatus(handle: Handle, gpu: u32, status: Pointer<i32>) -> Outcome {
        status.check()?;
        let found = Request::send(NAME, handle)?.read(|view| {
            Ok(match view.device(Entity::gpu(gpu)) {
                None => STATUS_UNKNOWN,
                Some(device) if device.answers(view.now) => STATUS_OK,
                Some(_) => STATUS_LOST,
            })
        })?;
        status.put(found)
    }

    fn dcgmGetDeviceAttributes(handle: Handle, gpu: u32, out: AnyVersion) -> Outcome {
        let out = out.versioned::<DeviceAttributes>()?;
        Request::send(NAME, handle)?.read(|view| {
            // The call succeeds for an unknown or lost GPU too. Only the strings show the difference.
            let Some(device) = view.device(Entity::gpu(gpu)) else { return Ok(()) };
            if !device.answers(view.now) {
                for text in [&mut out.name, &mut out.pci_bus_id, &mut out.uuid] {
                    put_text(text, STRING_BLANK);
                }
                return Ok(());
            }
            let identity = &device.identity;
            let function = Function::of(identity.kind);
            put_text(&mut out.brand, "NVIDIA");
            put_text(&mut out.name, &identity.product);
            put_text(&mut out.pci_bus_id, &identity.pci.in_nvml_form());
            put_text(&mut out.serial, &identity.serial);
            put_text(&mut out.uuid, &identity.uuid);
            put_text(&mut out.driver_version, &view.state.driver_version);
            out.pci_device_id = u32::from(function.device) << 16 | u32::from(function.vendor);
            out.slowdown_c = 89;
            out.shutdown_c = 92;
            out.frame_buffer_mb = 81_559;
            out.persistence_mode = 1;
            Ok(())
        })
    }

    fn dcgmGetNvLinkLinkStatus(handle: Handle, out: AnyVersion) -> Outcome {
        let word = out.word()?;
        Request::send(NAME, handle)?.read(|view| match (view.version(), word) {
            (Version::V3_3_9, _) => put_links(view, out.versioned::<LinkStatusV3>()?),
            (Version::V4_6_0, LinkStatusV5::WORD) => put_links(view, out.versioned::<LinkStatusV5>()?),
            _ => put_links(view, out.versioned::<LinkStatusV4>()?),
        })
    }
);

/// Without its NVSwitch module, DCGM withholds the GPUs' links too.
fn put_links<const G: usize, const S: usize>(view: &View, out: &mut LinkStatus<G, S>) -> Outcome {
    let gpus = view.entities(Entity::GPU)?;
    let switches = view.entities(Entity::SWITCH)?;
    out.gpu_count = put_all(&mut out.gpus, gpus.iter().map(|gpu| links_of(view, *gpu)));
    out.switch_count = put_all(&mut out.switches, switches.iter().map(|it| links_of(view, *it)));
    Ok(())
}

fn links_of<const LINKS: usize>(view: &View, entity: Entity) -> EntityLinks<LINKS> {
    let in_mig_mode = |device: &Device| device.driver.instances.is_some();
    let hides_down = entity.group == Entity::GPU && view.state.devices.iter().any(in_mig_mode);
    let links = if view.device(entity).is_some_and(in_mig_mode) { Vec::new() } else { view.links(entity) };
    let states = std::array::from_fn(|link| match links.get(link) {
        None => 0,
        Some(LinkState::Disabled) => 1,
        Some(LinkState::Down) if hides_down => 1,
        Some(LinkState::Down) => 2,
        Some(LinkState::Up) => 3,
    });
    EntityLinks { id: entity.id, states }
}
