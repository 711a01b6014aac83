//! Groups of entities and groups of fields.

use super::{
    abi::GroupInfo,
    boundary::{AnyVersion, CText, Pointer, items, put_all},
};
use crate::{
    calls::exports,
    dcgm::{Handle, Request, View},
    misbehave::put_text,
    state::{
        dcgm::{Engine, Entity, Failure, FieldGroup, FieldGroupId, Group, GroupId, Outcome, Version},
        nvidia::FieldId,
    },
};

const TYPE_ALL_GPUS: i32 = 0;
const TYPE_EMPTY: i32 = 1;
const TYPE_ALL_SWITCHES: i32 = 2;

const MAX_FIELDS_IN_A_GROUP: u32 = 128;

exports!(
    fn dcgmGroupCreate(handle: Handle, group_type: i32, name: CText, id: Pointer<GroupId>) -> Outcome {
        id.check()?;
        let name = name.text()?;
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
        id.put(Request::send(NAME, handle)?.write(plan, Engine::create_group)?)
    }

    fn dcgmGroupAddEntity(handle: Handle, group: GroupId, kind: i32, id: u32) -> Outcome {
        let entity = Entity { group: kind, id };
        let plan = |view: &View| match view.device(entity) {
            None => Err(Failure::BadParameter),
            Some(device) if !device.answers(view.now) => Err(Failure::GpuIsLost),
            Some(_) => Ok(view.version()),
        };
        Request::send(NAME, handle)?
            .write(plan, |engine, version| engine.add_to_group(group, entity, version))
    }

    fn dcgmGroupDestroy(handle: Handle, group: GroupId) -> Outcome {
        Request::send(NAME, handle)?.write(|_| Ok(group), Engine::destroy_group)
    }

    fn dcgmGroupGetInfo(handle: Handle, group: GroupId, out: AnyVersion) -> Outcome {
        Request::send(NAME, handle)?.read(|view| match view.version() {
            Version::V3_3_9 => put_group::<64>(view, group, out.versioned()?),
            _ => put_group::<1024>(view, group, out.versioned()?),
        })
    }

    fn dcgmFieldGroupCreate(
        handle: Handle,
        count: i32,
        fields: *const FieldId,
        name: CText,
        id: Pointer<FieldGroupId>,
    ) -> Outcome {
        id.check()?;
        let count = u32::try_from(count).ok().filter(|count| *count <= MAX_FIELDS_IN_A_GROUP);
        let count = count.ok_or(Failure::BadParameter)?;
        // SAFETY: the caller passes `count` field ids.
        let (fields, name) = (unsafe { items(fields, count) }?.to_vec(), name.text()?);
        let plan = |view: &View| {
            if !fields.iter().all(|field| view.version().knows_field(*field)) {
                return Err(Failure::BadParameter);
            }
            Ok(FieldGroup { owner: view.connection, name, fields })
        };
        id.put(Request::send(NAME, handle)?.write(plan, Engine::create_field_group)?)
    }

    fn dcgmFieldGroupDestroy(handle: Handle, group: FieldGroupId) -> Outcome {
        Request::send(NAME, handle)?.write(|_| Ok(group), Engine::destroy_field_group)
    }
);

fn put_group<const N: usize>(view: &View, group: GroupId, out: &mut GroupInfo<N>) -> Outcome {
    out.count = put_all(&mut out.entities, view.members(group)?);
    put_text(&mut out.name, view.engine.group(group).map_or("", |group| &group.name));
    Ok(())
}
