//! The GPUs' link states through DCGM, and the memory of which links they have had.

use std::collections::BTreeSet;

use super::{
    Baseline,
    abi::{self, Entity},
    fields::{Field, Value, Values},
    library::LinkStates,
    session::{Checked, Members},
};
use crate::hardware::{Gpu, Hardware};

/// How many links' states are inferred. A link that a GPU lacks is never listed as down, and so is never missed.
const LINKS_ASSUMED: u32 = 18;

#[derive(Default)]
pub struct Links {
    states: LinkStates,
    /// The states that DCGM gave before these.
    earlier: LinkStates,
    /// Where DCGM withholds the states: those that were inferred from the check before the last.
    inferred_before: Option<LinkStates>,
    /// Where DCGM withholds the states: the links that a check has listed as down.
    once_listed: BTreeSet<(Entity, usize)>,
}

impl Links {
    pub fn of(&self, gpu: Entity) -> &[Value] {
        self.states.get(&gpu).map_or(&[], Vec::as_slice)
    }

    pub fn see(&mut self, states: Option<LinkStates>) {
        match states {
            Some(states) => {
                *self = Self { states, earlier: std::mem::take(&mut self.states), ..Self::default() }
            }
            None => _ = self.inferred_before.get_or_insert_default(),
        }
    }

    /// Where DCGM withholds the states, a link is up unless the health check lists it. With MIG mode on
    /// anywhere, that lists none.
    pub fn infer(&mut self, gpus: &[Entity], checked: &Checked, values: &Values) {
        let Some(before) = &mut self.inferred_before else { return };
        for (gpu, states) in &self.states {
            let down = states.iter().enumerate().filter(|(_, state)| !state.is_set());
            self.once_listed.extend(down.map(|(link, _)| (*gpu, link)));
        }
        before.append(&mut self.states);
        if values.of(Field::MigMode).any(|mode| mode.value.is_set()) {
            return;
        }
        for gpu in gpus.iter().filter(|gpu| checked.complete.contains(gpu)) {
            let is_listed =
                |link| checked.incidents.iter().any(|it| it.entity == *gpu && it.link() == Some(link));
            let states = (0..LINKS_ASSUMED).map(|link| Value::Number((!is_listed(link)).into()));
            self.states.insert(*gpu, states.collect());
        }
    }

    /// A check also omits a link that it failed to read, so an inferred state counts once it is repeated, and
    /// for a link that was listed only if the GPU is known to have more than have been seen up. Nor does a
    /// check list a link that the GPU does not have, which only `link_count` tells.
    fn certain(&self, gpu: Entity, link_count: Option<u32>, lacks_links: bool) -> Vec<Value> {
        let before = self.inferred_before.as_ref().and_then(|before| before.get(&gpu));
        let agreed = |(link, state): (usize, &Value)| {
            let is_repeated = before.is_none_or(|before| before.get(link) == Some(state));
            if is_repeated && (lacks_links || !self.once_listed.contains(&(gpu, link))) {
                *state
            } else {
                Value::Missing
            }
        };
        let link_count = link_count.filter(|count| *count > 0 && self.inferred_before.is_some());
        let states = self.of(gpu).iter().take(link_count.map_or(usize::MAX, |count| count as usize));
        states.enumerate().map(agreed).collect()
    }
}

/// Adds what these GPUs show now to what is remembered of them.
pub fn remember(
    hardware: &mut Hardware,
    baseline: &Baseline,
    members: &Members,
    gpus: &[Entity],
    links: &Links,
    values: &Values,
) {
    let has_switch = members.keys().any(|entity| entity.group == abi::GROUP_SWITCH);
    let is_listed = |gpu: &Gpu| members.values().any(|member| member.info.id == gpu.id);
    for (entity, info) in gpus.iter().filter_map(|gpu| Some((*gpu, &members.get(gpu)?.info))) {
        let (Some(id), Some(index)) = (info.own_id(), info.index) else { continue };
        // Another board in its slot, or the same in another, starts anew. So does state from another machine.
        let is_foreign = !hardware.gpus.iter().any(is_listed);
        let shares_slot = |gpu: &Gpu| gpu.pci == info.pci && (gpu.pci.is_some() || gpu.id == *id);
        hardware.gpus.retain(|gpu| !is_foreign && (gpu.id == *id) == shares_slot(gpu));
        if hardware.gpu(id).is_none() {
            hardware
                .gpus
                .push(Gpu { wiring: baseline.wiring(info), ..Gpu::new(id.clone(), index, info.pci) });
        }
        for gpu in hardware.gpus.iter_mut().filter(|gpu| gpu.id == *id) {
            let value = |field| values.get(entity, field);
            let lacks_links = gpu.wiring.links.len() < gpu.wiring.links_min;
            let states = links.certain(entity, baseline.gpu(info).and_then(|it| it.link_count), lacks_links);
            let count_before = gpu.wiring.link_count();
            gpu.wiring.learn(&states, value(Field::FabricState), value(Field::Power));
            gpu.wiring.is_on_switches |= has_switch;
            if gpu.wiring.link_count() > count_before {
                gpu.wiring.not_peers.clear();
            }
        }
    }
    rule_out_peers(hardware, members, gpus, links);
}

/// DCGM does not say where a link leads. But a GPU with no link up is not the far end of one with all links up.
fn rule_out_peers(hardware: &mut Hardware, members: &Members, gpus: &[Entity], links: &Links) {
    let infos = || gpus.iter().filter_map(|gpu| Some((*gpu, &members.get(gpu)?.info)));
    let has_none_up =
        |states: &LinkStates, gpu| states.get(&gpu).is_some_and(|it| !it.iter().any(|link| link.is_set()));
    for (entity, info) in infos() {
        let Some(pci) = info.pci else { continue };
        // The GPUs are read one by one, so links that have just gone down may still be up at their other end.
        let has_had_links = hardware.gpu(&info.id).is_some_and(|gpu| !gpu.wiring.links.is_empty());
        let is_unlinked =
            has_none_up(&links.states, entity) && (!has_had_links || has_none_up(&links.earlier, entity));
        for (other, other_info) in infos() {
            let Some(gpu) = hardware.gpus.iter_mut().find(|gpu| gpu.id == other_info.id) else { continue };
            let up_count = links.of(other).iter().filter(|link| link.is_set()).count();
            if links.of(entity).iter().any(|link| link.is_set()) {
                gpu.wiring.not_peers.remove(&pci);
            } else if is_unlinked && up_count >= gpu.wiring.link_count().max(1) {
                gpu.wiring.not_peers.insert(pci);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_a_check_stops_listing_is_not_learnt_as_wired() {
        let (gpu, mut links) = (Entity { group: abi::GROUP_GPU, id: 0 }, Links::default());
        links.see(None);
        links.states.insert(gpu, vec![Value::Number(1), Value::Number(0)]);
        for _ in 0..3 {
            links.infer(
                &[gpu],
                &Checked { complete: [gpu].into(), ..Checked::default() },
                &Values::default(),
            );
        }
        assert_eq!(links.certain(gpu, Some(2), false), [Value::Number(1), Value::Missing]);
    }
}
