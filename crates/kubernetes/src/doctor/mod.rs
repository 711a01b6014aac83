//! What `doctor` tries of the kubelet and the API server. It may use `cluster` and all that that uses.

mod api;
mod kubelet;
mod needs;

use chipmedic_agent::backend::{Findings, Topic};

use crate::cluster::FenceKind;

pub use self::needs::{PluginCheck, Right};
pub(crate) use self::{api::pausable_programs, needs::Needs};

pub(crate) async fn examine(needs: &Needs<'_>, findings: &mut Findings) {
    if needs.outputs.is_some_and(|it| it.fence == Some(FenceKind::Taint)) {
        findings.ok(Topic::Fence, "a taint on the node keeps new work off a faulty device");
    }
    if needs.outputs.is_some() || !needs.plugins.is_empty() {
        kubelet::holders(needs.spec, findings).await;
    }
    for plugin in needs.plugins {
        findings.ok(Topic::Fence, "our device plugin keeps new work off a faulty device");
        kubelet::plugin(needs.spec, plugin, findings).await;
    }
    api::examine(needs, findings).await;
}
