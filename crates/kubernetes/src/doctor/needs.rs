//! What the planned agent would need of Kubernetes.

use chipmedic_agent::backend::Spec;

use crate::{brake, cluster::ClusterSpec};

pub struct Needs<'a> {
    pub spec: &'a Spec,
    pub outputs: Option<&'a ClusterSpec>,
    pub brake: Option<&'a brake::Settings>,
    pub plugins: &'a [PluginCheck],
    /// What other crates' outputs need. If there are any, they cannot do without the API.
    pub rights: &'a [Right],
}

/// One device plugin of ours.
pub struct PluginCheck {
    /// How the vendor's own plugin begins the names of its sockets.
    pub rival_sockets: &'static [&'static str],
    /// The setting that turns ours off.
    pub off: &'static str,
}

pub struct Right {
    pub resource: &'static str,
    /// Separated by spaces.
    pub verbs: &'static str,
    /// None for all.
    pub namespace: Option<&'static str>,
}
