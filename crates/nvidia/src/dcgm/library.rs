//! libdcgm's functions behind safe calls.

#![allow(unsafe_code)]

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString, c_char, c_void},
    net::SocketAddr,
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use chipmedic_core::Statistic;

use super::{
    Address,
    abi::{self, Entity},
    fields::{Field, Sample, Value},
    incidents::Incident,
};
use crate::linking;

const CONNECT_TIMEOUT_MS: u32 = 1000;
const HISTORY_MAX: usize = 20_000;

/// The engine goes through the GPUs in turn, so a flood on one must leave room for the others' Xids.
#[derive(Default)]
struct History {
    samples: Vec<Sample>,
    /// Once `samples` is full: the last Xid of each number on each GPU.
    surplus: BTreeMap<(Entity, Option<i64>), Sample>,
}

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name(usize);
    )*};
}
handles!(Handle, Group, FieldGroup);

type HistoryCallback = unsafe extern "C" fn(i32, u32, *const abi::FieldValueV1, i32, *mut c_void) -> i32;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Functions {
            fn resolve(find: &dyn Fn(&str) -> Option<*const c_void>) -> Result<Self, String> {
                Ok(Self {$(
                    $field: {
                        let address = find($symbol).filter(|address| !address.is_null());
                        let address = address.ok_or(concat!("it has no function ", $symbol))?;
                        // SAFETY: the address is not null, and DCGM's headers give this name this signature.
                        unsafe { std::mem::transmute::<*const c_void, unsafe extern "C" fn($($parameter),*) -> $result>(address) }
                    },
                )*})
            }
        }
    };
}

functions! {
    init = "dcgmInit"() -> i32;
    error_string = "errorString"(i32) -> *const c_char;
    version_info = "dcgmVersionInfo"(*mut abi::VersionInfo) -> i32;
    connect = "dcgmConnect_v2"(*const c_char, *mut abi::ConnectParams, *mut Handle) -> i32;
    disconnect = "dcgmDisconnect"(Handle) -> i32;
    start_embedded = "dcgmStartEmbedded"(i32, *mut Handle) -> i32;
    stop_embedded = "dcgmStopEmbedded"(Handle) -> i32;
    engine_run = "dcgmEngineRun"(u16, *const c_char, u32) -> i32;
    is_healthy = "dcgmHostengineIsHealthy"(Handle, *mut abi::HostengineHealth) -> i32;
    entities = "dcgmGetEntityGroupEntities"(Handle, i32, *mut u32, *mut i32, u32) -> i32;
    attributes = "dcgmGetDeviceAttributes"(Handle, u32, *mut abi::DeviceAttributes) -> i32;
    group_create = "dcgmGroupCreate"(Handle, i32, *const c_char, *mut Group) -> i32;
    group_add = "dcgmGroupAddEntity"(Handle, Group, i32, u32) -> i32;
    group_destroy = "dcgmGroupDestroy"(Handle, Group) -> i32;
    health_set = "dcgmHealthSet"(Handle, Group, u32) -> i32;
    health_check = "dcgmHealthCheck"(Handle, Group, *mut c_void) -> i32;
    field_group_create = "dcgmFieldGroupCreate"(Handle, i32, *mut u16, *const c_char, *mut FieldGroup) -> i32;
    field_group_destroy = "dcgmFieldGroupDestroy"(Handle, FieldGroup) -> i32;
    watch = "dcgmWatchFields"(Handle, Group, FieldGroup, i64, f64, i32) -> i32;
    update_all = "dcgmUpdateAllFields"(Handle, i32) -> i32;
    latest = "dcgmEntitiesGetLatestValues"(Handle, *mut Entity, u32, *mut u16, u32, u32, *mut abi::FieldValueV2) -> i32;
    since = "dcgmGetValuesSince_v2"(Handle, Group, FieldGroup, i64, *mut i64, HistoryCallback, *mut c_void) -> i32;
    link_status = "dcgmGetNvLinkLinkStatus"(Handle, *mut c_void) -> i32;
}

type GpuStatus = unsafe extern "C" fn(Handle, u32, *mut i32) -> i32;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{call} failed with status {status} ({text})")]
pub struct Error {
    call: &'static str,
    status: i32,
    text: String,
}

impl Error {
    /// Not initialised, timed out, or disconnected: no later call on this handle is worth making.
    pub fn breaks_connection(&self) -> bool {
        matches!(self.status, -10 | -11 | -21)
    }

    /// The library and the engine may be of different major versions.
    pub fn is_version_mismatch(&self) -> bool {
        matches!(self.status, -12 | -20)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy)]
pub enum Scope {
    All = 0,
    Usable = 1,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Cache = 0,
    Driver = 1,
}

#[derive(Default)]
pub struct Identity {
    pub uuid: Option<String>,
    pub pci: Option<String>,
    pub name: Option<String>,
}

pub struct Health {
    pub incidents: Vec<Incident>,
    /// False if the response was full, or a rule failed: there may be more than it lists.
    pub complete: bool,
}

pub struct Library {
    functions: Functions,
    gpu_status: Option<GpuStatus>,
    is_v3: bool,
    statistics: RefCell<Vec<Statistic>>,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, String> {
        let find = linking::open(path)?;
        Self::from_symbols(&find).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    pub fn from_symbols(find: &dyn Fn(&str) -> Option<*const c_void>) -> Result<Self, String> {
        let gpu_status = find("dcgmGetGpuStatus").filter(|address| !address.is_null()).map(|address| {
            // SAFETY: as in `Functions::resolve`.
            unsafe { std::mem::transmute::<*const c_void, GpuStatus>(address) }
        });
        let functions = Functions::resolve(find)?;
        let mut library = Self { functions, gpu_status, is_v3: false, statistics: RefCell::default() };
        // SAFETY: takes no arguments.
        library.call("init", |f| unsafe { (f.init)() }).map_err(|error| error.to_string())?;
        library.is_v3 = library
            .major_version()
            .map_or_else(|| find("dcgmPolicyRegister_v2").is_none(), |major| major < 4);
        Ok(library)
    }

    fn major_version(&self) -> Option<u32> {
        let mut info = abi::VersionInfo { version: abi::version::<abi::VersionInfo>(2), text: [0; 512] };
        // SAFETY: `info` is of the size that its version word states.
        self.call("version_info", |f| unsafe { (f.version_info)(&raw mut info) }).ok()?;
        let text = linking::text(&info.text);
        text.split(';').find_map(|pair| pair.trim().strip_prefix("version:"))?.split('.').next()?.parse().ok()
    }

    pub fn take_statistics(&self) -> Vec<Statistic> {
        self.statistics.take()
    }

    fn call(&self, name: &'static str, call: impl FnOnce(&Functions) -> i32) -> Result<()> {
        let start = Instant::now();
        let status = call(&self.functions);
        let statistic = Statistic::Call { name: name.to_owned(), took: start.elapsed(), failed: status != 0 };
        self.statistics.borrow_mut().push(statistic);
        if status == 0 {
            return Ok(());
        }
        // SAFETY: any number may be passed; the result is null or a static C string.
        let text = unsafe {
            let text = (self.functions.error_string)(status);
            if text.is_null() { "unknown".to_owned() } else { linking::text(CStr::from_ptr(text).to_bytes()) }
        };
        Err(Error { call: name, status, text })
    }

    pub fn connect(self: &Rc<Self>, address: &Address) -> Result<Connection> {
        let target = c_string(&address.to_string());
        let mut handle = Handle::default();
        let mut params = abi::ConnectParams {
            version: abi::version::<abi::ConnectParams>(2),
            // So the engine frees our groups and watches however we end.
            persist_after_disconnect: 0,
            timeout_ms: CONNECT_TIMEOUT_MS,
            address_is_unix_socket: matches!(address, Address::Socket(_)).into(),
        };
        // SAFETY: all three pointers are valid for the call, and the string is terminated.
        self.call("connect", |f| unsafe { (f.connect)(target.as_ptr(), &raw mut params, &raw mut handle) })?;
        Ok(Connection { library: Rc::clone(self), handle, is_embedded: false })
    }

    pub fn start_embedded(self: &Rc<Self>) -> Result<Connection> {
        const SAMPLE_ON_OWN_THREAD: i32 = 1;
        let mut handle = Handle::default();
        // SAFETY: `handle` is writable.
        self.call("start_embedded", |f| unsafe {
            (f.start_embedded)(SAMPLE_ON_OWN_THREAD, &raw mut handle)
        })?;
        Ok(Connection { library: Rc::clone(self), handle, is_embedded: true })
    }

    /// Lets other clients reach the embedded engine.
    pub fn listen(&self, address: SocketAddr) -> Result<()> {
        const TCP: u32 = 1;
        let host = c_string(&address.ip().to_string());
        // SAFETY: the string is terminated and outlives the call.
        self.call("engine_run", |f| unsafe { (f.engine_run)(address.port(), host.as_ptr(), TCP) })
    }
}

/// A handle to an engine. Dropping it disconnects, or stops the engine if that is embedded.
pub struct Connection {
    library: Rc<Library>,
    handle: Handle,
    is_embedded: bool,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let name = if self.is_embedded { "stop_embedded" } else { "disconnect" };
        let end = |f: &Functions| if self.is_embedded { f.stop_embedded } else { f.disconnect };
        // SAFETY: takes no pointers; the library checks handles.
        let _ = self.call(name, |f| unsafe { end(f)(self.handle) });
    }
}

impl Connection {
    fn call(&self, name: &'static str, call: impl FnOnce(&Functions) -> i32) -> Result<()> {
        self.library.call(name, call)
    }

    pub fn ping(&self) -> Result<()> {
        let mut health =
            abi::HostengineHealth { version: abi::version::<abi::HostengineHealth>(1), overall: 0 };
        // SAFETY: `health` is of the size that its version word states.
        self.call("ping", |f| unsafe { (f.is_healthy)(self.handle, &raw mut health) })
    }

    pub fn entities(&self, group: i32, scope: Scope) -> Result<Vec<Entity>> {
        let mut ids = [0_u32; 64];
        let mut count = 64;
        self.call("discovery_get_entity_group_entities", |f| {
            // SAFETY: `count` tells the library how many ids fit.
            unsafe { (f.entities)(self.handle, group, ids.as_mut_ptr(), &raw mut count, scope as u32) }
        })?;
        let Some(ids) = usize::try_from(count).ok().and_then(|count| ids.get(..count)) else {
            let text = format!("an impossible number of devices, {count}");
            return Err(Error { call: "discovery_get_entity_group_entities", status: 0, text });
        };
        Ok(BTreeSet::from_iter(ids).into_iter().map(|&id| Entity { group, id }).collect())
    }

    /// A library without the status call is taken to mean "lost" when it calls a GPU unusable.
    pub fn is_lost(&self, gpu: Entity) -> Result<bool> {
        let Some(gpu_status) = self.library.gpu_status else { return Ok(true) };
        let mut status = 0;
        // SAFETY: `status` is writable.
        self.call("gpu_status", |_| unsafe { gpu_status(self.handle, gpu.id, &raw mut status) })?;
        Ok(status == abi::STATUS_LOST)
    }

    pub fn identity(&self, gpu: Entity) -> Result<Identity> {
        let mut attributes: Box<abi::DeviceAttributes> = bytemuck::zeroed_box();
        attributes.version = abi::version::<abi::DeviceAttributes>(3);
        // SAFETY: `attributes` is of the size that its version word states.
        self.call("device_attributes", |f| unsafe {
            (f.attributes)(self.handle, gpu.id, &raw mut *attributes)
        })?;
        let known =
            |bytes: &[u8]| linking::name(bytes).filter(|text| !text.is_empty() && !text.starts_with("<<<"));
        Ok(Identity {
            uuid: known(&attributes.uuid),
            pci: known(&attributes.pci_bus_id),
            name: known(&attributes.name),
        })
    }

    pub fn create_group(&self, name: &str) -> Result<Group> {
        const EMPTY: i32 = 1;
        let name = c_string(name);
        let mut group = Group::default();
        // SAFETY: the string is terminated and `group` is writable.
        self.call("group_create", |f| unsafe {
            (f.group_create)(self.handle, EMPTY, name.as_ptr(), &raw mut group)
        })?;
        Ok(group)
    }

    pub fn add_to_group(&self, group: Group, entity: Entity) -> Result<()> {
        // SAFETY: takes no pointers.
        self.call("discovery_group_add_entity", |f| unsafe {
            (f.group_add)(self.handle, group, entity.group, entity.id)
        })
    }

    pub fn destroy_group(&self, group: Group) -> Result<()> {
        // SAFETY: takes no pointers.
        self.call("group_delete", |f| unsafe { (f.group_destroy)(self.handle, group) })
    }

    pub fn watch_health(&self, group: Group) -> Result<()> {
        // SAFETY: takes no pointers.
        self.call("group_health_set", |f| unsafe { (f.health_set)(self.handle, group, abi::WATCH_ALL) })
    }

    pub fn check_health(&self, group: Group) -> Result<Health> {
        if self.library.is_v3 {
            self.check_health_as::<64>(group, 4)
        } else {
            self.check_health_as::<1024>(group, 5)
        }
    }

    fn check_health_as<const CAP: usize>(&self, group: Group, version: u32) -> Result<Health> {
        let mut response: Box<abi::HealthResponse<CAP>> = bytemuck::zeroed_box();
        response.version = abi::version::<abi::HealthResponse<CAP>>(version);
        // SAFETY: `response` is of the size that its version word states.
        let outcome = self.call("health_check", |f| unsafe {
            (f.health_check)(self.handle, group, (&raw mut *response).cast())
        });
        let count = usize::try_from(response.count).unwrap_or(CAP);
        match outcome {
            Err(error) if error.breaks_connection() || error.is_version_mismatch() => Err(error),
            // Any other status is merely that of the last rule, and the incidents before it stand.
            outcome => Ok(Health {
                incidents: response.incidents.iter().take(count).map(Incident::from).collect(),
                complete: outcome.is_ok() && count < CAP,
            }),
        }
    }

    pub fn create_field_group(&self, name: &str, fields: &[Field]) -> Result<FieldGroup> {
        let name = c_string(name);
        let mut ids: Vec<u16> = fields.iter().map(|field| *field as u16).collect();
        let count = i32::try_from(ids.len()).unwrap_or(0);
        let mut group = FieldGroup::default();
        self.call("field_group_create", |f| {
            // SAFETY: `ids` has `count` items, the string is terminated and `group` is writable.
            unsafe {
                (f.field_group_create)(self.handle, count, ids.as_mut_ptr(), name.as_ptr(), &raw mut group)
            }
        })?;
        Ok(group)
    }

    pub fn destroy_field_group(&self, fields: FieldGroup) -> Result<()> {
        // SAFETY: takes no pointers.
        self.call("field_group_delete", |f| unsafe { (f.field_group_destroy)(self.handle, fields) })
    }

    pub fn watch(&self, group: Group, fields: FieldGroup, every: Duration, keep: Duration) -> Result<()> {
        let every_us = i64::try_from(every.as_micros()).unwrap_or(i64::MAX);
        // SAFETY: takes no pointers.
        self.call("field_watch_fields", |f| unsafe {
            (f.watch)(self.handle, group, fields, every_us, keep.as_secs_f64(), 0)
        })
    }

    /// Waits for the first samples of new watches.
    pub fn sample_now(&self) -> Result<()> {
        // SAFETY: takes no pointers.
        self.call("update_all_fields", |f| unsafe { (f.update_all)(self.handle, 1) })
    }

    pub fn latest(&self, entities: &[Entity], fields: &[Field], origin: Origin) -> Result<Vec<Sample>> {
        let mut entities = entities.to_vec();
        let mut ids: Vec<u16> = fields.iter().map(|field| *field as u16).collect();
        let (Ok(entity_count @ 1..), Ok(field_count @ 1..)) =
            (u32::try_from(entities.len()), u32::try_from(ids.len()))
        else {
            return Ok(Vec::new());
        };
        let mut values: Box<[abi::FieldValueV2]> = bytemuck::zeroed_slice_box(entities.len() * ids.len());
        self.call("get_latest_values", |f| {
            let (entities, ids, values) = (entities.as_mut_ptr(), ids.as_mut_ptr(), values.as_mut_ptr());
            // SAFETY: the counts are those of the arrays, and `values` has room for their product.
            unsafe {
                (f.latest)(self.handle, entities, entity_count, ids, field_count, origin as u32, values)
            }
        })?;
        let sample = |raw: &abi::FieldValueV2| {
            let field = *fields.iter().find(|field| **field as u16 == raw.field)?;
            let value = Value::decode(raw.status, raw.kind, raw.payload.bits);
            let time_us = if raw.status == 0 { raw.time_us } else { 0 };
            Some(Sample { entity: raw.entity, field, time_us, value })
        };
        Ok(values.iter().filter_map(sample).collect())
    }

    /// Every Xid in the cache from `since_us` on. `xid_field` must hold that one field.
    pub fn xids_since(&self, group: Group, xid_field: FieldGroup, since_us: i64) -> Result<Vec<Sample>> {
        let mut history = History::default();
        let mut next_us = 0;
        self.call("get_values_since", |f| {
            let user = (&raw mut history).cast();
            // SAFETY: the callback runs on this thread before the call returns, and `user` is what it expects.
            unsafe {
                (f.since)(self.handle, group, xid_field, since_us, &raw mut next_us, collect_xids, user)
            }
        })?;
        Ok(history.samples.into_iter().chain(history.surplus.into_values()).collect())
    }

    pub fn link_states(&self) -> Result<LinkStates> {
        if self.library.is_v3 {
            return self.link_states_as::<18, 64>(3);
        }
        match self.link_states_as::<36, 256>(5) {
            Err(error) if error.is_version_mismatch() => self.link_states_as::<18, 256>(4),
            outcome => outcome,
        }
    }

    fn link_states_as<const GPU: usize, const SWITCH: usize>(&self, version: u32) -> Result<LinkStates> {
        let mut status: Box<abi::LinkStatus<GPU, SWITCH>> = bytemuck::zeroed_box();
        status.version = abi::version::<abi::LinkStatus<GPU, SWITCH>>(version);
        // SAFETY: `status` is of the size that its version word states.
        self.call("link_status", |f| unsafe { (f.link_status)(self.handle, (&raw mut *status).cast()) })?;
        // With MIG mode on anywhere, DCGM calls every link that is down disabled.
        let values = |states: &[i32]| {
            let count = states.iter().rposition(|it| *it != abi::LINK_UNSUPPORTED).map_or(0, |last| last + 1);
            let value = |state: &i32| match *state {
                abi::LINK_UNSUPPORTED => Value::Missing,
                state => Value::Number((state == abi::LINK_UP).into()),
            };
            states.iter().take(count).map(value).collect()
        };
        let gpus = status.gpus.iter().take(usize::try_from(status.gpu_count).unwrap_or(0));
        Ok(gpus.map(|gpu| (Entity { group: abi::GROUP_GPU, id: gpu.id }, values(&gpu.states))).collect())
    }
}

/// For each GPU, 1 for each link that is up.
pub type LinkStates = BTreeMap<Entity, Vec<Value>>;

/// # Safety
///
/// `values` must be null or point to `count` values, and `user` to a `History` that nothing else uses.
unsafe extern "C" fn collect_xids(
    group: i32,
    id: u32,
    values: *const abi::FieldValueV1,
    count: i32,
    user: *mut c_void,
) -> i32 {
    let count = usize::try_from(count).unwrap_or(0);
    if values.is_null() || user.is_null() {
        return 0;
    }
    // SAFETY: by this function's contract.
    let (values, history) =
        unsafe { (std::slice::from_raw_parts(values, count), &mut *user.cast::<History>()) };
    let xid = |raw: &abi::FieldValueV1| {
        let value = Value::decode(raw.status, raw.kind, raw.payload.bits);
        let sample = Sample { entity: Entity { group, id }, field: Field::Xid, time_us: raw.time_us, value };
        // A lost GPU's blanks would soon fill the list.
        (raw.field == Field::Xid as u16 && value.is_set()).then_some(sample)
    };
    for sample in values.iter().filter_map(xid) {
        if history.samples.len() < HISTORY_MAX {
            history.samples.push(sample);
        } else {
            history.surplus.insert((sample.entity, sample.value.number()), sample);
        }
    }
    i32::from(history.surplus.len() >= HISTORY_MAX)
}

/// Our names and checked addresses hold no NUL.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
