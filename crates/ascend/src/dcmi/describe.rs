//! Reads what the hardware is. Whatever cannot be read keeps its earlier value.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::Path,
};

use bytemuck::Zeroable;
use chipmedic_core::{BlindCause, PciAddress};

use super::{
    abi,
    library::{Error, Library, Target},
    listing::Place,
};
use crate::hardware::{
    AiCores, CardId, CardType, Chip, DieSerial, Hardware, SuperPod, Vnpu, VnpuId, WorkMode,
};

const AI_CORES: std::ops::RangeInclusive<u8> = 8..=36;

/// Finds the card type. The earlier description is kept unless it is of other hardware.
pub fn identify(
    library: &Library,
    places: &[Place],
    earlier: Option<&Hardware>,
) -> Result<Hardware, BlindCause> {
    let mut answer = Err(BlindCause::NoData);
    for target in places.iter().map(|place| place.target()) {
        match library.chip_name(target) {
            Ok(name) => {
                let board = library.board(target).ok().map(|board| board.board_id);
                answer = Ok((name, board.filter(|id| *id != abi::INVALID)));
            }
            Err(error) => answer = answer.or(Err(BlindCause::Unreachable(error.to_string()))),
        }
        if matches!(answer, Ok((_, Some(_)))) {
            break;
        }
    }
    // Chips that have all dropped cannot say what they are, and must be judged all the same.
    let has_dropped =
        |place: &Place| library.health(place.target()).map_err(Error::status) == Err(Some(abi::NOT_READY));
    let (chip_name, board_id) = match (answer, earlier) {
        (Err(_), Some(earlier)) if earlier.chips.iter().map(Place::of).any(|it| has_dropped(&it)) => {
            return Ok(earlier.clone());
        }
        (answer, _) => answer?,
    };
    let earlier = earlier.filter(|earlier| earlier.chip_name == chip_name);
    let board_id = board_id.or(earlier.and_then(|earlier| earlier.board_id));
    let card = card_type(&chip_name, board_id)
        .ok_or_else(|| BlindCause::Unreachable(format!("the chip {chip_name:?} is not supported")))?;
    Ok(match earlier.filter(|earlier| earlier.card == card) {
        Some(earlier) => Hardware { board_id, ..earlier.clone() },
        None => Hardware {
            card,
            chip_name,
            board_id,
            mainboard_id: None,
            driver_version: None,
            ai_cores: AiCores::Unknown,
            hbm_mb: None,
            super_pod: None,
            chips: Vec::new(),
            dpus: None,
            work_mode: None,
        },
    })
}

fn card_type(name: &str, board_id: Option<u32>) -> Option<CardType> {
    let numbered = |prefix| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_numeric));
    Some(match name {
        _ if matches!(board_id, Some(0xb0..=0xb4 | 0x81 | 0x83 | 0xd1 | 0xd3)) => CardType::A3,
        _ if name.starts_with("Ascend950") => CardType::A5,
        _ if name.starts_with("310P") || name.starts_with("I2") => CardType::Ascend310P,
        _ if name.contains("310B") => CardType::Ascend310B,
        _ if name.contains("310") => CardType::Ascend310,
        _ if numbered("910B") || numbered("A2G") => CardType::A2,
        _ if name.starts_with("910") => CardType::Ascend910A,
        _ => return None,
    })
}

/// Reads what all chips have in common, each fact from the first that gives it.
pub fn node(library: &Library, places: &[Place], hardware: &mut Hardware) {
    let targets = || places.iter().map(|place| place.target());
    let npus = || targets().filter(|target| is_npu(library, *target));
    renew(&mut hardware.driver_version, library.version());
    let mainboard = targets().find_map(|target| library.mainboard(target).ok());
    renew(&mut hardware.mainboard_id, mainboard.filter(|id| *id != abi::INVALID));
    hardware.ai_cores = npus().find_map(|target| ai_cores(library, target)).unwrap_or(hardware.ai_cores);
    if hardware.card.is_910_family() {
        renew(&mut hardware.hbm_mb, targets().find_map(|target| Some(library.hbm(target).ok()?.size_mb)));
    }
    if hardware.card == CardType::Ascend910A {
        let mode = targets().find_map(|target| library.work_mode(target));
        let named = |mode| if mode == abi::MODE_AMP { WorkMode::Amp } else { WorkMode::Smp };
        renew(&mut hardware.work_mode, mode.map(named));
    }
    let pod = npus().find_map(|target| super_pod(library, target, hardware.card)).map(|info| SuperPod {
        id: info.id.cast_signed(),
        size: info.size.cast_signed(),
        // Some drivers set only the low byte.
        kind: info.kind.to_le_bytes()[0],
        server_index: info.server_index.cast_signed(),
        rack: info.rack.cast_signed(),
    });
    renew(&mut hardware.super_pod, pod);
}

/// A chip of which nothing is known but its ids.
pub fn blank_chip(Place { physical, logic, seat }: Place) -> Chip {
    Chip {
        physical,
        logic,
        seat,
        product: None,
        die_serial: None,
        pci: None,
        numa_node: None,
        address: None,
        super_device_id: None,
        vnpus: Vec::new(),
        brother_card: None,
        wiring: Default::default(),
    }
}

pub fn chip(library: &Library, hardware: &Hardware, pci_devices: &Path, chip: &mut Chip) {
    let target = Place::of(chip).target();
    renew(&mut chip.product, library.product(target));
    renew(&mut chip.die_serial, die_serial(library, hardware.card, target));
    renew(&mut chip.pci, library.pcie(target).ok().and_then(pci_address));
    renew(&mut chip.numa_node, chip.pci.and_then(|pci| numa_node(pci_devices, pci)));
    renew(&mut chip.brother_card, brother_card(library, hardware, target));
    if let Some(devices) = library.urma_devices(target) {
        chip.wiring.urma_devices = devices;
    }
    let is_virtual = hardware.chip_name.contains("vir");
    renew(
        &mut chip.address,
        if is_virtual { Some(Ipv4Addr::LOCALHOST.into()) } else { address(library, target) },
    );
    if is_npu(library, target) {
        let pod = super_pod(library, target, hardware.card);
        renew(&mut chip.super_device_id, pod.map(|info| info.super_device_id));
        if let Some(vnpus) = vnpus(library, target) {
            chip.vnpus = vnpus;
        }
    }
}

pub fn brother_card(library: &Library, hardware: &Hardware, target: Target) -> Option<CardId> {
    (hardware.card == CardType::A3).then(|| library.brother_card(target))?.map(CardId)
}

/// Only soft sharing needs the serial, and only the 910 family has soft sharing.
fn die_serial(library: &Library, card: CardType, target: Target) -> Option<DieSerial> {
    let kind = if card == CardType::A5 { abi::DDIE } else { abi::VDIE };
    card.is_910_family().then(|| library.die_serial(target, kind).ok())?.map(DieSerial)
}

fn renew<T>(kept: &mut Option<T>, fresh: Option<T>) {
    if fresh.is_some() {
        *kept = fresh;
    }
}

fn is_npu(library: &Library, target: Target) -> bool {
    matches!(library.unit(target), Ok(abi::UNIT_NPU) | Err(Error::Missing(_)))
}

fn ai_cores(library: &Library, target: Target) -> Option<AiCores> {
    match library.info(target, abi::TotalResource::zeroed()) {
        Ok(total) => AI_CORES
            .into_iter()
            .find(|count| f32::from(*count) == total.computing.ai_cores.trunc())
            .map(|count| AiCores::Count(count.into())),
        Err(error) => (error.status() == Some(abi::UNSUPPORTED)).then_some(AiCores::Unsupported),
    }
}

fn super_pod(library: &Library, target: Target, card: CardType) -> Option<abi::SuperPodInfo> {
    matches!(card, CardType::A3 | CardType::A5).then(|| library.info(target, Zeroable::zeroed()).ok())?
}

fn pci_address(info: abi::PcieInfo) -> Option<PciAddress> {
    // Bus 0 holds no NPU: a chip that is not on PCIe leaves the struct empty.
    let abi::PcieInfo { domain, bus, device, function, .. } = info;
    let is_empty = (domain, bus, device, function) == (0, 0, 0, 0);
    format!("{domain:x}:{bus:x}:{device:x}.{function:x}").parse().ok().filter(|_| !is_empty)
}

/// The kernel writes -1 where there is none.
fn numa_node(pci_devices: &Path, pci: PciAddress) -> Option<u32> {
    fs::read_to_string(pci_devices.join(pci.to_string()).join("numa_node")).ok()?.trim().parse().ok()
}

fn address(library: &Library, target: Target) -> Option<IpAddr> {
    if let Ok([a, b, c, d, ..]) = library.ip(target, abi::IP_V4) {
        return Some([a, b, c, d].into());
    }
    let address = Ipv6Addr::from(library.ip(target, abi::IP_V6).ok()?);
    (!address.is_unicast_link_local()).then_some(address.into())
}

/// None if any query fails: half a list would rename devices that pods hold.
pub fn vnpus(library: &Library, target: Target) -> Option<Vec<Vnpu>> {
    let total = match library.info(target, abi::TotalResource::zeroed()) {
        Ok(total) => total,
        Err(error) => return (error.status() == Some(abi::UNSUPPORTED)).then(Vec::new),
    };
    let query = |&id: &u32| {
        let answer = library.info(target, abi::VnpuQuery { id, ..Zeroable::zeroed() }).ok()?;
        Some(Vnpu { id: VnpuId(id), template: abi::name(&answer.template)?, group: answer.base.group })
    };
    total.vnpu_ids.get(..usize::try_from(total.vnpu_count).ok()?)?.iter().map(query).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_board_decides_before_the_name() {
        for (name, board, card) in [
            ("910B3", 0xb4, Some(CardType::A3)),
            ("Ascend950PR", 0x1a, Some(CardType::A5)),
            ("I2", 0, Some(CardType::Ascend310P)),
            ("310B1", 0, Some(CardType::Ascend310B)),
            ("Ascend310", 0, Some(CardType::Ascend310)),
            ("A2G3", 0x30, Some(CardType::A2)),
            ("910B", 0, Some(CardType::Ascend910A)),
            ("Ascend910", 0x30, None),
        ] {
            assert_eq!(card_type(name, Some(board)), card, "{name}");
        }
    }
}
