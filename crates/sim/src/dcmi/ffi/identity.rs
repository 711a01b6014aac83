//! What a chip is, and where it is on the bus and the network.

use std::net::Ipv6Addr;

use bytemuck::Zeroable;

use super::{
    abi::{BoardInfo, ChipInfo, ChipInfoV2, DieId, EccInfo, HbmInfo, IpAddress, Label, PcieInfo},
    boundary::{Out, driver_calls},
};
use crate::{
    ascend::files::HUAWEI,
    dcmi::{Address, Failure, Outcome, View},
    misbehave::padded,
    state::ascend::Model,
};

const NPU: u32 = 0;
const ROCE_PORT: u32 = 1;
const IPV4: u32 = 0;
const IPV6: u32 = 1;
const DDIE: u32 = 2;
const DDR: u32 = 0;
const HBM: u32 = 2;
/// An uncorrectable error in the memory.
const MULTI_BIT_ERROR: u32 = 0x80E0_1801;

driver_calls! {
    node {
        dcmi_get_driver_version(text: Out<u8>, capacity: u32) => driver_version;
        dcmiv2_get_driver_version(text: Out<u8>, capacity: u32) => driver_version;
    }
    chip {
        dcmi_get_device_type | dcmiv2_get_device_type => unit(out: Out<u32>);
        dcmi_get_device_chip_info => chip_info(out: Out<ChipInfo>);
        dcmi_get_device_chip_info_v2 | dcmiv2_get_device_chip_info => chip_info_v2(out: Out<ChipInfoV2>);
        dcmi_get_device_board_info | dcmiv2_get_device_board_info => board(out: Out<BoardInfo>);
        dcmi_get_device_elabel_info | dcmiv2_get_device_elabel_info => label(out: Out<Label>);
        dcmi_get_device_ecc_info | dcmiv2_get_device_ecc_info => ecc(memory: u32, out: Out<EccInfo>);
        dcmi_get_mainboard_id | dcmiv2_get_mainboard_id => mainboard(out: Out<u32>);
        dcmi_get_product_type => product_type(text: Out<u8>, capacity: i32);
        dcmi_get_device_hbm_info | dcmiv2_get_device_hbm_info => hbm(out: Out<HbmInfo>);
        dcmi_get_device_pcie_info_v2 | dcmiv2_get_device_pcie_info => pcie(out: Out<PcieInfo>);
        dcmi_get_device_die_v2 | dcmiv2_get_device_die_id => die_id(kind: u32, out: Out<DieId>);
        dcmi_get_device_ip | dcmiv2_get_device_ip
            => ip(port_kind: u32, port: i32, out: Out<IpAddress>, mask: Out<IpAddress>);
    }
}

fn unit(view: &View, address: Address, out: Out<u32>) -> Outcome {
    view.chip(address)?;
    out.put(NPU)
}

fn describe(view: &View, address: Address) -> Outcome<ChipInfo> {
    view.chip(address)?;
    let product = view.model().product();
    let (name, ai_cores) = (padded(product.chip_name), product.ai_cores.into());
    Ok(ChipInfo { kind: padded("Ascend"), name, version: padded("V1"), ai_cores })
}

fn chip_info(view: &View, address: Address, out: Out<ChipInfo>) -> Outcome {
    out.put(describe(view, address)?)
}

fn chip_info_v2(view: &View, address: Address, out: Out<ChipInfoV2>) -> Outcome {
    let npu_name = padded(if view.model() == Model::A3 { "9392" } else { "" });
    out.put(ChipInfoV2 { chip: describe(view, address)?, npu_name })
}

fn board(view: &View, address: Address, out: Out<BoardInfo>) -> Outcome {
    let slot_id = view.chip(address)?.physical.into();
    let board_id = view.server.form.map_or(view.model().product().board_id, |form| form.boards().0);
    out.put(BoardInfo { board_id, pcb_id: 1, bom_id: 1, slot_id })
}

fn driver_version(view: &View, text: Out<u8>, capacity: u32) -> Outcome {
    text.put_text(&view.state.driver_version, capacity.cast_signed())
}

/// The chips of one card share its label.
fn label(view: &View, address: Address, out: Out<Label>) -> Outcome {
    let chip = view.chip(address)?;
    let serial = chip.new_serial.clone().unwrap_or_else(|| format!("SIM0{:08}", chip.card));
    out.put(Label {
        product: padded(view.model().product().chip_name),
        model: padded("NA"),
        manufacturer: padded("Huawei"),
        date: padded("2024/01/02"),
        serial: padded(&serial),
    })
}

fn ecc(view: &View, address: Address, memory: u32, out: Out<EccInfo>) -> Outcome {
    let errors = [0, view.chip(address)?.has(MULTI_BIT_ERROR).into()];
    if memory != if view.model().is_310_family() { DDR } else { HBM } {
        return Err(Failure::Unsupported);
    }
    out.put(EccInfo { is_enabled: 1, errors, ..EccInfo::zeroed() })
}

fn mainboard(view: &View, address: Address, out: Out<u32>) -> Outcome {
    view.chip(address)?;
    out.put(view.server.form.map_or(view.model().product().mainboard_id, |form| form.boards().1))
}

fn product_type(view: &View, address: Address, text: Out<u8>, capacity: i32) -> Outcome {
    let product = view.model().product_type(view.chip(address)?.physical);
    text.put_text(product.ok_or(Failure::Unsupported)?, capacity)
}

fn hbm(view: &View, address: Address, out: Out<HbmInfo>) -> Outcome {
    view.not_on_310_family()?;
    view.chip(address)?;
    let size_mb = view.model().product().memory_mb;
    out.put(HbmInfo { size_mb, frequency_mhz: 1600, used_mb: 3200, temperature_c: 41, ..HbmInfo::zeroed() })
}

fn pcie(view: &View, address: Address, out: Out<PcieInfo>) -> Outcome {
    if view.model().is_soc() {
        return Err(Failure::Unsupported);
    }
    let pci = view.chip(address)?.pci;
    out.put(PcieInfo {
        vendor: HUAWEI.into(),
        subvendor: HUAWEI.into(),
        device: view.model().product().pci_device.into(),
        subdevice: 0x3000,
        domain: pci.domain,
        bus: pci.bus.into(),
        slot: pci.device.into(),
        function: pci.function.into(),
        reserved: [0; 32],
    })
}

fn die_id(view: &View, address: Address, kind: u32, out: Out<DieId>) -> Outcome {
    let chip = view.chip(address)?;
    let physical = u32::from(chip.physical);
    let lot = chip
        .new_serial
        .iter()
        .flat_map(|it| it.bytes())
        .fold(0x1C9E_7D52_u32, |lot, it| lot.rotate_left(5) ^ u32::from(it));
    if kind > DDIE || (kind == DDIE && view.model() != Model::A5) {
        return Err(Failure::BadArgument);
    }
    out.put(DieId { words: [0x5A10_C0DE, 0x0020_F3B4, lot, kind, 0xA000_0000 | physical] })
}

/// The caller chooses IPv4 or IPv6 by the `kind` that it sets in `out`.
fn ip(
    view: &View,
    address: Address,
    port_kind: u32,
    port: i32,
    out: Out<IpAddress>,
    mask: Out<IpAddress>,
) -> Outcome {
    view.not_on_310_family()?;
    let host = view.chip(address)?.physical + 1;
    let kind = if view.server.has_ipv6 { IPV6 } else { IPV4 };
    if (port_kind, port, out.get()?.kind) != (ROCE_PORT, 0, kind) {
        return Err(Failure::NoSuchConfiguration);
    }
    // Both ranges are reserved for documentation.
    let (bytes, mask_bytes) = match kind {
        IPV6 => (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).octets(), u128::MAX << 64),
        _ => ([198, 51, 100, host, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], u128::MAX << 104),
    };
    mask.put(IpAddress { bytes: mask_bytes.to_be_bytes(), kind })?;
    out.put(IpAddress { bytes, kind })
}
