//! Joins the hooks to the agent.

use chipmedic_core::{Catalog, Coverage, DeviceRef};
use tokio::task::spawn_local;

use super::{
    runner::Hooks,
    settings::{DOCUMENT, HookSettings, HooksSection, allocator},
};
use crate::{
    backend::{Agent, Examination, Findings, Service, Spec, Topic},
    config::Mode,
    store::Store,
    view::Withdrawal,
};

pub struct HookService {
    settings: HookSettings,
    withdrawn: Vec<DeviceRef>,
}

impl HookService {
    /// With `is_fence`, no device is reset until the withdraw hook has succeeded for it.
    pub fn plan(section: HooksSection, is_fence: bool, spec: &mut Spec) {
        let withdraw = (spec.mode != Mode::Observe).then_some(section.withdraw);
        if withdraw.is_some() {
            spec.withdrawal = Withdrawal::Hook;
        }
        spec.policy.recovery.allocators.extend(is_fence.then(|| (allocator(), Coverage::Node)));
        let settings =
            HookSettings { withdraw, give_back: section.give_back, deadline: section.deadline.0, is_fence };
        spec.services.push(Box::new(Self { settings, withdrawn: Vec::new() }));
    }
}

impl Service for HookService {
    fn load(&mut self, store: &Store, _: &mut Catalog) -> anyhow::Result<()> {
        self.withdrawn = store.load(&DOCUMENT)?;
        Ok(())
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let hooks = Hooks::new(self.settings, self.withdrawn, agent);
        spawn_local(hooks.follow(agent.state_dir.join("hooks.lock"), agent.hook_errors.clone()));
        Ok(())
    }

    fn doctor(&self, examination: &Examination, findings: &mut Findings) {
        let HookSettings { withdraw: Some(withdraw), give_back, is_fence, .. } = &self.settings else {
            return;
        };
        if examination.tries_repair {
            [withdraw].into_iter().chain(give_back).for_each(|hook| findings.program(Topic::Hooks, hook));
            if *is_fence {
                findings.ok(Topic::Fence, "the withdraw hook keeps new work off a faulty device");
            }
        }
    }
}
