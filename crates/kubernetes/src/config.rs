//! The `[kubernetes]`, `[evictions]` and `[brake]` sections.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_agent::{
    backend::Injection,
    config::{
        Absence, ConfigSection,
        values::{Count, Period, Time, Window},
    },
};
use chipmedic_core::{EvictionPolicy, EvictionRules};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pods::parse_policy;

const NAMESPACE_MAX: usize = 63;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSection {
    /// Write conditions and Events; false also removes the conditions
    pub report: bool,
    /// Set the condition `AcceleratorFailed` on a pod whose device fails, for a Job's `podFailurePolicy`. It needs the right to patch `pods/status`
    pub pod_condition: bool,
    /// `relay`: pass NVIDIA's plugin on to the kubelet. `env` or `cdi`: serve `nvidia.com/gpu` in its place
    gpu_plugin: GpuPlugin,
    /// Pause the GPU Operator's clients when they are all that holds up a reset
    pub pause_gpu_operator: bool,
    /// Withdraw a DRA device by a DeviceTaintRule, not by the node's taint. The scheduler needs the feature gate `DRADeviceTaints`
    #[schemars(extend("x-described" = "true where they are served as `v1`"))]
    pub device_taint_rules: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum GpuPlugin {
    Off,
    Relay,
    Env,
    Cdi,
}

impl Default for KubernetesSection {
    fn default() -> Self {
        Self {
            report: true,
            pod_condition: false,
            gpu_plugin: GpuPlugin::Off,
            pause_gpu_operator: true,
            device_taint_rules: None,
        }
    }
}

impl KubernetesSection {
    pub fn relays(&self) -> bool {
        matches!(self.gpu_plugin, GpuPlugin::Relay)
    }

    /// None if the GPUs are left to NVIDIA's plugin.
    pub fn gpu_plugin(&self) -> Option<Injection> {
        match self.gpu_plugin {
            GpuPlugin::Off | GpuPlugin::Relay => None,
            GpuPlugin::Env => Some(Injection::Variable),
            GpuPlugin::Cdi => Some(Injection::Cdi),
        }
    }
}

impl ConfigSection for KubernetesSection {
    const NAME: &str = "kubernetes";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EvictionsSection {
    /// When pods are evicted, by namespace: `{ training = "2h", "prod-*" = "never" }`. Without an entry, `at-once`
    #[schemars(with = "BTreeMap<String, String>", extend("default" = {}))]
    policies: BTreeMap<NamespacePattern, WrittenPolicy>,
    /// The most that a pod's annotations may ask for, by namespace: `{ "*" = "12h" }`. Without an entry, `never`
    #[schemars(with = "BTreeMap<String, String>", extend("default" = {}))]
    limits: BTreeMap<NamespacePattern, WrittenPolicy>,
}

/// A namespace, or the start of one before a `*`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct NamespacePattern(String);

impl TryFrom<String> for NamespacePattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let name = pattern.strip_suffix('*').unwrap_or(&pattern);
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let has_sound_ends = !pattern.is_empty() && pattern.trim_matches('-') == pattern;
        if has_sound_ends && name.len() <= NAMESPACE_MAX && name.chars().all(is_allowed) {
            return Ok(Self(pattern));
        }
        Err(format!(
            "{:?} is no namespace: that has up to {NAMESPACE_MAX} small letters, digits and inner dashes, \
             and a pattern ends with `*`",
            chipmedic_core::shortened(&pattern, NAMESPACE_MAX)
        ))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct WrittenPolicy(EvictionPolicy);

impl TryFrom<String> for WrittenPolicy {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_policy(&text).map(Self)
    }
}

impl EvictionsSection {
    pub fn rules(&self) -> EvictionRules {
        let [policies, limits] = [&self.policies, &self.limits]
            .map(|entries| entries.iter().map(|(pattern, policy)| (pattern.0.clone(), policy.0)).collect());
        EvictionRules { policies, limits }
    }
}

impl ConfigSection for EvictionsSection {
    const NAME: &str = "evictions";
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
