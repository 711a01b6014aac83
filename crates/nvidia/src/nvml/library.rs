//! NVML's functions behind safe calls. Any of them may be absent, as in an old driver.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_void},
    path::Path,
};

use bytemuck::Zeroable;
use chipmedic_agent::SymbolTable;
use chipmedic_core::PciAddress;

use super::abi::{self, ComputeInstance, Device, EventSet, GpuInstance};
use crate::{installation, linking};

pub const CANNOT_LOAD: &str = "cannot load NVML";
const SONAME: &str = "libnvidia-ml.so.1";
/// Far more than a GPU has contexts for.
const PROCESSES_MAX: u32 = 4096;

struct Function<F> {
    name: &'static str,
    address: Option<F>,
}

/// Declares NVML's functions. Where one has several names, the first that the library exports is used.
macro_rules! functions {
    ($($field:ident = $symbol:literal $(| $older:literal)* ($($parameter:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $($field: Function<unsafe extern "C" fn($($parameter),*) -> $result>,)*
        }

        impl Library {
            fn resolve(find: &dyn Fn(&str) -> Option<*const c_void>) -> Self {
                Self {$(
                    $field: {
                        let address = [$symbol $(, $older)*].into_iter().filter_map(find).find(|it| !it.is_null());
                        // SAFETY: the address is not null, and nvml.h gives these names this signature.
                        let cast = |address| unsafe { std::mem::transmute::<*const c_void, unsafe extern "C" fn($($parameter),*) -> $result>(address) };
                        Function { name: $symbol, address: address.map(cast) }
                    },
                )*}
            }
        }
    };
}

functions! {
    init = "nvmlInit_v2"() -> i32;
    shutdown = "nvmlShutdown"() -> i32;
    error_string = "nvmlErrorString"(i32) -> *const c_char;
    count = "nvmlDeviceGetCount_v2"(*mut u32) -> i32;
    by_index = "nvmlDeviceGetHandleByIndex_v2"(u32, *mut Device) -> i32;
    by_address = "nvmlDeviceGetHandleByPciBusId_v2"(*const c_char, *mut Device) -> i32;
    uuid = "nvmlDeviceGetUUID"(Device, *mut u8, u32) -> i32;
    name = "nvmlDeviceGetName"(Device, *mut u8, u32) -> i32;
    serial = "nvmlDeviceGetSerial"(Device, *mut u8, u32) -> i32;
    part_number = "nvmlDeviceGetBoardPartNumber"(Device, *mut u8, u32) -> i32;
    vbios = "nvmlDeviceGetVbiosVersion"(Device, *mut u8, u32) -> i32;
    inforom = "nvmlDeviceGetInforomImageVersion"(Device, *mut u8, u32) -> i32;
    module_id = "nvmlDeviceGetModuleId"(Device, *mut u32) -> i32;
    driver_version = "nvmlSystemGetDriverVersion"(*mut u8, u32) -> i32;
    pci = "nvmlDeviceGetPciInfo_v3"(Device, *mut abi::PciInfo) -> i32;
    minor = "nvmlDeviceGetMinorNumber"(Device, *mut u32) -> i32;
    architecture = "nvmlDeviceGetArchitecture"(Device, *mut u32) -> i32;
    fields = "nvmlDeviceGetFieldValues"(Device, i32, *mut abi::FieldValue) -> i32;
    clock_reasons = "nvmlDeviceGetCurrentClocksEventReasons" | "nvmlDeviceGetCurrentClocksThrottleReasons"(Device, *mut u64) -> i32;
    margin = "nvmlDeviceGetMarginTemperature"(Device, *mut abi::Margin) -> i32;
    lanes = "nvmlDeviceGetCurrPcieLinkWidth"(Device, *mut u32) -> i32;
    lanes_max = "nvmlDeviceGetMaxPcieLinkWidth"(Device, *mut u32) -> i32;
    pcie_generation_max = "nvmlDeviceGetMaxPcieLinkGeneration"(Device, *mut u32) -> i32;
    milliwatts = "nvmlDeviceGetPowerUsage"(Device, *mut u32) -> i32;
    milliwatts_max = "nvmlDeviceGetEnforcedPowerLimit"(Device, *mut u32) -> i32;
    utilization = "nvmlDeviceGetUtilizationRates"(Device, *mut [u32; 2]) -> i32;
    megahertz = "nvmlDeviceGetClockInfo"(Device, u32, *mut u32) -> i32;
    pcie_kib_per_second = "nvmlDeviceGetPcieThroughput"(Device, u32, *mut u32) -> i32;
    gpm_support = "nvmlGpmQueryDeviceSupport"(Device, *mut abi::GpmSupport) -> i32;
    gpm_allocate = "nvmlGpmSampleAlloc"(*mut abi::GpmSample) -> i32;
    gpm_free = "nvmlGpmSampleFree"(abi::GpmSample) -> i32;
    gpm_sample = "nvmlGpmSampleGet"(Device, abi::GpmSample) -> i32;
    gpm_metrics = "nvmlGpmMetricsGet"(*mut abi::GpmMetrics) -> i32;
    fabric = "nvmlDeviceGetGpuFabricInfoV"(Device, *mut abi::FabricInfo) -> i32;
    old_fabric = "nvmlDeviceGetGpuFabricInfo"(Device, *mut abi::OldFabricInfo) -> i32;
    sram = "nvmlDeviceGetSramEccErrorStatus"(Device, *mut abi::SramStatus) -> i32;
    unrepairable = "nvmlDeviceGetUnrepairableMemoryFlag_v1"(Device, *mut u32) -> i32;
    old_unrepairable = "nvmlDeviceGetUnrepairableMemoryFlag"(Device, *mut abi::Unrepairable) -> i32;
    validate_inforom = "nvmlDeviceValidateInforom"(Device) -> i32;
    link_state = "nvmlDeviceGetNvLinkState"(Device, u32, *mut u32) -> i32;
    link_end = "nvmlDeviceGetNvLinkRemotePciInfo_v2"(Device, u32, *mut abi::PciInfo) -> i32;
    peer_status = "nvmlDeviceGetP2PStatus"(Device, Device, u32, *mut u32) -> i32;
    mig_mode = "nvmlDeviceGetMigMode"(Device, *mut u32, *mut u32) -> i32;
    mig_places = "nvmlDeviceGetMaxMigDeviceCount"(Device, *mut u32) -> i32;
    mig_device = "nvmlDeviceGetMigDeviceHandleByIndex"(Device, u32, *mut Device) -> i32;
    gpu_instance = "nvmlDeviceGetGpuInstanceId"(Device, *mut u32) -> i32;
    set_mig_mode = "nvmlDeviceSetMigMode"(Device, u32, *mut i32) -> i32;
    gpu_instance_by_id = "nvmlDeviceGetGpuInstanceById"(Device, u32, *mut GpuInstance) -> i32;
    gpu_instance_info = "nvmlGpuInstanceGetInfo"(GpuInstance, *mut abi::GpuInstanceInfo) -> i32;
    create_gpu_instance = "nvmlDeviceCreateGpuInstanceWithPlacement"(Device, u32, *const [u32; 2], *mut GpuInstance) -> i32;
    compute_instance_by_id = "nvmlGpuInstanceGetComputeInstanceById"(GpuInstance, u32, *mut ComputeInstance) -> i32;
    compute_instance_info = "nvmlComputeInstanceGetInfo_v2"(ComputeInstance, *mut abi::ComputeInstanceInfo) -> i32;
    create_compute_instance = "nvmlGpuInstanceCreateComputeInstance"(GpuInstance, u32, *mut ComputeInstance) -> i32;
    place_compute_instance = "nvmlGpuInstanceCreateComputeInstanceWithPlacement"(GpuInstance, u32, *const [u32; 2], *mut ComputeInstance) -> i32;
    compute = "nvmlDeviceGetComputeRunningProcesses_v3" | "nvmlDeviceGetComputeRunningProcesses_v2"(Device, *mut u32, *mut abi::Process) -> i32;
    graphics = "nvmlDeviceGetGraphicsRunningProcesses_v3" | "nvmlDeviceGetGraphicsRunningProcesses_v2"(Device, *mut u32, *mut abi::Process) -> i32;
    mps = "nvmlDeviceGetMPSComputeRunningProcesses_v3" | "nvmlDeviceGetMPSComputeRunningProcesses_v2"(Device, *mut u32, *mut abi::Process) -> i32;
    persistence = "nvmlDeviceGetPersistenceMode"(Device, *mut u32) -> i32;
    set_persistence = "nvmlDeviceSetPersistenceMode"(Device, u32) -> i32;
    event_kinds = "nvmlDeviceGetSupportedEventTypes"(Device, *mut u64) -> i32;
    create_event_set = "nvmlEventSetCreate"(*mut EventSet) -> i32;
    register = "nvmlDeviceRegisterEvents"(Device, u64, EventSet) -> i32;
    wait = "nvmlEventSetWait_v2" | "nvmlEventSetWait"(EventSet, *mut abi::Event, u32) -> i32;
    free_set = "nvmlEventSetFree"(EventSet) -> i32;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{call} failed with status {status} ({text})")]
pub struct Error {
    call: &'static str,
    pub status: i32,
    text: String,
}

impl Error {
    pub fn is_unsupported(&self) -> bool {
        matches!(self.status, abi::NOT_SUPPORTED | abi::FUNCTION_NOT_FOUND)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Compute,
    Graphics,
    Mps,
}

/// Loads the library and calls nothing in it.
pub fn find_library() -> Result<(), String> {
    Library::load(None, None).map(drop)
}

/// Calls a function with these arguments, and returns what it wrote through one more.
macro_rules! get {
    ($library:ident.$function:ident($($argument:expr),*)) => {{
        let mut answer = Zeroable::zeroed();
        // SAFETY: handles come from the library, strings end in NUL, and `answer` is of the type that the
        // signature names, for which any bytes are valid.
        $library.call(&$library.$function, |f| unsafe { f($($argument,)* &raw mut answer) }).map(|()| answer)
    }};
}

/// Calls a function that fills in a struct whose first word says its version.
macro_rules! get_versioned {
    ($library:ident.$function:ident($gpu:expr), $type:ident, $version:expr) => {{
        let mut answer = abi::$type::zeroed();
        answer.version = $version;
        // SAFETY: the handle comes from the library, and `answer` is of the size that its version word states.
        $library.call(&$library.$function, |f| unsafe { f($gpu, &raw mut answer) }).map(|()| answer)
    }};
}

/// Methods that return what the function of the same name writes.
macro_rules! getters {
    ($($(#[$doc:meta])* $function:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        $(#[$doc])*
        pub fn $function(&self $(, $argument: $type)*) -> Result<$answer> {
            get!(self.$function($($argument),*))
        }
    )*};
}

impl Library {
    getters! {
        count() -> u32;
        by_index(index: u32) -> Device;
        minor(gpu: Device) -> u32;
        /// Its place on the baseboard.
        module_id(gpu: Device) -> u32;
        architecture(gpu: Device) -> u32;
        clock_reasons(gpu: Device) -> u64;
        milliwatts(gpu: Device) -> u32;
        milliwatts_max(gpu: Device) -> u32;
        /// The percentages of the time in which a kernel ran, and in which memory was read or written.
        utilization(gpu: Device) -> [u32; 2];
        megahertz(gpu: Device, clock: u32) -> u32;
        /// Counts for 20 ms.
        pcie_kib_per_second(gpu: Device, direction: u32) -> u32;
        pcie_generation_max(gpu: Device) -> u32;
        lanes(gpu: Device) -> u32;
        /// The most that both the GPU and its slot can do.
        lanes_max(gpu: Device) -> u32;
        peer_status(gpu: Device, peer: Device, capability: u32) -> u32;
        gpu_instance(mig_device: Device) -> u32;
        gpu_instance_by_id(gpu: Device, id: u32) -> GpuInstance;
        gpu_instance_info(instance: GpuInstance) -> abi::GpuInstanceInfo;
        compute_instance_by_id(within: GpuInstance, id: u32) -> ComputeInstance;
        compute_instance_info(instance: ComputeInstance) -> abi::ComputeInstanceInfo;
        create_event_set() -> EventSet;
    }

    pub fn load(path: Option<&Path>, linked: Option<SymbolTable>) -> Result<Self, String> {
        let open = || {
            let lack = installation::link().err().map(|it| format!("; {it}")).unwrap_or_default();
            let find = linking::open(path.unwrap_or(SONAME.as_ref())).map_err(|cause| cause + &lack)?;
            Ok::<_, String>(Self::resolve(&find))
        };
        let library = linked.map_or_else(open, |table| Ok(Self::resolve(&table)));
        library.map_err(|cause| format!("{CANNOT_LOAD}: {cause}"))
    }

    fn call<F: Copy>(&self, function: &Function<F>, call: impl FnOnce(F) -> i32) -> Result<()> {
        self.outcome(function.name, function.address.map_or(abi::FUNCTION_NOT_FOUND, call))
    }

    fn outcome(&self, call: &'static str, status: i32) -> Result<()> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: any number may be passed; the result is null or a static C string.
        let text = unsafe {
            let text = self.error_string.address.map(|f| f(status)).filter(|text| !text.is_null());
            text.map_or_else(|| "unknown".to_owned(), |text| linking::text(CStr::from_ptr(text).to_bytes()))
        };
        Err(Error { call, status, text })
    }

    pub fn init(&self) -> Result<()> {
        // SAFETY: takes no arguments.
        self.call(&self.init, |f| unsafe { f() })
    }

    /// No call may be under way, and no handle be used afterwards.
    pub fn shutdown(&self) {
        // SAFETY: takes no arguments.
        let _ = self.call(&self.shutdown, |f| unsafe { f() });
    }

    pub fn by_address(&self, address: PciAddress) -> Result<Device> {
        let PciAddress { domain, bus, device, function } = address;
        let text =
            CString::new(format!("{domain:08X}:{bus:02X}:{device:02X}.{function:X}")).unwrap_or_default();
        get!(self.by_address(text.as_ptr()))
    }

    fn text(
        &self,
        function: &Function<unsafe extern "C" fn(Device, *mut u8, u32) -> i32>,
        gpu: Device,
    ) -> Result<String> {
        let mut buffer = [0; abi::TEXT_SIZE];
        let size = buffer.len().try_into().unwrap_or(0);
        // SAFETY: the buffer has the size that is passed.
        self.call(function, |f| unsafe { f(gpu, buffer.as_mut_ptr(), size) })?;
        let garbled = || Error { call: function.name, status: abi::UNKNOWN, text: "garbled text".to_owned() };
        linking::name(&buffer).ok_or_else(garbled)
    }

    pub fn uuid(&self, gpu: Device) -> Result<String> {
        self.text(&self.uuid, gpu)
    }

    pub fn name(&self, gpu: Device) -> Result<String> {
        self.text(&self.name, gpu)
    }

    pub fn serial(&self, gpu: Device) -> Result<String> {
        self.text(&self.serial, gpu)
    }

    pub fn part_number(&self, gpu: Device) -> Result<String> {
        self.text(&self.part_number, gpu)
    }

    pub fn vbios(&self, gpu: Device) -> Result<String> {
        self.text(&self.vbios, gpu)
    }

    pub fn inforom(&self, gpu: Device) -> Result<String> {
        self.text(&self.inforom, gpu)
    }

    pub fn driver_version(&self) -> Option<String> {
        let mut buffer = [0; abi::TEXT_SIZE];
        let size = buffer.len().try_into().unwrap_or(0);
        // SAFETY: the buffer has the size that is passed.
        self.call(&self.driver_version, |f| unsafe { f(buffer.as_mut_ptr(), size) }).ok()?;
        linking::name(&buffer)
    }

    pub fn address(&self, gpu: Device) -> Option<PciAddress> {
        address(get!(self.pci(gpu)))
    }

    /// None for a value that is no whole number.
    pub fn fields<const N: usize>(&self, gpu: Device, fields: [u32; N]) -> [Result<Option<i64>>; N] {
        let mut answers = self.scoped_fields(gpu, &fields.map(|field| (field, 0))).into_iter();
        fields.map(|_| answers.next().unwrap_or(Ok(None)))
    }

    /// As [`Self::fields`], with a scope for each.
    pub fn scoped_fields(&self, gpu: Device, fields: &[(u32, u32)]) -> Vec<Result<Option<i64>>> {
        let mut values: Vec<_> =
            fields.iter().map(|(field, scope)| abi::FieldValue::asking(*field).within(*scope)).collect();
        let Ok(count @ 1..) = i32::try_from(values.len()) else { return Vec::new() };
        // SAFETY: the vector has that many items.
        let whole = self.call(&self.fields, |f| unsafe { f(gpu, count, values.as_mut_ptr()) });
        let check = |value: &abi::FieldValue| {
            whole.clone().and_then(|()| self.outcome(self.fields.name, value.status()))
        };
        values.iter().map(|value| check(value).map(|()| value.number())).collect()
    }

    pub fn thermal_margin(&self, gpu: Device) -> Result<i32> {
        get_versioned!(self.margin(gpu), Margin, abi::MARGIN_V1).map(|margin| margin.celsius)
    }

    /// An old driver gives no health mask, which then reads as one that supports nothing.
    pub fn fabric(&self, gpu: Device) -> Result<abi::FabricInfo> {
        if self.fabric.address.is_some() {
            return get_versioned!(self.fabric(gpu), FabricInfo, abi::FABRIC_INFO_V2);
        }
        let (old, mut info) = (get!(self.old_fabric(gpu))?, abi::FabricInfo::zeroed());
        (info.state, info.status) = (old.state, old.status);
        Ok(info)
    }

    pub fn sram_status(&self, gpu: Device) -> Result<abi::SramStatus> {
        get_versioned!(self.sram(gpu), SramStatus, abi::SRAM_STATUS_V1)
    }

    pub fn has_exceeded_sram_threshold(&self, gpu: Device) -> Result<bool> {
        self.sram_status(gpu).map(|it| it.threshold_exceeded != 0)
    }

    pub fn has_unrepairable_memory(&self, gpu: Device) -> Result<bool> {
        if self.unrepairable.address.is_some() {
            return get!(self.unrepairable(gpu)).map(|flag| flag != 0);
        }
        get_versioned!(self.old_unrepairable(gpu), Unrepairable, abi::UNREPAIRABLE_V1).map(|it| it.flag != 0)
    }

    /// GPM's metrics over the time that `wait` takes. A GPU without GPM gives none.
    pub fn gpm_percentages(
        &self,
        gpu: Device,
        ids: &[u32],
        wait: impl FnOnce(),
    ) -> Result<Vec<Result<Option<i64>>>> {
        if get_versioned!(self.gpm_support(gpu), GpmSupport, abi::GPM_V1)?.is_supported == 0 {
            return Ok(Vec::new());
        }
        let samples: [Result<abi::GpmSample>; 2] = [(); 2].map(|()| get!(self.gpm_allocate()));
        let measure = || {
            let mut request = abi::GpmMetrics::zeroed();
            (request.version, request.samples) = (abi::GPM_V1, [samples[0].clone()?, samples[1].clone()?]);
            for (metric, id) in request.metrics.iter_mut().zip(ids) {
                *metric = abi::GpmMetric::asking(*id);
                request.count += 1;
            }
            // SAFETY: takes no pointer but the library's own handles.
            let fill = |sample| self.call(&self.gpm_sample, |f| unsafe { f(gpu, sample) });
            fill(request.samples[0])?;
            wait();
            fill(request.samples[1])?;
            // SAFETY: the request is at least as large as the header's, and its samples are the library's own.
            self.call(&self.gpm_metrics, |f| unsafe { f(&raw mut request) })?;
            let check = |it: &abi::GpmMetric| {
                self.outcome(self.gpm_metrics.name, it.status).map(|()| it.percentage())
            };
            Ok(request.metrics.iter().take(ids.len()).map(check).collect())
        };
        let percentages = measure();
        for sample in samples.into_iter().flatten() {
            // SAFETY: the library allocated it, and it is not used again.
            let _ = self.call(&self.gpm_free, |f| unsafe { f(sample) });
        }
        percentages
    }

    /// Reads the board's flash, which is slow.
    pub fn has_corrupt_inforom(&self, gpu: Device) -> Result<bool> {
        // SAFETY: takes no pointer but the library's own handle.
        match self.call(&self.validate_inforom, |f| unsafe { f(gpu) }) {
            Err(error) if error.status == abi::CORRUPTED_INFOROM => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }

    pub fn is_link_up(&self, gpu: Device, link: u32) -> Result<bool> {
        // NVLink 5 puts an idle link to sleep, which is not the active state either.
        let is_asleep = || {
            matches!(
                self.scoped_fields(gpu, &[(abi::FIELD_LINK_STATE, link)])[..],
                [Ok(Some(abi::LINK_ASLEEP))]
            )
        };
        get!(self.link_state(gpu, link)).map(|state| state != 0 || is_asleep())
    }

    pub fn link_end(&self, gpu: Device, link: u32) -> Option<PciAddress> {
        address(get!(self.link_end(gpu, link)))
    }

    /// The MIG devices with their indices. None unless the GPU is in MIG mode.
    pub fn mig_devices(&self, gpu: Device) -> Result<Option<Vec<(u32, Device)>>> {
        const PLACES_MAX: u32 = 64;
        let mut mode = 0;
        match get!(self.mig_mode(gpu, &raw mut mode)) {
            Err(error) if !error.is_unsupported() => return Err(error),
            Ok(_pending) if mode != 0 => {}
            _ => return Ok(None),
        }
        let mut devices = Vec::new();
        for place in 0..PLACES_MAX.min(get!(self.mig_places(gpu))?) {
            match get!(self.mig_device(gpu, place)) {
                Err(error) if error.status == abi::NOT_FOUND => {}
                device => devices.push((place, device?)),
            }
        }
        Ok(Some(devices))
    }

    /// Whether MIG mode is on, and no end of it is pending.
    pub fn stays_in_mig_mode(&self, gpu: Device) -> Result<bool> {
        let mut mode = 0;
        match get!(self.mig_mode(gpu, &raw mut mode)) {
            Err(error) if error.is_unsupported() => Ok(false),
            pending => Ok(pending? != 0 && mode != 0),
        }
    }

    /// The call may succeed and leave the mode pending, for a reason that it gives apart.
    pub fn begin_mig_mode(&self, gpu: Device) -> Result<()> {
        self.outcome(self.set_mig_mode.name, get!(self.set_mig_mode(gpu, 1))?)
    }

    pub fn create_gpu_instance(&self, gpu: Device, shape: abi::Shape) -> Result<()> {
        get!(self.create_gpu_instance(gpu, shape.profile, &raw const shape.placement)).map(drop)
    }

    /// A driver that takes no placement chooses one itself.
    pub fn create_compute_instance(&self, within: GpuInstance, shape: abi::Shape) -> Result<()> {
        match get!(self.place_compute_instance(within, shape.profile, &raw const shape.placement)) {
            Err(error) if error.is_unsupported() || error.status == abi::INVALID_ARGUMENT => {
                get!(self.create_compute_instance(within, shape.profile)).map(drop)
            }
            made => made.map(drop),
        }
    }

    pub fn processes(&self, device: Device, context: Context) -> Result<Vec<u32>> {
        let function = match context {
            Context::Compute => &self.compute,
            Context::Graphics => &self.graphics,
            Context::Mps => &self.mps,
        };
        let list = |room: u32| {
            // Twice the room, in case a driver's entries are larger than the header's.
            let (mut list, mut count) = (vec![abi::Process::zeroed(); 2 * room as usize], room);
            // SAFETY: the list has room for at least `count` entries.
            self.call(function, |f| unsafe { f(device, &raw mut count, list.as_mut_ptr()) })?;
            Ok(list.iter().take(count as usize).map(|process| process.pid).collect())
        };
        list(64).or_else(|error: Error| {
            if error.status == abi::INSUFFICIENT_SIZE { list(PROCESSES_MAX) } else { Err(error) }
        })
    }

    pub fn is_persistent(&self, gpu: Device) -> Result<bool> {
        get!(self.persistence(gpu)).map(|mode| mode != 0)
    }

    pub fn set_persistent(&self, gpu: Device, is_on: bool) -> Result<()> {
        // SAFETY: takes no pointer but the library's own handle.
        self.call(&self.set_persistence, |f| unsafe { f(gpu, is_on.into()) })
    }

    /// Registers only the event kinds that the GPU supports, since one that it lacks would fail the call.
    pub fn register(&self, gpu: Device, kinds: u64, set: EventSet) -> Result<()> {
        let kinds = kinds & get!(self.event_kinds(gpu))?;
        // SAFETY: takes no pointer but the library's own handles.
        self.call(&self.register, |f| unsafe { f(gpu, kinds, set) })
    }

    pub fn wait(&self, set: EventSet, timeout_ms: u32) -> Result<Option<abi::Event>> {
        let mut event = abi::Event::zeroed();
        // The older function does not write it.
        event.gpu_instance = abi::NO_INSTANCE;
        // SAFETY: `event` is as large as either version of the struct.
        match self.call(&self.wait, |f| unsafe { f(set, &raw mut event, timeout_ms) }) {
            Err(error) if error.status == abi::TIMEOUT => Ok(None),
            outcome => outcome.map(|()| Some(event)),
        }
    }

    pub fn free_event_set(&self, set: EventSet) {
        // SAFETY: takes no pointer but the library's own handle.
        let _ = self.call(&self.free_set, |f| unsafe { f(set) });
    }
}

fn address(info: Result<abi::PciInfo>) -> Option<PciAddress> {
    linking::text(&info.ok()?.bus_id).parse().ok()
}
