//! The `[dcgm]` and `[nvml]` sections.

use std::path::PathBuf;

use chipmedic_agent::{
    config::{
        Absence, ConfigSection,
        values::{Period, Time},
    },
    files::command::CommandLine,
    sources::PROBE_DEADLINE,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    dcgm::{self, Address, Endpoint},
    nvml::ResetCommand,
};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DcgmSection {
    /// `host[:port]` or a socket's path; several, with commas, are tried in order
    #[serde(deserialize_with = "addresses")]
    #[schemars(with = "Option<String>", extend("x-default" = "127.0.0.1:5555", "x-unless" = "none if embedded"))]
    address: Option<Vec<Address>>,
    /// Run the engine inside the probe. It listens only on a loopback `address`
    pub embedded: bool,
    /// The library's name or path; its major version must be the engine's
    #[schemars(extend("x-described" = "libdcgm.so.4, else libdcgm.so.3"))]
    library: Option<PathBuf>,
    /// The longest time between two health checks
    check_interval: Period,
    /// A call into the library that takes longer is a hang
    pub deadline: Period,
    /// In °C; a smaller distance to the GPU's limit is a fault
    thermal_margin_min: i64,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NvmlSection {
    /// Without the section, NVML is left out if it is missing and DCGM is there
    #[schemars(extend("x-default" = true))]
    pub enabled: Option<bool>,
    /// The library's name or path
    #[schemars(extend("x-described" = "the loader's libnvidia-ml.so.1"))]
    pub library: Option<PathBuf>,
    /// A call into the library that takes longer is a hang
    pub deadline: Period,
    /// In °C; a smaller distance to the GPU's limit is a fault
    #[schemars(extend("x-described" = "as under [dcgm]"))]
    pub thermal_margin_min: Option<i64>,
    /// Resets GPUs; `{uuids}` becomes a list with commas
    #[serde(deserialize_with = "reset_command")]
    #[schemars(with = "Option<CommandLine>", extend("x-default" = ["nvidia-smi", "--gpu-reset", "-i", "{uuids}"], "x-unless" = "not under --sim"))]
    pub reset_command: Option<ResetCommand>,
}

impl Default for DcgmSection {
    fn default() -> Self {
        let dcgm::Settings { check_interval, thermal_margin_min, .. } = dcgm::Settings::default();
        let (check_interval, deadline) = (Time(check_interval), Time(PROBE_DEADLINE));
        Self { address: None, embedded: false, library: None, check_interval, deadline, thermal_margin_min }
    }
}

impl Default for NvmlSection {
    fn default() -> Self {
        Self {
            enabled: None,
            library: None,
            deadline: Time(PROBE_DEADLINE),
            thermal_margin_min: None,
            reset_command: None,
        }
    }
}

impl ConfigSection for DcgmSection {
    const NAME: &str = "dcgm";
    const ABSENCE: Absence = Absence::UsedIf("GPUs and libdcgm are found");

    fn check(&self) -> Result<(), String> {
        self.endpoint().map(drop).map_err(|cause| cause.to_string())
    }
}

impl ConfigSection for NvmlSection {
    const NAME: &str = "nvml";
    const ABSENCE: Absence = Absence::UsedIf("GPUs are found");
}

impl DcgmSection {
    fn endpoint(&self) -> Result<Option<Endpoint>, dcgm::AddressError> {
        if !self.embedded {
            return Ok(self.address.clone().map(Endpoint::Remote));
        }
        let joined = |list: &Vec<Address>| list.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        let listen = self.address.as_ref().map(|list| Address::loopback(&joined(list))).transpose()?;
        Ok(Some(Endpoint::Embedded { listen }))
    }

    pub fn settings(&self) -> Result<dcgm::Settings, dcgm::AddressError> {
        let defaults = dcgm::Settings::default();
        Ok(dcgm::Settings {
            endpoint: self.endpoint()?.unwrap_or(defaults.endpoint),
            library: self.library.clone(),
            check_interval: self.check_interval.0,
            thermal_margin_min: self.thermal_margin_min,
            baseline: defaults.baseline,
        })
    }
}

fn addresses<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Address>>, D::Error> {
    Address::list(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}

fn reset_command<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<ResetCommand>, D::Error> {
    let CommandLine { program, arguments } = CommandLine::deserialize(deserializer)?;
    ResetCommand::new(program, arguments).map(Some).map_err(serde::de::Error::custom)
}
