//! Tells of the GPUs that a person releases while they have a certain fault.

use chipmedic_agent::engine::EngineHandle;
use chipmedic_core::{Code, DeviceId, EndReason, EventDetail, Fault};
use tokio::{sync::mpsc, task::spawn_local};

/// The most events that are read between two snapshots.
const EVENTS_MAX: usize = 1000;

pub fn follow(engine: &EngineHandle, code: Code) -> mpsc::UnboundedReceiver<DeviceId> {
    let (engine, (sender, released)) = (engine.clone(), mpsc::unbounded_channel());
    let has_code = move |fault: &Fault| fault.reports.iter().any(|it| it.claim.code == code);
    let (mut publications, mut earlier) = (engine.publications.clone(), engine.latest());
    spawn_local(async move {
        while publications.changed().await.is_ok() {
            let latest = publications.borrow_and_update().clone();
            let earlier = std::mem::replace(&mut earlier, latest.clone());
            if latest.history_end == earlier.history_end || !earlier.snapshot.faults().any(&has_code) {
                continue;
            }
            for (_, event) in
                engine.events_for_output(earlier.history_end, latest.history_end, EVENTS_MAX).await
            {
                if let EventDetail::Ended { fault, reason: EndReason::Released } = event.what
                    && let Some(device) = fault.device.as_ref().filter(|_| has_code(&fault))
                {
                    let _ = sender.send(device.info.id.clone());
                }
            }
        }
    });
    released
}
