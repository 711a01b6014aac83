//! The fleet's brake, and the part of the agent that sends it requests.

use chipmedic_core::{BrakeReply, BrakeRequest, BrakeRequestId, Permit};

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
    pub brake_request: BrakeRequestId,
    pub brake_reply: BrakeReply,
    pub slots_returned: u32,
}

impl Fleet {
    fn ask(&mut self, cx: &mut Context, permit: Option<Permit>) -> BrakeReply {
        if permit != Some(Permit::Slot) && std::mem::take(&mut self.holds_slot) {
            cx.reach("slot given back");
            self.slots_returned += 1;
        }
        let is_free = cx.now >= self.full_until.max(self.paused_until);
        if permit == Some(Permit::Slot) && !self.holds_slot && is_free {
            cx.reach("slot taken");
            self.holds_slot = true;
            if cx.strikes(Hazard::BrakeTrips) {
                cx.reach("brake trips");
                self.paused_until = cx.after(2000..60_000);
            }
        }
        if cx.now < self.paused_until {
            BrakeReply::Stopped("it is paused".to_owned())
        } else if self.holds_slot {
            BrakeReply::Slot
        } else {
            BrakeReply::NoSlot("none is free".to_owned())
        }
    }
}

/// One question at a time, as the real one asks.
#[derive(Default)]
pub struct Requester {
    /// None until the brake has been reached once.
    settled: Option<Option<BrakeRequest>>,
    asks_at: Time,
    in_transit: Option<(Time, Ruling)>,
}

impl Requester {
    pub fn is_behind(&self, brake_request: Option<BrakeRequest>) -> bool {
        self.settled != Some(brake_request)
    }

    pub fn follow(
        &mut self,
        cx: &mut Context,
        fleet: &mut Fleet,
        is_reachable: bool,
        brake_request: Option<BrakeRequest>,
        inbox: &mut Vec<Message>,
    ) {
        self.hand_in(cx, inbox);
        if self.in_transit.is_some()
            || !(self.is_behind(brake_request) || (brake_request.is_some() && cx.now >= self.asks_at))
        {
            return;
        }
        let brake_reply = if is_reachable && !cx.strikes(Hazard::ApiError) {
            fleet.ask(cx, brake_request.map(|it| it.permit))
        } else if brake_request.is_some() {
            cx.reach("brake unreachable");
            BrakeReply::Stopped("it cannot be asked".to_owned())
        } else {
            return;
        };
        (self.settled, self.asks_at) = (Some(brake_request), cx.now + CONFIRM_EVERY);
        let Some(brake_request) = brake_request else { return };
        let arrives_at = if cx.strikes(Hazard::BrakeIsLate) {
            cx.reach("brake answers late");
            cx.after(3000..40_000)
        } else {
            cx.soon()
        };
        let ruling =
            Ruling { brake_request: brake_request.id, brake_reply, slots_returned: fleet.slots_returned };
        self.in_transit = Some((arrives_at, ruling));
        self.hand_in(cx, inbox);
    }

    fn hand_in(&mut self, cx: &Context, inbox: &mut Vec<Message>) {
        inbox.extend(self.in_transit.take_if(|(at, _)| cx.now >= *at).map(|(_, it)| Message::Ruling(it)));
    }
}
