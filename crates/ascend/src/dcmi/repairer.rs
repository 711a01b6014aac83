//! Carries out one `DeviceOp` of a recovery on NPUs.

use std::{collections::BTreeSet, path::PathBuf};

use chipmedic_agent::files::process;
use chipmedic_core::{Boot, Channel, DeviceId, Devices, HolderId, Occupancy, ResetDriver};

use super::{
    Settings, SymbolTable, abi, connection, describe,
    library::{Error, Library, Target},
    listing::{Listing, Place, listed_id, look_up},
};
use crate::hardware::{Chip, Hardware};

pub struct Repairer {
    pub(super) library: Library,
    pub(super) hardware: Hardware,
    root: PathBuf,
}

impl Repairer {
    /// `hardware` is the last description. Its ids reach the chips that cannot be looked up.
    pub fn open(
        settings: &Settings,
        linked: Option<SymbolTable>,
        hardware: Hardware,
    ) -> Result<Self, String> {
        let library = connection::open(settings.library.as_deref(), linked)?;
        Ok(Self { library, hardware, root: settings.root.clone() })
    }

    fn chip(&self, device: &DeviceId) -> Result<&Chip, String> {
        let chip = self.hardware.chips.iter().find(|chip| chip.physical.device_id() == *device);
        chip.ok_or_else(|| format!("no NPU is known as {device}"))
    }

    fn listing(&self) -> Listing {
        Listing::read(&self.library).unwrap_or_else(|_| {
            // One bad card may spoil the list, and the others can still be asked who they are.
            let targets = self.hardware.chips.iter().map(|chip| Place::of(chip).target());
            Listing::assume(targets.filter_map(|target| look_up(&self.library, target).ok()).collect())
        })
    }

    /// Finds the chip's current address. It fails rather than return another chip's.
    pub(super) fn target(&self, device: &DeviceId) -> Result<Target, String> {
        let chip = self.chip(device)?;
        let cached = Place::of(chip).target();
        let holder = look_up(&self.library, cached).ok();
        if holder.is_some_and(|holder| holder.physical == chip.physical) {
            return Ok(cached);
        }
        let places = self.listing().places;
        let listed = |chip: &Chip| places.iter().find(|place| place.physical == chip.physical).copied();
        if let Some(place) = listed(chip) {
            return Ok(place.target());
        }
        // A chip that has taken over the ids may be silent too. Then only the description shows it.
        let others = self.hardware.chips.iter().filter(|other| other.physical != chip.physical);
        let silent = others.filter(|other| listed(other).is_none()).map(Place::of);
        match holder.into_iter().chain(places.iter().copied()).chain(silent).find(|it| it.target() == cached)
        {
            Some(other) => Err(format!("the ids of npu{} may now be npu{}'s", chip.physical, other.physical)),
            None => Ok(cached),
        }
    }

    /// A Duo card is reset through its first chip.
    fn reset_target(&self, culprit: &DeviceId) -> Result<Target, String> {
        Ok(match self.target(culprit)? {
            Target::OnCard { card, .. } if self.hardware.may_be_duo(self.chip(culprit)?) => {
                Target::OnCard { card, die: 0 }
            }
            target => target,
        })
    }

    /// A chip that nobody has fenced, and that could be on the ring.
    fn unknown_chip(&self, listing: &Listing) -> Option<String> {
        if let Some(place) = listing.places.iter().find(|place| self.hardware.chip(place.physical).is_none())
        {
            return Some(format!("the driver lists npu{}, which was not known before", place.physical));
        }
        let places = || self.hardware.chips.iter().map(Place::of).chain(listing.places.iter().copied());
        let id = listing.ids.iter().find(|id| places().all(|place| listed_id(place.target()) != **id))?;
        Some(format!("the driver lists an unknown device {id}, which does not say what it is"))
    }

    /// A chip whose ids have changed, within the group or into it.
    fn renumbered_chip(&self, listing: &Listing, members: &[&Chip]) -> Option<String> {
        let has_moved = |now: &&Place| self.hardware.chip(now.physical).map(Place::of) != Some(**now);
        let touches_group = |now: &&Place| {
            let mut before = members.iter().map(|chip| Place::of(chip));
            before
                .any(|it| it.physical == now.physical || it.logic == now.logic || it.target() == now.target())
        };
        let place = listing.places.iter().filter(has_moved).find(touches_group)?;
        Some(format!("the driver's ids for npu{} have changed since it was last described", place.physical))
    }

    /// A chip outside the group, on a card that goes down with it.
    fn bystander(&self, listing: &Listing, members: &[&Chip]) -> Option<String> {
        let is_member = |place: &Place| members.iter().any(|chip| chip.physical == place.physical);
        let brother = |place: &Place| describe::brother_card(&self.library, &self.hardware, place.target());
        let brothers = listing.places.iter().filter(|place| is_member(place)).filter_map(brother);
        let whole_cards = members.iter().filter(|chip| self.hardware.resets_whole_card(chip));
        let cards: Vec<_> = whole_cards.filter_map(|chip| chip.card()).chain(brothers).collect();
        let places = self.hardware.chips.iter().map(Place::of).chain(listing.places.iter().copied());
        places.filter(|place| !is_member(place)).find_map(|place| {
            let (card, _) = place.seat.filter(|(card, _)| cards.contains(card))?;
            Some(format!("the reset would also take down npu{}, on card {card}", place.physical))
        })
    }
}

impl ResetDriver for Repairer {
    fn occupancy(&self, device: &DeviceId) -> Occupancy {
        let target = match self.target(device) {
            Ok(target) => target,
            Err(cause) => return Occupancy::Unknown(cause),
        };
        match self.library.processes(target) {
            Ok(pids) if pids.is_empty() => Occupancy::Idle,
            Ok(pids) => Occupancy::Busy(pids),
            Err(error) => match self.library.health(target).map_err(Error::status) {
                Err(Some(abi::NOT_READY)) => Occupancy::NotReady,
                _ => Occupancy::Unknown(error.to_string()),
            },
        }
    }

    /// Outside the host's PID namespace no process shows, and each is taken for a holder's.
    fn occupancy_without(&self, device: &DeviceId, leaving: &BTreeSet<HolderId>) -> Occupancy {
        match self.occupancy(device) {
            Occupancy::Busy(mut pids) => {
                pids.retain(|pid| {
                    process::outlasts(&self.root, *pid, |uid| leaving.contains(&HolderId::new(uid)))
                });
                if pids.is_empty() { Occupancy::Idle } else { Occupancy::Busy(pids) }
            }
            other => other,
        }
    }

    fn objection(&self, culprit: &DeviceId, group: &Devices) -> Option<String> {
        if !group.contains(culprit) {
            return Some(format!("device {culprit} is not in the group"));
        }
        let members: Vec<_> = match group.iter().map(|device| self.chip(device)).collect() {
            Ok(members) => members,
            Err(unknown) => return Some(unknown),
        };
        let listing = self.listing();
        self.unknown_chip(&listing)
            .or_else(|| self.renumbered_chip(&listing, &members))
            .or_else(|| self.bystander(&listing, &members))
    }

    fn reset(&self, culprit: &DeviceId, channel: Channel) -> Result<(), String> {
        let target = self.reset_target(culprit)?;
        let outcome = match channel {
            Channel::InBand => self.library.reset(target, abi::IN_BAND),
            Channel::OutOfBand => (self.library.check_out_of_band(target))
                .and_then(|()| self.library.pre_reset(target))
                .and_then(|()| self.library.reset(target, abi::OUT_OF_BAND)),
        };
        outcome.map_err(|error| error.to_string())
    }

    fn rescan(&self, culprit: &DeviceId) -> Result<(), String> {
        self.library.rescan(self.reset_target(culprit)?).map_err(|error| error.to_string())
    }

    fn boot(&self, device: &DeviceId) -> Boot {
        let has_booted = |target: &Target| self.library.boot_status(*target) == Ok(abi::BOOTED);
        let Some(target) = self.target(device).ok().filter(has_booted) else { return Boot::Pending };
        match self.library.network_health(target) {
            Ok(abi::NETWORK_OK | abi::NETWORK_STARTING)
            | Err(Error::Missing(_) | Error::Status(_, abi::UNSUPPORTED)) => Boot::Ready,
            _ => Boot::NoNetwork,
        }
    }
}
