//! `npu-nic-mapping.json`: which network interfaces serve each chip, the best first.

use serde::Deserialize;

pub const PATH: &str = "/user/mindx-dl/npu/npu-nic-mapping.json";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NicMapping {
    npu_nics: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    npu_id: u32,
    nic_names: Vec<String>,
}

impl NicMapping {
    pub fn interfaces(&self, place: u32) -> impl Iterator<Item = &str> {
        let entry = self.npu_nics.iter().find(|entry| entry.npu_id == place);
        entry.into_iter().flat_map(|entry| &entry.nic_names).map(|name| name.trim())
    }
}
