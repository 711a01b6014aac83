//! Every board that the node has had, with what was last read of it. It is stored, so it may only be added to.

use std::collections::BTreeMap;

use chipmedic_core::{DeviceId, DeviceInfo, DeviceRef, Incident};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BoardReading, DIE_ID, SERIAL};
use crate::view::CountersView;

/// The boards that were replaced first are forgotten first.
const BOARDS_MAX: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Boards(Vec<Board>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Board {
    /// Its name and its slot, as they were last.
    pub device: DeviceRef,
    /// When it took another board's place, and when another took its own.
    pub since: Option<Timestamp>,
    pub replaced: Option<Timestamp>,
    pub facts: BTreeMap<String, String>,
    pub counters: Option<CountersView>,
}

impl Board {
    /// The names that stay with it wherever it is.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.device.info.board_id().map(DeviceId::as_str).into_iter().chain(self.serials())
    }

    /// Its serial number comes first.
    pub fn serials(&self) -> impl Iterator<Item = &str> {
        [SERIAL, DIE_ID].into_iter().filter_map(|name| Some(self.facts.get(name)?.as_str()))
    }

    pub fn is_in_slot_of(&self, other: &DeviceInfo) -> bool {
        let own = &self.device.info;
        own.id == other.id || (own.pci.is_some() && own.pci == other.pci)
    }

    /// Whether it was that device at that time. If the device's id is only a slot, the time decides.
    pub fn was(&self, device: &DeviceInfo, time: Timestamp) -> bool {
        device.board_id().map_or_else(
            || {
                self.is_in_slot_of(device)
                    && self.since <= Some(time)
                    && self.replaced.is_none_or(|it| time < it)
            },
            |id| *id == self.device.info.id,
        )
    }

    pub fn had(&self, incident: &Incident) -> bool {
        match incident.board() {
            Some(board) => self.names().any(|name| name == board),
            None => incident.device.as_ref().is_some_and(|it| self.was(&it.info, incident.began)),
        }
    }

    /// Only a number that differs proves a new board. One that could not be read proves nothing.
    fn is(&self, device: &DeviceInfo, facts: &BTreeMap<String, String>) -> bool {
        if let Some(id) = device.board_id() {
            return *id == self.device.info.id;
        }
        let agree: Vec<bool> = [SERIAL, DIE_ID]
            .into_iter()
            .filter_map(|name| Some(self.facts.get(name)? == facts.get(name)?))
            .collect();
        self.is_in_slot_of(device)
            && !agree.contains(&false)
            && (self.replaced.is_none() || !agree.is_empty())
    }
}

impl Boards {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Board> + Clone {
        self.0.iter()
    }

    /// The board that is this device now.
    pub fn of(&self, device: &DeviceInfo) -> Option<&Board> {
        self.iter().find(|it| it.is(device, &BTreeMap::new()))
    }

    /// Records a device, with what could be read of it. Returns whether more has changed than a reading's time.
    pub fn note(&mut self, device: &DeviceRef, reading: BoardReading, now: Timestamp) -> bool {
        let is_it = |it: &Board| it.is(&device.info, &reading.facts);
        let place = self.0.iter().position(|it| is_it(it) && it.replaced.is_none());
        let place = place.or_else(|| self.0.iter().position(is_it));
        let earlier = place.map(|place| self.0.remove(place));
        let (since, replaced, facts, counters) = Default::default();
        let mut board =
            earlier.clone().unwrap_or(Board { device: device.clone(), since, replaced, facts, counters });
        // A device that is known only by its address may be any board, so it displaces none and renames none.
        if device.info.board_id().is_some() || board.device.info.board_id().is_none() {
            (board.device, board.replaced) = (device.clone(), None);
            for other in
                self.0.iter_mut().filter(|it| it.replaced.is_none() && it.is_in_slot_of(&device.info))
            {
                (other.replaced, board.since) = (Some(now), Some(now));
            }
        }
        board.facts.extend(reading.facts);
        let is_news = |it: &CountersView| it.values != reading.counters;
        let has_changed = earlier.as_ref() != Some(&board)
            || (!reading.counters.is_empty() && board.counters.as_ref().is_none_or(is_news));
        if !reading.counters.is_empty() {
            board.counters = Some(CountersView { time: now, values: reading.counters });
        }
        self.0.insert(place.unwrap_or(self.0.len()), board);
        if self.0.len() > BOARDS_MAX {
            let oldest = self.iter().enumerate().min_by_key(|(_, it)| it.replaced.unwrap_or(Timestamp::MAX));
            self.0.remove(oldest.map_or(0, |(place, _)| place));
        }
        has_changed
    }

    /// Adds the incident's board, if it left before boards were recorded. It is taken to have left with that incident.
    pub fn recall(&mut self, incident: &Incident) {
        let is_forgotten = incident.ended.is_some() && !self.iter().any(|it| it.had(incident));
        if let Some(device) = incident.device.clone().filter(|_| is_forgotten) {
            let facts = incident.serial.iter().map(|it| (SERIAL.to_owned(), it.clone())).collect();
            let replaced = incident.ended;
            self.0.push(Board { device, since: None, replaced, facts, counters: None });
        }
    }

    /// A board's own names come first. A short name or an address means the board that has it now, else the
    /// last that had it.
    pub fn named<'a>(&self, name: &str, mut present: impl Iterator<Item = &'a DeviceRef>) -> Option<&Board> {
        let last = |is_it: &dyn Fn(&Board) -> bool| {
            self.iter().rev().filter(|it| is_it(it)).max_by_key(|it| it.replaced.unwrap_or(Timestamp::MAX))
        };
        let in_slot = present.find(|it| it.is_named(name)).and_then(|it| self.of(&it.info));
        last(&|it| it.names().any(|it| it.eq_ignore_ascii_case(name)))
            .or(in_slot)
            .or_else(|| last(&|it| it.device.is_named(name)))
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceIndex, DeviceKind, Vendor};

    use super::*;

    fn device(id: &str) -> DeviceRef {
        let info = DeviceInfo {
            id: DeviceId::new(id),
            vendor: Vendor::new("toy"),
            kind: DeviceKind::Accelerator,
            prefix: "toy".to_owned(),
            index: Some(DeviceIndex(3)),
            pci: "0000:3b:00.0".parse().ok(),
            model: None,
        };
        DeviceRef { name: "toy3".to_owned(), info }
    }

    fn reading(serial: Option<&str>, errors: Option<u64>) -> BoardReading {
        let mut reading = BoardReading::default();
        reading.fact(SERIAL, serial);
        reading.count("errors", errors);
        reading
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_another_serial_number_is_another_board_and_only_news_is_written() {
        let (mut boards, slot) = (Boards::default(), device("3"));
        let readings = [
            (None, None, true),
            (Some("A"), Some(0), true),
            (Some("A"), Some(0), false),
            (None, None, false),
            (None, Some(1), true),
            (Some("B"), Some(0), true),
        ];
        for (second, (serial, errors, is_news)) in (0..).zip(readings) {
            assert_eq!(boards.note(&slot, reading(serial, errors), at(second)), is_news, "{second}");
        }
        let named = |name| boards.named(name, [&slot].into_iter()).unwrap();
        assert_eq!((boards.0.len(), named("a").counters.clone().unwrap().values["errors"]), (2, 1));
        assert_eq!(named("toy3").facts[SERIAL], "B");
        assert_eq!([4, 5].map(|second| named("A").was(&slot.info, at(second))), [true, false]);
        assert_eq!([4, 5].map(|second| named("B").was(&slot.info, at(second))), [false, true]);

        boards.note(&slot, reading(Some("A"), None), at(6));
        assert_eq!((boards.0.len(), boards.of(&slot.info).unwrap().facts[SERIAL].as_str()), (2, "A"));
    }

    #[test]
    fn a_slot_names_its_last_board_and_the_oldest_boards_are_forgotten() {
        let mut boards = Boards::default();
        (0..300).for_each(|it| _ = boards.note(&device(&format!("B-{it}")), reading(None, None), at(it)));
        assert!(!boards.note(&device("0000:3b:00.0"), reading(None, None), at(300)));
        let id = |name| boards.named(name, [].into_iter()).map(|it| it.device.info.id.as_str());
        assert_eq!(
            [id("toy3"), id("3b:00.0"), id("B-44"), id("B-43")],
            [Some("B-299"), Some("B-299"), Some("B-44"), None]
        );
    }
}
