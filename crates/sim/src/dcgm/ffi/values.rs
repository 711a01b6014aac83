//! Watching fields and reading their values.

use std::ffi::c_void;

use super::{
    abi::{FieldValueV1, FieldValueV2, RawValue, Versioned},
    boundary::{Pointer, items, require},
};
use crate::{
    calls::exports,
    dcgm::{Handle, Request, Sample, View},
    state::{
        Micros,
        dcgm::{Entity, Failure, FieldGroupId, GroupId, Outcome, Pace, Purpose, Watch, status},
        nvidia::{
            FieldId, Reading,
            fields::{POWER_USAGE, is_read_in_a_batch},
        },
    },
};

const FLAG_LIVE: u32 = 1;

const I64_BLANK: i64 = 0x7fff_ffff_ffff_fff0;
const F64_BLANK: f64 = 140_737_488_355_328.0;
/// A blank value plus this means "not supported".
const NOT_SUPPORTED: u8 = 2;

/// Bounds the memory that one call takes for one field of one entity.
const MAX_SAMPLES: usize = 1_000_000;

type GpuCallback = unsafe extern "C" fn(u32, *mut FieldValueV1, i32, *mut c_void) -> i32;
type EntityCallback = unsafe extern "C" fn(i32, u32, *mut FieldValueV1, i32, *mut c_void) -> i32;

exports!(
    fn dcgmWatchFields(
        handle: Handle,
        group: GroupId,
        field_group: FieldGroupId,
        interval_us: i64,
        keep_seconds: f64,
        keep_samples: i32,
    ) -> Outcome {
        let plan = |view: &View| {
            Ok(vec![Watch {
                owner: view.connection,
                group,
                purpose: Purpose::Fields(field_group),
                entities: view.members(group)?,
                fields: view.engine.field_group(field_group)?.fields.clone(),
                pace: Pace::new(interval_us, keep_seconds, keep_samples),
                since: view.now,
            }])
        };
        rewatch(&Request::send(NAME, handle)?, group, field_group, plan)
    }

    fn dcgmUnwatchFields(handle: Handle, group: GroupId, fields: FieldGroupId) -> Outcome {
        let plan = |view: &View| series(view, group, fields).map(|_| Vec::new());
        rewatch(&Request::send(NAME, handle)?, group, fields, plan)
    }

    /// Has nothing to do: DCGM samples only the fields that are due, and those are worked out on demand.
    fn dcgmUpdateAllFields(handle: Handle, _wait: i32) -> Outcome {
        Request::send(NAME, handle).map(drop)
    }

    fn dcgmEntitiesGetLatestValues(
        handle: Handle,
        entities: *const Entity,
        entity_count: u32,
        fields: *const FieldId,
        field_count: u32,
        flags: u32,
        out: *mut FieldValueV2,
    ) -> Outcome {
        require(out)?;
        // SAFETY: the caller passes arrays of these lengths.
        let (entities, fields) = unsafe { (items(entities, entity_count)?, items(fields, field_count)?) };
        Request::send(NAME, handle)?.read(|view| {
            let is_live = flags & FLAG_LIVE != 0;
            let read = if is_live { View::live } else { View::latest };
            let mut fields = fields.to_vec();
            fields.sort_by_key(|field| is_live && is_read_in_a_batch(*field));
            let answer = |(entity, field)| match read(view, entity, field) {
                Err(Failure::Generic) => Err(Failure::Generic),
                sample => Ok((entity, field, sample)),
            };
            let answers = pairs(entities, &fields).into_iter().map(answer).collect::<Outcome<Vec<_>>>()?;
            for (index, (entity, field, sample)) in answers.into_iter().enumerate() {
                let FieldValueV1 { field_type, status, timestamp, mut value, .. } = encode(field, sample);
                if is_live && status != status::OK {
                    value.bits = [0; 8];
                }
                let version = FieldValueV2::WORD;
                let value = FieldValueV2 { version, entity, field, field_type, status, timestamp, value };
                // SAFETY: the caller passes room for a value for each pair.
                unsafe { out.add(index).write(value) };
            }
            Ok(())
        })
    }

    fn dcgmGetLatestValues(
        handle: Handle,
        group: GroupId,
        field_group: FieldGroupId,
        callback: Option<GpuCallback>,
        user: *mut c_void,
    ) -> Outcome {
        let callback = callback.ok_or(Failure::BadParameter)?;
        Request::send(NAME, handle)?.read(|view| {
            let series = series(view, group, field_group)?;
            for (gpu, field) in series.into_iter().filter(|(it, _)| it.group == Entity::GPU) {
                let mut value = encode(field, view.latest(gpu, field));
                // SAFETY: the value outlives the call, and `user` is the caller's own.
                if unsafe { callback(gpu.id, &raw mut value, 1, user) } != 0 {
                    break;
                }
            }
            Ok(())
        })
    }

    fn dcgmGetValuesSince_v2(
        handle: Handle,
        group: GroupId,
        field_group: FieldGroupId,
        since: Micros,
        next_since: Pointer<Micros>,
        callback: Option<EntityCallback>,
        user: *mut c_void,
    ) -> Outcome {
        next_since.check()?;
        let callback = callback.ok_or(Failure::BadParameter)?;
        Request::send(NAME, handle)?.read_settled(|view| {
            let series = series(view, group, field_group)?;
            next_since.put(view.now + 1)?;
            for (entity, field) in series {
                view.engine.schedule(entity, field)?;
                let samples = view.since(entity, field, since, MAX_SAMPLES);
                let none = samples.is_empty().then_some(Err(Failure::NoData));
                for sample in samples.into_iter().map(Ok).chain(none) {
                    let mut value = encode(field, sample);
                    // SAFETY: the value outlives the call, and `user` is the caller's own.
                    if unsafe { callback(entity.group, entity.id, &raw mut value, 1, user) } != 0 {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }
);

/// Replaces this client's watch of a field group on a group with what `plan` gives.
fn rewatch(
    request: &Request,
    group: GroupId,
    field_group: FieldGroupId,
    plan: impl FnOnce(&View) -> Outcome<Vec<Watch>>,
) -> Outcome {
    request.write(
        |view| Ok((view.connection, plan(view)?)),
        |engine, (owner, watches)| {
            let key = (owner, group, Purpose::Fields(field_group));
            engine.replace_watches(|it| (it.owner, it.group, it.purpose) == key, watches);
            Ok(())
        },
    )
}

fn series(view: &View, group: GroupId, fields: FieldGroupId) -> Outcome<Vec<(Entity, FieldId)>> {
    Ok(pairs(&view.members(group)?, &view.engine.field_group(fields)?.fields))
}

fn pairs(entities: &[Entity], fields: &[FieldId]) -> Vec<(Entity, FieldId)> {
    entities.iter().flat_map(|entity| fields.iter().map(|field| (*entity, *field))).collect()
}

/// Encodes a sample. A blank from the driver has status 0, so a client must look at the value.
fn encode(field: FieldId, sample: Outcome<Sample>) -> FieldValueV1 {
    let (status, Sample { time, reading }) = match sample {
        Ok(sample) => (status::OK, sample),
        Err(failure) => (failure as i32, Sample { time: 0, reading: Reading::Blank }),
    };
    let blank_kind = if reading == Reading::Unsupported { NOT_SUPPORTED } else { 0 };
    let (field_type, bits) = if field == POWER_USAGE {
        let watts = reading.number().map_or(F64_BLANK + f64::from(blank_kind), |it| it as f64);
        (b'd', watts.to_ne_bytes())
    } else {
        (b'i', reading.number().unwrap_or(I64_BLANK + i64::from(blank_kind)).to_ne_bytes())
    };
    FieldValueV1 {
        version: FieldValueV1::WORD,
        field,
        field_type: field_type.into(),
        status,
        timestamp: time,
        value: RawValue { bits, rest: [0; 511] },
    }
}
