//! DCGM's ids: of connections, groups and entities.

use serde::{Deserialize, Serialize};

pub type ConnectionId = usize;
pub type GroupId = usize;
pub type FieldGroupId = usize;

/// Ids are unique only within an entity group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Entity {
    pub group: i32,
    pub id: u32,
}

impl Entity {
    pub const GLOBAL: Self = Self { group: 0, id: 0 };
    pub const GPU: i32 = 1;
    pub const SWITCH: i32 = 3;

    pub fn gpu(id: u32) -> Self {
        Self { group: Self::GPU, id }
    }
}
