//! Starts all that follows the libdcmi probe on an Ascend node.

use std::path::PathBuf;

use chipmedic_ascend::dcmi::{DiePolicy, Settings};
use chipmedic_mindcluster::{Catalogs, Hints, UnsupportedOptions, faults};
use tokio::{
    sync::{oneshot, watch},
    task::spawn_local,
};

use super::{NpuRecovery, die_policy, switches, vnpus};
use crate::{
    agent::{mindcluster, npus, supervisor::Supervisor},
    probe::Library,
};

pub struct Followers {
    pub recovery: NpuRecovery,
    pub die_policy: Option<DiePolicy>,
    pub mindcluster: Option<mindcluster::Prepared>,
    /// MindCluster's fault tables and their folder, if no device plugin follows them.
    pub tables: Option<(PathBuf, Catalogs)>,
    /// What the switches' probe last said.
    pub switch_faults: Option<String>,
    pub state_dir: PathBuf,
}

impl Followers {
    /// The receiver hears if the options turn out not to fit the node.
    pub fn start(
        self,
        of_chips: &Supervisor,
        settings: &Settings,
    ) -> anyhow::Result<Option<oneshot::Receiver<UnsupportedOptions>>> {
        let Supervisor { host, engine, .. } = of_chips;
        let (hardware, hints) = (npus::hardware(of_chips.description.subscribe()), Hints::default());
        spawn_local(self.recovery.inform(engine.clone(), hardware.clone(), hints.clone()));
        if let Some(policy) = self.die_policy {
            let order =
                crate::die_policy::Order { settings: settings.clone(), sim: host.sim.clone(), policy };
            spawn_local(die_policy::set(order, engine.clone(), hardware.clone()));
        }
        let of_switches = Supervisor {
            library: Library::Lingqu(settings.clone()),
            host: host.clone(),
            deadline: of_chips.deadline,
            engine: engine.clone(),
            counters: of_chips.counters.clone(),
            observer: None,
            description: watch::Sender::new(self.switch_faults),
        };
        let switches = switches::watch(of_switches, settings.clone(), hardware.clone());
        if let Some((config_dir, catalogs)) = self.tables {
            let (engine, hints) = (engine.clone(), hints.clone());
            spawn_local(async move { faults::follow_files(&engine, config_dir, catalogs, hints).await });
        }
        let Some(outputs) = self.mindcluster else { return Ok(None) };
        let vnpus = vnpus::Runner {
            settings: settings.clone(),
            host: host.clone(),
            state_dir: self.state_dir,
            hardware: hardware.clone(),
        };
        outputs.start(engine.clone(), hardware, switches, hints, vnpus.start()).map(Some)
    }
}
