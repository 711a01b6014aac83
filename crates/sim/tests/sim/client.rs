//! A DCGM client that knows only the published sizes and offsets, none of the simulator's structs.

#![allow(unsafe_code)]

use std::{
    ffi::CStr,
    sync::{Mutex, MutexGuard, PoisonError},
};

use chipmedic_simulator::dcgm;

use crate::Sim;

pub const GPU: i32 = 1;
pub const SWITCH: i32 = 3;
pub const BLANK: i64 = 0x7fff_ffff_ffff_fff0;
pub const UNSUPPORTED: i64 = BLANK + 2;
pub const HEALTH_V4: u32 = 0x0401_050c;
pub const HEALTH_V5: u32 = 0x0510_500c;

/// Calls a DCGM function by name, with each argument given as `value => C type`.
macro_rules! call {
    ($name:literal $(, $value:expr => $type:ty)*) => {{
        let address = chipmedic_simulator::dcgm::symbol($name).unwrap();
        // SAFETY: each use spells out the function's signature from DCGM's header.
        let function: extern "C" fn($($type),*) -> i32 = unsafe { std::mem::transmute(address) };
        function($($value),*)
    }};
}

/// The library is process-wide, so only one test at a time may use it.
pub fn attach(options: &str) -> (Sim, MutexGuard<'static, ()>) {
    static LOCK: Mutex<()> = Mutex::new(());
    let lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let sim = Sim::new(options);
    dcgm::attach(sim.node.clone());
    assert_eq!(init(), 0);
    (sim, lock)
}

pub fn init() -> i32 {
    call!("dcgmInit")
}

pub struct Struct(Vec<u64>);

impl Struct {
    fn zeroed(size: usize) -> Self {
        Self(vec![0; size.div_ceil(8)])
    }

    fn versioned(word: u32) -> Self {
        let mut raw = Self::zeroed(word as usize & 0xff_ffff);
        raw.0[0] = word.into();
        raw
    }

    fn pointer(&mut self) -> *mut u64 {
        self.0.as_mut_ptr()
    }

    fn bytes(&self, offset: usize) -> impl Iterator<Item = u8> {
        self.0[offset / 8..].iter().flat_map(|word| word.to_le_bytes()).skip(offset % 8)
    }

    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.bytes(offset).take(N).collect::<Vec<_>>().try_into().unwrap()
    }

    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.array(offset))
    }

    pub fn text(&self, offset: usize) -> String {
        String::from_utf8(self.bytes(offset).take_while(|byte| *byte != 0).collect()).unwrap()
    }
}

pub struct Incident {
    pub system: u32,
    pub code: u32,
    pub entity: (u32, u32),
    pub message: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Client {
    handle: usize,
    pub group: usize,
}

fn outcome<T>(status: i32, value: T) -> Result<T, i32> {
    if status == 0 { Ok(value) } else { Err(status) }
}

impl Client {
    pub fn connect() -> Result<Self, i32> {
        let (mut params, mut handle) = (Struct::versioned(0x0200_0010), 0);
        let status = call!("dcgmConnect_v2", c"engine".as_ptr() => *const _,
            params.pointer() => *mut u64, &raw mut handle => *mut usize);
        outcome(status, Self { handle, group: 0 })
    }

    pub fn embedded() -> Self {
        let mut handle = 0;
        assert_eq!(call!("dcgmStartEmbedded", 1 => i32, &raw mut handle => *mut usize), 0);
        Self { handle, group: 0 }
    }

    /// Connected, with everything in one group and every health watch set.
    pub fn watching(interval_seconds: i64) -> Self {
        Self::connect().unwrap().grouped().with_health(interval_seconds)
    }

    pub fn grouped(self) -> Self {
        self.grouping(&[GPU, SWITCH])
    }

    pub fn grouping(mut self, kinds: &[i32]) -> Self {
        let status = call!("dcgmGroupCreate", self.handle => usize, 1 => i32,
            c"all".as_ptr() => *const _, &raw mut self.group => *mut usize);
        assert_eq!(status, 0);
        for &kind in kinds {
            for id in self.entities(kind, 1).unwrap_or_default() {
                let status = call!("dcgmGroupAddEntity", self.handle => usize, self.group => usize,
                    kind => i32, id => u32);
                assert_eq!(status, 0);
            }
        }
        self
    }

    pub fn with_health(self, interval_seconds: i64) -> Self {
        let mut params = Struct::versioned(0x0200_0028);
        let interval = (interval_seconds * 1_000_000).cast_unsigned();
        params.0[1..].copy_from_slice(&[self.group as u64, 0xffff_ffff, interval, 600f64.to_bits()]);
        assert_eq!(call!("dcgmHealthSet_v2", self.handle => usize, params.pointer() => *mut u64), 0);
        self
    }

    pub fn destroy_group(self) {
        assert_eq!(call!("dcgmGroupDestroy", self.handle => usize, self.group => usize), 0);
    }

    pub fn disconnect(self) {
        assert_eq!(call!("dcgmDisconnect", self.handle => usize), 0);
    }

    pub fn ping(self) -> i32 {
        let mut health = Struct::versioned(0x0100_0008);
        call!("dcgmHostengineIsHealthy", self.handle => usize, health.pointer() => *mut u64)
    }

    pub fn ping_with_null(self) -> i32 {
        call!("dcgmHostengineIsHealthy", self.handle => usize, std::ptr::null_mut() => *mut u64)
    }

    pub fn set_policy(self) -> i32 {
        let mut policy = Struct::versioned(0x0100_0090);
        call!("dcgmPolicySet", self.handle => usize, self.group => usize,
            policy.pointer() => *mut u64, 0 => usize)
    }

    pub fn entities(self, kind: i32, flags: u32) -> Result<Vec<u32>, i32> {
        let (mut ids, mut count) = ([0; 32], 32);
        let status = call!("dcgmGetEntityGroupEntities", self.handle => usize, kind => i32,
            ids.as_mut_ptr() => *mut u32, &raw mut count => *mut i32, flags => u32);
        outcome(status, ids[..usize::try_from(count).unwrap()].to_vec())
    }

    pub fn gpu_status(self, gpu: u32) -> Result<i32, i32> {
        let mut found = 0;
        let status = call!("dcgmGetGpuStatus", self.handle => usize, gpu => u32, &raw mut found => *mut i32);
        outcome(status, found)
    }

    pub fn attributes(self, gpu: u32) -> Struct {
        let mut raw = Struct::versioned(0x0300_1464);
        let status = call!("dcgmGetDeviceAttributes", self.handle => usize, gpu => u32,
            raw.pointer() => *mut u64);
        outcome(status, raw).unwrap()
    }

    pub fn links(self, word: u32) -> Result<Struct, i32> {
        let mut raw = Struct::versioned(word);
        let status = call!("dcgmGetNvLinkLinkStatus", self.handle => usize, raw.pointer() => *mut u64);
        outcome(status, raw)
    }

    pub fn check(self, word: u32) -> Result<Vec<Incident>, i32> {
        let mut raw = Struct::versioned(word);
        let status = call!("dcgmHealthCheck", self.handle => usize, self.group => usize,
            raw.pointer() => *mut u64);
        let incidents = (0..raw.u32(8) as usize).map(|index| 12 + index * 1044).map(|at| Incident {
            system: raw.u32(at),
            code: raw.u32(at + 1032),
            entity: (raw.u32(at + 1036), raw.u32(at + 1040)),
            message: raw.text(at + 8),
        });
        outcome(status, incidents.collect())
    }

    /// The entity id and code of each incident of a 4.x check.
    pub fn codes(self) -> Vec<(u32, u32)> {
        self.check(HEALTH_V5).unwrap().iter().map(|it| (it.entity.1, it.code)).collect()
    }

    pub fn field_group(self, name: &CStr, fields: &[u16]) -> Result<usize, i32> {
        let (count, mut id) = (i32::try_from(fields.len()).unwrap(), 0);
        let status = call!("dcgmFieldGroupCreate", self.handle => usize, count => i32,
            fields.as_ptr() => *const u16, name.as_ptr() => *const _, &raw mut id => *mut usize);
        outcome(status, id)
    }

    /// Samples fields every simulated millisecond, and returns their group.
    pub fn watch(self, fields: &[u16]) -> usize {
        let id = self.field_group(c"watched", fields).unwrap();
        let status = call!("dcgmWatchFields", self.handle => usize, self.group => usize,
            id => usize, 1000 => i64, 600.0 => f64, 0 => i32);
        outcome(status, id).unwrap()
    }

    /// The status and value of a field, from the cache (flags 0) or the driver (1).
    pub fn value(self, entity: [i32; 2], field: u16, flags: u32) -> (i32, i64) {
        let (_, status, value) = self.values(entity, &[field], flags).unwrap()[0];
        (status, value)
    }

    /// The field, status and value of each answer, in the order given by the library.
    pub fn values(self, entity: [i32; 2], fields: &[u16], flags: u32) -> Result<Vec<(u16, i32, i64)>, i32> {
        let (mut raw, count) = (Struct::zeroed(4128 * fields.len()), u32::try_from(fields.len()).unwrap());
        let status = call!("dcgmEntitiesGetLatestValues", self.handle => usize,
            entity.as_ptr() => *const i32, 1 => u32, fields.as_ptr() => *const u16, count => u32,
            flags => u32, raw.pointer() => *mut u64);
        let answers = (0..fields.len()).map(|index| index * 4128).map(|at| {
            let field = u16::from_le_bytes(raw.array(at + 12));
            (field, i32::from_le_bytes(raw.array(at + 16)), i64::from_le_bytes(raw.array(at + 32)))
        });
        outcome(status, answers.collect())
    }

    /// The entity id and value of every sample from `cursor` on, which it moves forward.
    pub fn values_since(self, fields: usize, cursor: &mut i64) -> Vec<(u32, i64)> {
        let answers = self.history(fields, cursor).unwrap().into_iter();
        answers.filter(|(_, status, _)| *status == 0).map(|(id, _, value)| (id, value)).collect()
    }

    /// The entity id, status and value of everything that the callback is given.
    pub fn history(self, fields: usize, cursor: &mut i64) -> Result<Vec<(u32, i32, i64)>, i32> {
        type Seen = Vec<(u32, i32, i64)>;
        #[repr(C)]
        struct Value([i32; 6], i64);
        extern "C" fn collect(_: i32, id: u32, value: &Value, _: i32, seen: &mut Seen) -> i32 {
            seen.push((id, value.0[2], value.1));
            0
        }
        let mut seen = Seen::new();
        let status = call!("dcgmGetValuesSince_v2", self.handle => usize, self.group => usize,
            fields => usize, *cursor => i64, cursor => *mut i64,
            collect as *const () => *const (), &raw mut seen => *mut Seen);
        outcome(status, seen)
    }
}
