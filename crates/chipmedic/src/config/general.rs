//! The keys above the first section, and `[kernel_log]`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use chipmedic_agent::config::{
    Absence, ConfigSection, Mode,
    values::{AnyTime, Time},
};
use chipmedic_core::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9843);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct General {
    /// `observe` only reports, `protect` also withdraws devices, `recover` also evicts and resets
    pub mode: Mode,
    /// Where to serve metrics and probes. If an address that is set here is taken, the start fails
    #[schemars(extend("x-default" = LISTEN, "x-unless" = "no HTTP if it is taken"))]
    pub listen: Option<SocketAddr>,
    /// The node's name in Kubernetes and reports
    #[schemars(extend("x-described" = "NODE_NAME, else the host name"))]
    pub node_name: Option<String>,
    /// After a boot, links may be down and devices absent for this long
    pub boot_grace: AnyTime,
}

impl Default for General {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            listen: None,
            node_name: None,
            boot_grace: Time(Policy::default().boot_grace),
        }
    }
}

impl ConfigSection for General {
    const NAME: &str = "";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KernelLogSection {
    /// Read Xids and SXids from the kernel's log
    #[schemars(extend("x-described" = "true on a node with GPUs"))]
    pub enabled: Option<bool>,
    /// Where its records are read
    #[schemars(extend("x-default" = "/dev/kmsg", "x-unless" = "not under --sim"))]
    pub path: Option<PathBuf>,
}

impl ConfigSection for KernelLogSection {
    const NAME: &str = "kernel_log";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}
