//! An A5 chip's URMA devices, and their addresses on the unified bus.

use super::{
    abi::EidInfo,
    boundary::{Out, driver_calls},
};
use crate::{
    ascend::fabric::Eid,
    dcmi::{Address, Failure, Outcome, View},
};

driver_calls! {
    node {
        dcmiv2_get_urma_device_cnt(logic: i32, count: Out<i32>) => device_count;
        dcmiv2_get_eid_list_by_urma_dev_index(logic: i32, index: u32, list: Out<EidInfo>, count: Out<i32>) => eids;
    }
}

fn device_count(view: &View, logic: i32, count: Out<i32>) -> Outcome {
    count.put_count(devices(view, logic)?.len())
}

/// `count` comes in as the list's capacity.
fn eids(view: &View, logic: i32, index: u32, list: Out<EidInfo>, count: Out<i32>) -> Outcome {
    let eids = devices(view, logic)?.into_iter().nth(index as usize).ok_or(Failure::BadArgument)?;
    let info = |(index, eid)| EidInfo { eid: bytemuck::cast::<Eid, _>(eid), index, padding: 0 };
    let infos: Vec<_> = (0..).zip(eids).map(info).collect();
    list.put_all(&infos, count.get()?)?;
    count.put_count(infos.len())
}

fn devices(view: &View, logic: i32) -> Outcome<Vec<Vec<Eid>>> {
    Ok(view.server.form.unwrap_or_default().urma_devices(view.chip(Address::Logic(logic.into()))?))
}
