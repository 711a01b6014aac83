//! Sends each of the core's tasks to the backend of its source.

use std::{collections::BTreeMap, rc::Rc};

use chipmedic_core::{DeviceOp, Outcome, SourceName, Task, TaskId, Update, Work};
use futures_util::FutureExt;
use tokio::{sync::mpsc, task::spawn_local};

use super::runner::{is_fenced, precedes_reboot};
use crate::{
    engine::EngineHandle,
    evidence::Recorder,
    self_test::{Survey, TestRunner},
    sources::{ProbeHandle, pause},
};

/// Where one source's tasks go.
pub struct Route {
    /// None if nothing resets this source's devices.
    pub ops: Option<mpsc::UnboundedSender<(TaskId, DeviceOp)>>,
    pub survey: Option<Survey>,
    /// Every probe that reads those devices.
    pub probes: Vec<ProbeHandle>,
}

/// Every task gets an answer. The core keeps few open at once, which bounds the queues.
pub async fn dispatch(
    mut tasks: mpsc::UnboundedReceiver<Task>,
    routes: BTreeMap<SourceName, Route>,
    tests: TestRunner,
    evidence: Rc<Recorder>,
    engine: EngineHandle,
) {
    while let Some(Task { id, source, work }) = tasks.recv().await {
        match (routes.get(&source), work) {
            (route, Work::Test(run)) => tests.start(id, run, route.and_then(|it| it.survey.clone())),
            (Some(Route { ops: Some(ops), .. }), Work::DeviceOp(op)) => {
                // A repair's last survey waits for the evidence, outside the queue. The core goes on checking its
                // other conditions meanwhile, and acts only on the answer.
                let wait = match &op {
                    DeviceOp::Inspect { culprit, group } if is_fenced(&engine.latest().snapshot, culprit) => {
                        evidence.command_before_repair(Some(group))
                    }
                    _ if precedes_reboot(&op, &engine) => evidence.command_before_repair(None),
                    _ => None,
                };
                let ops = ops.clone();
                let send = move || _ = ops.send((id, op));
                match wait {
                    Some(wait) => drop(spawn_local(wait.map(|()| send()))),
                    None => send(),
                }
            }
            // Only a new probe has no old readings, so the answer is sent while these probes are stopped.
            (Some(Route { probes, .. }), Work::Reread) => {
                let (stopping, engine) = (pause(probes), engine.clone());
                spawn_local(async move {
                    let _pause = stopping.await;
                    engine.update(Update::Answer(id, Outcome::Done)).await;
                });
            }
            _ => engine.update(Update::Answer(id, Outcome::Failed(format!("{source} is not in use")))).await,
        }
    }
}
