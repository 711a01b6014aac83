//! The child's side: takes its one request, and finds the code for it.

use std::{
    any::type_name,
    io::{self, BufRead, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::Context;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::Host;

/// One question to a vendor's library. Its backend lists it in `Backend::handlers`.
pub trait Request: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    /// Runs in the child, so it may block or crash.
    fn serve(self, host: &Host) -> Self::Reply;

    /// True if the child decides for itself whether it dies with the agent.
    fn may_outlive_agent(&self) -> bool {
        false
    }
}

/// The code that a child runs for one type of request. Both sides are one program, so the type's name will do.
pub struct Handler {
    pub(crate) name: &'static str,
    pub(crate) run: fn(Value, &Host, UnixStream) -> anyhow::Result<()>,
}

impl Handler {
    pub fn request<R: Request>() -> Self {
        Self {
            name: type_name::<R>(),
            run: |body, host, mut agent| {
                Ok(write_line(&mut agent, &serde_json::from_value::<R>(body)?.serve(host))?)
            },
        }
    }
}

/// The first line that a child reads.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub handler: String,
    pub sim: Option<PathBuf>,
    pub body: Value,
}

/// The main function of a child. The child is killed when the agent dies.
pub fn serve(handlers: &[Handler], host: fn(Option<&Path>) -> anyhow::Result<Host>) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let Envelope { handler, sim, body } =
        serde_json::from_str(&line).context("only the agent can start this command")?;
    drop(line);
    let mut agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // An agent that died before the death signal was set sends none, and its request must not run.
    agent.set_nonblocking(true)?;
    let has_left = agent.read(&mut [0]).is_ok();
    agent.set_nonblocking(false)?;
    anyhow::ensure!(!has_left, "the agent has gone");
    let found = handlers.iter().find(|it| it.name == handler);
    (found.with_context(|| format!("no backend lists {handler} among its handlers"))?.run)(
        body,
        &host(sim.as_deref())?,
        agent,
    )
}

pub fn write_line(agent: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *agent, message)?;
    agent.write_all(b"\n")
}
