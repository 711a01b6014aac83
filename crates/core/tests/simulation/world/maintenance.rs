//! A person or a program that works on the node, and the agent's probes, which stand back for that.

use std::time::Duration;

use chipmedic_core::{Announcement, Input, MaintenanceOrder, Sight};

use super::{
    World,
    agent::{Agent, Message},
    hazards::Hazard,
    kinds::Kind,
    sources::Source,
};

impl World {
    pub(super) fn disturb_by_maintenance(&mut self, agent: &mut Agent) {
        let (cx, published) = (&mut self.cx, &agent.published);
        let is_on = published.maintenance.is_some();
        // The short stages of a repair would hardly ever be met by chance.
        let is_calling = published.recovery.is_resetting && !agent.worker.is_idle();
        let tries = if is_calling || published.recovery.reboot.is_some() { 3 } else { 1 };
        let order = if (0..tries).any(|_| cx.strikes(Hazard::Maintenance)) {
            if is_calling {
                cx.reach("maintenance during a reset call");
            }
            if published.recovery.reboot.is_some() {
                cx.reach("maintenance during a drain");
            }
            let (length, reason) = (Duration::from_secs(cx.pick(&[2, 15, 600])), String::new());
            Some(match cx.one_in(3) {
                true => MaintenanceOrder::Announce(Some(Announcement { by: "a program".to_owned(), reason })),
                false => MaintenanceOrder::Begin { length, reason },
            })
        } else {
            (is_on && cx.strikes(Hazard::MaintenanceEnds))
                .then(|| if cx.one_in(2) { MaintenanceOrder::End } else { MaintenanceOrder::Announce(None) })
        };
        agent.inbox.extend(order.map(Message::Maintain));
        if is_on && cx.rates.of(Hazard::Maintenance) > 0 && cx.one_in(4) {
            cx.reach("the work logs a fault");
            let (kind, chip) = (cx.pick(&[Kind::Stuck, Kind::Wedged, Kind::Worn]), self.any_chip());
            self.hardware.occur(&self.cx, chip, kind);
        }
    }
}

impl Agent {
    /// Stops the probes while the last snapshot asks for that.
    pub(super) fn follow_maintenance(&mut self) {
        self.sources.have_let_go = self.published.maintenance.is_some();
        for source in Source::LISTERS.into_iter().filter(|_| self.published.maintenance.is_some()) {
            if self.published.sources.get(source.name()).is_some_and(|sight| *sight != Sight::Paused) {
                self.sources.forget(source);
                self.inbox.push(Message::Input(source, Box::new(Input::LetGo)));
            }
        }
    }
}
