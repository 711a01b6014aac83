//! Reads what an RMA ticket needs of each NPU.

use chipmedic_agent::evidence::{BoardReading, DIE_ID, SERIAL, Sheet};
use chipmedic_core::DeviceId;

use super::{Repairer, abi};
use crate::hardware::{CardType, DieSerial};

pub const SHEET: Sheet = Sheet {
    facts: &[
        (SERIAL, "Serial number"),
        (DIE_ID, "Die id"),
        ("product", "Product"),
        ("product_model", "Product model"),
        ("manufactured", "Manufactured"),
        ("board_id", "Board id"),
        ("pcb_id", "PCB id"),
        ("bom_id", "BOM id"),
        ("slot_id", "Slot id"),
        ("driver", "Driver"),
        ("ecc_mode", "ECC mode"),
    ],
    // In the order of the library's struct.
    counters: &[
        ("ecc_corrected_volatile", "ECC errors, single bit"),
        ("ecc_uncorrected_volatile", "ECC errors, double bit"),
        ("ecc_corrected_aggregate", "ECC errors, single bit, total"),
        ("ecc_uncorrected_aggregate", "ECC errors, double bit, total"),
        ("retired_pages_single_bit", "Isolated pages, single bit"),
        ("retired_pages_double_bit", "Isolated pages, double bit"),
    ],
    criteria: &[],
    confirmation: "",
};

impl Repairer {
    pub fn read_board(&self, device: &DeviceId) -> Result<BoardReading, String> {
        let (library, target, card) = (&self.library, self.target(device)?, self.hardware.card);
        let mut reading = BoardReading::default();
        if let Ok(label) = library.label(target) {
            // A placeholder would make all boards without a serial number one board.
            let text = |field: &[u8]| abi::name(field).filter(|it| it != "NA");
            reading.fact(SERIAL, text(&label.serial));
            reading.fact("product", text(&label.product));
            reading.fact("product_model", text(&label.model));
            reading.fact("manufactured", text(&label.date));
        }
        let die = library.die_serial(target, if card == CardType::A5 { abi::DDIE } else { abi::VDIE });
        let is_etched = |words: &[u32; 5]| words.iter().any(|it| ![0, abi::INVALID].contains(it));
        reading.fact(DIE_ID, die.ok().filter(is_etched).map(DieSerial));
        if let Ok(abi::BoardInfo { board_id, pcb_id, bom_id, slot_id }) = library.board(target) {
            let valid = |id: u32| (id != abi::INVALID).then_some(id);
            reading.fact("board_id", valid(board_id).map(|id| format!("{id:#x}")));
            reading.fact("pcb_id", valid(pcb_id));
            reading.fact("bom_id", valid(bom_id));
            reading.fact("slot_id", valid(slot_id));
        }
        match library.ecc(target, if card.is_910_family() { abi::MEMORY_HBM } else { abi::MEMORY_DDR }) {
            Err(cause) if reading.facts.is_empty() => return Err(cause.to_string()),
            Err(_) => {}
            Ok(ecc) => {
                reading.fact("ecc_mode", Some(if ecc.is_enabled == 0 { "off" } else { "on" }));
                for ((name, _), count) in SHEET.counters.iter().zip(ecc.counts) {
                    reading.count(name, Some(count).filter(|it| *it != abi::INVALID));
                }
            }
        }
        reading.fact("driver", library.driver_version());
        Ok(reading)
    }
}
