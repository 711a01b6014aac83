//! Tells the core when the node's labels say that a vendor's operator works on the devices.

use chipmedic_core::MaintenanceOrder;
use kube::ResourceExt;

use super::Context;
use crate::node::OwnNode;

/// Until the node has been read, what an earlier run was told stands.
pub async fn follow(cx: &Context, own: &OwnNode) {
    let (mut nodes, mut told) = (own.subscribe(), None);
    loop {
        let node = nodes.borrow_and_update().clone();
        if let Some(node) = node {
            let work = cx.spec.vendors.iter().find_map(|it| (it.names.operator_work)(node.labels()));
            if told.replace(work.clone()).as_ref() != Some(&work) {
                cx.engine.maintain(MaintenanceOrder::Announce(work)).await;
            }
        }
        if nodes.changed().await.is_err() {
            return;
        }
    }
}
