//! Which chips one reset takes down. When in doubt, a group is the larger one.

use std::{collections::BTreeSet, num::NonZeroU8};

use crate::hardware::{CardType, Chip, Hardware, PhysicalId, Usage};

type Groups = Vec<BTreeSet<PhysicalId>>;

impl Hardware {
    /// Disjoint groups that cover every chip, lowest first. `size` is the operator's override: that many
    /// consecutive logic ids, whatever the card.
    pub fn reset_groups(&self, usage: Usage, size: Option<NonZeroU8>) -> Groups {
        // A label rewires nothing, so it cannot make a ring smaller than the board's own.
        let ring_size = self.ring_size(usage).max(self.ring_size(self.usage(false)));
        match size.map(|size| size.get().into()).or(ring_size) {
            Some(size) => self.runs_of(size),
            None if self.card == CardType::A3 => self.brother_pairs(),
            None => self.join(|one, other| self.may_be_duo(one) && one.card() == other.card()),
        }
    }

    fn runs_of(&self, size: u32) -> Groups {
        if size == 1 {
            return self.join(|_, _| false);
        }
        // A logic id held twice shows that the ids closed up behind a chip that dropped off. Whether the
        // rings moved with them is not known, so chips that used to share one stay together too.
        let logic_ids: BTreeSet<_> = self.chips.iter().map(|chip| chip.logic).collect();
        let have_closed_up = logic_ids.len() < self.chips.len();
        let former_run = |chip: &Chip| {
            self.chips.iter().filter(|other| other.physical < chip.physical).count() / size as usize
        };
        self.join(|one, other| {
            one.logic.0 / size == other.logic.0 / size
                || (have_closed_up && former_run(one) == former_run(other))
        })
    }

    fn brother_pairs(&self) -> Groups {
        let is_unsure = self.chips.iter().any(|chip| chip.card().is_none() || chip.brother_card.is_none());
        self.join(|one, other| is_unsure || [one.card(), one.brother_card].contains(&other.card()))
    }

    /// Puts chips together that a chain of links connects, in either direction.
    fn join(&self, are_linked: impl Fn(&Chip, &Chip) -> bool) -> Groups {
        let mut groups = Groups::new();
        for chip in &self.chips {
            let linked = self.chips.iter().filter(|other| are_linked(chip, other));
            let mut group: BTreeSet<_> = linked.chain([chip]).map(|chip| chip.physical).collect();
            let touched: Groups = groups.extract_if(.., |earlier| !earlier.is_disjoint(&group)).collect();
            group.extend(touched.into_iter().flatten());
            groups.push(group);
        }
        groups.sort();
        groups
    }
}
