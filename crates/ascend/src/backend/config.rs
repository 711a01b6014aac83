//! The `[ascend]` section.

use std::path::PathBuf;

use chipmedic_agent::{
    config::{
        Absence, ConfigSection,
        values::{Count, Period, Time},
    },
    sources::PROBE_DEADLINE,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::dcmi::Settings;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AscendSection {
    /// The library's path
    #[schemars(extend("x-described" = "the driver's libdcmi.so"))]
    pub library: Option<PathBuf>,
    /// How often every chip's codes are read
    pub reconcile_interval: Period,
    /// A call into the library that takes longer is a hang
    pub deadline: Period,
    /// Serve the kubelet, in the modes `protect` and `recover`
    pub device_plugin: bool,
    /// Whether the Ascend runtime mounts the devices
    #[schemars(extend("x-described" = "as ASCEND_DOCKER_RUNTIME says"))]
    pub runtime: Option<bool>,
    /// For 310P and 310B, up to 100
    pub shares_per_chip: Count<100>,
    /// Where the device plugin finds `faultCode.json`, `faultCustomization.json`, `SwitchFaultCode.json` and
    /// `deviceNameCustomization.json`
    #[schemars(extend("x-default" = "/usr/local", "x-unless" = "not under --sim"))]
    pub config_dir: Option<PathBuf>,
}

impl Default for AscendSection {
    fn default() -> Self {
        Self {
            library: None,
            reconcile_interval: Time(Settings::default().reconcile_interval),
            deadline: Time(PROBE_DEADLINE),
            device_plugin: true,
            runtime: None,
            shares_per_chip: Count::of(1),
            config_dir: None,
        }
    }
}

impl ConfigSection for AscendSection {
    const NAME: &str = "ascend";
    const ABSENCE: Absence = Absence::UsedIf("NPUs are found");
}
