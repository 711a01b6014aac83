//! Gives each incident the pods that its faults have hit or its repair has evicted, and finds those whose device failed.

use std::{cell::RefCell, rc::Rc};

use chipmedic_agent::{
    backend::Agent,
    workloads::{Annotator, Strikes},
};
use chipmedic_core::Milestone;
use jiff::Timestamp;
use tokio::{sync::watch, task::spawn_local};

use super::{
    pod_conditions::{Failed, FailureRule},
    recent_pods::RecentPods,
};
use crate::update;

/// `changes` wakes when `recent_pods` has changed. The answer has the pods that `rule` finds.
pub fn follow(
    agent: &mut Agent,
    recent_pods: Rc<RefCell<RecentPods>>,
    mut changes: watch::Receiver<()>,
    rule: FailureRule,
) -> watch::Receiver<Failed> {
    agent.workloads.names_pods = true;
    let (engine, mut stays) = (agent.engine.clone(), agent.workloads.stays.subscribe());
    let (mut publications, (sender, receiver)) = (engine.publications.clone(), watch::channel(Failed::new()));
    let (mut strikes, mut annotator) = (Strikes::default(), Annotator::default());
    spawn_local(async move {
        loop {
            let (latest, now) = (publications.borrow_and_update().clone(), Timestamp::now());
            let (mut found, mut failed) = (Vec::new(), Failed::new());
            strikes.update(&latest, now);
            {
                let (mut recent_pods, stays) = (recent_pods.borrow_mut(), stays.borrow_and_update());
                recent_pods.allow_for_clock(now);
                for strike in strikes.iter() {
                    let failure = rule.failure(strike, &latest.snapshot);
                    for pod in recent_pods.hit_by(strike, &stays, &latest.snapshot) {
                        found.extend(strike.blames_for().map(|incident| (incident, pod.workload())));
                        if let Some(failure) = &failure {
                            failed.entry(pod.address.clone()).or_insert_with(|| failure.clone());
                        }
                    }
                }
                for incident in latest.open_incidents.iter() {
                    for action in &incident.actions {
                        let Milestone::Evicting { holder } = &action.milestone else { continue };
                        let pod = recent_pods.named(holder, action.time);
                        found.extend(pod.map(|pod| (incident.id, pod.workload())));
                    }
                }
            }
            update(&sender, failed);
            annotator.send(&engine, found).await;
            tokio::select! {
                change = publications.changed() => if change.is_err() { return },
                Ok(()) = changes.changed() => {}
                Ok(()) = stays.changed() => {}
            }
        }
    });
    receiver
}
