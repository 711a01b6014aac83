//! The settings of the probes and resets.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// A named library is loaded whoever owns it. None searches for one that only root can change.
    pub library: Option<PathBuf>,
    /// How often every chip is listed and read, whatever events say.
    pub reconcile_interval: Duration,
    /// `/`, or what stands in for it. Network interfaces, `dpu-config.json` and `hccn_tool` are under it.
    pub root: PathBuf,
    pub pci_devices: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            library: None,
            reconcile_interval: Duration::from_secs(5),
            root: "/".into(),
            pci_devices: "/sys/bus/pci/devices".into(),
        }
    }
}
