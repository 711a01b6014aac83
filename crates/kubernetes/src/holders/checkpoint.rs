//! The kubelet's own record of the devices that it has given out. Unlike its list, the record has init
//! containers, and survives a restart while the API server is away.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use crate::{DeviceKey, Error, KubeletId, PodUid, ResourceName};

const FILE: &str = "kubelet_internal_checkpoint";
const MIB_MAX: u64 = 16;

pub type Record = BTreeMap<DeviceKey, PodUid>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    pod_device_entries: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
}

/// A kubelet that has never had a device plugin has no record.
pub fn read(device_plugin_dir: &Path) -> Result<Record, Error> {
    let file = device_plugin_dir.join(FILE);
    let record = match chipmedic_agent::files::bytes(&file, MIB_MAX) {
        Ok(bytes) => parse(&bytes).map_err(|cause| cause.to_string()),
        Err(cause) if cause.is_absence() => Ok(Record::new()),
        Err(cause) => Err(cause.to_string()),
    };
    record.map_err(|cause| Error::Checkpoint { file, cause: chipmedic_core::printable(&cause) })
}

fn parse(bytes: &[u8]) -> serde_json::Result<Record> {
    let entries = serde_json::from_slice::<Checkpoint>(bytes)?.data.pod_device_entries;
    let mut record = Record::new();
    for Entry { pod_uid, resource_name, device_ids } in entries.into_iter().flatten() {
        for id in device_ids.into_values().flatten() {
            let key = DeviceKey { resource: ResourceName(resource_name.clone()), id: KubeletId(id) };
            record.insert(key, PodUid(pod_uid.clone()));
        }
    }
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_record_is_empty_and_one_of_another_form_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(read(folder.path()).unwrap().len(), 0);
        let with = |entries: &str| {
            let text = format!(r#"{{"Data": {{"PodDeviceEntries": {entries}}}, "Checksum": 1}}"#);
            std::fs::write(folder.path().join(FILE), text).unwrap();
            read(folder.path()).map(|record| record.len()).map_err(|error| error.to_string())
        };
        assert_eq!(with("null"), Ok(0));
        let entry = |ids| format!(r#"[{{"PodUID": "1", "ResourceName": "a/b", "DeviceIDs": {ids}}}]"#);
        assert_eq!(with(&entry(r#"{"-1": ["x", "y"], "0": ["z"]}"#)), Ok(3));
        assert!(with(&entry("7")).unwrap_err().contains(FILE));
    }
}
