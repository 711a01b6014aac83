//! An A5 chip's URMA devices, and their addresses on the unified bus.

use std::ffi::c_void;

use super::abi::EidInfo;
use super::boundary::{Out, call};
use crate::ascend::fabric::Eid;
use crate::dcmi::status::{Failure, Outcome};
use crate::dcmi::view::{Address, View};

pub fn address_of(name: &str) -> Option<*const c_void> {
    match name {
        "dcmiv2_get_urma_device_cnt" => Some(dcmiv2_get_urma_device_cnt as *const _),
        "dcmiv2_get_eid_list_by_urma_dev_index" => Some(dcmiv2_get_eid_list_by_urma_dev_index as *const _),
        _ => None,
    }
}

#[unsafe(no_mangle)]
extern "C" fn dcmiv2_get_urma_device_cnt(logic: i32, count: Out<i32>) -> i32 {
    call("dcmiv2_get_urma_device_cnt", |view| count.put_count(devices(view, logic)?.len()))
}

/// `count` comes in as the list's capacity.
#[unsafe(no_mangle)]
extern "C" fn dcmiv2_get_eid_list_by_urma_dev_index(
    logic: i32,
    index: u32,
    list: Out<EidInfo>,
    count: Out<i32>,
) -> i32 {
    call("dcmiv2_get_eid_list_by_urma_dev_index", |view| {
        let eids = devices(view, logic)?.into_iter().nth(index as usize).ok_or(Failure::BadArgument)?;
        let infos =
            (0..).zip(eids).map(|(index, eid)| EidInfo { eid: bytemuck::cast(eid), index, padding: 0 });
        let infos: Vec<_> = infos.collect();
        list.put_all(&infos, count.get()?)?;
        count.put_count(infos.len())
    })
}

fn devices(view: &View, logic: i32) -> Outcome<Vec<Vec<Eid>>> {
    Ok(view.server.form.unwrap_or_default().urma_devices(view.chip(Address::Logic(logic.into()))?))
}
