//! `dpu-config.json`: which network interfaces are DPUs.

use std::path::Path;

use serde::Deserialize;

use crate::hardware::{Dpu, DpuBus};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Config {
    #[serde(rename = "busType")]
    pub bus: DpuBus,
    selectors: Selectors,
}

/// Go writes an empty list as `null`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selectors {
    vendor: Option<Vec<String>>,
    device_ids: Option<Vec<String>>,
    devices: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    config_list: Vec<serde_json::Value>,
}

/// Reads and parses a text file. Returns None if there is no such file.
pub fn read_optional<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    match chipmedic_agent::files::text(path) {
        Ok(text) => parse(&text).map(Some),
        Err(error) if error.is_absence() => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        let document: Document = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let first = document.config_list.into_iter().next().ok_or("configList is empty")?;
        let config: Self = serde_json::from_value(first).map_err(|error| format!("configList: {error}"))?;
        if config.selectors.vendor.iter().chain(&config.selectors.device_ids).all(Vec::is_empty) {
            return Err("selectors needs a vendor or a deviceIds entry, such as \"0x1825\"".to_owned());
        }
        Ok(config)
    }

    pub fn selects(&self, dpu: &Dpu) -> bool {
        let Selectors { vendor, device_ids, devices } = &self.selectors;
        let same_number = str::eq_ignore_ascii_case;
        admits(vendor, &dpu.vendor_id, same_number)
            && admits(device_ids, &dpu.device_id, same_number)
            && admits(devices, &dpu.name, str::eq)
    }
}

fn admits(list: &Option<Vec<String>>, value: &str, same: fn(&str, &str) -> bool) -> bool {
    let list = list.as_deref().unwrap_or_default();
    list.is_empty() || list.iter().any(|entry| same(entry.trim(), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(selectors: &str) -> Result<Config, String> {
        let text =
            format!("\u{feff}{{\"configList\":[{{\"busType\":\"ub\",\r\n\"selectors\":{selectors}}},7]}}");
        Config::parse(&chipmedic_agent::files::decode(text.as_bytes()).unwrap())
    }

    #[test]
    fn an_interface_must_be_in_every_list_that_has_entries() {
        let [name, operstate, vendor_id, device_id] = ["eth2", "up", "0x19e5", "0x1825"].map(str::to_owned);
        let dpu = Dpu { name, operstate, vendor_id, device_id };
        let selects = |selectors| with(selectors).unwrap().selects(&dpu);
        assert!(selects(r#"{"vendor":["0x19E5"],"deviceIds":null,"devices":[]}"#));
        assert!(!selects(r#"{"vendor":["0x19e5"],"deviceIds":["0x1822"]}"#));
        assert!(!selects(r#"{"deviceIds":["0x1825"],"devices":["eth3"]}"#));
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        assert!(with(r#"{"devices":["eth2"]}"#).unwrap_err().contains("needs a vendor"));
        let error = |text: &str| Config::parse(text).unwrap_err();
        assert!(error(r#"{"configList":[]}"#).contains("is empty"));
        assert!(error(r#"{"configList":[{"busType":"usb"}]}"#).contains("`ub` or `pcie`"));
        assert!(error("{\n\"configList\":[,").contains("line 2"));
    }

    #[test]
    fn fuzz_no_file_selects_every_interface() {
        let sample =
            r#"{"configList": [{"busType": "ub", "selectors": {"vendor": ["0x19e5"], "devices": null}}]}"#;
        let [name, operstate, vendor_id, device_id] = ["eth0", "up", "0x8086", "0x1521"].map(str::to_owned);
        let stranger = Dpu { name, operstate, vendor_id, device_id };
        chipmedic_fuzz::text_mutations(&[sample], |text| {
            assert!(!Config::parse(text).is_ok_and(|config| config.selects(&stranger)), "{text}");
        });
    }
}
