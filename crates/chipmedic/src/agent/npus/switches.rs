//! Starts the probe of an A3's switch chips, once the hardware is known to have them and their library.

use chipmedic_ascend::{dcmi, hardware::CardType, switches};
use chipmedic_core::Input;
use chipmedic_mindcluster::Switches;
use tokio::{
    sync::{mpsc, watch},
    task::{spawn_blocking, spawn_local},
};
use tracing::info;

use crate::{
    agent::{
        npus::{self, Described},
        supervisor::Supervisor,
    },
    store::Document,
};

/// The core first hears of the source when its probe speaks, so no chip's verdict waits for it.
pub fn watch(
    supervisor: Supervisor,
    settings: dcmi::Settings,
    hardware: Described,
) -> watch::Receiver<Switches> {
    let mut descriptions = supervisor.description.subscribe();
    let watched = |json: &Option<String>| {
        Switches::Watched(json.as_deref().and_then(|json| serde_json::from_str(json).ok()))
    };
    let (publisher, known) = watch::channel(watched(&descriptions.borrow()));
    spawn_local(async move {
        if !are_there(&supervisor, settings, hardware).await {
            return turn_off(&supervisor, &publisher).await;
        }
        let describe = async {
            while descriptions.changed().await.is_ok() {
                publisher.send_replace(watched(&descriptions.borrow_and_update()));
            }
        };
        // No recovery asks this source for anything.
        tokio::join!(supervisor.run(None, mpsc::unbounded_channel().1), describe);
    });
    known
}

async fn are_there(supervisor: &Supervisor, settings: dcmi::Settings, mut hardware: Described) -> bool {
    let has_library = async || {
        let (sim, settings) = (supervisor.host.sim.clone(), settings.clone());
        let look = move || match sim {
            Some(dir) => chipmedic_simulator::Node::open(&dir).is_ok_and(|node| node.has_switch_library()),
            None => settings.has_switch_library(),
        };
        spawn_blocking(look).await.unwrap_or(false)
    };
    if npus::card(&mut hardware).await != CardType::A3 {
        return false;
    }
    if has_library().await {
        return true;
    }
    // While libdcmi does not work either, the driver may be on its way.
    npus::seen(&supervisor.engine).await;
    let has_come = has_library().await;
    if !has_come {
        info!("switch faults are not watched, since the driver has no liblingqu-dcmi.so");
    }
    has_come
}

/// Nothing else could end the faults of an earlier run.
async fn turn_off(Supervisor { engine, description, .. }: &Supervisor, publisher: &watch::Sender<Switches>) {
    publisher.send_replace(Switches::Off);
    if description.borrow().is_some() {
        engine.input(&switches::source(), Input::NodeReading(Vec::new())).await;
        engine.save(Document::Description(switches::source()), &None::<String>).await;
    }
}
