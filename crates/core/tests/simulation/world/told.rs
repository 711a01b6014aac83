//! What this run of the agent has told its core, kept apart from what the core made of it.

use chipmedic_core::{Holdings, Input, News};

use super::{
    agent::Message,
    chips::{CHIPS, Chips},
    context::Time,
    errands::Look,
    hardware::{Picture, Presence},
    sources::Source,
};

#[derive(Default)]
pub struct Told {
    sees: [bool; 3],
    /// The last reading, and when it came.
    pub reading: Option<(Picture, Time)>,
    pub off_bus: Chips,
    /// Those that are off the bus only for a reset.
    pub passing_off_bus: Chips,
    pub has_groups: bool,
    pub holdings: Holdings,
    pub store_is_failing: bool,
    /// The last survey of each chip.
    pub looks: [Option<Look>; CHIPS],
    pub ever_busy: Chips,
}

impl Told {
    pub fn sees(&self, source: Source) -> bool {
        self.sees[source as usize]
    }

    pub fn note(&mut self, now: Time, message: &Message) {
        match message {
            Message::Reading(picture) => {
                self.reading = Some((*picture, now));
                let is_listed = |presence| matches!(presence, Presence::Listed | Presence::Unreadable);
                self.sees[Source::Driver as usize] &= picture.iter().any(|it| is_listed(it.presence));
            }
            Message::Bus { off_bus, passing } => (self.off_bus, self.passing_off_bus) = (*off_bus, *passing),
            Message::Input(source, input) => match **input {
                Input::Seeing => self.sees[*source as usize] = true,
                Input::Blind(_) => self.sees[*source as usize] = false,
                _ => {}
            },
            Message::Answer(_, _, Some(look)) => {
                look.asked.iter().for_each(|chip| self.looks[chip] = Some(*look));
                self.ever_busy = self.ever_busy | (look.asked & look.busy);
            }
            Message::News(News::Groups(_)) => self.has_groups = true,
            Message::News(News::Holdings(holdings)) => self.holdings = holdings.clone(),
            Message::News(News::Durable(is_durable)) => self.store_is_failing = !is_durable,
            _ => {}
        }
    }
}
