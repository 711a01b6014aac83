//! Groups of entities and groups of fields.

use std::ffi::{c_char, c_void};

use super::{
    abi::GroupInfo,
    boundary::{items, put_all, require, status_of, string, versioned},
};
use crate::{
    dcgm::{
        library::{Handle, Request},
        view::View,
    },
    misbehave::put_text,
    state::{
        dcgm::{Engine, Entity, Failure, FieldGroup, FieldGroupId, Group, GroupId, Outcome, Version},
        nvidia::fields::FieldId,
    },
};

const TYPE_ALL_GPUS: i32 = 0;
const TYPE_EMPTY: i32 = 1;
const TYPE_ALL_SWITCHES: i32 = 2;

const MAX_FIELDS_IN_A_GROUP: u32 = 128;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmGroupCreate(
    handle: Handle,
    group_type: i32,
    name: *const c_char,
    id: *mut GroupId,
) -> i32 {
    status_of(|| {
        require(id)?;
        // SAFETY: the caller passes a string.
        let name = unsafe { string(name) }?;
        let plan = |view: &View| {
            let mut entities = match group_type {
                TYPE_ALL_GPUS => view.entities(Entity::GPU)?,
                TYPE_EMPTY => Vec::new(),
                TYPE_ALL_SWITCHES => view.entities(Entity::SWITCH)?,
                _ => return Err(Failure::NotSupported),
            };
            entities.retain(|entity| view.is_usable(*entity));
            Ok(Group { owner: view.connection, name, entities })
        };
        let created = Request::send("dcgmGroupCreate", handle)?.write(plan, Engine::create_group)?;
        // SAFETY: it was checked above, and the caller passes room for an id.
        unsafe { id.write(created) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmGroupAddEntity(handle: Handle, group: GroupId, kind: i32, id: u32) -> i32 {
    let entity = Entity { group: kind, id };
    let plan = |view: &View| match view.device(entity) {
        None => Err(Failure::BadParameter),
        Some(device) if !device.answers(view.now) => Err(Failure::GpuIsLost),
        Some(_) => Ok(view.version()),
    };
    status_of(|| {
        Request::send("dcgmGroupAddEntity", handle)?
            .write(plan, |engine, version| engine.add_to_group(group, entity, version))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmGroupDestroy(handle: Handle, group: GroupId) -> i32 {
    status_of(|| Request::send("dcgmGroupDestroy", handle)?.write(|_| Ok(group), Engine::destroy_group))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmGroupGetInfo(handle: Handle, group: GroupId, out: *mut c_void) -> i32 {
    status_of(|| {
        Request::send("dcgmGroupGetInfo", handle)?.read(|view| {
            // SAFETY: the caller passes a versioned struct.
            unsafe {
                match view.version() {
                    Version::V3_3_9 => put_group::<64>(view, group, versioned(out)?),
                    _ => put_group::<1024>(view, group, versioned(out)?),
                }
            }
        })
    })
}

fn put_group<const N: usize>(view: &View, group: GroupId, out: &mut GroupInfo<N>) -> Outcome {
    out.count = put_all(&mut out.entities, view.members(group)?);
    put_text(&mut out.name, view.engine.group(group).map_or("", |group| &group.name));
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dcgmFieldGroupCreate(
    handle: Handle,
    count: i32,
    fields: *const FieldId,
    name: *const c_char,
    id: *mut FieldGroupId,
) -> i32 {
    status_of(|| {
        require(id)?;
        let count = u32::try_from(count).ok().filter(|count| *count <= MAX_FIELDS_IN_A_GROUP);
        let count = count.ok_or(Failure::BadParameter)?;
        // SAFETY: the caller passes `count` field ids and a string.
        let (fields, name) = unsafe { (items(fields, count)?.to_vec(), string(name)?) };
        let plan = |view: &View| {
            if !fields.iter().all(|field| view.version().knows_field(*field)) {
                return Err(Failure::BadParameter);
            }
            Ok(FieldGroup { owner: view.connection, name, fields })
        };
        let created =
            Request::send("dcgmFieldGroupCreate", handle)?.write(plan, Engine::create_field_group)?;
        // SAFETY: it was checked above, and the caller passes room for an id.
        unsafe { id.write(created) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn dcgmFieldGroupDestroy(handle: Handle, group: FieldGroupId) -> i32 {
    status_of(|| {
        Request::send("dcgmFieldGroupDestroy", handle)?.write(|_| Ok(group), Engine::destroy_field_group)
    })
}
