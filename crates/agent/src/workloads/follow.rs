//! Gives each incident the Slurm jobs and the plain processes that its faults have hit.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::mpsc,
    thread,
};

use chipmedic_core::{Annotation, DeviceProcesses, IncidentId, Input, Publication, Vendor, Workload};
use jiff::Timestamp;
use tokio::{sync::watch, task::spawn_local};

use super::{
    Stays, Strike, Strikes,
    identity::Identifier,
    stays::{News, Recorder},
};
use crate::{
    engine::EngineHandle,
    sources::{ProbeFilter, Supervisor},
};

/// What a vendor knows of the processes on its devices.
#[derive(Clone, Copy)]
pub struct ProcessNames {
    /// The programs that watch, test or serve its devices, and are nobody's job.
    pub daemons: &'static [&'static str],
    /// Finds the id and the name of the process that a fault's message names.
    pub in_message: fn(&str) -> Option<(i32, &str)>,
}

#[derive(Default)]
pub struct Workloads {
    pub stays: watch::Sender<Stays>,
    /// An output sets this if it names the pods. Their processes are then left to it.
    pub names_pods: bool,
}

struct Listener(mpsc::Sender<News>);

impl ProbeFilter for Listener {
    fn admit(&self, input: Input) -> Option<Input> {
        Some(input)
    }

    fn processes(&self, devices: &[DeviceProcesses]) {
        let _ = self.0.send(News::Listed(devices.to_vec(), Timestamp::now()));
    }
}

impl Workloads {
    /// `root` stands for `/`.
    pub(crate) fn start(
        self,
        probes: &mut [Supervisor],
        names: BTreeMap<Vendor, ProcessNames>,
        root: &Path,
        engine: &EngineHandle,
    ) -> std::io::Result<()> {
        let (news, received) = mpsc::channel();
        probes.iter_mut().for_each(|probe| probe.filters.push(Box::new(Listener(news.clone()))));
        let daemons = names.values().flat_map(|it| it.daemons).copied().collect();
        let (recorder, stays) =
            (Recorder::new(Identifier::new(root.to_owned(), daemons)), self.stays.subscribe());
        thread::Builder::new()
            .name("workloads".to_owned())
            .spawn(move || recorder.run(&received, &self.stays))?;
        spawn_local(follow(engine.clone(), stays, news, names, self.names_pods));
        Ok(())
    }
}

async fn follow(
    engine: EngineHandle,
    mut stays: watch::Receiver<Stays>,
    news: mpsc::Sender<News>,
    names: BTreeMap<Vendor, ProcessNames>,
    names_pods: bool,
) {
    let (mut publications, mut strikes) = (engine.publications.clone(), Strikes::default());
    let (mut annotator, mut asked) = (Annotator::default(), BTreeSet::new());
    loop {
        let (latest, mut found) = (publications.borrow_and_update().clone(), Vec::new());
        strikes.update(&latest, Timestamp::now());
        let known = stays.borrow_and_update().clone();
        for (incident, strike) in strikes.iter().filter_map(|it| Some((it.blames_for()?, it))) {
            // Until the first verdict, the probes may still list the device's job.
            let may_ask = !names_pods && latest.snapshot.has_first_verdict();
            // A fault that gets worse has a new line, which may name another process.
            let is_worse = asked.iter().any(|(id, _)| *id == strike.fault.id);
            if may_ask
                && asked.insert((strike.fault.id, strike.fault.level))
                && (is_worse || is_nameless(&latest, incident))
            {
                named_in(strike, &names).into_iter().for_each(|it| _ = news.send(it));
            }
            let is_pods = |pods: &[String], it: &Workload| {
                names_pods && !pods.is_empty() && matches!(it, Workload::Process { .. })
            };
            let struck =
                known.struck_by(strike, &latest.snapshot).filter(|it| !is_pods(&it.pods, &it.workload));
            found.extend(struck.map(|it| (incident, it.workload.clone())));
        }
        asked.retain(|(id, _)| strikes.iter().any(|it| it.fault.id == *id));
        annotator.send(&engine, found).await;
        tokio::select! {
            change = publications.changed() => if change.is_err() { return },
            Ok(()) = stays.changed() => {}
        }
    }
}

fn is_nameless(latest: &Publication, incident: IncidentId) -> bool {
    latest.open_incidents.iter().any(|it| it.id == incident && it.workloads.is_empty())
}

fn named_in(strike: &Strike, names: &BTreeMap<Vendor, ProcessNames>) -> Option<News> {
    let device = &strike.fault.device.as_ref()?.info;
    let find = names.get(&device.vendor)?.in_message;
    let (pid, name) =
        strike.worst_reports().chain(&strike.fault.reports).find_map(|it| find(&it.claim.message))?;
    Some(News::Named { strike: strike.clone().into(), pid, name: name.to_owned() })
}

/// Tells the engine of each incident's workloads, once for as long as they are found.
#[derive(Default)]
pub struct Annotator(BTreeSet<(IncidentId, Workload)>);

impl Annotator {
    pub async fn send(&mut self, engine: &EngineHandle, found: Vec<(IncidentId, Workload)>) {
        let mut new = BTreeMap::<IncidentId, Vec<Workload>>::new();
        for (incident, workload) in found.iter().filter(|it| !self.0.contains(it)) {
            new.entry(*incident).or_default().push(workload.clone());
        }
        self.0 = found.into_iter().collect();
        for (incident, workloads) in new {
            engine.annotate(incident, Annotation::Workloads(workloads)).await;
        }
    }
}
