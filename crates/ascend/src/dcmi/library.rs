//! libdcmi's functions behind safe calls. Every `unsafe` of this crate is here or in `lingqu`.

#![allow(unsafe_code)]

use std::{ffi::c_void, path::Path};

use bytemuck::Zeroable;
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY};

use super::{abi, inbox};
use crate::hardware::Eid;

pub use chipmedic_agent::SymbolTable;

pub type Find<'a> = &'a dyn Fn(&str) -> Option<*const c_void>;
type Callback = unsafe extern "C" fn(*const abi::Event);

const IDS_MAX: u8 = 64;
const CODES_MAX: u8 = 128;
const VERSION_LENGTH: u8 = 33;
const PRODUCT_LENGTH: u8 = 65;
const DIES_MAX: i32 = 4;
const URMA_DEVICES_MAX: u32 = 128;
const EIDS_MAX: u8 = 32;
/// The process list has no capacity argument. MindCluster leaves room for 32.
const PROCESSES_MAX: usize = 4096;
const EVERY: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the library has no function {0}")]
    Missing(&'static str),
    #[error("{0} failed with status {1}{meaning}", meaning = meaning(*.1))]
    Status(&'static str, i32),
    #[error("the library gave an impossible {0}")]
    Absurd(&'static str),
    #[error("the out-of-band channel is not usable: {0} gives the state {1}")]
    NoChannel(&'static str, i32),
}

impl Error {
    pub fn status(self) -> Option<i32> {
        if let Error::Status(_, status) = self { Some(status) } else { None }
    }
}

fn meaning(status: i32) -> &'static str {
    match status {
        -8002 => " (no permission)",
        -8005 => " (internal error)",
        -8006 => " (timed out)",
        -8009 => " (ioctl failed)",
        -8013 => " (not allowed inside a container)",
        -8017 => " (an upgrade is running)",
        -8020 => " (device busy)",
        abi::BAD_DEVICE_ID | abi::NO_SUCH_DEVICE => " (no such device)",
        abi::NOT_READY => " (device not ready)",
        abi::UNSUPPORTED => " (unsupported)",
        _ => "",
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    V1,
    V2,
}

/// How each generation addresses a chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    OnCard { card: i32, die: i32 },
    Logic(i32),
}

/// Declares functions that may each be absent, and a method to call each.
macro_rules! functions {
    ($($name:ident = $symbol:tt ($($argument:ident: $type:ty),*);)*) => {
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($type),*) -> i32>,)*
        }

        impl Functions {
            fn resolve(find: Find) -> Self {
                Self {$(
                    $name: find($symbol).filter(|address| !address.is_null()).map(|address| {
                        // SAFETY: the address is not null, and DCMI gives this name this signature.
                        unsafe { std::mem::transmute::<*const c_void, unsafe extern "C" fn($($type),*) -> i32>(address) }
                    }),
                )*}
            }

            $(
                /// # Safety
                /// Each pointer must be valid for as much as the function writes through it.
                #[allow(clippy::too_many_arguments, reason = "the signature is the library's")]
                unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    let function = self.$name.ok_or(Error::Missing($symbol))?;
                    // SAFETY: the library is still loaded, and the caller answers for the arguments.
                    match unsafe { function($($argument),*) } {
                        0 => Ok(()),
                        status => Err(Error::Status($symbol, status)),
                    }
                }
            )*
        }
    };
}
pub(super) use functions;

functions! {
    init = "dcmi_init"();
    init2 = "dcmiv2_init"();
    version = "dcmi_get_dcmi_version"(text: *mut u8, length: i32);
    version2 = "dcmiv2_get_dcmi_version"(text: *mut u8, length: i32);
    driver_version = "dcmi_get_driver_version"(text: *mut u8, length: u32);
    driver_version2 = "dcmiv2_get_driver_version"(text: *mut u8, length: u32);
    cards = "dcmi_get_card_list"(count: *mut i32, list: *mut i32, length: i32);
    devices2 = "dcmiv2_get_device_list"(list: *mut i32, count: *mut i32, length: i32);
    expected2 = "dcmiv2_get_all_device_count"(count: *mut i32);
    dies = "dcmi_get_device_num_in_card"(card: i32, count: *mut i32);
    logic_id = "dcmi_get_device_logic_id"(logic: *mut i32, card: i32, die: i32);
    physical_id = "dcmi_get_device_phyid_from_logicid"(logic: u32, physical: *mut u32);
    physical_id2 = "dcmiv2_get_chip_phy_id_by_dev_id"(logic: u32, physical: *mut u32);
    unit = "dcmi_get_device_type"(card: i32, die: i32, unit: *mut u32);
    unit2 = "dcmiv2_get_device_type"(logic: i32, unit: *mut u32);
    old_chip = "dcmi_get_device_chip_info"(card: i32, die: i32, info: *mut abi::ChipInfo);
    chip = "dcmi_get_device_chip_info_v2"(card: i32, die: i32, info: *mut abi::ChipInfoV2);
    chip2 = "dcmiv2_get_device_chip_info"(logic: i32, info: *mut abi::ChipInfoV2);
    board = "dcmi_get_device_board_info"(card: i32, die: i32, info: *mut abi::BoardInfo);
    board2 = "dcmiv2_get_device_board_info"(logic: i32, info: *mut abi::BoardInfo);
    label = "dcmi_get_device_elabel_info"(card: i32, die: i32, info: *mut abi::Label);
    label2 = "dcmiv2_get_device_elabel_info"(logic: i32, info: *mut abi::Label);
    ecc = "dcmi_get_device_ecc_info"(card: i32, die: i32, memory: u32, info: *mut abi::EccInfo);
    ecc2 = "dcmiv2_get_device_ecc_info"(logic: i32, memory: u32, info: *mut abi::EccInfo);
    mainboard = "dcmi_get_mainboard_id"(card: i32, die: i32, id: *mut u32);
    mainboard2 = "dcmiv2_get_mainboard_id"(logic: i32, id: *mut u32);
    product = "dcmi_get_product_type"(card: i32, die: i32, text: *mut u8, length: i32);
    hbm = "dcmi_get_device_hbm_info"(card: i32, die: i32, info: *mut abi::HbmInfo);
    hbm2 = "dcmiv2_get_device_hbm_info"(logic: i32, info: *mut abi::HbmInfo);
    pcie = "dcmi_get_device_pcie_info_v2"(card: i32, die: i32, info: *mut abi::PcieInfo);
    pcie2 = "dcmiv2_get_device_pcie_info"(logic: i32, info: *mut abi::PcieInfo);
    die_serial = "dcmi_get_device_die_v2"(card: i32, die: i32, kind: u32, words: *mut [u32; 5]);
    die_serial2 = "dcmiv2_get_device_die_id"(logic: i32, kind: u32, words: *mut [u32; 5]);
    health = "dcmi_get_device_health"(card: i32, die: i32, health: *mut u32);
    health2 = "dcmiv2_get_device_health"(logic: i32, health: *mut u32);
    codes = "dcmi_get_device_errorcode_v2"(card: i32, die: i32, count: *mut i32, list: *mut u32, length: u32);
    codes2 = "dcmiv2_get_device_error_code_list"(logic: i32, count: *mut i32, list: *mut u32, length: u32);
    ip = "dcmi_get_device_ip"(card: i32, die: i32, kind: u32, port: i32, ip: *mut abi::IpAddress, mask: *mut abi::IpAddress);
    ip2 = "dcmiv2_get_device_ip"(logic: i32, kind: u32, port: i32, ip: *mut abi::IpAddress, mask: *mut abi::IpAddress);
    info = "dcmi_get_device_info"(card: i32, die: i32, main: u32, sub: u32, buffer: *mut c_void, size: *mut u32);
    info2 = "dcmiv2_get_device_info"(logic: i32, main: u32, sub: u32, buffer: *mut c_void, size: *mut u32);
    subscribe = "dcmi_subscribe_fault_event"(card: i32, die: i32, filter: abi::EventFilter, callback: Callback);
    subscribe2 = "dcmiv2_subscribe_fault_event"(logic: i32, filter: abi::EventFilter, callback: Callback);
    urma_count2 = "dcmiv2_get_urma_device_cnt"(logic: i32, count: *mut u32);
    eids2 = "dcmiv2_get_eid_list_by_urma_dev_index"(logic: i32, index: u32, list: *mut abi::EidInfo, count: *mut u32);
    set_die_policy = "dcmi_set_multi_die_policy"(policy: u32);
    create_vnpu = "dcmi_create_vdevice"(card: i32, die: i32, wanted: *mut abi::VnpuWanted, created: *mut abi::VnpuCreated);
    destroy_vnpu = "dcmi_set_destroy_vdevice"(card: i32, die: i32, id: u32);
    work_mode = "dcmi_get_npu_work_mode"(card: i32, mode: *mut u8);
    brother = "dcmi_get_netdev_brother_device"(card: i32, die: i32, brother: *mut i32);
    processes = "dcmi_get_device_resource_info"(card: i32, die: i32, list: *mut abi::Process, count: *mut i32);
    processes2 = "dcmiv2_get_device_proc_mem_info"(logic: i32, list: *mut abi::Process, count: *mut i32);
    reset = "dcmi_set_device_reset"(card: i32, die: i32, channel: u32);
    reset2 = "dcmiv2_reset_device"(logic: i32, channel: u32);
    channel_state = "dcmi_get_device_outband_channel_state"(card: i32, die: i32, state: *mut i32);
    channel_state2 = "dcmiv2_get_device_outband_channel_state"(logic: i32, state: *mut i32);
    pre_reset = "dcmi_pre_reset_soc"(card: i32, die: i32);
    pre_reset2 = "dcmiv2_pre_reset_device"(logic: i32);
    rescan = "dcmi_rescan_soc"(card: i32, die: i32);
    rescan2 = "dcmiv2_rescan_device"(logic: i32);
    boot_status = "dcmi_get_device_boot_status"(card: i32, die: i32, status: *mut u32);
    boot_status2 = "dcmiv2_get_device_boot_status"(logic: i32, status: *mut u32);
    network_health = "dcmi_get_device_network_health"(card: i32, die: i32, result: *mut u32);
    network_health2 = "dcmiv2_get_device_network_health"(logic: i32, result: *mut u32);
}

/// Calls the function of the target's generation.
macro_rules! on_chip {
    ($library:expr, $target:expr, $v1:ident / $v2:ident ($($argument:expr),*)) => {
        match $target {
            Target::OnCard { card, die } => $library.functions.$v1(card, die, $($argument),*),
            Target::Logic(logic) => $library.functions.$v2(logic, $($argument),*),
        }
    };
}

/// Declares methods for the functions that fill one value.
macro_rules! getters {
    ($($v1:ident / $v2:ident -> $type:ty;)*) => {$(
        pub fn $v1(&self, target: Target) -> Result<$type> {
            let mut value = <$type>::zeroed();
            // SAFETY: `value` is of the type that the function fills, and outlives the call.
            unsafe { on_chip!(self, target, $v1 / $v2(&raw mut value)) }.map(|()| value)
        }
    )*};
}

pub struct Library {
    functions: Functions,
    generation: Generation,
    /// Dropping it unloads the library.
    shared_object: std::sync::Mutex<Option<unix::Library>>,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, String> {
        let object = load(path)?;
        let library = Self::start(&|name| symbol(&object, name))
            .map_err(|cause| format!("{}: {cause}", path.display()))?;
        Ok(Self { shared_object: Some(object).into(), ..library })
    }

    /// Initialises the first generation of the interface that works.
    pub fn start(find: Find) -> Result<Self, String> {
        let functions = Functions::resolve(find);
        let mut library = Self { functions, generation: Generation::V1, shared_object: None.into() };
        let Err(first) = library.init() else { return Ok(library) };
        library.generation = Generation::V2;
        match (first, library.init()) {
            (_, Ok(())) => Ok(library),
            (error, Err(Error::Missing(_))) | (Error::Missing(_), Err(error)) => Err(error.to_string()),
            (first, Err(second)) => Err(format!("{first}, and {second}")),
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn init(&self) -> Result<()> {
        // SAFETY: there are no arguments.
        unsafe {
            match self.generation {
                Generation::V1 => self.functions.init(),
                Generation::V2 => self.functions.init2(),
            }
        }
    }

    pub fn version(&self) -> Option<String> {
        let mut buffer = [0; VERSION_LENGTH as usize];
        let (text, length) = (buffer.as_mut_ptr(), VERSION_LENGTH.into());
        // SAFETY: the buffer is as long as the library is told.
        let outcome = unsafe {
            match self.generation {
                Generation::V1 => self.functions.version(text, length),
                Generation::V2 => self.functions.version2(text, length),
            }
        };
        outcome.ok().and_then(|()| abi::name(&buffer))
    }

    pub fn driver_version(&self) -> Option<String> {
        let mut buffer = [0; u8::MAX as usize];
        let (text, length) = (buffer.as_mut_ptr(), u8::MAX.into());
        // SAFETY: the buffer is as long as the library is told.
        let outcome = unsafe {
            match self.generation {
                Generation::V1 => self.functions.driver_version(text, length),
                Generation::V2 => self.functions.driver_version2(text, length),
            }
        };
        outcome.ok().and_then(|()| abi::name(&buffer))
    }

    /// Card ids in the first generation, logic ids in the second. What has not come up is negative.
    pub fn ids(&self) -> Result<Vec<i32>> {
        let (mut count, mut ids) = (0, [0; IDS_MAX as usize]);
        // SAFETY: the list is as long as the library is told.
        unsafe {
            match self.generation {
                Generation::V1 => self.functions.cards(&raw mut count, ids.as_mut_ptr(), IDS_MAX.into()),
                Generation::V2 => self.functions.devices2(ids.as_mut_ptr(), &raw mut count, IDS_MAX.into()),
            }
        }?;
        first(&ids, count).ok_or(Error::Absurd("number of devices"))
    }

    /// How many chips there should be. Only the second generation knows.
    pub fn expected(&self) -> Result<i32> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { self.functions.expected2(&raw mut count) }.map(|()| count)
    }

    pub fn dies(&self, card: i32) -> Result<i32> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { self.functions.dies(card, &raw mut count) }?;
        (1..=DIES_MAX).contains(&count).then_some(count).ok_or(Error::Absurd("number of chips on a card"))
    }

    pub fn logic_id(&self, target: Target) -> Result<u8> {
        let mut logic = -1;
        match target {
            // SAFETY: `logic` outlives the call.
            Target::OnCard { card, die } => unsafe { self.functions.logic_id(&raw mut logic, card, die) }?,
            Target::Logic(id) => logic = id,
        }
        u8::try_from(logic).map_err(|_| Error::Absurd("logic id"))
    }

    pub fn physical_id(&self, logic: u8) -> Result<u8> {
        let mut physical = abi::INVALID;
        // SAFETY: `physical` outlives the call.
        unsafe {
            match self.generation {
                Generation::V1 => self.functions.physical_id(logic.into(), &raw mut physical),
                Generation::V2 => self.functions.physical_id2(logic.into(), &raw mut physical),
            }
        }?;
        u8::try_from(physical).map_err(|_| Error::Absurd("physical id"))
    }

    getters! {
        unit / unit2 -> u32;
        chip / chip2 -> abi::ChipInfoV2;
        board / board2 -> abi::BoardInfo;
        label / label2 -> abi::Label;
        mainboard / mainboard2 -> u32;
        hbm / hbm2 -> abi::HbmInfo;
        pcie / pcie2 -> abi::PcieInfo;
        health / health2 -> u32;
        channel_state / channel_state2 -> i32;
        boot_status / boot_status2 -> u32;
        network_health / network_health2 -> u32;
    }

    pub fn chip_name(&self, target: Target) -> Result<String> {
        let info = match (self.chip(target), target) {
            (Ok(newer), _) => newer.info,
            (Err(_), Target::OnCard { card, die }) => {
                let mut info = abi::ChipInfo::zeroed();
                // SAFETY: `info` is of the type that the function fills, and outlives the call.
                unsafe { self.functions.old_chip(card, die, &raw mut info) }.map(|()| info)?
            }
            (Err(error), Target::Logic(_)) => return Err(error),
        };
        abi::name(&info.name).ok_or(Error::Absurd("chip name"))
    }

    pub fn product(&self, target: Target) -> Option<String> {
        let Target::OnCard { card, die } = target else { return None };
        let mut buffer = [0; PRODUCT_LENGTH as usize];
        // SAFETY: the buffer is as long as the library is told.
        unsafe { self.functions.product(card, die, buffer.as_mut_ptr(), PRODUCT_LENGTH.into()) }.ok()?;
        abi::name(&buffer)
    }

    /// The id of the die of the kind [`abi::VDIE`] or [`abi::DDIE`].
    pub fn die_serial(&self, target: Target, kind: u32) -> Result<[u32; 5]> {
        let mut words = [0; 5];
        // SAFETY: `words` is all of the struct that the function fills, and outlives the call.
        unsafe { on_chip!(self, target, die_serial / die_serial2(kind, &raw mut words)) }.map(|()| words)
    }

    /// The errors of the memory of the kind [`abi::MEMORY_HBM`] or [`abi::MEMORY_DDR`].
    pub fn ecc(&self, target: Target, memory: u32) -> Result<abi::EccInfo> {
        let mut info = abi::EccInfo::zeroed();
        // SAFETY: `info` is larger than any header's struct, and outlives the call.
        unsafe { on_chip!(self, target, ecc / ecc2(memory, &raw mut info)) }.map(|()| info)
    }

    /// The active fault codes.
    pub fn codes(&self, target: Target) -> Result<Vec<u32>> {
        let (mut count, mut codes) = (0, [0; CODES_MAX as usize]);
        // SAFETY: the list is as long as the library is told.
        unsafe {
            on_chip!(self, target, codes / codes2(&raw mut count, codes.as_mut_ptr(), CODES_MAX.into()))
        }?;
        first(&codes, count).ok_or(Error::Absurd("number of fault codes"))
    }

    /// The address of the RoCE port, of the kind [`abi::IP_V4`] or [`abi::IP_V6`].
    pub fn ip(&self, target: Target, kind: u32) -> Result<[u8; 16]> {
        let (mut ip, mut mask) = (abi::IpAddress { bytes: [0; 16], kind }, abi::IpAddress::zeroed());
        // SAFETY: both are of the type that the function fills, and outlive the call.
        unsafe { on_chip!(self, target, ip / ip2(abi::PORT_ROCE, 0, &raw mut ip, &raw mut mask)) }?;
        Ok(ip.bytes)
    }

    /// Fills in `value`, which also carries the query's input.
    pub fn info<T: abi::DeviceInfo>(&self, target: Target, mut value: T) -> Result<T> {
        let (main, sub) = T::COMMANDS;
        let mut size = u32::try_from(size_of::<T>()).unwrap_or_default();
        // SAFETY: `T` is the struct of these commands, holds only numbers, and its size is passed along.
        unsafe { on_chip!(self, target, info / info2(main, sub, (&raw mut value).cast(), &raw mut size)) }?;
        Ok(value)
    }

    /// The EIDs of each of the chip's URMA devices. None if any query fails, or in the first generation.
    pub fn urma_devices(&self, target: Target) -> Option<Vec<Vec<Eid>>> {
        let Target::Logic(logic) = target else { return None };
        let eids = |index| {
            let (mut count, mut list) = (EIDS_MAX.into(), [abi::EidInfo::zeroed(); EIDS_MAX as usize]);
            // SAFETY: the list is as long as `count` tells the library, and both outlive the call.
            unsafe { self.functions.eids2(logic, index, list.as_mut_ptr(), &raw mut count) }.ok()?;
            Some(list.get(..count as usize)?.iter().map(|info| Eid(bytemuck::cast(info.eid))).collect())
        };
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { self.functions.urma_count2(logic, &raw mut count) }.ok()?;
        (count <= URMA_DEVICES_MAX).then(|| (0..count).map(eids).collect())?
    }

    pub fn set_die_policy(&self, policy: u32) -> Result<()> {
        // SAFETY: the argument is only a number.
        unsafe { self.functions.set_die_policy(policy) }
    }

    /// The driver chooses its id and its group.
    pub fn create_vnpu(&self, target: Target, template: &str) -> Result<abi::VnpuCreated> {
        let Target::OnCard { card, die } = target else { return Err(Error::Missing("dcmi_create_vdevice")) };
        let mut wanted = abi::VnpuWanted { id: abi::INVALID, group: abi::INVALID, ..Zeroable::zeroed() };
        // The last byte stays NUL.
        let [text @ .., _] = &mut wanted.template;
        text.iter_mut().zip(template.bytes()).for_each(|(slot, byte)| *slot = byte);
        let mut created = abi::VnpuCreated::zeroed();
        // SAFETY: both are of the types that the function takes, and outlive the call.
        unsafe { self.functions.create_vnpu(card, die, &raw mut wanted, &raw mut created) }.map(|()| created)
    }

    pub fn destroy_vnpu(&self, target: Target, id: u32) -> Result<()> {
        let Target::OnCard { card, die } = target else {
            return Err(Error::Missing("dcmi_set_destroy_vdevice"));
        };
        // SAFETY: the arguments are only numbers.
        unsafe { self.functions.destroy_vnpu(card, die, id) }
    }

    pub fn work_mode(&self, target: Target) -> Option<u8> {
        let Target::OnCard { card, .. } = target else { return None };
        let mut mode = 0;
        // SAFETY: `mode` outlives the call.
        unsafe { self.functions.work_mode(card, &raw mut mode) }.ok().map(|()| mode)
    }

    pub fn brother_card(&self, target: Target) -> Option<u32> {
        let Target::OnCard { card, die } = target else { return None };
        let mut brother = -1;
        // SAFETY: `brother` outlives the call.
        unsafe { self.functions.brother(card, die, &raw mut brother) }.ok()?;
        brother.try_into().ok()
    }

    /// The ids of the processes that use the chip.
    pub fn processes(&self, target: Target) -> Result<Vec<i32>> {
        let (mut count, mut list) = (0, vec![abi::Process::zeroed(); PROCESSES_MAX]);
        // SAFETY: the library cannot be told the list's length, so it is far longer than any client's
        // that drivers are known to work with. Both outlive the call.
        unsafe { on_chip!(self, target, processes / processes2(list.as_mut_ptr(), &raw mut count)) }?;
        let list = first(&list, count).ok_or(Error::Absurd("number of processes"))?;
        Ok(list.iter().map(|process| process.pid).collect())
    }

    pub fn check_out_of_band(&self, target: Target) -> Result<()> {
        let function = match target {
            Target::OnCard { .. } => "dcmi_get_device_outband_channel_state",
            Target::Logic(_) => "dcmiv2_get_device_outband_channel_state",
        };
        match self.channel_state(target)? {
            abi::CHANNEL_USABLE => Ok(()),
            state => Err(Error::NoChannel(function, state)),
        }
    }

    pub fn pre_reset(&self, target: Target) -> Result<()> {
        // SAFETY: the arguments are only numbers.
        unsafe { on_chip!(self, target, pre_reset / pre_reset2()) }
    }

    /// Takes down the chip's whole ring, through [`abi::IN_BAND`] or [`abi::OUT_OF_BAND`].
    pub fn reset(&self, target: Target, channel: u32) -> Result<()> {
        // SAFETY: the arguments are only numbers.
        unsafe { on_chip!(self, target, reset / reset2(channel)) }
    }

    pub fn rescan(&self, target: Target) -> Result<()> {
        // SAFETY: the arguments are only numbers.
        unsafe { on_chip!(self, target, rescan / rescan2()) }
    }

    /// Subscribes to every chip's events, which go to the [`inbox`].
    pub fn subscribe(&self) -> Result<()> {
        let target = match self.generation {
            Generation::V1 => Target::OnCard { card: EVERY, die: EVERY },
            Generation::V2 => Target::Logic(EVERY),
        };
        // Even a refused subscription may have left a thread running in the library's code.
        std::mem::forget(self.shared_object.lock().ok().and_then(|mut it| it.take()));
        // SAFETY: the callback is a plain function, which any thread may call at any time.
        unsafe { on_chip!(self, target, subscribe / subscribe2(abi::EventFilter::zeroed(), receive)) }
    }
}

pub fn load(path: &Path) -> Result<unix::Library, String> {
    // SAFETY: this runs the library's initialisers, which is what the probe process is for.
    unsafe { unix::Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) }.map_err(|error| error.to_string())
}

pub fn symbol(object: &unix::Library, name: &str) -> Option<*const c_void> {
    // SAFETY: only the address is taken here.
    unsafe { object.get::<*const c_void>(name.as_bytes()) }.ok().map(|symbol| *symbol)
}

fn first<T: Clone>(list: &[T], count: i32) -> Option<Vec<T>> {
    list.get(..usize::try_from(count).ok()?).map(<[T]>::to_vec)
}

/// # Safety
/// `event` must be null, or point to an event until this returns.
unsafe extern "C" fn receive(event: *const abi::Event) {
    if !event.is_null() {
        // SAFETY: the library passes a whole event, in which any bits are valid.
        inbox::put(&unsafe { event.read_unaligned() });
    }
}
