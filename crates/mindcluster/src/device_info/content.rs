//! What the ConfigMap says, as a pure function of the node's health.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::{CardType, DpuBus, Dpus, SuperPod};
use chipmedic_core::SchedulingHold;
use serde::Serialize;
use serde_json::Value;

use super::switches::{self, SwitchFaults};
use crate::{
    UNKNOWN_ID,
    faults::FaultLevel,
    go_json,
    memory::ChipSets,
    names::{Names, Slice},
    node_health::{ChipCondition, ChipHealth, CodeState, Codes, DpuHealth, NodeHealth, Upgrade},
    plugin::InUse,
};

const DEVICE_INFO: &str = "DeviceInfoCfg";
pub(super) const SEPARATED: &str = "ManuallySeparateNPU";
pub(super) const REASONS: &str = "UpgradeFaultReason";
const DESCRIPTION: &str =
    "Written by chipmedic. To release a chip, take its name out of ManuallySeparateNPU.";
const ONE_DPU_DOWN: &str = "200001001";

/// The ConfigMap's data, except for the time of writing.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    card: CardType,
    super_pod: Option<SuperPod>,
    lists: BTreeMap<String, String>,
    separated: String,
    reasons: BTreeMap<String, Vec<Upgrade>>,
    dpus: Option<Dpus>,
    switches: Option<SwitchFaults>,
}

#[derive(Serialize)]
struct FaultEntry {
    fault_type: &'static str,
    npu_name: String,
    large_model_fault_level: FaultLevel,
    fault_level: FaultLevel,
    fault_handling: FaultLevel,
    fault_code: String,
    fault_time_and_level_map: Codes,
}

impl FaultEntry {
    fn new(fault_type: &'static str, name: &str, codes: Codes) -> Self {
        let level = codes.values().map(|code| code.fault_level).max().unwrap_or(FaultLevel::NormalNPU);
        Self {
            fault_type,
            npu_name: name.to_owned(),
            large_model_fault_level: level,
            fault_level: level,
            fault_handling: level,
            fault_code: joined(codes.keys().cloned().collect()),
            fault_time_and_level_map: codes,
        }
    }
}

/// The check code is this object's hash, so it must have no other field.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceInfo<'a> {
    device_list: &'a BTreeMap<String, String>,
    update_time: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceInfoCfg<'a> {
    device_info: DeviceInfo<'a>,
    #[serde(rename = "SuperPodID")]
    super_pod_id: i32,
    server_index: i32,
    check_code: String,
    #[serde(rename = "RackID", skip_serializing_if = "Option::is_none")]
    rack_id: Option<i32>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DpuInfoCfg<'a> {
    bus_type: DpuBus,
    #[serde(rename = "DPUList")]
    dpu_list: Vec<DpuEntry<'a>>,
    npu_to_dpus_map: BTreeMap<String, &'a [String]>,
    update_time: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DpuEntry<'a> {
    name: &'a str,
    operstate: &'a str,
    #[serde(rename = "DeviceID")]
    device_id: &'a str,
    #[serde(rename = "VendorID")]
    vendor_id: &'a str,
}

fn joined(names: BTreeSet<String>) -> String {
    Vec::from_iter(names).join(",")
}

fn check_code(info: &DeviceInfo) -> String {
    go_json::check_code(&go_json::to_string(info))
}

fn device_info(data: &BTreeMap<String, String>) -> Value {
    let config = data.get(DEVICE_INFO).and_then(|text| serde_json::from_str::<Value>(text).ok());
    config.and_then(|config| config.get("DeviceInfo").cloned()).unwrap_or_default()
}

pub(super) fn update_time(data: &BTreeMap<String, String>) -> Option<i64> {
    device_info(data)["UpdateTime"].as_i64()
}

/// For when the kubelet does not say what is in use: nothing becomes free that was not listed as free.
pub(super) fn presumed_in_use(data: &BTreeMap<String, String>, names: &Names) -> InUse {
    let info = device_info(data);
    let free: Vec<&str> =
        info["DeviceList"][&names.list_key].as_str().unwrap_or_default().split(',').collect();
    let taken = names.devices.iter().filter(|device| !free.contains(&device.name.as_str()));
    InUse { chips: BTreeSet::new(), devices: taken.map(|device| device.name.clone()).collect() }
}

impl Content {
    pub fn of(
        node_health: &NodeHealth,
        names: &Names,
        in_use: &InUse,
        held: &ChipSets,
        unknown_names: &BTreeSet<String>,
        switches: Option<SwitchFaults>,
    ) -> Self {
        let [mut free, mut unhealthy, mut network, mut dpu, mut recovering] = [const { BTreeSet::new() }; 5];
        let (mut faults, is_910) = (Vec::new(), node_health.hardware.card.is_910_family());
        for device in &names.devices {
            let Some(health) = node_health.chips.get(&device.chip) else { continue };
            let name = &device.name;
            let (is_tolerated, is_fenced) =
                (health.hold == Some(SchedulingHold::Tolerated), health.hold == Some(SchedulingHold::Fenced));
            let is_healthy = match health.condition {
                ChipCondition::Usable => true,
                // The core has its job on record even while the kubelet is silent.
                ChipCondition::Retiring if is_tolerated => true,
                ChipCondition::Retiring => in_use.chips.contains(&device.chip),
                ChipCondition::Withdrawn | ChipCondition::Undecided => false,
            };
            // By default Volcano ignores the free list. Only `-Recovering` keeps it off a chip and moves no job.
            let is_blocked = is_fenced
                || health.hold == Some(SchedulingHold::Draining)
                || held.chips.contains(&device.chip)
                || (health.condition == ChipCondition::Retiring && is_healthy && !is_tolerated);
            let is_free =
                health.condition == ChipCondition::Usable && !is_blocked && !in_use.devices.contains(name);
            free.extend((is_free && device.resource == names.base_resource).then(|| name.clone()));
            let listed_as = if matches!(device.slice, Slice::Vnpu(_)) {
                names.chip_name(device.chip)
            } else {
                name.clone()
            };
            unhealthy.extend((!is_healthy).then_some(listed_as));
            let is_cut_off = health.is_network_unhealthy() || held.networks.contains(&device.chip);
            let is_ring_down = is_fenced && is_910;
            network.extend(((is_cut_off && !is_tolerated) || is_ring_down).then(|| name.clone()));
            recovering.extend(is_blocked.then(|| name.clone()));
            dpu.extend((health.dpus == DpuHealth::AllDown).then(|| name.clone()));

            if !health.network_codes.is_empty() || is_ring_down {
                faults.push(FaultEntry::new("CardNetworkUnhealthy", name, health.network_codes.clone()));
            }
            if !health.chip_codes.is_empty() || !is_healthy {
                faults.push(FaultEntry::new("CardUnhealthy", name, health.chip_codes.clone()));
            }
            if let DpuHealth::OneDown { since_ms } = health.dpus {
                let state = CodeState { fault_time: since_ms, fault_level: FaultLevel::NotHandleFault };
                faults.push(FaultEntry::new(
                    "DpuSubhealthy",
                    name,
                    [(ONE_DPU_DOWN.to_owned(), state)].into(),
                ));
            }
        }
        let mut lists = vec![
            ("", joined(free)),
            ("-Unhealthy", joined(unhealthy)),
            ("-Fault", go_json::to_string(&faults)),
        ];
        if is_910 {
            lists.extend([("-NetworkUnhealthy", joined(network)), ("-DPUUnhealthy", joined(dpu))]);
        }
        if is_910 || !recovering.is_empty() {
            lists.push(("-Recovering", joined(recovering)));
        }
        let set_aside =
            node_health.chips_where(ChipHealth::is_set_aside).into_iter().map(|chip| names.chip_name(chip));
        let upgraded = node_health.chips.iter().filter(|(_, health)| !health.upgrades.is_empty());
        Self {
            card: node_health.hardware.card,
            super_pod: node_health.hardware.super_pod,
            lists: lists.into_iter().map(|(end, list)| (format!("{}{end}", names.list_key), list)).collect(),
            separated: joined(set_aside.chain(unknown_names.iter().cloned()).collect()),
            reasons: upgraded
                .map(|(chip, health)| (names.chip_name(*chip), health.upgrades.clone()))
                .collect(),
            dpus: node_health.hardware.dpus.clone(),
            switches,
        }
    }

    pub fn data(&self, update_time: i64) -> BTreeMap<String, String> {
        let device_info = DeviceInfo { device_list: &self.lists, update_time };
        let config = DeviceInfoCfg {
            check_code: check_code(&device_info),
            device_info,
            super_pod_id: self.super_pod.map_or(UNKNOWN_ID, |pod| pod.id),
            server_index: self.super_pod.map_or(UNKNOWN_ID, |pod| pod.server_index),
            rack_id: (self.card == CardType::A5).then(|| self.super_pod.map_or(UNKNOWN_ID, |pod| pod.rack)),
        };
        let mut data = vec![
            (DEVICE_INFO, go_json::to_string(&config)),
            (SEPARATED, self.separated.clone()),
            (REASONS, go_json::to_string(&self.reasons)),
            ("Description", DESCRIPTION.to_owned()),
        ];
        data.extend(
            matches!(self.card, CardType::A3 | CardType::A5)
                .then(|| ("SwitchInfoCfg", switches::text(self.switches.as_ref(), update_time))),
        );
        data.extend(self.dpus.as_ref().map(|dpus| ("DpuInfoCfg", dpu_info(dpus, update_time))));
        data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

fn dpu_info(dpus: &Dpus, update_time: i64) -> String {
    let entries = dpus.list.iter().map(|dpu| DpuEntry {
        name: &dpu.name,
        operstate: &dpu.operstate,
        device_id: &dpu.device_id,
        vendor_id: &dpu.vendor_id,
    });
    let of_chip = dpus.of_chip.iter().map(|(chip, names)| ((chip.0 % 8).to_string(), names.as_slice()));
    go_json::to_string(&DpuInfoCfg {
        bus_type: dpus.bus,
        dpu_list: entries.collect(),
        npu_to_dpus_map: of_chip.collect(),
        update_time,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use chipmedic_ascend::hardware::PhysicalId;

    use super::*;
    use crate::{names::Customization, node_health::UpgradeType};

    #[test]
    fn the_smallest_check_code() {
        let code = check_code(&DeviceInfo { device_list: &BTreeMap::new(), update_time: 0 });
        assert_eq!(code, "de66ee6ed1e7a46ba95255b4ea0de48d161dc047b75109471eb7b85d1ea230aa");
    }

    #[test]
    fn two_chips_in_use_one_separated_and_one_with_a_flapping_link() {
        let chips: Vec<_> =
            (0..8).map(|id| serde_json::json!({"physical": id, "logic": id, "vnpus": []})).collect();
        let hardware =
            serde_json::json!({"card": "A2", "chip_name": "910B3", "ai_cores": "Unknown", "chips": chips});
        let hardware = serde_json::from_value(hardware).unwrap();
        let names = Names::new(&hardware, &crate::names::tests::options(), &Customization::default());
        let fine = ChipHealth {
            condition: ChipCondition::Usable,
            is_faulty: false,
            chip_codes: Codes::new(),
            network_codes: Codes::new(),
            dpus: DpuHealth::Up,
            upgrades: Vec::new(),
            hold: None,
            resetter: None,
        };
        let code = |code: &str, fault_time, fault_level| {
            Codes::from([(code.to_owned(), CodeState { fault_time, fault_level })])
        };
        let mut chips: BTreeMap<_, _> = (0..8).map(|id| (PhysicalId(id), fine.clone())).collect();
        let chip_codes = code("80E18402", 1_779_999_990_000, FaultLevel::SeparateNPU);
        chips.insert(
            PhysicalId(4),
            ChipHealth { condition: ChipCondition::Withdrawn, chip_codes, ..fine.clone() },
        );
        let (upgrade_time, fault_level) = (1_779_990_000_000, FaultLevel::ManuallySeparateNPU);
        let upgrades = vec![Upgrade {
            upgrade_time,
            fault_code: "81078603".into(),
            fault_level,
            upgrade_type: UpgradeType::Frequency,
        }];
        chips.insert(
            PhysicalId(5),
            ChipHealth { network_codes: code("81078603", upgrade_time, fault_level), upgrades, ..fine },
        );
        let in_use = InUse {
            chips: [0, 1].map(PhysicalId).into(),
            devices: ["Ascend910-0", "Ascend910-1"].map(String::from).into(),
        };

        let node_health = NodeHealth {
            hardware: Arc::new(hardware),
            chips,
            spared: BTreeSet::new(),
            fences: BTreeSet::new(),
            closed_fences: BTreeSet::new(),
            is_resetting: false,
        };
        let data = Content::of(&node_health, &names, &in_use, &ChipSets::default(), &BTreeSet::new(), None)
            .data(1_780_000_000);
        let ending = r#""UpdateTime":1780000000},"SuperPodID":-2,"ServerIndex":-2,"CheckCode":"94747497f101774aea76cb628a3dac0c08f5db24dbd3144f82a8cf9cfb87f422"}"#;
        assert!(data[DEVICE_INFO].ends_with(ending), "{}", data[DEVICE_INFO]);
        assert_eq!(data[SEPARATED], "Ascend910-5");
        assert_eq!(
            data[REASONS],
            r#"{"Ascend910-5":[{"upgrade_time":1779990000000,"fault_code":"81078603","fault_level":"ManuallySeparateNPU","upgrade_type":"FaultFrequency"}]}"#
        );
    }
}
