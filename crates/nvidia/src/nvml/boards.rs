//! Reads what an RMA ticket needs of each GPU.

use std::{
    iter,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use chipmedic_agent::{
    Host,
    evidence::{BoardReader, BoardReading, BoardReadings, Criterion, ReadBoards, SERIAL, Sheet},
};
use chipmedic_core::DeviceInfo;

use super::{Settings, abi, library::Library, preconditions};

/// For all GPUs together, once the library is open.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

pub const SHEET: Sheet = Sheet {
    facts: &[
        (SERIAL, "Serial number"),
        ("part_number", "Board part number"),
        ("module_id", "Module id"),
        ("vbios", "VBIOS"),
        ("inforom", "InfoROM image"),
        ("driver", "Driver"),
        ("ecc_mode", "ECC mode"),
    ],
    counters: &[
        ("ecc_corrected_volatile", "ECC errors, corrected, volatile"),
        ("ecc_uncorrected_volatile", "ECC errors, uncorrected, volatile"),
        ("ecc_corrected_aggregate", "ECC errors, corrected, aggregate"),
        ("ecc_uncorrected_aggregate", "ECC errors, uncorrected, aggregate"),
        ("remapped_rows_correctable", "Remapped rows, correctable"),
        ("remapped_rows_uncorrectable", "Remapped rows, uncorrectable"),
        ("remap_pending", "Row remapping pending"),
        ("remap_failed", "Row remapping failure"),
        ("retired_pages_single_bit", "Retired pages, single bit"),
        ("retired_pages_double_bit", "Retired pages, double bit"),
        ("sram_corrected_volatile", "SRAM errors, corrected, volatile"),
        ("sram_parity_volatile", "SRAM errors, uncorrectable parity, volatile"),
        ("sram_sec_ded_volatile", "SRAM errors, uncorrectable SEC-DED, volatile"),
        ("sram_corrected_aggregate", "SRAM errors, corrected, aggregate"),
        ("sram_parity_aggregate", "SRAM errors, uncorrectable parity, aggregate"),
        ("sram_sec_ded_aggregate", "SRAM errors, uncorrectable SEC-DED, aggregate"),
        ("sram_threshold_exceeded", "SRAM threshold exceeded"),
        ("pcie_replays", "PCIe replays"),
    ],
    // The driver keeps both flags. The counts alone cannot tell, since the rules are about single banks.
    criteria: &[
        Criterion { flag: "remap_failed", rule: "A row of memory could not be remapped" },
        Criterion {
            flag: "sram_threshold_exceeded",
            rule: "A bank of SRAM has had over 4 distinct uncorrectable errors with parity, or over 2 with SEC-DED",
        },
    ],
    confirmation: "NVIDIA's field diagnostic confirms whether a GPU qualifies. These are only the criteria for memory.",
};

const FIELDS: [(&str, u32); 11] = [
    ("ecc_corrected_volatile", abi::FIELD_CORRECTED_ERRORS),
    ("ecc_uncorrected_volatile", abi::FIELD_DOUBLE_BIT_ERRORS),
    ("ecc_corrected_aggregate", abi::FIELD_LIFETIME_CORRECTED),
    ("ecc_uncorrected_aggregate", abi::FIELD_LIFETIME_UNCORRECTED),
    ("remapped_rows_correctable", abi::FIELD_REMAPPED_CORRECTABLE),
    ("remapped_rows_uncorrectable", abi::FIELD_REMAPPED_UNCORRECTABLE),
    ("remap_pending", abi::FIELD_REMAP_PENDING),
    ("remap_failed", abi::FIELD_REMAP_FAILED),
    ("retired_pages_single_bit", abi::FIELD_RETIRED_FOR_SBE),
    ("retired_pages_double_bit", abi::FIELD_RETIRED_FOR_DBE),
    ("pcie_replays", abi::FIELD_PCIE_REPLAYS),
];

/// In the order of [`abi::SramStatus::counts`].
const SRAM_COUNTS: [&str; 6] = [
    "sram_parity_aggregate",
    "sram_sec_ded_aggregate",
    "sram_corrected_aggregate",
    "sram_parity_volatile",
    "sram_sec_ded_volatile",
    "sram_corrected_volatile",
];

impl BoardReader for Settings {
    /// Each GPU is asked on a thread of its own, so that one that hangs hides no other.
    fn read_boards(request: &ReadBoards<Self>, host: &Host) -> anyhow::Result<BoardReadings> {
        preconditions::check_loaded(&request.settings).map_err(anyhow::Error::msg)?;
        let library = Library::load(request.settings.library.as_deref(), host.linked(&super::source())?);
        let library = Arc::new(library.map_err(anyhow::Error::msg)?);
        library.init()?;
        let ((sender, answers), until) = (mpsc::channel(), Instant::now() + ANSWER_WITHIN);
        for gpu in request.devices.clone() {
            let (library, sender) = (library.clone(), sender.clone());
            thread::Builder::new().spawn(move || _ = sender.send((gpu.id.clone(), read(&library, &gpu))))?;
        }
        drop(sender);
        Ok(iter::from_fn(|| answers.recv_timeout(until.saturating_duration_since(Instant::now())).ok())
            .collect())
    }
}

fn read(library: &Library, info: &DeviceInfo) -> Result<BoardReading, String> {
    let found = match (info.pci, info.index) {
        (Some(address), _) => library.by_address(address),
        (None, Some(index)) => library.by_index(index.0),
        (None, None) => return Err("its address is not known".to_owned()),
    };
    let (gpu, uuid) = found.and_then(|gpu| Ok((gpu, library.uuid(gpu)?))).map_err(|it| it.to_string())?;
    if uuid != info.id.as_str() {
        return Err(format!("{uuid} is in its place"));
    }
    let mut reading = BoardReading::default();
    // Zeros are no serial number.
    reading.fact(SERIAL, library.serial(gpu).ok().filter(|it| it.bytes().any(|digit| digit != b'0')));
    reading.fact("part_number", library.part_number(gpu).ok());
    reading.fact("module_id", library.module_id(gpu).ok());
    reading.fact("vbios", library.vbios(gpu).ok());
    reading.fact("inforom", library.inforom(gpu).ok());
    reading.fact("driver", library.driver_version());
    let [mode] = library.fields(gpu, [abi::FIELD_ECC_MODE]);
    reading.fact("ecc_mode", mode.ok().flatten().map(|mode| if mode == 0 { "off" } else { "on" }));
    let mut failure = None;
    for ((name, _), answer) in FIELDS.into_iter().zip(library.fields(gpu, FIELDS.map(|(_, field)| field))) {
        reading.count(name, answer.map_err(|cause| failure = Some(cause)).ok().flatten());
    }
    if let Ok(sram) = library.sram_status(gpu) {
        SRAM_COUNTS.into_iter().zip(sram.counts).for_each(|(name, count)| reading.count(name, Some(count)));
        reading.count("sram_threshold_exceeded", Some(sram.threshold_exceeded));
    }
    match failure {
        Some(cause) if reading.counters.is_empty() && !reading.facts.contains_key(SERIAL) => {
            Err(cause.to_string())
        }
        _ => Ok(reading),
    }
}
