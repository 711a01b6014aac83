//! The fleet's brake, and the part of the agent that puts pleas to it.

use chipmedic_core::{Clearance, Plea, PleaId, Wish};

use super::{
    agent::Message,
    context::{Context, Time},
    hazards::Hazard,
};

const CONFIRM_EVERY: Time = 5000;

#[derive(Debug, Default)]
pub struct Fleet {
    pub paused_until: Time,
    /// Other nodes have every free slot.
    pub full_until: Time,
    pub holds_slot: bool,
    /// How often this node has given a slot back. An answer from before the last time is void.
    pub slots_returned: u32,
}

#[derive(Clone, Debug)]
pub struct Ruling {
    pub plea: PleaId,
    pub clearance: Clearance,
    pub slots_returned: u32,
}

impl Fleet {
    fn ask(&mut self, cx: &mut Context, wish: Option<Wish>) -> Clearance {
        if wish != Some(Wish::Slot) && std::mem::take(&mut self.holds_slot) {
            cx.reach("slot given back");
            self.slots_returned += 1;
        }
        let is_free = cx.now >= self.full_until.max(self.paused_until);
        if wish == Some(Wish::Slot) && !self.holds_slot && is_free {
            cx.reach("slot taken");
            self.holds_slot = true;
            if cx.strikes(Hazard::BrakeTrips) {
                cx.reach("brake trips");
                self.paused_until = cx.after(2000..60_000);
            }
        }
        if cx.now < self.paused_until {
            Clearance::Stopped("it is paused".to_owned())
        } else if self.holds_slot {
            Clearance::Slot
        } else {
            Clearance::NoSlot("none is free".to_owned())
        }
    }
}

/// One question at a time, as the real one asks.
#[derive(Default)]
pub struct Pleader {
    /// None until the brake has been reached once.
    settled: Option<Option<Plea>>,
    asks_at: Time,
    in_transit: Option<(Time, Ruling)>,
}

impl Pleader {
    pub fn is_behind(&self, plea: Option<Plea>) -> bool {
        self.settled != Some(plea)
    }

    pub fn follow(
        &mut self,
        cx: &mut Context,
        fleet: &mut Fleet,
        is_reachable: bool,
        plea: Option<Plea>,
        inbox: &mut Vec<Message>,
    ) {
        self.hand_in(cx, inbox);
        if self.in_transit.is_some() || !(self.is_behind(plea) || (plea.is_some() && cx.now >= self.asks_at))
        {
            return;
        }
        let clearance = if is_reachable && !cx.strikes(Hazard::ApiError) {
            fleet.ask(cx, plea.map(|it| it.wish))
        } else if plea.is_some() {
            cx.reach("brake unreachable");
            Clearance::Stopped("it cannot be asked".to_owned())
        } else {
            return;
        };
        (self.settled, self.asks_at) = (Some(plea), cx.now + CONFIRM_EVERY);
        let Some(plea) = plea else { return };
        let arrives_at = if cx.strikes(Hazard::BrakeIsLate) {
            cx.reach("brake answers late");
            cx.after(3000..40_000)
        } else {
            cx.soon()
        };
        let ruling = Ruling { plea: plea.id, clearance, slots_returned: fleet.slots_returned };
        self.in_transit = Some((arrives_at, ruling));
        self.hand_in(cx, inbox);
    }

    fn hand_in(&mut self, cx: &Context, inbox: &mut Vec<Message>) {
        inbox.extend(self.in_transit.take_if(|(at, _)| cx.now >= *at).map(|(_, it)| Message::Ruling(it)));
    }
}
