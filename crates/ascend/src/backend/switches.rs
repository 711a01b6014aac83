//! Starts the probe of an A3's switch chips, once the hardware is known to have them and their library.

use chipmedic_agent::{Host, backend::Agent, engine::EngineHandle, sources::Supervisor, store::Document};
use chipmedic_core::Input;
use tokio::{
    sync::watch,
    task::{spawn_blocking, spawn_local},
};
use tracing::info;

use super::waiting::{wait_for_card, wait_until_seen};
use crate::{
    dcmi::Settings,
    hardware::{CardType, Described},
    switches::{Alarm, source},
};

/// What the agent knows of the node's switch chips.
#[derive(Clone, Debug, PartialEq)]
pub enum Switches {
    /// The node has none, or no library for them.
    Off,
    /// What the library last said, in this run or an earlier one.
    Watched(Option<Vec<Alarm>>),
}

/// The core first hears of the source when its probe reports, so no chip's verdict waits for it.
pub fn watch(
    supervisor: Supervisor,
    settings: Settings,
    publisher: watch::Sender<Switches>,
    agent: &mut Agent,
) {
    let (engine, host, hardware) =
        (agent.engine.clone(), agent.host.clone(), agent.hardware(&crate::source()));
    let mut descriptions = supervisor.handle.description.subscribe();
    let watched = |json: &Option<String>| {
        Switches::Watched(json.as_deref().and_then(|json| serde_json::from_str(json).ok()))
    };
    publisher.send_replace(watched(&descriptions.borrow()));
    spawn_local(async move {
        if are_there(&engine, &host, settings, hardware).await {
            spawn_local(supervisor.run());
            while descriptions.changed().await.is_ok() {
                publisher.send_replace(watched(&descriptions.borrow_and_update()));
            }
            return;
        }
        publisher.send_replace(Switches::Off);
        // Nothing else could end the faults of an earlier run.
        if descriptions.borrow().is_some() {
            engine.input(&source(), Input::NodeReading(Vec::new())).await;
            engine.save(&Document::description(&source()), &None).await;
        }
    });
}

async fn are_there(engine: &EngineHandle, host: &Host, settings: Settings, mut hardware: Described) -> bool {
    let has_library = async || {
        let (host, settings) = (host.clone(), settings.clone());
        let look = move || host.has_linked(&source()).unwrap_or_else(|| settings.has_switch_library());
        spawn_blocking(look).await.unwrap_or(false)
    };
    if wait_for_card(&mut hardware).await != CardType::A3 {
        return false;
    }
    if has_library().await {
        return true;
    }
    // While libdcmi does not work either, the driver may be on its way.
    wait_until_seen(engine).await;
    let has_come = has_library().await;
    if !has_come {
        info!("switch faults are not watched, since the driver has no liblingqu-dcmi.so");
    }
    has_come
}
