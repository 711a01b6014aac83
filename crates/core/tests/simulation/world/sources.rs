//! The driver, a monitor that lists the same chips, the log and the bus, as the agent's sources report them.

use std::{sync::LazyLock, time::Duration};

use chipmedic_core::{
    Binding, BlindCause, BusEntry, Check, Cursor, DeviceId, DeviceInfo, Finding, Input, Occurrence,
    Persistence, Reading, ResetOf, SeenReset, Sighting, SourceName, Subject, Verdict, Visibility,
};

use super::{
    agent::Message,
    chips::{self, Chips},
    context::{Context, Time},
    hardware::{DriverView, Hardware, Presence},
    hazards::Hazard,
    kinds::Kind,
    setup::Setup,
};

const READING_PERIOD: Time = 1000;
const CACHE_LIFE: Time = 5000;

static NAMES: LazyLock<[SourceName; 4]> =
    LazyLock::new(|| ["driver", "monitor", "log", "bus"].map(SourceName::new));
static CHECK: LazyLock<Check> = LazyLock::new(|| Check::new("health"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Driver,
    Monitor,
    Log,
    Bus,
}

impl Source {
    const ALL: [Source; 4] = [Source::Driver, Source::Monitor, Source::Log, Source::Bus];
    pub const LISTERS: [Source; 2] = [Source::Driver, Source::Monitor];

    pub fn all_of(setup: &Setup) -> impl Iterator<Item = Source> {
        Self::ALL.into_iter().filter(|source| *source != Source::Monitor || setup.has_monitor)
    }

    pub fn named(name: &SourceName) -> Option<Source> {
        Self::ALL.into_iter().find(|source| source.name() == name)
    }

    /// What a lister makes of the truth.
    pub fn perceives(self, mut driver_view: DriverView) -> DriverView {
        use Kind::*;
        let finds = |kind: &Kind| match self {
            Source::Monitor => matches!(kind, Degrade | Restart | Reset | Dropped | Reboot | Subtle | Grave),
            _ => !matches!(kind, Subtle | Grave),
        };
        driver_view.iter_mut().for_each(|it| it.kinds = it.kinds.iter().filter(finds).collect());
        driver_view
    }

    pub fn name(self) -> &'static SourceName {
        &NAMES[self as usize]
    }
}

#[derive(Default)]
pub struct Sources {
    /// What each last said of its sight.
    sees: [Option<bool>; 4],
    listers: [Lister; 2],
    /// What the driver's events, the lost ones too, have covered. The monitor has none.
    announced: DriverView,
    looks_at: Time,
    off_bus: Option<Chips>,
    lines_read: usize,
    pub have_let_go: bool,
}

#[derive(Default)]
struct Lister {
    cache: DriverView,
    cache_ends: Time,
}

impl Sources {
    pub fn resuming_at(cursor: Option<Cursor>) -> Self {
        Self { lines_read: cursor.map_or(0, |cursor| cursor.0.try_into().unwrap()), ..Self::default() }
    }

    pub fn drop_cache(&mut self, source: Source) {
        self.listers[source as usize].cache_ends = 0;
    }

    /// The real source reports every look, and this one only those that can tell the core something.
    pub fn repeat_bus(&mut self) {
        self.off_bus = None;
    }

    /// Its next probe knows nothing of the last.
    pub fn forget(&mut self, source: Source) {
        self.drop_cache(source);
        self.sees[source as usize] = None;
    }

    pub fn report(&mut self, cx: &mut Context, setup: &Setup, hardware: &Hardware, inbox: &mut Vec<Message>) {
        let truth = hardware.driver_view(cx.now);
        let is_due = cx.now >= self.looks_at;
        if is_due {
            self.looks_at = cx.now + READING_PERIOD;
        }
        let has_event =
            std::mem::replace(&mut self.announced, truth) != truth && !cx.strikes(Hazard::EventLost);
        if has_event {
            self.drop_cache(Source::Driver);
        }
        let mut listers = Source::LISTERS;
        if setup.has_monitor && cx.one_in(2) {
            listers.reverse();
        }
        for source in listers.into_iter().filter(|it| *it == Source::Driver || setup.has_monitor) {
            let is_blind = match source {
                Source::Driver => cx.now < hardware.driver_blind_until,
                _ => cx.now < hardware.monitor_blind_until || hardware.clients.is_monitor_away(),
            };
            if self.have_let_go {
                continue;
            }
            if hardware.driver_hang.contains(&cx.now) {
                self.drop_cache(source);
                self.hang(cx, source, hardware.driver_hang.start, inbox);
            } else if is_blind {
                self.drop_cache(source);
                self.lose_sight(cx, source, inbox);
            } else if is_due || (has_event && source == Source::Driver) {
                self.list(cx, source, truth, inbox);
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

    fn list(&mut self, cx: &Context, source: Source, truth: DriverView, inbox: &mut Vec<Message>) {
        let lister = &mut self.listers[source as usize];
        if cx.now >= lister.cache_ends {
            (lister.cache, lister.cache_ends) = (source.perceives(truth), cx.now + CACHE_LIFE);
        }
        inbox.push(Message::Reading(source, lister.cache));
        if lister.cache.iter().all(|it| matches!(it.presence, Presence::Unlisted | Presence::OffBus)) {
            self.sees[source as usize] = Some(false);
        } else {
            self.gain_sight(source, inbox);
        }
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
                age: Duration::from_millis(cx.now - line.at),
                cursor: Cursor(self.lines_read as u64),
            };
            inbox.push(Message::Input(Source::Log, Box::new(Input::Occurred(occurrence))));
        }
        self.gain_sight(Source::Log, inbox);
    }

    /// Only the driver's own probe can tell that it is the driver that hangs.
    fn hang(&mut self, cx: &Context, source: Source, since: Time, inbox: &mut Vec<Message>) {
        self.sees[source as usize] = Some(false);
        let lasted = Duration::from_millis(cx.now - since);
        let cause = BlindCause::Hung { operation: "a call".to_owned(), after: lasted };
        inbox.push(Message::Input(source, Box::new(Input::Blind(cause))));
        if source == Source::Driver {
            let vendor = chips::info(0).vendor.clone();
            inbox.push(Message::Input(source, Box::new(Input::DriverHangs { vendor, lasted })));
        }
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

/// After the log's lines, as they came.
pub fn report_resets(cx: &Context, hardware: &mut Hardware, inbox: &mut Vec<Message>) {
    if cx.now < hardware.log_blind_until {
        return;
    }
    for (chip, at) in hardware.untold_resets.drain(..) {
        let (of, age) = (ResetOf::Device(chips::info(chip).clone()), Duration::from_millis(cx.now - at));
        inbox.push(Message::Input(
            Source::Log,
            Box::new(Input::WasReset(SeenReset { of, age, cursor: None })),
        ));
    }
}

pub fn reading(driver_view: &DriverView) -> Input {
    let mut reading = Reading::default();
    for (chip, it) in driver_view.iter().enumerate() {
        let visibility = match it.presence {
            Presence::Listed => Visibility::Readable(Verdict {
                checks: [CHECK.clone()].into(),
                clean: !it.kinds.has(Kind::Reset),
                ..Verdict::default()
            }),
            Presence::Unreadable if it.is_hung => Visibility::Hung,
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
