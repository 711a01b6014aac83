//! What devices, resources and jobs are called in Kubernetes.

use std::{collections::BTreeMap, ops::RangeInclusive, path::Path};

use chipmedic_ascend::hardware::{CardType, Chip, Hardware, PhysicalId, VnpuId};

use crate::{
    Options, Slicing,
    go_json::{self, Json, Object, Problem},
};

const CUSTOMIZATION_FILE: &str = "deviceNameCustomization.json";
const KEYS: [&str; 4] = ["ResourceType", "DevicePublicType", "DevicePublicNamePre", "PodConfigurationName"];

/// The products that can be mixed, and their device types.
const MIXED: [(&str, &str); 3] = [
    ("Atlas 300V", "Ascend310P-V"),
    ("Atlas 300V Pro", "Ascend310P-VPro"),
    ("Atlas 300I Pro", "Ascend310P-IPro"),
];

/// The operator's own names, by the device type whose names they replace.
#[derive(Debug, Default)]
pub(crate) struct Customization(BTreeMap<String, Entry>);

#[derive(Debug)]
struct Entry {
    resource: String,
    prefix: String,
    configuration_key: Option<String>,
}

impl Customization {
    pub(crate) fn load(config_dir: &Path) -> Customization {
        let path = config_dir.join(CUSTOMIZATION_FILE);
        let mut warnings = Vec::new();
        let loaded =
            go_json::read_file(&path).and_then(|text| Self::parse(&text.unwrap_or_default(), &mut warnings));
        for warning in warnings.iter().take(go_json::WARNINGS_MAX) {
            tracing::warn!("{}: {warning}", path.display());
        }
        loaded.unwrap_or_else(|problem| {
            tracing::warn!("{}: {problem}; all devices keep their usual names", path.display());
            Customization::default()
        })
    }

    fn parse(text: &str, warnings: &mut Vec<Problem>) -> Result<Customization, Problem> {
        let items = if text.trim().is_empty() { Vec::new() } else { Json::parse(text)?.list()? };
        let entries = items.iter().map(|item| item.object(&KEYS, warnings)).collect::<Result<Vec<_>, _>>()?;
        // Upstream ships one blank entry, as a form to fill in.
        let is_blank =
            |fields: &Object<'_>| KEYS.iter().all(|key| fields.get(key).string().as_deref() == Ok(""));
        if entries.iter().all(is_blank) {
            return Ok(Customization::default());
        }
        entries.iter().map(entry).collect::<Result<_, _>>().map(Customization)
    }
}

fn entry(fields: &Object<'_>) -> Result<(String, Entry), Problem> {
    let base = fields.get("ResourceType").string()?;
    if !["Ascend910", "Ascend310", "Ascend310P"].contains(&base.as_str()) {
        let cause = format!("ResourceType {base:?} must be Ascend910, Ascend310 or Ascend310P");
        return Err(fields.get("ResourceType").problem(cause));
    }
    let resource = key_name(fields, "DevicePublicType", 10..=32, "./")?;
    let prefix = name(fields, "DevicePublicNamePre", 2..=16, "-")?;
    let configuration_key = match fields.get("PodConfigurationName").string()?.as_str() {
        "" => None,
        _ => Some(key_name(fields, "PodConfigurationName", 10..=63, "./-")?),
    };
    Ok((base, Entry { resource, prefix, configuration_key }))
}

fn name(
    fields: &Object<'_>,
    key: &str,
    length: RangeInclusive<usize>,
    marks: &str,
) -> Result<String, Problem> {
    let name = fields.get(key).string()?;
    if length.contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    {
        return Ok(name);
    }
    let (least, most) = length.into_inner();
    let cause =
        format!("{key} {name:?} must be {least} to {most} letters, digits or {marks:?}, a letter first");
    Err(fields.get(key).problem(cause))
}

/// A name that becomes a key in Kubernetes.
fn key_name(
    fields: &Object<'_>,
    key: &str,
    length: RangeInclusive<usize>,
    marks: &str,
) -> Result<String, Problem> {
    let name = name(fields, key, length, marks)?;
    if !name.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(fields.get(key).problem(format!("{key} {name:?} must end in a letter or a digit")));
    }
    Ok(name)
}

/// One device as the kubelet is offered it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PublicDevice {
    pub name: String,
    /// Such as `huawei.com/Ascend910`.
    pub resource: String,
    /// Such as `Ascend910.sock`.
    pub socket: String,
    pub chip: PhysicalId,
    pub slice: Slice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slice {
    Whole,
    Vnpu(VnpuId),
    Share(u8),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Names {
    pub base_resource: String,
    /// What the keys of the device-info ConfigMap's lists begin with.
    pub list_key: String,
    pub prefix: String,
    /// The pod annotation that holds the server information.
    pub configuration_key: String,
    /// What is offered, in the order in which the driver lists the chips.
    pub devices: Vec<PublicDevice>,
    chips_by_name: BTreeMap<String, PhysicalId>,
    /// The vNPUs that have no name, and so are not offered.
    pub unknown_templates: Vec<(PhysicalId, String)>,
}

impl Names {
    pub(crate) fn new(hardware: &Hardware, options: &Options, customization: &Customization) -> Names {
        let base = match hardware.card {
            CardType::Ascend310 | CardType::Ascend310B => "Ascend310",
            CardType::Ascend310P => "Ascend310P",
            CardType::Ascend910A | CardType::A2 | CardType::A3 => "Ascend910",
            CardType::A5 => "npu",
        };
        let is_edge = options.edge && base == "Ascend310";
        let list_key = is_edge.then(|| format!("huawei.com/{base}"));
        let base = if is_edge { "davinci-mini" } else { base };
        let custom = customization.0.get(base);
        let base_resource =
            custom.map_or_else(|| format!("huawei.com/{base}"), |entry| entry.resource.clone());
        let prefix = custom.map_or_else(|| format!("{base}-"), |entry| entry.prefix.clone());
        let configuration_key = match custom.and_then(|entry| entry.configuration_key.as_deref()) {
            Some(key) if base == "Ascend910" => key,
            _ if hardware.card == CardType::A5 => "ascend.kubectl.kubernetes.io/ascend-npu-configuration",
            _ => "ascend.kubectl.kubernetes.io/ascend-910-configuration",
        };
        let shares = match hardware.card {
            CardType::Ascend310B | CardType::Ascend310P => options.shares_per_chip.get(),
            _ => 1,
        };

        let mut chips: Vec<_> = hardware.chips.iter().collect();
        chips.sort_by_key(|chip| chip.logic);
        let (mut devices, mut unknown_templates) = (Vec::new(), Vec::new());
        let mut chips_by_name = BTreeMap::new();
        for chip in chips {
            let physical = chip.physical;
            let chip_name = format!("{prefix}{physical}");
            let of_base = |name, slice| PublicDevice {
                name,
                resource: base_resource.clone(),
                socket: format!("{base}.sock"),
                chip: physical,
                slice,
            };
            match (chip.vnpus.is_empty(), shares) {
                (true, _) if options.slicing == Slicing::MixedInsert => devices.extend(mixed_device(chip)),
                (true, 1) => devices.push(of_base(chip_name.clone(), Slice::Whole)),
                (true, _) => {
                    devices.extend((0..shares).map(|n| of_base(format!("{chip_name}-{n}"), Slice::Share(n))))
                }
                (false, _) => {}
            }
            for vnpu in &chip.vnpus {
                // Upstream never renames these towards the kubelet, so pods ask for the usual names.
                match type_suffix(&vnpu.template) {
                    Some(suffix) => devices.push(PublicDevice {
                        name: format!("{base}-{suffix}-{}-{physical}", vnpu.id),
                        resource: format!("huawei.com/{base}-{suffix}"),
                        socket: format!("{base}-{suffix}.sock"),
                        chip: physical,
                        slice: Slice::Vnpu(vnpu.id),
                    }),
                    None => unknown_templates.push((physical, vnpu.template.clone())),
                }
            }
            chips_by_name.insert(chip_name, physical);
        }
        chips_by_name.extend(devices.iter().map(|device| (device.name.clone(), device.chip)));
        let configuration_key = configuration_key.to_owned();
        let list_key = list_key.unwrap_or_else(|| base_resource.clone());
        Names {
            base_resource,
            list_key,
            prefix,
            configuration_key,
            devices,
            chips_by_name,
            unknown_templates,
        }
    }

    /// Leaves out dynamic vNPUs: they come and go with pods, so Kubernetes objects name only their chips.
    pub(crate) fn lasting(hardware: &Hardware, options: &Options, customization: &Customization) -> Names {
        let mut hardware = hardware.clone();
        if options.slicing == Slicing::DynamicVnpus {
            hardware.chips.iter_mut().for_each(|chip| chip.vnpus.clear());
        }
        Names::new(&hardware, options, customization)
    }

    pub(crate) fn chip_name(&self, chip: PhysicalId) -> String {
        let whole = self.devices.iter().find(|device| device.chip == chip && device.slice == Slice::Whole);
        whole.map_or_else(|| format!("{}{chip}", self.prefix), |device| device.name.clone())
    }

    /// For the name of one of this node's chips, offered or not, or of a vNPU or share of it.
    pub(crate) fn chip_of_name(&self, name: &str) -> Option<PhysicalId> {
        self.chips_by_name.get(name).copied()
    }
}

/// The chip under mixed insert. None if its product is not known, or cannot be mixed.
pub(crate) fn mixed_device(chip: &Chip) -> Option<PublicDevice> {
    let (_, kind) = MIXED.into_iter().find(|(product, _)| chip.product.as_deref() == Some(product))?;
    Some(PublicDevice {
        name: format!("{kind}-{}", chip.physical),
        resource: format!("huawei.com/{kind}"),
        socket: format!("{kind}.sock"),
        chip: chip.physical,
        slice: Slice::Whole,
    })
}

pub(crate) fn type_suffix(template: &str) -> Option<&'static str> {
    Some(match template {
        "vir01" => "1c",
        "vir02" => "2c",
        "vir02_1c" => "2c.1cpu",
        "vir03_1c_8g" => "3c.1cpu.8g",
        "vir04" => "4c",
        "vir04_3c" => "4c.3cpu",
        "vir04_3c_ndvpp" => "4c.3cpu.ndvpp",
        "vir04_4c_dvpp" => "4c.4cpu.dvpp",
        "vir05_1c_8g" => "5c.1cpu.8g",
        "vir05_1c_16g" => "5c.1cpu.16g",
        "vir06_1c_16g" => "6c.1cpu.16g",
        "vir08" => "8c",
        "vir10_3c_16g" => "10c.3cpu.16g",
        "vir10_3c_16g_nm" => "10c.3cpu.16g.ndvpp",
        "vir10_3c_32g" => "10c.3cpu.32g",
        "vir10_4c_16g_m" => "10c.4cpu.16g.dvpp",
        "vir12_3c_32g" => "12c.3cpu.32g",
        "vir16" => "16c",
        _ => return None,
    })
}

pub(crate) fn is_label_value(value: &str) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    value.len() <= 63
        && value.starts_with(is_edge)
        && value.ends_with(is_edge)
        && value.chars().all(|character| is_edge(character) || "-_.".contains(character))
}

/// The job that a pod with these labels belongs to.
pub(crate) fn job_name(labels: &BTreeMap<String, String>) -> Option<&str> {
    ["volcano.sh/job-name", "training.kubeflow.org/job-name"]
        .into_iter()
        .find_map(|key| labels.get(key).map(String::as_str).filter(|name| !name.is_empty()))
}

#[cfg(test)]
pub(crate) mod tests {
    use std::{fs, num::NonZeroU8};

    use serde_json::{from_value, json};

    use super::*;
    use crate::Runtime;

    const CUSTOM: &str = r#"[{"ResourceType": "Ascend910", "DevicePublicType": "example.com/accel",
        "DevicePublicNamePre": "accel-", "PodConfigurationName": "example.com/accel-info"}]"#;

    pub(crate) fn options() -> Options {
        Options {
            node_name: "node1".to_owned(),
            pod_name: None,
            root: "/nonexistent".into(),
            config_dir: "/nonexistent".into(),
            device_plugin_dir: "/nonexistent".into(),
            pod_resources_socket: "/nonexistent".into(),
            publish: false,
            volcano: false,
            auto_stowing: true,
            shares_per_chip: NonZeroU8::new(2).unwrap(),
            runtime: Runtime::Plain,
            placement_hints: false,
            hot_reset: crate::HotReset::Off,
            slicing: Slicing::Static,
            labels_accelerator: false,
            edge: false,
            slow_node: false,
            ras_root: None,
        }
    }

    /// The driver lists chip 10 before chip 2, which has these vNPUs.
    fn names(card: CardType, templates: &[&str], customization: &str) -> Names {
        let vnpus: Vec<_> =
            (100..).zip(templates).map(|(id, t)| json!({"id": id, "template": t, "group": 0})).collect();
        let chips =
            json!([{"physical": 2, "logic": 1, "vnpus": vnpus}, {"physical": 10, "logic": 0, "vnpus": []}]);
        let hardware =
            from_value(json!({"card": card, "chip_name": "", "ai_cores": "Unknown", "chips": chips}));
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(CUSTOMIZATION_FILE), customization).unwrap();
        Names::new(&hardware.unwrap(), &options(), &Customization::load(dir.path()))
    }

    fn offered(names: &Names) -> Vec<String> {
        names
            .devices
            .iter()
            .map(|d| format!("{} {} {} {:?}", d.name, d.resource, d.socket, d.slice))
            .collect()
    }

    #[test]
    fn each_card_has_its_names_and_only_some_are_shared() {
        for (card, count, last) in [
            (CardType::A2, 2, "Ascend910-2 huawei.com/Ascend910 Ascend910.sock Whole"),
            (CardType::A5, 2, "npu-2 huawei.com/npu npu.sock Whole"),
            (CardType::Ascend310, 2, "Ascend310-2 huawei.com/Ascend310 Ascend310.sock Whole"),
            (CardType::Ascend310B, 4, "Ascend310-2-1 huawei.com/Ascend310 Ascend310.sock Share(1)"),
            (CardType::Ascend310P, 4, "Ascend310P-2-1 huawei.com/Ascend310P Ascend310P.sock Share(1)"),
        ] {
            let names = names(card, &[], "");
            assert_eq!(offered(&names)[count - 1..], [last]);
            assert_eq!(names.chip_of_name(last.split(' ').next().unwrap()), Some(PhysicalId(2)));
            assert_eq!(names.configuration_key.ends_with("npu-configuration"), card == CardType::A5);
        }
    }

    #[test]
    fn vnpus_replace_their_chip_and_a_customization_renames_only_chips() {
        let names = names(CardType::Ascend910A, &["vir04", "vir99"], CUSTOM);
        let vnpu = "Ascend910-4c-100-2 huawei.com/Ascend910-4c Ascend910-4c.sock Vnpu(VnpuId(100))";
        assert_eq!(offered(&names), ["accel-10 example.com/accel Ascend910.sock Whole", vnpu]);
        assert_eq!(names.unknown_templates, [(PhysicalId(2), "vir99".to_owned())]);
        assert_eq!(
            [&names.base_resource, &names.configuration_key],
            ["example.com/accel", "example.com/accel-info"]
        );
        let asked = [&names.chip_name(PhysicalId(2)), "Ascend910-4c-100-2", "accel-3", "Ascend910-10"];
        assert_eq!(
            asked.map(|name| names.chip_of_name(name).map(|chip| chip.0)),
            [Some(2), Some(2), None, None]
        );
    }

    #[test]
    fn one_bad_entry_disables_the_customization_and_a_blank_form_is_no_mistake() {
        for (good, bad, message) in [
            ("}]", "},\n{}]", "line 3: ResourceType \"\" must be"),
            ("accel-\"", "accel_\"", "line 2: DevicePublicNamePre \"accel_\" must be 2 to 16"),
            ("example.com/accel\"", "a.b/c\"", "line 1: DevicePublicType \"a.b/c\" must be 10 to 32"),
            ("-info", "-", "line 2: PodConfigurationName \"example.com/accel-\" must end"),
        ] {
            let text = CUSTOM.replace(good, bad);
            let problem = Customization::parse(&text, &mut Vec::new()).unwrap_err().to_string();
            assert!(problem.starts_with(message), "{problem}");
            assert_eq!(names(CardType::A2, &[], &text), names(CardType::A2, &[], ""));
        }
        assert!(Customization::parse(r#"[{"ResourceType": ""}]"#, &mut Vec::new()).unwrap().0.is_empty());
    }

    #[test]
    fn volcanos_job_name_comes_before_kubeflows() {
        let mut labels = BTreeMap::from([("training.kubeflow.org/job-name".to_owned(), "k".to_owned())]);
        assert_eq!(job_name(&labels), Some("k"));
        labels.insert("volcano.sh/job-name".to_owned(), "v".to_owned());
        assert_eq!((job_name(&labels), job_name(&BTreeMap::new())), (Some("v"), None));
    }

    #[test]
    fn fuzz_an_operators_names_cannot_break_a_list() {
        let sample = r#"[{"ResourceType": "Ascend910", "DevicePublicType": "example.com/chip",
            "DevicePublicNamePre": "chip-", "PodConfigurationName": "example.com/chip-facts"}]"#;
        chipmedic_fuzz::text_mutations(&[sample], |text| match Customization::parse(text, &mut Vec::new()) {
            Ok(Customization(entries)) => {
                let mut names = entries.values().flat_map(|entry| [&entry.resource, &entry.prefix]);
                assert!(names.all(|name| name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')));
            }
            Err(problem) => chipmedic_fuzz::assert_plain(&problem.to_string()),
        });
    }
}
