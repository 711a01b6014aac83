//! The `[kubernetes]` section.

use serde::Deserialize;

use crate::agent::cluster::Injection;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub report: bool,
    gpu_plugin: GpuPlugin,
    pub pause_gpu_operator: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum GpuPlugin {
    Off,
    Env,
    Cdi,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { report: true, gpu_plugin: GpuPlugin::Off, pause_gpu_operator: true }
    }
}

impl Kubernetes {
    /// None if the GPUs are left to NVIDIA's plugin.
    pub fn gpu_plugin(&self) -> Option<Injection> {
        match self.gpu_plugin {
            GpuPlugin::Off => None,
            GpuPlugin::Env => Some(Injection::Variable),
            GpuPlugin::Cdi => Some(Injection::Cdi),
        }
    }
}
