//! The one owner of state: routes each input to the inventory and the ledger, and then to recovery.

mod commands;
mod explanations;
mod hangs;
mod recovering;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use self::commands::Refusal;
use self::{explanations::Explanations, hangs::Hangs};
use crate::{
    BlindCause, BootId, Catalog, Check, Claim, Cursor, DeviceId, EndReason, Event, EventDetail, Fault,
    Finding, Input, Now, Occurrence, Persistence, Reading, RecoveryPolicy, ResetOf, SeenReset, Sight,
    SourceName, Subject, Tick, Vendor, Visibility,
    fault::Entry,
    inventory::{Device, Inventory, Listing, Shift},
    ledger::{Change, Context, Key, Ledger, Silence},
    presence::{self, Comparison},
    recovery::Recovery,
    removed::Removed,
    source::STATE_SOURCE,
    time::Moment,
};

#[derive(Clone, Debug)]
pub struct Policy {
    /// For this long after a boot or a load of the driver, links may be down and devices absent.
    pub boot_grace: Duration,
    /// Whoever resets devices here restarts this source for it, so a latched fault that the source has
    /// forgotten, on a device that reads clean, was cured.
    pub restarted_for_resets: Option<SourceName>,
    /// A withdrawing fault of a switch or of the node blocks the accelerators of the vendors that declare
    /// it here, and every accelerator if no vendor does.
    pub dependencies: BTreeMap<Vendor, BTreeSet<Dependency>>,
    pub recovery: RecoveryPolicy,
}

/// Something that a vendor's accelerators cannot work without.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// The same vendor's switches.
    Switches,
    /// Whatever this source reports node faults about.
    Source(SourceName),
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            boot_grace: Duration::from_secs(180),
            restarted_for_resets: None,
            dependencies: BTreeMap::new(),
            recovery: RecoveryPolicy::default(),
        }
    }
}

impl Policy {
    /// Whether this fault of a switch or of the node keeps the vendor's accelerators out of service.
    fn blocks(&self, fault: &Fault, vendor: &Vendor) -> bool {
        fault.reports.iter().filter(|report| report.withdraws()).any(|report| {
            let declares = |vendor: &Vendor| {
                let has = |it: Dependency| self.dependencies.get(vendor).is_some_and(|all| all.contains(&it));
                match &fault.device {
                    Some(switch) => switch.info.vendor == *vendor && has(Dependency::Switches),
                    None => has(Dependency::Source(report.source.clone())),
                }
            };
            declares(vendor) || !self.dependencies.keys().any(declares)
        })
    }

    pub(crate) fn restart_is_reset(&self, source: &SourceName) -> bool {
        self.restarted_for_resets.as_ref() == Some(source)
    }
}

/// Everything that must outlive the agent. Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    boot: Option<BootId>,
    booted_at: Tick,
    tick: Tick,
    inventory: Inventory,
    ledger: Ledger,
    cursors: BTreeMap<SourceName, Cursor>,
    #[serde(default)]
    recovery: Recovery,
    #[serde(default)]
    removed: Removed,
    #[serde(default)]
    explanations: Explanations,
    #[serde(default)]
    driver_loaded_at: Option<Tick>,
}

impl State {
    pub fn vendors(&self) -> impl Iterator<Item = &Vendor> {
        self.inventory.devices().iter().map(|device| &device.info.vendor)
    }
}

#[derive(Debug)]
pub struct Node {
    state: State,
    catalog: Catalog,
    policy: Policy,
    sources: BTreeMap<SourceName, Sight>,
    /// When each source last became unreachable after it had worked, as it does when it restarts.
    went_away: BTreeMap<SourceName, Tick>,
    hangs: Hangs,
    unsaved: bool,
}

impl Node {
    /// Takes up the stored state. The events are those of a reboot or of changed grades.
    pub fn start(
        mut state: State,
        catalog: Catalog,
        policy: Policy,
        sources: impl IntoIterator<Item = SourceName>,
        boot: BootId,
        now: Now,
    ) -> (Self, Vec<Event>) {
        let rebooted = state.boot.replace(boot.clone()).is_some_and(|earlier| earlier != boot);
        if rebooted {
            state.booted_at = state.tick;
            state.cursors.clear();
            state.explanations = Explanations::default();
            state.driver_loaded_at = None;
            state.inventory.reboot();
        }
        let sources = sources.into_iter().map(|name| (name, Sight::Starting)).collect();
        let mut node = Self {
            state,
            catalog,
            policy,
            sources,
            went_away: BTreeMap::new(),
            hangs: Hangs::default(),
            unsaved: true,
        };
        let tick = node.advance(now).tick;
        node.state.recovery.resume(tick, rebooted);
        let mut happenings = Vec::new();
        if rebooted {
            happenings.push(EventDetail::Rebooted);
            happenings.extend(node.apply(now, |ledger, _| ledger.reboot()));
        }
        happenings.extend(node.apply(now, Ledger::regrade));
        let events = node.conclude(now, happenings);
        (node, events)
    }

    pub fn handle(&mut self, now: Now, source: &SourceName, input: Input) -> Vec<Event> {
        let inventory_before =
            matches!(input, Input::Reading(_) | Input::Bus(_)).then(|| self.state.inventory.lasting());
        let happenings = match input {
            Input::Seeing => self.regain_sight(now, source),
            Input::Blind(cause) => self.lose_sight(now, source, cause),
            Input::Reading(reading) => self.read(now, source, reading),
            Input::NodeReading(claims) => self.read_node(now, source, claims),
            Input::Occurred(occurrence) => self.occur(now, source, occurrence),
            Input::Retracted(occurrence) => {
                let Some(key) = self.locate(source, &occurrence) else { return Vec::new() };
                self.apply(now, |ledger, _| ledger.retract(&key))
            }
            Input::Adopted { device, code, kind, since } => {
                let claim =
                    Claim::new(code.clone(), "The cluster has it on record that the device is kept out");
                let key = Key { subject: Subject::Device(device), source: source.clone(), check: None, code };
                self.apply(now, |ledger, cx| ledger.raise(cx, &key, claim, kind, since))
            }
            Input::Reinstated(device) => {
                self.state.recovery.refill_budget(&device);
                self.unsaved = true;
                self.apply(now, |ledger, _| ledger.end_manual(&Subject::Device(device)))
            }
            Input::WasReset(seen) => self.take_reset(now, source, seen),
            Input::DriverHangs { vendor, lasted } => {
                self.note_driver_hang(now, source, &vendor, lasted);
                self.raise_hangs(now)
            }
            Input::Gap(lost) => vec![EventDetail::Gap { source: source.clone(), lost }],
            Input::Bus(entries) => {
                self.state.inventory.see_bus(&entries);
                self.state.removed.see_bus(&entries);
                self.compare(now, source, presence::against_bus(&self.state.inventory))
            }
        };
        self.unsaved |= inventory_before.is_some_and(|before| !self.state.inventory.still_is(&before));
        self.conclude(now, happenings)
    }

    /// Grades by this catalog from now on, the standing faults too.
    pub fn regrade(&mut self, now: Now, catalog: Catalog) -> Vec<Event> {
        self.catalog = catalog;
        self.unsaved = true;
        let happenings = self.apply(now, Ledger::regrade);
        self.conclude(now, happenings)
    }

    /// While the stored state may lack something, it counts as a blind source, and no device as healthy.
    pub fn doubt_state(&mut self, now: Now, cause: Option<String>) -> Vec<Event> {
        let source = SourceName::new(STATE_SOURCE);
        let happenings = match cause {
            Some(cause) => self.lose_sight(now, &source, BlindCause::Unreachable(cause)),
            None => {
                let happenings = self.regain_sight(now, &source);
                self.sources.remove(&source);
                happenings
            }
        };
        self.conclude(now, happenings)
    }

    /// Lets time pass. Call it about once a second.
    pub fn tick(&mut self, now: Now) -> Vec<Event> {
        let deaf = self.blind_sources();
        let mut happenings = self.settle_held(now);
        happenings.extend(
            self.apply(now, |ledger, cx| ledger.expire(cx.now.tick, |source| !deaf.contains(source))),
        );
        happenings.extend(self.raise_hangs(now));
        self.conclude(now, happenings)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn cursor(&self, source: &SourceName) -> Option<Cursor> {
        self.state.cursors.get(source).copied()
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether the state has changed since the last call. An idle node's does not.
    pub fn take_unsaved(&mut self) -> bool {
        std::mem::take(&mut self.unsaved)
    }

    fn sees(&self, source: &SourceName) -> bool {
        self.sources.get(source) == Some(&Sight::Seeing)
    }

    fn reads(&self, device: &Device) -> bool {
        device
            .listings
            .iter()
            .any(|(by, listing)| self.sees(by) && matches!(listing, Listing::Readable { .. }))
    }

    fn blind_sources(&self) -> Vec<SourceName> {
        self.sources.keys().filter(|name| !self.sees(name)).cloned().collect()
    }

    fn advance(&mut self, now: Now) -> Moment {
        self.state.tick = self.state.tick.max(self.state.booted_at.plus(now.uptime));
        Moment { tick: self.state.tick, wall: now.wall }
    }

    /// Runs one of the ledger's rules and puts its changes into words.
    fn apply<C>(&mut self, now: Now, rule: impl FnOnce(&mut Ledger, Context) -> C) -> Vec<EventDetail>
    where
        C: IntoIterator<Item = Change>,
    {
        let moment = self.advance(now);
        let since_load = self.state.driver_loaded_at.map_or(now.uptime, |at| moment.tick.since(at));
        let booting = since_load.min(now.uptime) < self.policy.boot_grace;
        let cx = Context {
            now: moment,
            booting,
            catalog: &self.catalog,
            policy: &self.policy,
            recovery: &self.state.recovery,
        };
        let changes: Vec<Change> = rule(&mut self.state.ledger, cx).into_iter().collect();
        self.unsaved |= self.state.ledger.take_touched() || !changes.is_empty();
        if changes.is_empty() {
            return Vec::new();
        }
        let refs = self.state.inventory.refs();
        let fault = |entry: &Entry| {
            self.fault(
                entry,
                refs.iter().find(|named| entry.subject == Subject::Device(named.info.id.clone())),
            )
        };
        let describe = |change: &Change| match change {
            Change::Raised(entry) => fault(entry).map(EventDetail::Raised),
            Change::Regraded(entry) => fault(entry).map(EventDetail::Regraded),
            Change::Ended(entry, reason) => {
                fault(entry).map(|fault| EventDetail::Ended { fault, reason: *reason })
            }
        };
        changes.iter().filter_map(describe).collect()
    }

    fn regain_sight(&mut self, now: Now, source: &SourceName) -> Vec<EventDetail> {
        let tick = self.advance(now).tick;
        match self.sources.insert(source.clone(), Sight::Seeing) {
            Some(Sight::Blind { cause, since_tick, .. }) => {
                vec![EventDetail::SeeingAgain {
                    source: source.clone(),
                    cause,
                    blind_for: tick.since(since_tick),
                }]
            }
            _ => Vec::new(),
        }
    }

    fn lose_sight(&mut self, now: Now, source: &SourceName, cause: BlindCause) -> Vec<EventDetail> {
        let moment = self.advance(now);
        // A source that is merely slow must still get a condition past its debouncing.
        if !matches!(cause, BlindCause::Stalled { .. }) {
            self.state.ledger.interrupt(source);
            self.state.inventory.mark(source, &[], &Listing::Unknown);
        }
        if self.sees(source) && matches!(cause, BlindCause::Unreachable(_)) {
            self.went_away.insert(source.clone(), moment.tick);
        }
        if !matches!(cause, BlindCause::Stalled { .. } | BlindCause::Hung { .. }) {
            self.hangs.forget(source, &[]);
        }
        let sight = self.sources.entry(source.clone()).or_insert(Sight::Starting);
        let is_hang = |cause: &BlindCause| matches!(cause, BlindCause::Hung { .. });
        let is_news = match sight {
            // Each new probe of a hung driver stalls before it, too, is called hung.
            Sight::Blind { cause: earlier, .. }
                if is_hang(earlier) && matches!(cause, BlindCause::Stalled { .. }) =>
            {
                false
            }
            Sight::Blind { cause: earlier, .. } => {
                let earlier = std::mem::replace(earlier, cause.clone());
                is_hang(&cause) && !is_hang(&earlier)
            }
            _ => {
                *sight = Sight::Blind { cause: cause.clone(), since: moment.wall, since_tick: moment.tick };
                true
            }
        };
        if is_news { vec![EventDetail::Blind { source: source.clone(), cause }] } else { Vec::new() }
    }

    fn locate(&mut self, source: &SourceName, occurrence: &Occurrence) -> Option<Key> {
        self.state.cursors.insert(source.clone(), occurrence.cursor);
        self.unsaved = true;
        let subject = Subject::Device(self.state.inventory.resolve(&occurrence.device)?);
        Some(Key { subject, source: source.clone(), check: None, code: occurrence.claim.code.clone() })
    }

    fn take_reset(&mut self, now: Now, source: &SourceName, seen: SeenReset) -> Vec<EventDetail> {
        let at = self.advance(now).earlier_by(seen.age).tick;
        self.state.cursors.extend(seen.cursor.map(|cursor| (source.clone(), cursor)));
        // An idle GPU may be started anew for every look, and an idle node writes nothing.
        self.unsaved |= seen.cursor.is_some() || matches!(seen.of, ResetOf::Driver(_));
        let devices: Vec<DeviceId> = match &seen.of {
            ResetOf::Device(info) => self.state.inventory.resolve(info).into_iter().collect(),
            ResetOf::Driver(vendor) => {
                self.state.driver_loaded_at = self.state.driver_loaded_at.max(Some(at));
                let infos = self.state.inventory.devices().iter().map(|device| &device.info);
                infos.filter(|info| info.vendor == *vendor).map(|info| info.id.clone()).collect()
            }
        };
        self.apply(now, |ledger, _| ledger.end_by_reset(&devices, at))
    }

    fn read(&mut self, now: Now, source: &SourceName, reading: Reading) -> Vec<EventDetail> {
        let tick = self.advance(now).tick;
        if !self.sees(source) {
            self.state.ledger.resume(tick, source);
        }
        let Reading { devices, mut findings, node_checks } = reading;
        if devices.is_empty() {
            return self.lose_sight(now, source, BlindCause::NoDevices);
        }
        self.state.recovery.count_reading(source);
        let mut happenings = Vec::new();
        for shift in self
            .state
            .inventory
            .shifts(source, &devices.iter().map(|sighting| &sighting.info).collect::<Vec<_>>())
        {
            happenings.extend(self.follow(now, shift));
        }

        // A source may know a device by its address where we know better.
        let mut ours = BTreeMap::from([(Subject::Node, Subject::Node)]);
        let mut verdicts = BTreeMap::new();
        let mut listed = Vec::new();
        for sighting in &devices {
            let Some(id) = self.state.inventory.sight(source, &sighting.info, &sighting.visibility) else {
                continue;
            };
            ours.insert(Subject::Device(sighting.info.id.clone()), Subject::Device(id.clone()));
            if let Visibility::Readable(verdict) = &sighting.visibility {
                verdicts.insert(Subject::Device(id.clone()), verdict);
            }
            self.hangs.see(source, &id, &sighting.visibility, tick);
            listed.push(id);
        }
        self.hangs.forget(source, &listed);
        self.state.inventory.mark(source, &listed, &Listing::Absent);
        self.state.inventory.overrule(source, |other| self.sources.get(other) != Some(&Sight::Seeing));
        findings.retain_mut(|finding| {
            ours.get(&finding.subject).map(|subject| finding.subject = subject.clone()).is_some()
        });

        self.hold_latched(source, &findings);
        let silence = |key: &Key| match (verdicts.get(&key.subject), &key.check) {
            (Some(verdict), Some(check))
                if verdict.checks.contains(check) && !verdict.unjudged.contains(&key.code) =>
            {
                if verdict.clean { Silence::AbsentAndClean } else { Silence::Absent }
            }
            (Some(_), Some(check)) if *check == hangs::check() => Silence::Absent,
            (None, Some(check)) if key.subject == Subject::Node && node_checks.contains(check) => {
                Silence::AbsentAndClean
            }
            _ => Silence::Unknown,
        };
        happenings.extend(self.apply(now, |ledger, cx| ledger.observe(cx, source, findings, silence)));
        let reset_after =
            self.went_away.get(source).copied().filter(|_| self.policy.restart_is_reset(source));
        for (subject, verdict) in
            verdicts.iter().filter(|(_, verdict)| verdict.clean && !verdict.checks.is_empty())
        {
            happenings
                .extend(self.apply(now, |ledger, cx| ledger.reads_clean(cx, subject, verdict, reset_after)));
        }
        happenings.extend(self.compare(now, source, presence::against_list(&self.state.inventory, source)));
        happenings
    }

    fn read_node(&mut self, now: Now, source: &SourceName, claims: Vec<Claim>) -> Vec<EventDetail> {
        if !self.sees(source) {
            let tick = self.advance(now).tick;
            self.state.ledger.resume(tick, source);
        }
        let (check, persistence) = (Check::new("node"), Persistence::Condition);
        let finding = |claim| Finding { subject: Subject::Node, check: check.clone(), claim, persistence };
        let findings = claims.into_iter().map(finding).collect();
        let silence =
            |key: &Key| if key.check.as_ref() == Some(&check) { Silence::Absent } else { Silence::Unknown };
        self.apply(now, |ledger, cx| ledger.observe(cx, source, findings, silence))
    }

    fn follow(&mut self, now: Now, shift: Shift) -> Vec<EventDetail> {
        match shift {
            Shift::Identified { from, to } => {
                self.state.inventory.identify(&from, &to);
                self.state.ledger.rename(&Subject::Device(from), &Subject::Device(to));
                Vec::new()
            }
            Shift::Replaced(id) => {
                let subject = Subject::Device(id.clone());
                let ended = self.apply(now, |ledger, _| ledger.end_all_of(&subject, EndReason::Replaced));
                self.state.inventory.forget(&id);
                self.state.recovery.refill_budget(&id);
                ended
            }
        }
    }

    fn compare(&mut self, now: Now, source: &SourceName, comparison: Comparison) -> Vec<EventDetail> {
        let Comparison { judged, findings } = comparison;
        let silence = |key: &Key| {
            let is_ours = key.check == Some(presence::presence_check()) && judged.contains(&key.subject);
            if is_ours { Silence::Absent } else { Silence::Unknown }
        };
        self.apply(now, |ledger, cx| ledger.observe(cx, source, findings, silence))
    }
}

fn stamp(now: Now, happenings: Vec<EventDetail>) -> Vec<Event> {
    happenings.into_iter().map(|what| Event { time: now.wall, what }).collect()
}
