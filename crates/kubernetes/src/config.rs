//! The `[kubernetes]` and `[brake]` sections.

use std::time::Duration;

use chipmedic_agent::{
    backend::Injection,
    config::{
        Absence, ConfigSection,
        values::{Count, Period, Time, Window},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSection {
    /// Write conditions and Events; false also removes the conditions
    pub report: bool,
    /// `env` or `cdi`: serve `nvidia.com/gpu` in place of NVIDIA's plugin
    gpu_plugin: GpuPlugin,
    /// Pause the GPU Operator's clients when they are all that holds up a reset
    pub pause_gpu_operator: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum GpuPlugin {
    Off,
    Env,
    Cdi,
}

impl Default for KubernetesSection {
    fn default() -> Self {
        Self { report: true, gpu_plugin: GpuPlugin::Off, pause_gpu_operator: true }
    }
}

impl KubernetesSection {
    /// None if the GPUs are left to NVIDIA's plugin.
    pub fn gpu_plugin(&self) -> Option<Injection> {
        match self.gpu_plugin {
            GpuPlugin::Off => None,
            GpuPlugin::Env => Some(Injection::Variable),
            GpuPlugin::Cdi => Some(Injection::Cdi),
        }
    }
}

impl ConfigSection for KubernetesSection {
    const NAME: &str = "kubernetes";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BrakeSection {
    /// Limit the repairs of the whole fleet. If set to true, `recover` does not start without the API
    #[schemars(extend("x-described" = "true with the Kubernetes API"))]
    pub enabled: Option<bool>,
    /// Where its Leases are
    #[schemars(extend("x-described" = "the pod's own, or the kubeconfig's"))]
    pub(crate) namespace: Option<String>,
    /// The nodes that may be disrupted at once
    pub(crate) slots: Count,
    /// Slots taken; one more trips the brake
    #[serde(deserialize_with = "per_hour")]
    pub(crate) disruptions_per_hour: u16,
    /// How long a slot rests after its use
    pub(crate) cool_down: Period,
    /// How long a node that has gone silent keeps its slot; make it longer than a reboot
    pub(crate) hold: Window,
}

impl Default for BrakeSection {
    fn default() -> Self {
        let (cool_down, hold) = (Time(Duration::from_mins(5)), Time(Duration::from_mins(30)));
        Self {
            enabled: None,
            namespace: None,
            slots: Count::of(2),
            disruptions_per_hour: 10,
            cool_down,
            hold,
        }
    }
}

impl ConfigSection for BrakeSection {
    const NAME: &str = "brake";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

/// Each disruption is an entry in one annotation, whose size is limited.
fn per_hour<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    let count = u16::deserialize(deserializer).ok().filter(|count| (1..=500).contains(count));
    count.ok_or_else(|| serde::de::Error::custom("this must be a number from 1 to 500"))
}
