//! Finds a GPU in the node's CDI specifications, as the container runtime would.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use chipmedic_agent::backend::Offer;
use chipmedic_core::printable;
use serde::Deserialize;

use super::runtime::{shown, unreadable};
use crate::installation::NodeFiles;

const RENEW: &str = "write it anew with `nvidia-ctk cdi generate`";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specification {
    #[serde(rename = "cdiVersion")]
    _version: String,
    kind: String,
    devices: Vec<Device>,
    container_edits: Option<Edits>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

/// The edits that name files of the node.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edits {
    device_nodes: Option<Vec<Entry>>,
    mounts: Option<Vec<Entry>>,
    hooks: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    path: Option<PathBuf>,
    host_path: Option<PathBuf>,
    /// With its numbers given, a device node is made even if the node lacks it.
    major: Option<u32>,
}

struct Definition {
    file: PathBuf,
    edits: Edits,
    /// Why no device of its file would work.
    flaw: Option<String>,
}

/// The devices of one kind.
pub struct Registry {
    kind: String,
    folders: Vec<PathBuf>,
    devices: BTreeMap<String, Definition>,
    /// What else was found, which may explain why a GPU is missing.
    other_kinds: BTreeSet<String>,
    first_error: Option<String>,
}

impl Registry {
    /// A later folder overrides an earlier one. Within a folder, a name that is defined twice is void.
    pub fn read(node: &NodeFiles, kind: String, folders: Vec<PathBuf>) -> Self {
        let (mut devices, mut other_kinds, mut first_error) = (BTreeMap::new(), BTreeSet::new(), None);
        for file in folders.iter().flat_map(|it| node.list(it)) {
            let specification = match read_file(node, &file) {
                Some(Ok(it)) if it.kind == kind => it,
                Some(Ok(it)) => {
                    other_kinds.insert(printable(&it.kind));
                    continue;
                }
                Some(Err(cause)) => {
                    first_error.get_or_insert(cause);
                    continue;
                }
                None => continue,
            };
            let flaw = specification.container_edits.and_then(|it| it.flaw(&file, node));
            for Device { name, container_edits: edits } in specification.devices {
                let rival = devices.get(&name).filter(|it: &&Definition| it.file.parent() == file.parent());
                let conflict = rival.map(|it| {
                    format!("{} and {} define the same CDI device; remove one", shown(&it.file), shown(&file))
                });
                devices
                    .insert(name, Definition { file: file.clone(), edits, flaw: conflict.or(flaw.clone()) });
            }
        }
        Self { kind, folders, devices, other_kinds, first_error }
    }

    /// A name that is an index may be from before the GPUs were renumbered, so only its device node counts.
    pub fn name_of(&self, gpu: &Offer, node: &NodeFiles) -> Result<&str, String> {
        let by_uuid = self.devices.get_key_value(gpu.id.as_str());
        let by_node = self.devices.iter().filter(|(name, it)| {
            !name.starts_with("GPU-") && gpu.minor.is_some_and(|minor| it.edits.gpus() == [minor])
        });
        let mut first_flaw = None;
        for (name, Definition { file, edits, flaw }) in by_uuid.into_iter().chain(by_node) {
            let is_anothers = gpu.minor.is_some_and(|minor| edits.gpus().iter().any(|it| *it != minor));
            let misleads =
                is_anothers.then(|| format!("{} has another GPU's device node for it; {RENEW}", shown(file)));
            match flaw.clone().or(misleads).or_else(|| edits.flaw(file, node)) {
                Some(flaw) => _ = first_flaw.get_or_insert(flaw),
                None => return Ok(name),
            }
        }
        Err(first_flaw.unwrap_or_else(|| self.why_missing()))
    }

    fn why_missing(&self) -> String {
        let folders: Vec<_> = self.folders.iter().map(|it| shown(it)).collect();
        let mut text =
            format!("no CDI specification in {} has it as {}", folders.join(" or "), printable(&self.kind));
        if let Some(error) = &self.first_error {
            text += &format!(" ({error})");
        } else if self.devices.is_empty() && !self.other_kinds.is_empty() {
            let kinds: Vec<_> = self.other_kinds.iter().take(4).map(String::as_str).collect();
            text += &format!(" (there is only {})", kinds.join(", "));
        }
        text + "; write one with `nvidia-ctk cdi generate`, or relay NVIDIA's plugin instead"
    }
}

/// The runtimes read both forms as YAML, and skip files with any other ending.
fn read_file(node: &NodeFiles, file: &Path) -> Option<Result<Specification, String>> {
    file.extension().filter(|it| *it == "json" || *it == "yaml")?;
    let text = node.text(file)?.map_err(|cause| unreadable(file, cause));
    Some(text.and_then(|text| serde_saphyr::from_str(&text).map_err(|cause| unreadable(file, cause))))
}

impl Edits {
    /// The minor numbers of the GPUs that it gives whole. A MIG device has its GPU's node too, and capabilities.
    fn gpus(&self) -> Vec<u32> {
        let paths = || self.device_nodes.iter().flatten().filter_map(Entry::on_node);
        if paths().any(|it| it.parent().is_some_and(|it| it.ends_with("nvidia-caps"))) {
            return Vec::new();
        }
        paths().filter_map(|it| it.file_name()?.to_str()?.strip_prefix("nvidia")?.parse().ok()).collect()
    }

    fn flaw(&self, file: &Path, node: &NodeFiles) -> Option<String> {
        let mut entries = [&self.device_nodes, &self.mounts, &self.hooks].into_iter().flatten().flatten();
        entries.find_map(|it| it.flaw(node)).map(|flaw| format!("{} {flaw}; {RENEW}", shown(file)))
    }
}

impl Entry {
    /// After a driver's upgrade its old libraries are gone, and `nvidia-uvm` may have another major number.
    fn flaw(&self, node: &NodeFiles) -> Option<String> {
        let path = self.on_node().filter(|it| it.is_absolute())?;
        match (node.metadata(path).map(|it| rustix::fs::major(it.rdev())), self.major) {
            (None, None) => Some(format!("needs {}, which is not there", shown(path))),
            (Some(real @ 1..), Some(given @ 1..)) if real != given => {
                Some(format!("gives {} the major number {given}, but it has {real}", shown(path)))
            }
            _ => None,
        }
    }

    fn on_node(&self) -> Option<&Path> {
        self.host_path.as_deref().filter(|it| !it.as_os_str().is_empty()).or(self.path.as_deref())
    }
}
