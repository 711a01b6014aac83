//! How a backend declares a probe, and the loop that runs it in a child.

use std::{
    any::type_name,
    io::{self, BufWriter, Write},
    os::unix::net::UnixStream,
    sync::mpsc,
    thread,
    time::Duration,
};

use chipmedic_core::{Handover, Input, Probe, ProbeMessage, SourceName, Vendor};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::repeats::Repeats;
use crate::{
    Host,
    child::{Handler, write_line},
};

pub const PROBE_DEADLINE: Duration = Duration::from_secs(45);

/// The settings of one source's probe. Its backend lists the type in `Backend::handlers`.
pub trait ProbeSettings: Serialize + DeserializeOwned {
    /// Runs in the child.
    fn start(self, start: ProbeStart, host: &Host) -> anyhow::Result<Box<dyn Probe>>;
}

/// One source that the agent keeps a probe running for.
#[derive(Clone)]
pub struct ProbeSpec {
    pub source: SourceName,
    /// A call that takes longer is a hang. None waits for ever.
    pub deadline: Option<Duration>,
    /// How long the probe may be blind before a new process loads the library afresh.
    pub reload_after: Option<Duration>,
    /// The operations for which a working driver may take many seconds.
    pub slow_operations: &'static [&'static str],
    /// The vendor whose driver the library calls directly. Only then is a hang the driver's fault.
    pub driver: Option<Vendor>,
    pub(super) handler: &'static str,
    pub(super) settings: Value,
}

impl ProbeSpec {
    pub fn new<P: ProbeSettings>(source: SourceName, settings: &P) -> anyhow::Result<Self> {
        Ok(Self {
            source,
            deadline: Some(PROBE_DEADLINE),
            reload_after: None,
            slow_operations: &[],
            driver: None,
            handler: type_name::<P>(),
            settings: serde_json::to_value(settings)?,
        })
    }
}

/// What a new probe is told besides its settings.
#[derive(Serialize, Deserialize)]
pub struct ProbeStart {
    pub handover: Handover,
    pub(super) description: Option<String>,
    pub(super) memo: Option<String>,
    pub(super) demand: Demand,
}

impl ProbeStart {
    /// The last probe's description of the hardware, so that a device that no longer answers keeps its identity.
    pub fn known<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.description.as_deref()?).ok()
    }

    /// The last probe's memo, so that what happened between the two is not missed.
    pub fn memo<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.memo.as_deref()?).ok()
    }

    /// The present demand, and then each that follows on the socket.
    pub fn demands(&self) -> anyhow::Result<mpsc::Receiver<Demand>> {
        let (sender, demands) = mpsc::channel();
        sender.send(self.demand)?;
        thread::Builder::new().spawn(move || {
            let lines = io::stdin().lines().map_while(Result::ok);
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|demand| sender.send(demand))
        })?;
        Ok(demands)
    }
}

/// How much the agent needs the readings of a probe that can rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub pace: Pace,
    /// Each increase asks the probe to read the devices at once.
    pub alarms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pace {
    Calm,
    /// Something is wrong or in doubt, or a job runs.
    Watchful,
    /// The library stays open, even if that blocks an administrator.
    #[default]
    Steady,
}

impl Handler {
    pub fn probe<P: ProbeSettings>() -> Self {
        let run = |body, host: &Host, agent| {
            let (settings, start): (P, ProbeStart) = serde_json::from_value(body)?;
            poll(settings.start(start, host)?, host, agent)
        };
        Self { name: type_name::<P>(), run }
    }
}

/// Sends one message a line, until the agent kills this process or dies.
fn poll(mut probe: Box<dyn Probe>, host: &Host, agent: UnixStream) -> anyhow::Result<()> {
    let (mut agent, clock) = (BufWriter::new(agent), host.clock);
    let mut repeats = Repeats::default();
    loop {
        let (mut outcome, now) = (Ok(()), clock.uptime());
        let pause = probe.poll(now, &mut |message| {
            let message = match message {
                ProbeMessage::Input(Input::Occurred(occurrence)) => {
                    let at = now.saturating_sub(occurrence.age);
                    repeats.admit(occurrence, at).map(ProbeMessage::Input)
                }
                other => Some(other),
            };
            if let Some(message) = message.filter(|_| outcome.is_ok()) {
                outcome = send(&mut agent, &message);
            }
        });
        outcome?;
        for message in repeats.flush().map(ProbeMessage::Input).into_iter().chain([ProbeMessage::Resting]) {
            send(&mut agent, &message)?;
        }
        probe.rest(clock.real(pause));
    }
}

fn send(agent: &mut impl Write, message: &ProbeMessage) -> io::Result<()> {
    write_line(agent, message)?;
    // The next call may never return, so only statistics can wait.
    if matches!(message, ProbeMessage::Statistic(_)) { Ok(()) } else { agent.flush() }
}
