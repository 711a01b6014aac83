//! What a seed fixes before the first step.

use std::time::Duration;

use chipmedic_core::{Fence, Group, Level, Method, Policy, RecoveryPolicy, Scope, Waits};

use super::{
    chips::{Chip, Chips},
    context::Context,
};

#[derive(Clone, Debug)]
pub struct Setup {
    pub policy: Policy,
    pub rings: Vec<Chips>,
    pub methods: Vec<Method>,
    pub at_once_from: Option<Level>,
    pub drains: bool,
    /// Without one, the core is never told who holds a chip.
    pub has_kubelet: bool,
}

impl Default for Setup {
    /// Two rings of two, recovered under jobs.
    fn default() -> Self {
        let seconds = Duration::from_secs;
        let waits = Waits {
            clients: Waits::default().clients,
            retry: seconds(3),
            drain: seconds(7),
            self_healing: seconds(2),
            idle: seconds(2),
            boot: seconds(10),
            settle: seconds(1),
            launcher: seconds(2),
            third_party: seconds(12),
        };
        let recovery = RecoveryPolicy { scope: Scope::Jobs, waits, ..RecoveryPolicy::default() };
        Self {
            policy: Policy { boot_grace: seconds(5), recovery, ..Policy::default() },
            rings: vec![Chips(0b0011), Chips(0b1100)],
            methods: vec![Method::InBand],
            at_once_from: None,
            drains: false,
            has_kubelet: true,
        }
    }
}

pub fn draw_scope(cx: &mut Context) -> Scope {
    cx.pick(&[Scope::Rehearsal, Scope::Idle, Scope::Idle, Scope::Jobs, Scope::Jobs, Scope::Jobs, Scope::Jobs])
}

impl Setup {
    pub fn draw(cx: &mut Context) -> Self {
        use Method::{InBand, OutOfBand, ThirdParty};
        let mut setup = Self::default();
        let recovery = &mut setup.policy.recovery;
        recovery.scope = draw_scope(cx);
        recovery.fence = if cx.one_in(8) { Fence::Waived } else { Fence::Required };
        recovery.attempts = cx.pick(&[1, 1, 2, 3]);
        recovery.window = Duration::from_secs(cx.pick(&[40, 6 * 3600, 6 * 3600]));
        let waits = &mut recovery.waits;
        for wait in [&mut waits.self_healing, &mut waits.idle, &mut waits.settle, &mut waits.launcher] {
            *wait = Duration::from_secs(cx.pick(&[0, 1, 3]));
        }
        setup.has_kubelet = recovery.fence == Fence::Required || cx.one_in(2);
        let rings: &[&[u8]] = &[&[1, 2, 4, 8], &[3, 12], &[3, 12], &[15], &[3, 4]];
        setup.rings = cx.pick(rings).iter().copied().map(Chips).collect();
        let methods: &[&[Method]] = &[
            &[InBand],
            &[InBand, OutOfBand],
            &[InBand, OutOfBand, ThirdParty],
            &[OutOfBand, InBand],
            &[OutOfBand, ThirdParty],
            &[ThirdParty],
        ];
        setup.methods = cx.pick(methods).to_vec();
        setup.at_once_from = cx.pick(&[None, Some(Level::Retry), Some(Level::ResetIdle)]);
        setup.drains = cx.one_in(3);
        setup
    }

    pub fn recovery(&self) -> &RecoveryPolicy {
        &self.policy.recovery
    }

    pub fn is_fenced(&self) -> bool {
        self.recovery().fence == Fence::Required
    }

    /// Empty if the chip cannot be reset.
    pub fn ring_of(&self, chip: Chip) -> Chips {
        self.rings.iter().copied().find(|ring| ring.has(chip)).unwrap_or_default()
    }

    pub fn groups(&self) -> Vec<Group> {
        let group = |ring: &Chips| Group {
            devices: ring.ids(),
            methods: self.methods.clone(),
            at_once_from: self.at_once_from,
            drains: self.drains,
            evicts: false,
        };
        self.rings.iter().map(group).collect()
    }
}
