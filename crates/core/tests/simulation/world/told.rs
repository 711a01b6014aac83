//! What this run of the agent has told its core, kept apart from what the core made of it.

use std::collections::BTreeMap;

use chipmedic_core::{Allocations, AllocatorName, Holder, HolderId, Input, RecoveryId, Update};

use super::{
    agent::Message,
    chips::{CHIPS, Chips},
    context::{Time, millis},
    device_ops::Look,
    fleet::Ruling,
    hardware::{DriverView, Presence},
    setup::Setup,
    sources::Source,
};

#[derive(Default)]
pub struct Told {
    sees: [bool; 4],
    readings: [Option<(DriverView, Time)>; 2],
    pub off_bus: Chips,
    /// Those that are off the bus only for a reset.
    pub passing_off_bus: Chips,
    pub has_groups: bool,
    /// Each allocator's last report. One that has made none has an empty, incomplete one.
    pub reports: BTreeMap<AllocatorName, Allocations>,
    /// Every holder that any of them lists, and what all of them confirm.
    pub allocations: Allocations,
    pub store_is_failing: bool,
    /// The last survey of each chip.
    pub looks: [Option<Look>; CHIPS],
    pub last_look: Option<Look>,
    /// Those that asked what would be left after an eviction.
    pub foresights: Vec<Look>,
    pub ever_objected: bool,
    /// Since when each chip's calls are said to hang.
    pub hung_since: [Option<Time>; CHIPS],
    hung_at: Time,
    pub ever_busy: Chips,
    pub ever_held: Chips,
    /// The brake's last word, and when it came.
    pub ruling: Option<(Ruling, Time)>,
    pub refusals: BTreeMap<HolderId, String>,
    pub drain: Option<(RecoveryId, Vec<Holder>)>,
}

impl Told {
    pub fn new(setup: &Setup) -> Self {
        let reports = setup.allocators().map(|(name, _)| (name, Allocations::default())).collect();
        Self { reports, ..Self::default() }
    }

    fn combined_reports(&self) -> Allocations {
        let combine = |mut all: Allocations, other: Allocations| {
            (all.is_complete, all.fences) =
                (all.is_complete && other.is_complete, &all.fences & &other.fences);
            for holder in other.holders {
                match all.holders.iter_mut().find(|it| it.id == holder.id) {
                    Some(same) => same.devices.extend(holder.devices),
                    None => all.holders.push(holder),
                }
            }
            all
        };
        self.reports.values().cloned().reduce(combine).unwrap_or_default()
    }

    pub fn sees(&self, source: Source) -> bool {
        self.sees[source as usize]
    }

    pub fn sees_chips(&self) -> bool {
        Source::LISTERS.into_iter().any(|source| self.sees(source))
    }

    /// The source's last reading, and when it came.
    pub fn reading(&self, source: Source) -> Option<&(DriverView, Time)> {
        self.readings.get(source as usize)?.as_ref()
    }

    pub fn note(&mut self, now: Time, message: &Message) {
        match message {
            Message::Ruling(ruling) => self.ruling = Some((ruling.clone(), now)),
            Message::Reading(source, driver_view) => {
                self.readings[*source as usize] = Some((*driver_view, now));
                for (since, it) in self.hung_since.iter_mut().zip(driver_view) {
                    if it.is_hung {
                        since.get_or_insert(now);
                        self.hung_at = now;
                    } else if *source == Source::Driver
                        && self.readings[1].is_none()
                        && (it.presence == Presence::Listed || now - self.hung_at > 120_000)
                    {
                        *since = None;
                    }
                }
                let is_listed = |presence| matches!(presence, Presence::Listed | Presence::Unreadable);
                self.sees[*source as usize] &= driver_view.iter().any(|it| is_listed(it.presence));
            }
            Message::Bus { off_bus, passing } => (self.off_bus, self.passing_off_bus) = (*off_bus, *passing),
            Message::Input(source, input) => match **input {
                Input::Seeing => self.sees[*source as usize] = true,
                Input::DriverHangs { lasted, .. } => {
                    self.hung_at = now;
                    self.hung_since =
                        self.hung_since.map(|it| it.into_iter().chain([now - millis(lasted)]).min());
                }
                Input::Blind(_) | Input::LetGo => self.sees[*source as usize] = false,
                _ => {}
            },
            Message::Answer(_, _, Some(look)) => {
                self.ever_objected |= look.is_tool_broken;
                self.ever_busy = self.ever_busy | (look.asked & look.busy);
                self.ever_held = self.ever_held | (look.asked & look.held);
                if look.is_foresight {
                    self.foresights.push(Look { at: now, ..*look });
                } else {
                    look.asked.iter().for_each(|chip| self.looks[chip] = Some(*look));
                    self.last_look = Some(*look);
                }
            }
            Message::Update(Update::Refusals(refusals)) => self.refusals = refusals.clone(),
            Message::Update(Update::Drain(id, pods_to_drain)) => {
                self.drain = Some((*id, pods_to_drain.clone()))
            }
            Message::Update(Update::ResetGroups { .. }) => self.has_groups = true,
            Message::Update(Update::Allocations { allocator, allocations }) => {
                self.reports.insert(allocator.clone(), allocations.clone());
                self.allocations = self.combined_reports();
            }
            Message::Update(Update::Durable(is_durable)) => self.store_is_failing = !is_durable,
            _ => {}
        }
    }
}
