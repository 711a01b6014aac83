//! `doctor`'s checks of the kubelet and the API server. It may use `cluster` and the folders below it.

mod api;
mod dra;
mod kubelet;
mod tolerations;

use chipmedic_agent::backend::{Findings, Spec, Topic};

pub(crate) use self::api::pausable_programs;
pub use self::{api::Right, kubelet::PluginCheck};
use crate::{
    BrakeSection,
    cluster::{ClusterSpec, FenceKind},
};

/// What the planned agent would need of Kubernetes.
pub struct Needs<'a> {
    pub spec: &'a Spec,
    pub outputs: Option<&'a ClusterSpec>,
    pub brake: Option<&'a BrakeSection>,
    pub plugins: &'a [PluginCheck],
    /// What other crates' outputs need. If there are any, they cannot do without the API.
    pub rights: &'a [Right],
}

impl Needs<'_> {
    pub async fn examine(&self, findings: &mut Findings) {
        if self.outputs.is_some_and(|it| it.relays) {
            kubelet::relay(findings).await;
        } else if self.outputs.is_some_and(|it| it.fence == Some(FenceKind::Taint)) {
            findings.ok(Topic::Fence, "a taint on the node keeps new work off a faulty device");
        }
        if self.outputs.is_some() || !self.plugins.is_empty() {
            kubelet::holders(self.spec, findings).await;
        }
        for plugin in self.plugins {
            findings.ok(Topic::Fence, "our device plugin keeps new work off a faulty device");
            kubelet::plugin(self.spec, plugin, findings).await;
        }
        api::examine(self, findings).await;
    }
}
