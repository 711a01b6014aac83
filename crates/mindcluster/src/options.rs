//! The settings of the device plugin and its outputs.

use std::{
    num::NonZeroU8,
    path::{Path, PathBuf},
};

/// What `compat ascend` takes from its flags, and `run` from its configuration.
#[derive(Clone, Debug)]
pub struct Options {
    pub node_name: String,
    /// The agent's own pod, which Events are about.
    pub pod_name: Option<String>,
    /// `/`, or a simulated node's stand-in for it.
    pub root: PathBuf,
    /// Where `faultCode.json` and the other tables are.
    pub config_dir: PathBuf,
    pub device_plugin_dir: PathBuf,
    pub pod_resources_socket: PathBuf,
    /// Whether to write what MindCluster's other components read. It needs an API server.
    pub publish: bool,
    /// Volcano picks the chips. It needs `publish`.
    pub volcano: bool,
    /// False: a chip that has recovered waits for an operator before Volcano may use it.
    pub auto_stowing: bool,
    pub shares_per_chip: NonZeroU8,
    pub runtime: Runtime,
    /// Whether the kubelet gets NUMA nodes and preferred allocations, which upstream does not give.
    pub placement_hints: bool,
    pub hot_reset: HotReset,
    /// Whether to set the node label `accelerator`. Upstream's older manifests select nodes by it, so there it
    /// is the administrator's, and setting it could bring upstream's plugin back.
    pub labels_accelerator: bool,
    pub slicing: Slicing,
    /// `-fdFlag`: the node is an edge device.
    pub edge: bool,
    /// Whether containers get the variables for finding slow nodes.
    pub slow_node: bool,
    /// Where an A5's topology file is copied for network diagnosis.
    pub ras_root: Option<PathBuf>,
}

/// What the kubelet is offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slicing {
    /// Whole chips, their shares, and the vNPUs that an operator has made.
    Static,
    /// AI cores, of which a vNPU is made for each pod. It needs `volcano`.
    DynamicVnpus,
    /// Percents of a chip. The folder holds the files that a chip's users share.
    SoftShares { config_dir: PathBuf },
    /// A resource for each kind of 310P card.
    MixedInsert,
}

/// Upstream's flows, which are policies of the core's one recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HotReset {
    Off,
    Inference,
    /// Under live jobs, and otherwise as `Idle`. It needs `publish`.
    Jobs,
    Idle,
}

/// Who puts the devices into a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Ascend,
    Plain,
}

impl Options {
    /// The kubelet alone does not list every holder, and cannot tell the scheduler of a reset ahead of time.
    pub fn uses_api(&self) -> bool {
        self.publish || self.hot_reset != HotReset::Off
    }

    /// Where to find the node's file of this absolute path.
    pub fn on_node(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }
}
