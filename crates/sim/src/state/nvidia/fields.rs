//! What GPUs and switches report, under DCGM's field numbers.

use super::identity::{Architecture, Identity, Kind};

/// A quantity that the driver reports, numbered as the vendor's library numbers it.
pub(crate) type FieldId = u16;

pub const COMPUTE_MODE: FieldId = 65;
pub const MIG_MODE: FieldId = 67;
pub const INFOROM_VALID: FieldId = 84;
pub const CLOCK_EVENT_REASONS: FieldId = 112;
pub const MEMORY_TEMPERATURE: FieldId = 140;
pub const TEMPERATURE: FieldId = 150;
pub const THERMAL_MARGIN: FieldId = 153;
pub const POWER_USAGE: FieldId = 155;
/// In millijoules, since the driver last started the GPU.
pub const ENERGY: FieldId = 156;
pub const FABRIC_STATE: FieldId = 170;
pub const FABRIC_HEALTH: FieldId = 174;
pub const PCIE_REPLAYS: FieldId = 202;
pub const XID: FieldId = 230;
pub const PCIE_GENERATION_MAX: FieldId = 235;
pub const PCIE_LANES_MAX: FieldId = 236;
pub const PCIE_LANES: FieldId = 238;
pub const POWER_VIOLATION: FieldId = 240;
pub const THERMAL_VIOLATION: FieldId = 241;
/// In MiB.
pub const MEMORY_USED: FieldId = 252;
pub const VOLATILE_SBE: FieldId = 310;
pub const VOLATILE_DBE: FieldId = 311;
pub const LIFETIME_SBE: FieldId = 312;
pub const LIFETIME_DBE: FieldId = 313;
pub const SRAM_VOLATILE_SBE: FieldId = 342;
pub const SRAM_VOLATILE_DBE: FieldId = 343;
pub const SRAM_LIFETIME_SBE: FieldId = 344;
pub const SRAM_LIFETIME_DBE: FieldId = 345;
pub const SRAM_THRESHOLD: FieldId = 346;
pub const RETIRED_FOR_SBE: FieldId = 390;
pub const RETIRED_FOR_DBE: FieldId = 391;
pub const RETIREMENT_PENDING: FieldId = 392;
pub const REMAPPED_UNCORRECTABLE: FieldId = 393;
pub const REMAPPED_CORRECTABLE: FieldId = 394;
pub const REMAP_FAILED: FieldId = 395;
pub const REMAP_PENDING: FieldId = 396;
pub const NVLINK_FLIT_CRC: FieldId = 409;
pub const NVLINK_DATA_CRC: FieldId = 419;
pub const NVLINK_REPLAYS: FieldId = 429;
pub const NVLINK_RECOVERIES: FieldId = 439;
pub const NVLINK_DATA_LINK_CRC: FieldId = 497;
pub const SWITCH_FATAL: FieldId = 856;
pub const SWITCH_NON_FATAL: FieldId = 857;
pub const SWITCH_PCI_DOMAIN: FieldId = 866;
pub const SWITCH_PCI_BUS: FieldId = 867;
pub const SWITCH_PCI_DEVICE: FieldId = 868;
pub const SWITCH_PCI_FUNCTION: FieldId = 869;
pub const NVLINK5_RECOVERIES: FieldId = 1213;
pub const NVLINK5_SYMBOL_BER: FieldId = 1215;
pub const NVLINK5_EFFECTIVE_BER: FieldId = 1217;
pub const MEMORY_UNREPAIRABLE: FieldId = 1507;
pub const RECOVERY_ACTION: FieldId = 1523;

pub const FABRIC_IN_PROGRESS: i64 = 2;
pub const FABRIC_JOINED: i64 = 3;
pub const WATTS: i64 = 120;

/// No model has NVLink 5, so these are unsupported until they are set.
pub const NVLINK5_FIELDS: [FieldId; 3] = [NVLINK5_RECOVERIES, NVLINK5_SYMBOL_BER, NVLINK5_EFFECTIVE_BER];

/// Counters and flags of a GPU that are zero when it is healthy, and again after a reset.
const VOLATILE_ON_A_GPU: [FieldId; 15] = [
    SRAM_VOLATILE_SBE,
    SRAM_VOLATILE_DBE,
    PCIE_REPLAYS,
    POWER_VIOLATION,
    THERMAL_VIOLATION,
    VOLATILE_SBE,
    VOLATILE_DBE,
    RETIREMENT_PENDING,
    REMAP_PENDING,
    NVLINK_FLIT_CRC,
    NVLINK_DATA_CRC,
    NVLINK_REPLAYS,
    NVLINK_RECOVERIES,
    NVLINK_DATA_LINK_CRC,
    RECOVERY_ACTION,
];

const OTHERS_ON_A_GPU: [(FieldId, i64); 21] = [
    (LIFETIME_SBE, 0),
    (LIFETIME_DBE, 0),
    (SRAM_LIFETIME_SBE, 0),
    (SRAM_LIFETIME_DBE, 0),
    (REMAPPED_CORRECTABLE, 0),
    (COMPUTE_MODE, 0),
    (MEMORY_USED, 0),
    (FABRIC_HEALTH, 0),
    (SRAM_THRESHOLD, 0),
    (RETIRED_FOR_SBE, 0),
    (RETIRED_FOR_DBE, 0),
    (REMAPPED_UNCORRECTABLE, 0),
    (PCIE_LANES_MAX, 16),
    (PCIE_LANES, 16),
    (INFOROM_VALID, 1),
    (CLOCK_EVENT_REASONS, 0),
    (MEMORY_TEMPERATURE, 45),
    (TEMPERATURE, 40),
    (POWER_USAGE, WATTS),
    (REMAP_FAILED, 0),
    (MEMORY_UNREPAIRABLE, 0),
];

pub fn healthy_readings(identity: &Identity, is_on_switches: bool) -> Vec<(FieldId, i64)> {
    let pci = identity.pci;
    match identity.kind {
        Kind::Gpu(architecture) => {
            let margin = (architecture == Architecture::Hopper).then_some((THERMAL_MARGIN, 40));
            let zeroes = VOLATILE_ON_A_GPU.map(|field| (field, 0));
            let has_fabric = is_on_switches && architecture == Architecture::Hopper;
            let generation = match architecture {
                Architecture::Volta => 3,
                Architecture::Ampere => 4,
                Architecture::Hopper => 5,
            };
            let of_model = [
                (FABRIC_STATE, if has_fabric { FABRIC_JOINED } else { 0 }),
                (PCIE_GENERATION_MAX, generation),
            ];
            zeroes.into_iter().chain(OTHERS_ON_A_GPU).chain(of_model).chain(margin).collect()
        }
        Kind::NvSwitch => vec![
            (SWITCH_FATAL, 0),
            (SWITCH_NON_FATAL, 0),
            (SWITCH_PCI_DOMAIN, pci.domain.into()),
            (SWITCH_PCI_BUS, pci.bus.into()),
            (SWITCH_PCI_DEVICE, pci.device.into()),
            (SWITCH_PCI_FUNCTION, pci.function.into()),
        ],
    }
}

pub fn is_modelled(field: FieldId) -> bool {
    is_zeroed_by_reset(field)
        || OTHERS_ON_A_GPU.iter().any(|(other, _)| *other == field)
        || NVLINK5_FIELDS.contains(&field)
        || matches!(field, MIG_MODE | FABRIC_STATE | PCIE_GENERATION_MAX)
        || matches!(field, THERMAL_MARGIN | XID | SWITCH_PCI_DOMAIN..=SWITCH_PCI_FUNCTION)
}

/// Whether DCGM fetches the field in its one batched NVML call, so that a live read lists it last.
pub fn is_read_in_a_batch(field: FieldId) -> bool {
    matches!(field, VOLATILE_SBE | VOLATILE_DBE | RECOVERY_ACTION)
}

pub fn is_zeroed_by_reset(field: FieldId) -> bool {
    VOLATILE_ON_A_GPU.contains(&field)
        || matches!(field, ENERGY | NVLINK5_RECOVERIES | SWITCH_FATAL | SWITCH_NON_FATAL)
}

/// Whether the board keeps the field in its own flash.
pub fn survives_reboot(field: FieldId) -> bool {
    matches!(field, INFOROM_VALID | REMAP_FAILED | MEMORY_UNREPAIRABLE | SRAM_THRESHOLD)
        || matches!(field, RETIRED_FOR_SBE | RETIRED_FOR_DBE | REMAPPED_UNCORRECTABLE | REMAPPED_CORRECTABLE)
        || matches!(field, LIFETIME_SBE | LIFETIME_DBE | SRAM_LIFETIME_SBE | SRAM_LIFETIME_DBE)
}
