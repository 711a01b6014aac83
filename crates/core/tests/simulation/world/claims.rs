//! DRA claims. Pods share one, it comes before and outlives them, and it takes new pods whatever is withdrawn.

use chipmedic_core::{Holder, HolderId};

use super::{
    World,
    chips::Chips,
    cluster::Cluster,
    context::{Context, Time},
    hazards::Hazard,
};

#[derive(Debug)]
struct Claim {
    id: HolderId,
    chips: Chips,
    pods: Vec<HolderId>,
    /// When it is deallocated, if no pod joins it first.
    freed_at: Option<Time>,
    evictions: usize,
}

#[derive(Debug, Default)]
pub struct Claims {
    allocated: Vec<Claim>,
    ever: u32,
    /// Until then the claim of a monitor with admin access cannot be read, and it looks like a job on every chip.
    monitor_unread_until: Option<Time>,
}

impl Claims {
    pub fn held(&self) -> Chips {
        self.allocated.iter().fold(Chips::NONE, |all, claim| all | claim.chips)
    }

    /// What an allocator lists besides pods. None of these can be evicted.
    pub fn holders(&self) -> Vec<Holder> {
        let idle = self.allocated.iter().filter(|it| it.pods.is_empty()).map(|it| (it.id.clone(), it.chips));
        let monitor = self.monitor_unread_until.map(|_| (HolderId::new("monitor"), Chips::ALL));
        let holder = |(id, chips): (HolderId, Chips)| Holder {
            name: id.to_string(),
            id,
            devices: chips.ids(),
            job: None,
            is_evictable: false,
            protection: Default::default(),
        };
        idle.chain(monitor).map(holder).collect()
    }

    /// Whether this is one of [`Self::holders`], now or earlier.
    pub fn is_no_pod(id: &HolderId) -> bool {
        !id.as_str().starts_with("pod")
    }

    pub fn note_eviction(&mut self, cx: &mut Context, pod: &HolderId) {
        for claim in self.allocated.iter_mut().filter(|it| it.pods.contains(pod)) {
            claim.evictions += 1;
            if claim.evictions == 2 {
                cx.reach("two pods of one claim evicted");
            }
        }
    }

    pub fn forget_pod(&mut self, pod: &HolderId) {
        self.allocated.iter_mut().for_each(|claim| claim.pods.retain(|it| it != pod));
    }
}

impl Cluster {
    pub fn allocate_claim(&mut self, cx: &mut Context, chips: Chips, pods: usize) {
        self.revision += 1;
        self.claims.ever += 1;
        let id = HolderId::new(format!("claim{}", self.claims.ever));
        cx.say(format_args!("{id} is allocated on {chips:?}"));
        self.claims.allocated.push(Claim { id, chips, pods: Vec::new(), freed_at: None, evictions: 0 });
        (0..pods).for_each(|_| self.join_claim(cx, self.claims.allocated.len() - 1));
    }

    fn join_claim(&mut self, cx: &mut Context, place: usize) {
        self.start_pod(cx, self.claims.allocated[place].chips, None);
        let claim = &mut self.claims.allocated[place];
        claim.pods.extend(self.pods.last().map(|pod| pod.id.clone()));
        claim.freed_at = None;
    }

    pub(super) fn advance_claims(&mut self, cx: &mut Context) {
        for claim in self.claims.allocated.iter_mut().filter(|it| it.pods.is_empty() && it.freed_at.is_none())
        {
            let delay = if cx.strikes(Hazard::PodLingers) { 3000..40_000 } else { 0..1500 };
            claim.freed_at = Some(cx.after(delay));
            if claim.evictions > 0 {
                cx.reach("claim outlives its evicted pods");
            }
        }
        for claim in self.claims.allocated.extract_if(.., |it| it.freed_at.is_some_and(|at| cx.now >= at)) {
            cx.say(format_args!("{} is deallocated", claim.id));
            self.revision += 1;
        }
        self.revision += u32::from(self.claims.monitor_unread_until.take_if(|at| cx.now >= *at).is_some());
    }

    pub(super) fn end_all_claims(&mut self) {
        self.revision += 1;
        self.claims = Claims { ever: self.claims.ever, ..Claims::default() };
    }
}

impl World {
    pub(super) fn schedule_claims(&mut self, offered: Chips) {
        if self.cx.strikes(Hazard::ClaimIsAllocated)
            && let Some(chips) = self.allocate(offered)
        {
            let pods = self.cx.dice.usize(..3);
            self.cluster.allocate_claim(&mut self.cx, chips, pods);
        }
        for place in 0..self.cluster.claims.allocated.len() {
            if self.cx.strikes(Hazard::ClaimTakesPod) {
                if !offered.covers(self.cluster.claims.allocated[place].chips) {
                    self.cx.reach("claim takes a pod though withdrawn");
                }
                self.cluster.join_claim(&mut self.cx, place);
            }
        }
        if self.setup.has_admin_monitor() && self.cx.strikes(Hazard::ClaimUnread) {
            if offered != Chips::ALL {
                self.cx.reach("admin monitor looks like a holder");
            }
            self.cluster.revision += 1;
            self.cluster.claims.monitor_unread_until = Some(self.cx.after(200..12_000));
        }
    }
}
