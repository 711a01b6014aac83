//! Promise 3, the budget: so many attempts for a device's faults, across restarts and reboots.

use chipmedic_core::{EventDetail, Mark, Milestone};

use super::{
    super::{
        agent::Command,
        chips::{self, CHIPS, Chip, Chips},
        context::{Time, millis},
    },
    Observation, Scene, Verdict, grounds, milestone, views,
};

/// Four for each of two channels.
const CALLS_PER_ATTEMPT_MAX: u32 = 8;

#[derive(Default)]
pub struct Budget {
    /// By culprit, the attempts that reached the driver or a third party.
    attempts: [Vec<Time>; CHIPS],
    /// Every reset or eviction that was issued for a chip with a fault, whatever became of it.
    issued: [usize; CHIPS],
    /// By the first chip of the ring.
    rings: [Ring; CHIPS],
}

#[derive(Default)]
struct Ring {
    /// Who pays for this attempt, and when its first reset was issued.
    payer: Option<(Chip, Time)>,
    /// The attempt is paid for from its first eviction, unless a release has wiped that out since.
    evicted_at: Option<Time>,
    released: Chips,
    /// These two count from when the fence was stored.
    issues: u32,
    calls: u32,
}

impl Budget {
    fn ring(&mut self, scene: &Scene, chip: Chip) -> &mut Ring {
        &mut self.rings[scene.setup.ring_of(chip).iter().next().unwrap()]
    }

    fn used(&self, scene: &Scene, chip: Chip) -> usize {
        self.attempts[chip]
            .iter()
            .filter(|then| scene.now - **then < millis(scene.setup.recovery().window))
            .count()
    }

    pub fn check(&mut self, scene: &Scene, seen: Observation) -> Verdict {
        match seen {
            Observation::Commanded(Command::Release, chip) => {
                self.attempts[chip].clear();
                for ring in &mut self.rings {
                    ring.payer.take_if(|(payer, _)| *payer == chip);
                    ring.released = ring.released | Chips::one(chip).filter(|_| ring.evicted_at.is_some());
                }
            }
            Observation::Happened(what @ EventDetail::Recovery { .. }) => {
                if let Some((Some(chip), Milestone::Evicting { .. })) = milestone(what)
                    && !scene.setup.ring_of(chip).is_empty()
                {
                    self.ring(scene, chip).evicted_at.get_or_insert(scene.now);
                    scene.setup.ring_of(chip).iter().for_each(|chip| self.issued[chip] += 1);
                }
            }
            Observation::Issued(issue, snapshot) => {
                let mut is_asked_for = false;
                for (chip, view) in views(snapshot).filter(|(chip, _)| issue.group.has(*chip)) {
                    self.issued[chip] += usize::from(grounds(view).next().is_some());
                    is_asked_for |=
                        chip == issue.culprit && view.marks().any(|mark| mark == Mark::ResetAsked);
                }
                let ring = self.ring(scene, issue.culprit);
                ring.issues += 1;
                let first = (issue.culprit, ring.evicted_at.unwrap_or(scene.now));
                let earlier = if ring.issues == 1 { Some(first) } else { ring.payer };
                let is_free = is_asked_for || ring.released.has(issue.culprit);
                ring.payer = earlier.filter(|(payer, _)| *payer == issue.culprit && !is_free);
            }
            Observation::Stored(events) => {
                for (chip, milestone) in events.iter().filter_map(|event| milestone(&event.what)) {
                    if let (Some(chip), Milestone::Fenced) = (chip, milestone) {
                        *self.ring(scene, chip) = Ring::default();
                    }
                }
            }
            Observation::Called(call) => self.count_call(scene, call.ring.iter().next().unwrap())?,
            Observation::Happened(EventDetail::Raised(fault))
                if Mark::of(&fault.code) == Some(Mark::BudgetSpent) && !fault.message.contains("reboot") =>
            {
                let chip = chips::named(fault.device.as_ref().unwrap());
                let is_spent = self.issued[chip] >= scene.setup.recovery().attempts.into();
                ensure!(is_spent, "npu{chip} is isolated after only {} resets", self.issued[chip]);
            }
            Observation::Published(snapshot) => {
                for chip in Chips::of(&snapshot.recovery.handed_over).iter() {
                    if self.ring(scene, chip).calls == 0 {
                        self.count_call(scene, chip)?;
                    }
                }
                for (chip, view) in views(snapshot) {
                    let used = self.used(scene, chip);
                    ensure!(
                        view.attempts >= used,
                        "npu{chip} has had {used} attempts, but {} are counted",
                        view.attempts
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn count_call(&mut self, scene: &Scene, chip: Chip) -> Verdict {
        let ring = self.ring(scene, chip);
        ring.calls += 1;
        ensure!(
            ring.calls <= CALLS_PER_ATTEMPT_MAX + 1,
            "one attempt on npu{chip} has made {} calls",
            ring.calls
        );
        if let Some((payer, at)) = ring.payer.filter(|_| ring.calls == 1) {
            self.attempts[payer].push(at);
            let used = self.used(scene, payer);
            ensure!(used <= scene.setup.recovery().attempts.into(), "npu{payer} gets attempt {used}");
        }
        Ok(())
    }
}
