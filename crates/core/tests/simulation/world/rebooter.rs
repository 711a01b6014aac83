//! Whoever a reboot is handed over to. Its request is a file, which outlives the agent.

use chipmedic_core::{RebootView, Update};

use super::{
    agent::Message,
    context::{Context, NEVER, Time},
    hazards::Hazard,
};

#[derive(Debug, Default)]
pub struct Rebooter {
    request: Option<(RebootView, Time)>,
    /// It has taken the request up, and goes on even if that is withdrawn.
    lands_at: Option<Time>,
}

impl Rebooter {
    pub fn follow(&mut self, cx: &mut Context, reboot: Option<RebootView>, inbox: &mut Vec<Message>) {
        let asked = reboot.filter(|it| it.is_asked);
        if asked == self.request.map(|(it, _)| it) {
            return;
        }
        let Some(asked) = asked else {
            self.request = None;
            return cx.reach("reboot request withdrawn");
        };
        let takes_up_at = if self.lands_at.is_none() && cx.strikes(Hazard::HandOverFails) {
            cx.reach("hand-over fails");
            inbox.push(Message::Update(Update::RebootFailed(asked.id, "it was refused".to_owned())));
            NEVER
        } else if cx.strikes(Hazard::HandOverIgnored) {
            cx.reach("hand-over ignored");
            NEVER
        } else if cx.strikes(Hazard::HandOverIsLate) {
            cx.after(5000..60_000)
        } else {
            cx.after(0..2000)
        };
        self.request = Some((asked, takes_up_at));
    }

    pub fn is_due(&mut self, cx: &mut Context) -> bool {
        if self.lands_at.is_none() && self.request.is_some_and(|(_, at)| cx.now >= at) {
            self.lands_at = Some(cx.after(0..6000));
        }
        self.lands_at.is_some_and(|at| cx.now >= at)
    }

    pub fn hurry(&mut self) {
        self.request.iter_mut().for_each(|(_, at)| *at = 0);
    }
}
