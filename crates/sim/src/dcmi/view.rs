//! The node as one call sees it: which chips the driver lists, and how they are addressed.

use super::{Failure, Outcome};
use crate::{
    node::Node,
    state::{
        DriverMode, State,
        ascend::{Chip, Model, Server},
    },
};

/// Stands in the card list for a card that is on the bus but has not come up.
const NOT_UP: i32 = -1;

pub struct View<'a> {
    pub node: &'a Node,
    pub state: &'a State,
    pub server: &'a Server,
}

#[derive(Clone, Copy, Debug)]
pub enum Address {
    OnCard { card: i32, die: i32 },
    Logic(i64),
    Physical(u32),
}

impl Address {
    fn names(self, chip: &Chip) -> bool {
        match self {
            Self::OnCard { card, die } => (chip.card, chip.die) == (card, die),
            Self::Logic(id) => i64::from(chip.logic) == id,
            Self::Physical(id) => u32::from(chip.physical) == id,
        }
    }
}

impl View<'_> {
    pub fn model(&self) -> Model {
        self.server.model
    }

    /// Refuses the call unless the node is one of `models`.
    pub fn only_on(&self, models: &[Model]) -> Outcome {
        models.contains(&self.model()).then_some(()).ok_or(Failure::Unsupported)
    }

    pub fn not_on_310_family(&self) -> Outcome {
        (!self.model().is_310_family()).then_some(()).ok_or(Failure::Unsupported)
    }

    /// The chips that the driver knows should be there.
    pub fn expected(&self) -> impl Iterator<Item = &Chip> {
        let finds_any = self.state.driver != DriverMode::Empty;
        self.server.chips.iter().filter(move |chip| finds_any && chip.is_on_the_bus())
    }

    pub fn listed(&self) -> impl Iterator<Item = &Chip> {
        self.expected().filter(|chip| chip.is_listed())
    }

    pub fn cards(&self) -> Vec<i32> {
        let mut cards: Vec<_> = self.expected().map(|chip| chip.card).collect();
        cards.dedup();
        cards.into_iter().map(|card| if self.has_card(card) { card } else { NOT_UP }).collect()
    }

    /// The number of dies on a card. A missing die still counts, so that its sibling keeps its id.
    pub fn dies_on(&self, card: i32) -> Outcome<usize> {
        let count = self.server.chips.iter().filter(|chip| chip.card == card).count();
        self.has_card(card).then_some(count).ok_or(Failure::BadDeviceId)
    }

    pub fn installed_chip(&self, address: Address) -> Outcome<&Chip> {
        self.server.chips.iter().find(|chip| address.names(chip)).ok_or(Failure::BadDeviceId)
    }

    pub fn listed_chip(&self, address: Address) -> Outcome<&Chip> {
        self.installed_chip(address)?;
        self.listed().find(|chip| address.names(chip)).ok_or(Failure::NoSuchDevice)
    }

    /// The chip at this address, provided that it answers.
    pub fn chip(&self, address: Address) -> Outcome<&Chip> {
        Some(self.listed_chip(address)?).filter(|chip| chip.answers()).ok_or(Failure::Ioctl)
    }

    fn has_card(&self, card: i32) -> bool {
        self.listed().any(|chip| chip.card == card)
    }
}
