//! DCGM's engines. They are part of the node's state, so they are shared between clients and outlive
//! them, as a real host engine does. This folder uses `state::nvidia` and the modules at the top of `state`.

mod engine;
mod engines;
mod entity;
mod sampling;
pub(crate) mod status;
mod version;

pub(crate) use self::{
    engine::{Engine, FieldGroup, Group, OnDisconnect, XidRoute},
    engines::{Engines, SwitchModule},
    entity::{ConnectionId, Entity, FieldGroupId, GroupId},
    sampling::{Pace, Purpose, Schedule, Watch},
    status::{Failure, Outcome},
    version::Version,
};
