//! The file in which NVSentinel's metadata-collector describes the node's GPUs.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use chipmedic_core::{DeviceId, DeviceIndex, DeviceInfo, DeviceKind, PciAddress, printable};
use chipmedic_nvidia::{dcgm::RecordedGpu, device};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use crate::settings::Problem;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(expecting = "an object with a list of gpus")]
pub struct Metadata {
    #[serde(default, deserialize_with = "filled")]
    pub chassis_serial: Option<String>,
    #[serde(deserialize_with = "list")]
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(expecting = "an object with a gpu_id")]
pub struct Gpu {
    #[serde(rename = "gpu_id")]
    pub index: DeviceIndex,
    #[serde(default, deserialize_with = "filled")]
    pub uuid: Option<String>,
    #[serde(default, rename = "pci_address", deserialize_with = "address")]
    pub pci: Option<PciAddress>,
    #[serde(default, rename = "device_name", deserialize_with = "filled")]
    pub name: Option<String>,
    /// The collector lists only the links that were up and lead to an NVSwitch.
    #[serde(default, rename = "nvlinks", deserialize_with = "links")]
    pub links: Vec<Link>,
    #[serde(default, rename = "nvlink_link_count", deserialize_with = "integer")]
    pub link_count: Option<u32>,
    #[serde(default, rename = "nvlink_active_link_count", deserialize_with = "integer")]
    pub active_link_count: Option<u32>,
    #[serde(default, rename = "slowdown_tlimit_c", deserialize_with = "integer")]
    pub slowdown_limit_c: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub id: u32,
    pub far_end: Option<PciAddress>,
}

impl Metadata {
    /// The strongest identity that both sides have decides: PCI address, then UUID, then index.
    /// Indices shift when a GPU goes away, so by index alone a stale file would name another GPU.
    pub fn gpu(&self, device: &DeviceInfo) -> Option<&Gpu> {
        if device.kind == DeviceKind::Switch {
            return None;
        }
        let same_pci = |gpu: &Gpu| Some(gpu.pci? == device.pci?);
        let same_uuid = |gpu: &Gpu| Some(gpu.uuid.as_ref()?.eq_ignore_ascii_case(device.own_id()?.as_str()));
        let candidates = || self.gpus.iter().filter(|gpu| same_pci(gpu).or(same_uuid(gpu)) != Some(false));
        candidates()
            .find(|gpu| same_pci(gpu).is_some())
            .or_else(|| candidates().find(|gpu| same_uuid(gpu).is_some()))
            .or_else(|| candidates().find(|gpu| Some(gpu.index) == device.index))
    }

    /// The file's GPUs that are not among these. Empty if it shares no UUID with them: it is another node's.
    pub fn absent_from<'a>(&self, listed: impl Iterator<Item = &'a DeviceInfo>) -> Vec<DeviceInfo> {
        let listed: Vec<&DeviceInfo> = listed.collect();
        let has_uuid_of = |gpu: &Gpu, info: &DeviceInfo| {
            gpu.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(info.id.as_str()))
        };
        if !self.gpus.iter().any(|gpu| listed.iter().any(|info| has_uuid_of(gpu, info))) {
            return Vec::new();
        }
        let describe = |gpu: &Gpu| {
            let (id, numbered) =
                (DeviceId::new(gpu.uuid.as_ref()?), device::numbered(DeviceKind::Accelerator, gpu.index));
            Some(DeviceInfo { id, pci: gpu.pci, model: gpu.name.clone(), ..numbered })
        };
        // One that has moved to another slot is listed under its UUID.
        let is_listed =
            |gpu: &Gpu| listed.iter().any(|info| has_uuid_of(gpu, info) || self.gpu(info) == Some(gpu));
        self.gpus.iter().filter(|gpu| !is_listed(gpu)).filter_map(describe).collect()
    }
}

/// The NVLinks that the collector saw, for each GPU that has a UUID. [`MetadataFile`] logs a bad file.
pub fn wiring(path: &Path) -> Vec<RecordedGpu> {
    let record = |gpu: &Gpu| {
        Some(RecordedGpu {
            uuid: gpu.uuid.clone()?,
            pci: gpu.pci,
            links: gpu.links.iter().map(|link| link.id).collect(),
            peers: gpu.links.iter().filter_map(|link| link.far_end).collect(),
            up_count: gpu.active_link_count,
            link_count: gpu.link_count,
        })
    };
    read(path).unwrap_or_default().gpus.iter().filter_map(record).collect()
}

/// The last good content of the file, which may appear late, change or break.
#[derive(Clone, Debug)]
pub struct MetadataFile {
    path: PathBuf,
    current: Metadata,
    seen: Option<Result<Stamp, io::ErrorKind>>,
}

/// A file's device and inode, its size, and the times at which its content and its inode last changed.
type Stamp = ((u64, u64), u64, [i64; 4]);

impl MetadataFile {
    /// Reads the file at once. Until it has been read well, the content is empty.
    pub fn new(path: PathBuf) -> Self {
        let mut file = Self { path, current: Metadata::default(), seen: None };
        file.refresh();
        file
    }

    pub fn current(&self) -> &Metadata {
        &self.current
    }

    /// Whether the content changed. While the file stays as it is, this costs one `stat`.
    pub fn refresh(&mut self) -> bool {
        // Taken before the read, so that a write during the read is noticed next time.
        let status = fs::metadata(&self.path);
        let stamp = status.as_ref().map(stamp).map_err(io::Error::kind);
        if self.seen.replace(stamp) == Some(stamp) {
            return false;
        }
        let content = match status {
            Ok(_) => read(&self.path),
            Err(error) => Err(Problem::of(&self.path, format!("cannot be read: {error}"))),
        };
        match content {
            Ok(content) => std::mem::replace(&mut self.current, content) != self.current,
            Err(problem) => {
                let meanwhile = if self.current == Metadata::default() {
                    "going on without it"
                } else {
                    "keeping its last good content"
                };
                tracing::warn!("{problem}; {meanwhile} until metadata-collector writes it again");
                false
            }
        }
    }
}

fn stamp(file: &fs::Metadata) -> Stamp {
    (
        (file.dev(), file.ino()),
        file.size(),
        [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()],
    )
}

fn read(path: &Path) -> Result<Metadata, Problem> {
    let json = chipmedic_agent::files::text(path).map_err(|error| Problem::unreadable(path, &error))?;
    serde_json::from_str(&json).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        Problem::at(path, error.line(), format!("{cause} (column {})", error.column()))
    })
}

/// The collector writes an empty string for what the driver did not tell it.
fn filled<'de, D: Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(json)?;
    Ok(text.map(|text| printable(&text).trim().to_owned()).filter(|text| !text.is_empty()))
}

fn address<'de, D: Deserializer<'de>>(json: D) -> Result<Option<PciAddress>, D::Error> {
    filled(json)?.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

/// Go writes an empty list as `null`.
fn list<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Gpu>, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

/// The Python monitor never reads these, so one that makes no sense is left out and does not spoil the file.
fn links<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Link>, D::Error> {
    let link = |it: &Value| {
        let far_end = it.get("remote_pci_address").and_then(|text| text.as_str()?.parse().ok());
        Some(Link { id: it.get("link_id")?.as_u64()?.try_into().ok()?, far_end })
    };
    Ok(Value::deserialize(json)?.as_array().into_iter().flatten().filter_map(link).collect())
}

fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(json: D) -> Result<Option<T>, D::Error> {
    Ok(Value::deserialize(json)?.as_i64().and_then(|number| number.try_into().ok()))
}
