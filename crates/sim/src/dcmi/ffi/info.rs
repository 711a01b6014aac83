//! `get_device_info`, the one function behind the super pod and vNPU queries.

use bytemuck::Zeroable;

use super::{
    abi::{FreeResource, Resources, SuperPodInfo, TotalResource, VnpuQuery},
    boundary::{Out, driver_calls},
};
use crate::{
    dcmi::{Address, Failure, Outcome, View},
    misbehave::{self, padded},
    state::ascend::{Chip, Model},
};

/// Each query is a pair of a main command and a subcommand.
const SUPER_POD: (u32, u32) = (12, 1);
const ONE_VNPU: (u32, u32) = (52, 0);
const TOTAL_RESOURCE: (u32, u32) = (52, 1);
const FREE_RESOURCE: (u32, u32) = (52, 2);
const ONE_VNPU_WITH_USAGE: (u32, u32) = (52, 5);

driver_calls! {
    chip {
        dcmi_get_device_info | dcmiv2_get_device_info
            => device_info(main: u32, sub: u32, buffer: Out<u8>, size: Out<u32>);
    }
}

fn device_info(
    view: &View,
    address: Address,
    main: u32,
    sub: u32,
    buffer: Out<u8>,
    size: Out<u32>,
) -> Outcome {
    let (model, chip, size) = (view.model(), view.chip(address)?, size.get()?);
    match (main, sub) {
        _ if matches!(model, Model::Mini310 | Model::B310) => Err(Failure::Unsupported),
        SUPER_POD => buffer.as_struct(size)?.put(super_pod(view, chip)?),
        TOTAL_RESOURCE => buffer.as_struct(size)?.put(total(model, chip)),
        FREE_RESOURCE => {
            let resources = share(model, model.product().ai_cores - chip.cores_in_vnpus());
            buffer.as_struct(size)?.put(FreeResource { resources, ..FreeResource::zeroed() })
        }
        ONE_VNPU | ONE_VNPU_WITH_USAGE => {
            let query = buffer.as_struct::<VnpuQuery>(size)?;
            query.put(vnpu(model, chip, query.get()?.id)?)
        }
        _ => Err(Failure::Unsupported),
    }
}

fn super_pod(view: &View, chip: &Chip) -> Outcome<SuperPodInfo> {
    let pod = view.server.super_pod().ok_or(Failure::Unsupported)?;
    Ok(SuperPodInfo {
        super_device_id: pod.server << 22 | u32::from(chip.physical),
        size: pod.size,
        id: pod.id,
        server: pod.server,
        rack: pod.rack,
        kind: pod.kind,
        reserved: [0; 6],
    })
}

fn total(model: Model, chip: &Chip) -> TotalResource {
    let mut total = TotalResource { resources: share(model, model.product().ai_cores), ..Zeroable::zeroed() };
    for (slot, vnpu) in total.vnpu_ids.iter_mut().zip(&chip.vnpus) {
        *slot = vnpu.id;
        total.vnpu_count += 1;
        total.group_count += 1;
        total.group_bitmap |= 1 << vnpu.group;
    }
    total.vnpu_count = misbehave::count(total.vnpu_count);
    total
}

fn vnpu(model: Model, chip: &Chip, id: u32) -> Outcome<VnpuQuery> {
    let vnpu = chip.vnpus.iter().find(|vnpu| vnpu.id == id).ok_or(Failure::NoSuchDevice)?;
    let mut resources = share(model, vnpu.cores);
    resources.base.group = vnpu.group;
    let (template, group) = (padded(&vnpu.template), vnpu.group);
    let (is_in_container, function) = (vnpu.is_in_container.into(), group + 1);
    Ok(VnpuQuery { id, template, is_in_container, function, group, resources, ..VnpuQuery::zeroed() })
}

/// The resources of `cores` of a chip's cores, with memory in proportion.
fn share(model: Model, cores: u8) -> Resources {
    let product = model.product();
    let mut resources = Resources::zeroed();
    resources.computing.ai_cores = cores.into();
    resources.computing.memory_mb = product.memory_mb * u64::from(cores) / u64::from(product.ai_cores);
    resources
}
