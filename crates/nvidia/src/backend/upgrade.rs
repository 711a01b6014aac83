//! Ends the agent when an upgrade of the driver has left its container with the old NVML.
//!
//! A fresh probe loads the library anew, which is enough on a host. A container keeps the files that the runtime
//! gave it, so only the next container gets the new ones.

use std::{fs, time::Duration};

use chipmedic_agent::{Host, backend::Agent, environment::Variable};
use chipmedic_core::{BlindCause, Sight};
use tokio::{task::spawn_local, time::sleep};
use tracing::warn;

use crate::nvml;

const POLL: Duration = Duration::from_secs(5);
/// Longer than a blind probe lives, so that a fresh one has failed too.
const FAILS_FOR: Duration = Duration::from_secs(90);

/// Only a driver that has changed since our start counts, so a restart that cures nothing is not repeated.
pub fn watch(agent: &Agent) {
    // Outside a pod, nothing may be there to start the next agent.
    if Variable::KubernetesServiceHost.get().is_none() {
        return;
    }
    let (host, engine, stop) = (agent.host.clone(), agent.engine.clone(), agent.stop.clone());
    let at_start = loaded_version(&host);
    spawn_local(async move {
        let mut failing_since = None;
        loop {
            sleep(host.clock.real(POLL)).await;
            let (latest, now) = (engine.latest(), host.clock.uptime());
            let sight = latest.snapshot.sources.get(&nvml::source());
            let fails = matches!(sight, Some(Sight::Blind { cause: BlindCause::Unreachable(_), .. }));
            let new =
                fails.then(|| loaded_version(&host)).flatten().filter(|it| Some(it) != at_start.as_ref());
            let Some(version) = new else {
                failing_since = None;
                continue;
            };
            if now >= *failing_since.get_or_insert(now) + FAILS_FOR {
                warn!(
                    "the driver is now {version}, and our NVML does not work with it; stopping, to get a new container"
                );
                let _ = stop.send(Ok(()));
                return;
            }
        }
    });
}

fn loaded_version(host: &Host) -> Option<String> {
    let text = fs::read_to_string(host.root.join("sys/module/nvidia/version")).ok()?;
    Some(chipmedic_core::printable(&text))
}
