//! Reads the configuration of the node's container runtime, and of NVIDIA's wrapper around it.

use std::path::{Path, PathBuf};

use chipmedic_core::printable;
use toml::{Table, Value};

use crate::installation::NodeFiles;

/// A distribution's own containerd, known by its socket, ignores a file that another has left in `/etc`.
const BUNDLED_CONTAINERDS: [(&str, &str); 5] = [
    ("/run/k3s/containerd/containerd.sock", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"),
    ("/run/k3s/containerd/containerd.sock", "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"),
    ("/run/k0s/containerd.sock", "/etc/k0s/containerd.toml"),
    ("/var/snap/microk8s/common/run/containerd.sock", "/var/snap/microk8s/current/args/containerd.toml"),
    ("/run/containerd/containerd.sock", "/etc/cri/containerd.toml"),
];
const CONTAINERD: &str = "/etc/containerd/config.toml";
/// The CRI plugin's name in versions 3, 2 and 1 of containerd's file.
const CRI_PLUGINS: [&str; 3] = ["io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri", "cri"];
const CRIO_HOOKS: [&str; 3] =
    ["/run/containers/oci/hooks.d", "/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"];
const CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// NVIDIA's runtime makes devices of this kind up by itself.
const GENERATED_KIND: &str = "runtime.nvidia.com/gpu";
/// This also ends imports that go in a circle.
const FILES_MAX: usize = 64;

/// Where a GPU's name is looked up when a container starts.
pub enum Lookup {
    Driver,
    Cdi { kind: String, folders: Vec<PathBuf> },
}

/// The runtime that serves the kubelet.
pub struct Runtime {
    /// Its main file, for messages.
    file: &'static str,
    /// The program that runs a pod without a RuntimeClass.
    default_program: Option<String>,
    has_nvidias_hook: bool,
    is_cdi_off: bool,
    cdi_folders: Vec<PathBuf>,
}

impl Runtime {
    pub fn read(node: &NodeFiles) -> Result<Self, String> {
        let mut bundled =
            BUNDLED_CONTAINERDS.iter().filter(|(socket, file)| node.has(socket) && node.has(file));
        match bundled.next() {
            Some((_, file)) => Self::containerd(node, file),
            None if node.has("/run/crio/crio.sock") => Self::crio(node),
            None if node.has("/run/cri-dockerd.sock") => Self::docker(node),
            None => Self::containerd(node, CONTAINERD),
        }
    }

    fn containerd(node: &NodeFiles, file: &'static str) -> Result<Self, String> {
        let config = Layers::read(node, vec![file.into()])?;
        let cri = |keys: &[&str]| config.get_any(&CRI_PLUGINS.map(|it| [&["plugins", it], keys].concat()));
        let name = cri(&["containerd", "default_runtime_name"]).and_then(Value::as_str).unwrap_or("runc");
        let program = cri(&["containerd", "runtimes", name, "options", "BinaryName"]);
        Ok(Self {
            file,
            default_program: program.and_then(Value::as_str).map(String::from),
            has_nvidias_hook: false,
            is_cdi_off: cri(&["enable_cdi"]).and_then(Value::as_bool) == Some(false),
            cdi_folders: paths(cri(&["cdi_spec_dirs"]), &CDI_FOLDERS),
        })
    }

    fn crio(node: &NodeFiles) -> Result<Self, String> {
        let file = "/etc/crio/crio.conf";
        let config = Layers::read(node, [vec![file.into()], node.list("/etc/crio/crio.conf.d")].concat())?;
        let runtime = |keys: &[&str]| config.get(&[&["crio", "runtime"], keys].concat());
        let name = runtime(&["default_runtime"]).and_then(Value::as_str).unwrap_or_default();
        let mut hooks = paths(runtime(&["hooks_dir"]), &CRIO_HOOKS).into_iter().flat_map(|it| node.list(it));
        Ok(Self {
            file,
            default_program: runtime(&["runtimes", name, "runtime_path"])
                .and_then(Value::as_str)
                .map(String::from),
            has_nvidias_hook: hooks.any(|it| is_nvidias(&it)),
            is_cdi_off: false,
            cdi_folders: paths(runtime(&["cdi_spec_dirs"]), &CDI_FOLDERS),
        })
    }

    fn docker(node: &NodeFiles) -> Result<Self, String> {
        let file = "/etc/docker/daemon.json";
        let text = node.text(file).transpose().map_err(|cause| unreadable(file, cause))?;
        let config: serde_json::Value =
            serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(|cause| unreadable(file, cause))?;
        let name = config["default-runtime"].as_str().unwrap_or_default();
        Ok(Self {
            file,
            default_program: config["runtimes"][name]["path"].as_str().map(String::from),
            has_nvidias_hook: false,
            is_cdi_off: false,
            cdi_folders: paths(None, &CDI_FOLDERS),
        })
    }

    pub fn lookup_of_cdi(self, kind: &str) -> Result<Lookup, String> {
        if self.is_cdi_off {
            return Err(format!("containerd ignores CDI devices; set `enable_cdi = true` in {}", self.file));
        }
        Ok(Lookup::Cdi { kind: kind.to_owned(), folders: self.cdi_folders })
    }

    /// A device plugin cannot choose a pod's RuntimeClass, so only the default runtime counts.
    pub fn lookup_of_variable(self, node: &NodeFiles) -> Result<Lookup, String> {
        let program = self.default_program.map(PathBuf::from).filter(|it| is_nvidias(it));
        match &program {
            None if !self.has_nvidias_hook => {
                return Err(format!(
                    "NVIDIA's runtime is not the default in {}; make it the default, or set `gpu_plugin = \"cdi\"`",
                    self.file
                ));
            }
            Some(path) if path.is_absolute() && !node.has(path) => {
                return Err(format!(
                    "the default runtime {} is not there; install NVIDIA's toolkit",
                    shown(path)
                ));
            }
            _ => {}
        }
        // The GPU Operator's toolkit keeps its file beside its programs.
        let beside =
            program.as_ref().map(|it| it.with_file_name(".config/nvidia-container-runtime/config.toml"));
        let file =
            beside.filter(|it| node.has(it)).unwrap_or("/etc/nvidia-container-runtime/config.toml".into());
        let config = Layers::read(node, vec![file.clone()])?;
        let switch = "accept-nvidia-visible-devices-envvar-when-unprivileged";
        if config.get(&[switch]).and_then(Value::as_bool) == Some(false) {
            return Err(format!("`{switch}` is false in {}; set `gpu_plugin = \"cdi\"`", shown(&file)));
        }
        let own = |keys: &[&str]| config.get(&[&["nvidia-container-runtime"], keys].concat());
        // The programs `nvidia-container-runtime.cdi` and `.legacy` have their mode built in.
        let built_in = program.as_deref().and_then(Path::extension).and_then(|it| it.to_str());
        let mode = built_in.or(own(&["mode"]).and_then(Value::as_str)).filter(|_| program.is_some());
        let kind = own(&["modes", "cdi", "default-kind"]).and_then(Value::as_str).unwrap_or(super::KIND);
        if mode != Some("cdi") || kind == GENERATED_KIND {
            return Ok(Lookup::Driver);
        }
        Ok(Lookup::Cdi {
            kind: kind.to_owned(),
            folders: paths(own(&["modes", "cdi", "spec-dirs"]), &CDI_FOLDERS),
        })
    }
}

/// TOML files, of which a later one overrides an earlier one.
struct Layers(Vec<Table>);

impl Layers {
    /// Follows containerd's `imports`. A file that is not there sets nothing.
    fn read(node: &NodeFiles, mut files: Vec<PathBuf>) -> Result<Self, String> {
        let mut layers = Vec::new();
        for place in 0..FILES_MAX {
            let Some(file) = files.get(place).cloned() else { break };
            let Some(text) = node.text(&file).filter(|_| !files[..place].contains(&file)) else { continue };
            let text = text.map_err(|cause| unreadable(&file, cause))?;
            // The parser's own report would quote the line, which may hold a registry's password.
            let table: Table = toml::from_str(&text).map_err(|error| {
                let before = text.get(..error.span().map_or(0, |it| it.start)).unwrap_or_default();
                unreadable(&file, format!("line {}: {}", before.split('\n').count(), error.message()))
            })?;
            for import in paths(table.get("imports"), &[]) {
                files.extend(matching(node, &file.with_file_name("").join(import)));
            }
            layers.push(table);
        }
        Ok(Self(layers))
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        self.get_any(&[keys.to_vec()])
    }

    /// The value of a setting that has several spellings.
    fn get_any(&self, spellings: &[Vec<&str>]) -> Option<&Value> {
        let mut places =
            self.0.iter().rev().flat_map(|table| spellings.iter().map(move |keys| (table, keys)));
        places.find_map(|(table, keys)| {
            let (first, rest) = keys.split_first()?;
            rest.iter().try_fold(table.get(*first)?, |value, key| value.get(key))
        })
    }
}

/// The files of a path whose last part may have one `*`.
fn matching(node: &NodeFiles, pattern: &Path) -> Vec<PathBuf> {
    let Some((start, end)) = pattern.to_str().and_then(|it| it.split_once('*')) else {
        return vec![pattern.into()];
    };
    let mut files = node.list(pattern.with_file_name(""));
    files.retain(|it| it.to_str().is_some_and(|it| it.starts_with(start) && it.ends_with(end)));
    files
}

fn paths(list: Option<&Value>, default: &[&str]) -> Vec<PathBuf> {
    match list.and_then(Value::as_array) {
        Some(list) => list.iter().filter_map(Value::as_str).map(PathBuf::from).collect(),
        None => default.iter().map(PathBuf::from).collect(),
    }
}

fn is_nvidias(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.to_string_lossy().contains("nvidia"))
}

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn unreadable(file: impl AsRef<Path>, cause: impl ToString) -> String {
    let cause = cause.to_string();
    format!("cannot read {}: {}", shown(file.as_ref()), printable(cause.lines().next().unwrap_or_default()))
}
