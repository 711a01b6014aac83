//! What follows the published snapshot: the device plugin, the allocators, the notices and a third party.

use std::collections::{BTreeSet, VecDeque};

use chipmedic_core::{Allocations, Notice, NoticeId, Progress, RecoveryId, Snapshot, Update};

use super::{
    agent::Message,
    chips::{self, CHIPS, Chips},
    cluster::{Author, Cluster, Entry, Record},
    context::{Context, NEVER, Time},
    hardware::Hardware,
    hazards::Hazard,
    setup::Setup,
};

pub fn schedulable(snapshot: &Snapshot) -> Chips {
    snapshot
        .devices
        .iter()
        .filter(|view| view.is_schedulable())
        .map(|view| chips::named(&view.device))
        .collect()
}

#[derive(Default)]
pub struct Plugin {
    /// Allocate refuses the others.
    pub offered: Chips,
    /// When each chip was last on offer.
    pub offered_at: [Time; CHIPS],
    pub fences: BTreeSet<RecoveryId>,
    takes_up_at: Option<Time>,
    reporters: [Reporter; 2],
}

/// One allocator's reports to the core.
#[derive(Default)]
struct Reporter {
    /// The cluster's revision, whether it was known, and whether the relay was down, in the last report.
    last_read: Option<(u32, bool, bool)>,
    in_transit: VecDeque<(Time, Allocations)>,
}

impl Plugin {
    pub fn is_behind(&self, published: &Snapshot) -> bool {
        self.fences != published.recovery.fences || self.offered != schedulable(published)
    }

    pub fn is_at_rest(&self, published: &Snapshot) -> bool {
        !self.is_behind(published) && self.reporters.iter().all(|it| it.in_transit.is_empty())
    }

    pub fn take_up(&mut self, cx: &mut Context, published: &Snapshot) {
        if self.is_behind(published) && cx.now >= *self.takes_up_at.get_or_insert_with(|| cx.soon()) {
            if self.fences != published.recovery.fences {
                self.fences = published.recovery.fences.clone();
                self.reporters.iter_mut().for_each(|it| it.last_read = None);
            }
            (self.offered, self.takes_up_at) = (schedulable(published), None);
            cx.say(format_args!("the plugin offers {:?}, with fences {:?}", self.offered, self.fences));
        }
        self.offered.iter().for_each(|chip| self.offered_at[chip] = cx.now);
    }

    pub fn report_allocations(
        &mut self,
        cx: &mut Context,
        setup: &Setup,
        cluster: &Cluster,
        inbox: &mut Vec<Message>,
    ) {
        let is_complete = cx.now >= cluster.holders_unknown_until;
        let is_down = cx.now < cluster.relay_down_until;
        if is_down && !self.fences.is_empty() {
            cx.reach("relay down behind a fence");
        }
        let fences = if is_down { BTreeSet::new() } else { self.fences.clone() };
        let state = (cluster.revision, is_complete, is_down);
        for (at, (allocator, _)) in setup.allocators().enumerate() {
            let Reporter { last_read, in_transit } = &mut self.reporters[at];
            if cx.now < cluster.allocator_silent_until[at] {
                if setup.has_second_allocator && last_read.is_none() && !self.fences.is_empty() {
                    cx.reach("one of two allocators leaves a fence unconfirmed");
                }
                continue;
            }
            if last_read.replace(state) != Some(state) {
                let known =
                    cluster.pods.iter().filter(|pod| !pod.chips.is_empty() && (is_complete || cx.one_in(2)));
                let holders = known.map(|pod| pod.holder()).chain(cluster.claims.holders()).collect();
                let allocations = Allocations { holders, is_complete, fences: fences.clone() };
                in_transit.push_back((cx.soon(), allocations));
            }
            while let Some((_, allocations)) = in_transit.pop_front_if(|(at, _)| cx.now >= *at) {
                inbox
                    .push(Message::Update(Update::Allocations { allocator: allocator.clone(), allocations }));
            }
        }
    }
}

#[derive(Default)]
pub struct NoticeSender {
    delivered: Vec<NoticeId>,
}

impl NoticeSender {
    pub fn has_work(&self, published: &Snapshot) -> bool {
        published.recovery.notices.iter().any(|notice| !self.delivered.contains(&notice.id))
    }

    pub fn deliver(&mut self, cx: &mut Context, cluster: &mut Cluster, notice: &Notice) -> Option<Update> {
        if cx.now < cluster.api_down_until || cx.strikes(Hazard::ApiError) {
            return None;
        }
        let job: usize = notice.job.as_str().parse().unwrap();
        let author = Author::Ours(notice.recovery);
        let chips = Chips::of(notice.ranks.iter().map(|rank| &rank.device));
        let entry = Entry { author, progress: notice.progress, step: notice.step, chips };
        let is_own = matches!(cluster.records[job], Record::Says(other) if other.author == author);
        let is_delivered = self.delivered.contains(&notice.id);
        let refusal = match cluster.records[job] {
            _ if is_delivered && is_own => return None,
            _ if is_delivered || !notice.opens => (!is_own).then_some("the record is no longer ours"),
            Record::Missing => Some("there is no record"),
            Record::Says(Entry { progress: Progress::Failed, .. }) => Some("the job has failed"),
            Record::Says(
                other @ Entry { author: Author::OtherNode, progress: Progress::Unrecovered, .. },
            ) => {
                cx.reach("two nodes at once");
                cluster.write(cx, job, Record::Says(Entry { progress: Progress::Failed, ..other }));
                Some("another node is at work")
            }
            Record::Empty | Record::Says(_) => None,
        };
        if let Some(cause) = refusal {
            cx.reach("notice undeliverable");
            return Some(Update::Undeliverable(notice.id, cause.to_owned()));
        }
        cluster.write(cx, job, Record::Says(entry));
        cluster
            .pods
            .iter_mut()
            .filter(|pod| pod.id == notice.holder)
            .for_each(|pod| pod.was_told = Some(entry));
        if cx.strikes(Hazard::AcknowledgementLost) {
            cx.reach("acknowledgement lost");
            return None;
        }
        self.delivered.push(notice.id);
        Some(Update::Delivered(notice.id))
    }
}

/// An outside tool that resets what it is handed, once nothing runs on it.
#[derive(Default)]
pub struct ThirdParty {
    acts_at: [Option<Time>; CHIPS],
}

impl ThirdParty {
    pub fn act(&mut self, cx: &mut Context, setup: &Setup, hardware: &mut Hardware, published: &Snapshot) {
        let handed_over = Chips::of(&published.recovery.handed_over);
        for (chip, acts_at) in self.acts_at.iter_mut().enumerate() {
            if !handed_over.has(chip) {
                *acts_at = None;
                continue;
            }
            let at = acts_at.get_or_insert_with(|| {
                if cx.strikes(Hazard::ThirdPartyIgnores) { NEVER } else { cx.after(0..8000) }
            });
            let ring = setup.ring_of(chip);
            if cx.now >= *at && !hardware.busy(cx.now).meets(ring) {
                *at = NEVER;
                cx.reach("third party resets");
                hardware.reset(cx, ring);
            }
        }
    }
}
