//! Pods, their launchers, and the records through which jobs hear of recoveries.

use chipmedic_core::{Holder, HolderId, Job, JobName, Progress, Rank, RecoveryId, Step};

use super::{
    chips::{self, Chips},
    claims::Claims,
    context::{Context, NEVER, Time},
    hazards::Hazard,
    policies::Terms,
};

pub const JOBS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    Obedient,
    /// It never stops its processes.
    Deaf,
}

#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub job: usize,
    pub launcher: Launcher,
    pub is_one_unit: bool,
    pub needs_network: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Ours(RecoveryId),
    OtherNode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub author: Author,
    pub progress: Progress,
    pub step: Step,
    pub chips: Chips,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Record {
    Missing,
    #[default]
    Empty,
    Says(Entry),
}

#[derive(Debug)]
pub struct Pod {
    pub id: HolderId,
    pub chips: Chips,
    pub first_chips: Chips,
    pub membership: Option<Membership>,
    pub is_working: bool,
    /// The last thing that this node wrote about it.
    pub was_told: Option<Entry>,
    pub is_evictable: bool,
    pub terms: Terms,
    /// By a disruption budget.
    pub protected_until: Time,
    /// Once it is evicted.
    pub leaves_at: Option<Time>,
    looks_at: Time,
}

impl Pod {
    pub fn holder(&self) -> Holder {
        let job = self.membership.map(|it| Job {
            name: JobName::new(it.job.to_string()),
            ranks: self.chips.iter().map(|chip| chips::info(chip).id.clone()).zip((0..).map(Rank)).collect(),
            is_one_unit: it.is_one_unit,
            needs_network: it.needs_network,
        });
        Holder {
            id: self.id.clone(),
            name: self.id.to_string(),
            devices: self.chips.ids(),
            job,
            is_evictable: self.is_evictable,
            protection: self.terms.protection(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    pub pods: Vec<Pod>,
    pub claims: Claims,
    pub records: [Record; JOBS],
    pods_ever: u32,
    /// It changes whenever a chip changes hands.
    pub revision: u32,
    pub is_cordoned: bool,
    /// Those that are to take the place of evicted pods.
    pub successors: u32,
    pub api_down_until: Time,
    pub holders_unknown_until: Time,
    /// For each allocator. Its last report stands meanwhile, if it has made one.
    pub allocator_silent_until: [Time; 2],
    /// While the relayed plugin or the kubelet is away, no pod starts and no fence is confirmed.
    pub relay_down_until: Time,
    other_node_ends_at: [Time; JOBS],
}

impl Cluster {
    pub fn held(&self) -> Chips {
        self.pods.iter().fold(self.claims.held(), |all, pod| all | pod.chips)
    }

    pub fn working(&self) -> Chips {
        self.pods.iter().filter(|pod| pod.is_working).fold(Chips::NONE, |all, pod| all | pod.chips)
    }

    pub fn start_pod(&mut self, cx: &mut Context, chips: Chips, membership: Option<Membership>) {
        self.pods_ever += 1;
        self.revision += 1;
        let id = HolderId::new(format!("pod{}", self.pods_ever));
        cx.say(format_args!("{id} starts on {chips:?}: {membership:?}"));
        let looks_at = cx.soon();
        let protection = if cx.one_in(3) { NEVER } else { cx.after(2000..40_000) };
        self.pods.push(Pod {
            is_evictable: chips.is_empty() || !cx.strikes(Hazard::PodIsUnknown),
            protected_until: if cx.strikes(Hazard::PodIsProtected) { protection } else { 0 },
            terms: if cx.strikes(Hazard::PodHasPolicy) { cx.pick(&Terms::ALL) } else { Terms::None },
            leaves_at: None,
            id,
            chips,
            first_chips: chips,
            membership,
            is_working: false,
            was_told: None,
            looks_at,
        });
    }

    pub fn grow_pod(&mut self, cx: &Context, place: usize, more: Chips) {
        self.revision += 1;
        let pod = &mut self.pods[place];
        pod.chips = pod.chips | more;
        cx.say(format_args!("{} grows to {:?}", pod.id, pod.chips));
    }

    pub fn end_pod(&mut self, cx: &Context, place: usize) -> Pod {
        self.revision += 1;
        cx.say(format_args!("{} ends", self.pods[place].id));
        self.claims.forget_pod(&self.pods[place].id);
        self.pods.remove(place)
    }

    pub fn end_all_pods(&mut self, cx: &Context) {
        while !self.pods.is_empty() {
            self.end_pod(cx, 0);
        }
        self.end_all_claims();
    }

    pub fn write(&mut self, cx: &mut Context, job: usize, record: Record) {
        cx.say(format_args!("record {job}: {record:?}"));
        self.records[job] = record;
        for pod in self.pods.iter_mut().filter(|pod| pod.membership.is_some_and(|it| it.job == job)) {
            pod.looks_at = pod.looks_at.min(cx.soon());
        }
    }

    /// Another node follows the same rules for opening a recovery as this one.
    pub fn other_node_opens(&mut self, cx: &mut Context, job: usize) {
        let progress = match self.records[job] {
            Record::Missing | Record::Says(Entry { progress: Progress::Failed, .. }) => return,
            Record::Says(Entry { progress: Progress::Unrecovered, .. }) => Progress::Failed,
            _ => Progress::Unrecovered,
        };
        self.other_node_ends_at[job] = cx.after(1000..15_000);
        let entry = Entry { author: Author::OtherNode, progress, step: Step::Restart, chips: Chips::NONE };
        self.write(cx, job, Record::Says(entry));
    }

    pub fn advance(&mut self, cx: &mut Context) {
        while let Some(place) = self.pods.iter().position(|pod| pod.leaves_at.is_some_and(|at| cx.now >= at))
        {
            self.successors += u32::from(!self.end_pod(cx, place).chips.is_empty());
        }
        self.advance_claims(cx);
        for job in 0..JOBS {
            if let Record::Says(entry) = self.records[job]
                && (entry.author, entry.progress) == (Author::OtherNode, Progress::Unrecovered)
                && cx.now >= self.other_node_ends_at[job]
            {
                self.write(cx, job, Record::Says(Entry { progress: Progress::Recovered, ..entry }));
            }
        }
        for pod in self.pods.iter_mut().filter(|pod| cx.now >= pod.looks_at) {
            pod.looks_at = NEVER;
            let heeded = pod.membership.filter(|it| it.launcher == Launcher::Obedient);
            pod.is_working = match heeded.map(|it| self.records[it.job]) {
                Some(Record::Says(Entry { progress: Progress::Unrecovered, step, .. })) => {
                    step == Step::Retry
                }
                Some(Record::Says(Entry { progress: Progress::Failed, .. })) => false,
                _ => true,
            };
        }
    }
}
