//! Keeps the node's conditions and its summary in step, so that one write carries both.

use chipmedic_agent::environment::Variable;
use tokio::sync::watch;

use super::{
    Context, conditions,
    outages::Outages,
    summary::{Home, Summary},
};
use crate::{PodName, node::conditions::Report, update};

/// The kubelet gives every container the API server's address, and its pod's name as the host's.
fn home(cx: &Context) -> Home {
    match (Variable::KubernetesServiceHost.get(), Variable::Hostname.get(), &cx.node.client) {
        (Some(_), Some(name), Some(client)) => {
            Home::Pod(PodName { namespace: client.default_namespace().to_owned(), name })
        }
        _ => Home::Host,
    }
}

pub async fn compose(cx: &Context, reports: watch::Sender<Report>) {
    let (mut builder, mut outages) = (conditions::ConditionBuilder::default(), Outages::default());
    let (mut publications, mut told) = (cx.engine.publications.clone(), None::<Summary>);
    let home = home(cx);
    loop {
        let latest = publications.borrow_and_update().clone();
        outages.catch_up(&cx.engine, latest.history_end).await;
        let conditions = builder.conditions(&latest.snapshot);
        let summary = Summary::of(&latest.snapshot, cx.spec.mode, cx.spec.is_simulated, &home, &outages);
        let is_due = |told: &Summary| {
            *told != summary
                && (!conditions::is_in_grace(&conditions) || summary.differs_beyond_blindness(told))
        };
        let mut text = reports.borrow().summary.clone();
        if !conditions.is_empty() && told.as_ref().is_none_or(is_due) {
            text = Some(told.insert(summary).clone().encode());
        }
        update(&reports, Report { conditions, summary: text });
        if publications.changed().await.is_err() {
            return;
        }
    }
}
