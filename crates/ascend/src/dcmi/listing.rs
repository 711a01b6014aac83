//! Which chips the driver lists, and under which ids.

use super::library::{Generation, Library, Result, Target};
use crate::hardware::{CardId, Chip, DieId, LogicId, PhysicalId};

/// All the ids of one chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub physical: PhysicalId,
    pub logic: LogicId,
    pub seat: Option<(CardId, DieId)>,
}

impl Place {
    pub fn of(chip: &Chip) -> Self {
        Self { physical: chip.physical, logic: chip.logic, seat: chip.seat }
    }

    pub fn target(self) -> Target {
        match self.seat {
            Some((card, die)) => Target::OnCard { card: card.0.cast_signed(), die: die.0.cast_signed() },
            None => Target::Logic(self.logic.0.cast_signed()),
        }
    }
}

#[derive(Default)]
pub struct Listing {
    /// The chips whose ids could be looked up.
    pub places: Vec<Place>,
    /// The cards, or in the second generation the logic ids, that are up.
    pub ids: Vec<i32>,
    /// Nothing shows that a chip is still to come.
    pub complete: bool,
}

impl Listing {
    pub fn read(library: &Library) -> Result<Self> {
        let all = library.ids()?;
        let ids: Vec<i32> = all.iter().copied().filter(|id| *id >= 0).collect();
        let mut complete = ids.len() == all.len();
        let mut targets = Vec::new();
        match library.generation() {
            Generation::V1 => {
                for &card in &ids {
                    let dies = library.dies(card);
                    complete &= dies.is_ok();
                    targets.extend((0..dies.unwrap_or(0)).map(|die| Target::OnCard { card, die }));
                }
            }
            Generation::V2 => {
                let expected = library.expected().ok().and_then(|count| usize::try_from(count).ok());
                complete &= expected.is_none_or(|count| count <= ids.len());
                targets.extend(ids.iter().copied().map(Target::Logic));
            }
        }
        let mut places: Vec<Place> = targets.iter().filter_map(|at| look_up(library, *at).ok()).collect();
        places.sort_by_key(|place| place.physical);
        places.dedup_by_key(|place| place.physical);
        Ok(Self { complete: complete && places.len() == targets.len(), places, ids })
    }

    /// What is assumed while the list cannot be read: that nothing has changed.
    pub fn assume(places: Vec<Place>) -> Self {
        let ids = places.iter().map(|place| listed_id(place.target())).collect();
        Self { places, ids, complete: false }
    }

    pub fn mentions(&self, target: Target) -> bool {
        self.ids.contains(&listed_id(target))
    }
}

/// The id under which the driver's list has the chip.
pub fn listed_id(target: Target) -> i32 {
    match target {
        Target::OnCard { card, .. } => card,
        Target::Logic(id) => id,
    }
}

pub fn look_up(library: &Library, target: Target) -> Result<Place> {
    let logic = library.logic_id(target)?;
    let seat = match target {
        Target::OnCard { card, die } => Some((CardId(card.cast_unsigned()), DieId(die.cast_unsigned()))),
        Target::Logic(_) => None,
    };
    Ok(Place { physical: PhysicalId(library.physical_id(logic)?.into()), logic: LogicId(logic.into()), seat })
}
