//! Keeps the node's conditions and its summary in step, so that one write carries both.

use tokio::sync::watch;

use super::{Context, conditions, outages::Outages, summary::Summary};
use crate::{node::conditions::Report, update};

pub async fn compose(cx: &Context, reports: watch::Sender<Report>) {
    let (mut builder, mut outages) = (conditions::ConditionBuilder::default(), Outages::default());
    let (mut publications, mut told) = (cx.engine.publications.clone(), None::<Summary>);
    loop {
        let latest = publications.borrow_and_update().clone();
        outages.catch_up(&cx.engine, latest.history_end).await;
        let conditions = builder.conditions(&latest.snapshot);
        let summary = Summary::of(&latest.snapshot, cx.spec.mode, cx.spec.is_simulated, &outages);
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
