//! Processes that have chips open without running work on them.

use chipmedic_core::Client;

use super::{
    chips::{Chip, Chips},
    context::{Context, Time},
    sources::Source,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Temper {
    Pausable,
    /// As `Pausable`, and the second source goes with it.
    Monitor,
    /// As `Monitor`, but it cannot start again on a node that has a fence up.
    ShyMonitor,
    /// It looks pausable, and stays.
    IgnoresPause,
    Foreign,
    /// Of a pausable kind, but the node has no label that stops it.
    Unlabelled,
    /// The second source, as a service of the host. Only an operator stops it.
    Service,
}

/// The one name that the node's labels can stop.
pub const LABELLED: &str = "labelled";

#[derive(Debug)]
struct Process {
    temper: Temper,
    chips: Chips,
    /// None while it is paused. It comes back with another.
    pid: Option<i32>,
    ends_at: Time,
    obeys_at: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Clients {
    /// The cluster's mark, which outlives the agent.
    pub are_paused: bool,
    processes: Vec<Process>,
    last_pid: i32,
}

impl Temper {
    fn is_monitor(self) -> bool {
        matches!(self, Temper::Monitor | Temper::ShyMonitor | Temper::Service)
    }

    fn obeys(self) -> bool {
        matches!(self, Temper::Pausable | Temper::Monitor | Temper::ShyMonitor)
    }
}

impl Clients {
    pub fn start(&mut self, cx: &Context, temper: Temper, chips: Chips, ends_at: Time) {
        cx.say(format_args!("a {temper:?} client opens {chips:?} until {ends_at}"));
        self.last_pid += 1;
        self.processes.push(Process { temper, chips, pid: Some(self.last_pid), ends_at, obeys_at: None });
    }

    pub fn of(&self, chip: Chip) -> Vec<Client> {
        let client = |it: &Process| {
            Some(Client {
                pid: it.pid?,
                name: if it.temper == Temper::Unlabelled { "other" } else { LABELLED }.to_owned(),
                is_pausable: !matches!(it.temper, Temper::Foreign | Temper::Service),
                serves: it.temper.is_monitor().then(|| Source::Monitor.name().clone()),
            })
        };
        self.processes.iter().filter(|it| it.chips.has(chip)).filter_map(client).collect()
    }

    /// Those that a client has open which no pause is meant for.
    pub fn opened_for_good(&self) -> Chips {
        let stays =
            |it: &&Process| it.pid.is_some() && !it.temper.obeys() && it.temper != Temper::IgnoresPause;
        self.processes.iter().filter(stays).fold(Chips::NONE, |all, it| all | it.chips)
    }

    pub fn stop_service(&mut self, cx: &mut Context, until: Time) {
        for it in self.processes.iter_mut().filter(|it| it.temper == Temper::Service && it.pid.is_some()) {
            cx.say(format_args!("an operator stops the service until {until}"));
            cx.reach("service stopped");
            (it.pid, it.obeys_at) = (None, Some(until));
        }
    }

    pub fn opened(&self) -> Chips {
        self.processes.iter().filter(|it| it.pid.is_some()).fold(Chips::NONE, |all, it| all | it.chips)
    }

    pub fn is_monitor_away(&self) -> bool {
        self.processes.iter().any(|it| it.temper.is_monitor() && it.pid.is_none())
    }

    pub fn are_in_motion(&self) -> bool {
        self.processes.iter().any(|it| it.obeys_at.is_some())
    }

    pub fn advance(&mut self, cx: &mut Context, has_fence: bool) {
        self.processes.retain(|it| cx.now < it.ends_at);
        for it in self.processes.iter_mut().filter(|it| it.temper == Temper::Service) {
            if it.obeys_at.take_if(|at| cx.now >= *at).is_some() {
                self.last_pid += 1;
                it.pid = Some(self.last_pid);
            }
        }
        for it in self.processes.iter_mut().filter(|it| it.temper.obeys()) {
            let is_kept_away = it.pid.is_none() && it.temper == Temper::ShyMonitor && has_fence;
            if it.pid.is_none() == (self.are_paused || is_kept_away) {
                it.obeys_at = None;
            } else if cx.now >= *it.obeys_at.get_or_insert_with(|| cx.after(0..2500)) {
                self.last_pid += 1;
                (it.pid, it.obeys_at) = (it.pid.is_none().then_some(self.last_pid), None);
                cx.say(format_args!("a {:?} client is now {:?}", it.temper, it.pid));
                if it.temper.is_monitor() && it.pid.is_none() {
                    cx.reach("second source paused");
                }
            }
        }
    }

    pub fn end_the_unruly(&mut self) {
        self.processes.retain(|it| it.temper.obeys());
    }
}
