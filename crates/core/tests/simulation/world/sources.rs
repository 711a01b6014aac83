//! The driver, the log and the bus, as the agent's sources report them.

use std::sync::LazyLock;

use chipmedic_core::{
    Binding, BlindCause, BusEntry, Check, Cursor, DeviceId, DeviceInfo, Finding, Input, Occurrence,
    Persistence, Reading, Sighting, SourceName, Subject, Verdict, Visibility,
};

use super::{
    agent::Message,
    chips::{self, Chips},
    context::{Context, Time},
    hardware::{Hardware, Picture, Presence},
    hazards::Hazard,
};

const READING_PERIOD: Time = 1000;
const CACHE_LIFE: Time = 5000;

static NAMES: LazyLock<[SourceName; 3]> = LazyLock::new(|| ["driver", "log", "bus"].map(SourceName::new));
static CHECK: LazyLock<Check> = LazyLock::new(|| Check::new("health"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Driver,
    Log,
    Bus,
}

impl Source {
    pub const ALL: [Source; 3] = [Source::Driver, Source::Log, Source::Bus];

    pub fn name(self) -> &'static SourceName {
        &NAMES[self as usize]
    }
}

#[derive(Default)]
pub struct Sources {
    /// What each last said of its sight.
    sees: [Option<bool>; 3],
    cache: Picture,
    cache_ends: Time,
    /// What the driver's events, the lost ones too, have covered.
    announced: Picture,
    reads_at: Time,
    off_bus: Option<Chips>,
    lines_read: usize,
}

impl Sources {
    pub fn resuming_at(cursor: Option<Cursor>) -> Self {
        Self { lines_read: cursor.map_or(0, |cursor| cursor.0.try_into().unwrap()), ..Self::default() }
    }

    pub fn drop_cache(&mut self) {
        self.cache_ends = 0;
    }

    pub fn report(&mut self, cx: &mut Context, hardware: &Hardware, inbox: &mut Vec<Message>) {
        let truth = hardware.picture(cx.now);
        let is_due = cx.now >= self.reads_at;
        if is_due {
            self.reads_at = cx.now + READING_PERIOD;
        }
        let has_event =
            std::mem::replace(&mut self.announced, truth) != truth && !cx.strikes(Hazard::EventLost);
        if has_event || cx.now >= self.cache_ends {
            (self.cache, self.cache_ends) = (truth, cx.now + CACHE_LIFE);
        }
        if cx.now < hardware.driver_blind_until {
            self.drop_cache();
            self.lose_sight(cx, Source::Driver, inbox);
        } else if is_due || has_event {
            inbox.push(Message::Reading(self.cache));
            if self.cache.iter().all(|it| matches!(it.presence, Presence::Unlisted | Presence::OffBus)) {
                self.sees[Source::Driver as usize] = Some(false);
            } else {
                self.gain_sight(Source::Driver, inbox);
            }
        }

        let off_bus = Chips::ALL.filter(|chip| truth[chip].presence == Presence::OffBus);
        // A look that finds every chip, as the one before did, tells the core nothing.
        if self.off_bus.replace(off_bus) != Some(off_bus) || (is_due && !off_bus.is_empty()) {
            inbox.push(Message::Bus { off_bus, passing: off_bus.filter(|chip| truth[chip].is_passing) });
            self.gain_sight(Source::Bus, inbox);
        }
        self.read_log(cx, hardware, inbox);
    }

    fn read_log(&mut self, cx: &mut Context, hardware: &Hardware, inbox: &mut Vec<Message>) {
        if cx.now < hardware.log_blind_until {
            return self.lose_sight(cx, Source::Log, inbox);
        }
        for line in &hardware.log[self.lines_read..] {
            self.lines_read += 1;
            let occurrence = Occurrence {
                device: chips::info(line.chip).clone(),
                claim: line.kind.claim(),
                age: std::time::Duration::from_millis(cx.now - line.at),
                cursor: Cursor(self.lines_read as u64),
            };
            inbox.push(Message::Input(Source::Log, Box::new(Input::Occurred(occurrence))));
        }
        self.gain_sight(Source::Log, inbox);
    }

    fn gain_sight(&mut self, source: Source, inbox: &mut Vec<Message>) {
        if self.sees[source as usize].replace(true) != Some(true) {
            inbox.push(Message::Input(source, Box::new(Input::Seeing)));
        }
    }

    fn lose_sight(&mut self, cx: &mut Context, source: Source, inbox: &mut Vec<Message>) {
        if self.sees[source as usize].replace(false) != Some(false) {
            let cause = match cx.dice.u8(..3) {
                0 => BlindCause::Stalled { operation: "a call".to_owned() },
                1 => BlindCause::Unreachable("it is down".to_owned()),
                _ => BlindCause::NoData,
            };
            inbox.push(Message::Input(source, Box::new(Input::Blind(cause))));
        }
    }
}

pub fn reading(picture: &Picture) -> Input {
    let mut reading = Reading::default();
    for (chip, it) in picture.iter().enumerate() {
        let visibility = match it.presence {
            Presence::Listed => {
                Visibility::Readable(Verdict { checks: [CHECK.clone()].into(), ..Verdict::default() })
            }
            Presence::Unreadable => Visibility::Unreadable,
            Presence::Unlisted | Presence::OffBus => continue,
        };
        let info = chips::info(chip);
        reading.devices.push(Sighting { info: info.clone(), visibility });
        reading.findings.extend(it.kinds.iter().map(|kind| Finding {
            subject: Subject::Device(info.id.clone()),
            check: CHECK.clone(),
            claim: kind.claim(),
            persistence: Persistence::Condition,
        }));
    }
    Input::Reading(reading)
}

pub fn bus(off_bus: Chips) -> Input {
    static SLOTS: LazyLock<Vec<BusEntry>> = LazyLock::new(|| {
        let slot = |info: &DeviceInfo| BusEntry {
            info: DeviceInfo {
                id: DeviceId::new(info.pci.unwrap().to_string()),
                index: None,
                ..info.clone()
            },
            binding: Binding::Ours,
        };
        Chips::ALL.iter().map(chips::info).map(slot).collect()
    });
    Input::Bus((Chips::ALL - off_bus).iter().map(|chip| SLOTS[chip].clone()).collect())
}
