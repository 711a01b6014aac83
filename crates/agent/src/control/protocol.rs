//! How commands talk to the agent: one request, then replies, as JSON lines on a Unix socket.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use chipmedic_core::{Code, TestOrder, printable};
use serde::{Deserialize, Serialize};

use crate::{
    engine::Verb,
    evidence::OUTPUT_BYTES_MAX,
    view::{BoardReport, CodeExplanation, DeviceExplanation, EventView, IncidentView, Status},
};

pub const REQUEST_BYTES_MAX: u64 = 64 << 10;
pub const REQUEST_TOO_LONG: &str = "the request is longer than 64 KiB";
const WRONG_REPLY: &str = "the agent answered another question";
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// Longer than a reset call may take.
pub const LET_GO_WITHIN: Duration = Duration::from_secs(360);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// The agent replies at each change of the status, and every few seconds without one.
    Watch,
    Events {
        last: usize,
        follow: bool,
    },
    Incidents {
        since: Option<jiff::Timestamp>,
        device: Option<String>,
    },
    Isolate {
        device: String,
        reason: String,
    },
    Release {
        device: String,
        reason: String,
    },
    Reset {
        device: String,
        reason: String,
    },
    /// The agent replies once it has let go of the driver.
    Pause {
        length: Duration,
        reason: String,
    },
    Resume,
    /// The agent replies when every device has a result. A client that leaves calls the test off.
    Test {
        devices: Vec<String>,
        order: TestOrder,
    },
    Explain {
        device: String,
    },
    Grade {
        code: Code,
    },
    /// With files, the report is followed by those that the command of `[evidence]` wrote.
    Report {
        device: String,
        with_files: bool,
    },
}

impl Request {
    pub fn order(verb: Verb, device: String, reason: String) -> Self {
        match verb {
            Verb::Isolate => Request::Isolate { device, reason },
            Verb::Release => Request::Release { device, reason },
            Verb::Reset => Request::Reset { device, reason },
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Box<Status>),
    Events(Vec<EventView>),
    Incidents(Vec<IncidentView>),
    Device(Box<DeviceExplanation>),
    Code(Box<CodeExplanation>),
    Report(Box<BoardReport>),
    /// None after the last file.
    FilePart(Option<FilePart>),
    /// The request was wrong.
    Refused(String),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilePart {
    pub name: String,
    pub base64: String,
    pub is_last: bool,
}

impl Reply {
    pub async fn send(&self, stream: &mut tokio::net::UnixStream) -> io::Result<()> {
        let line = format!("{}\n", serde_json::to_string(self)?);
        tokio::io::AsyncWriteExt::write_all(stream, line.as_bytes()).await
    }
}

/// Runs `act` on the socket's path, made short enough for a socket address however deep the folder is.
pub fn with_socket_path<T>(state_dir: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(state_dir)?;
    act(format!("/proc/self/fd/{}/agent.sock", dir.as_raw_fd()).into())
}

/// The agent is not running or does not answer. Waiting may cure that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Away(pub String);

/// Sends the request to the agent on this machine. Its replies are to be read from the stream.
pub(super) fn send(state_dir: &Path, request: &Request) -> anyhow::Result<UnixStream> {
    let line = serde_json::to_string(request)? + "\n";
    if line.len() as u64 > REQUEST_BYTES_MAX {
        return Err(crate::usage::usage(REQUEST_TOO_LONG));
    }
    let dir = state_dir.display();
    let mut stream = with_socket_path(state_dir, UnixStream::connect).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("only the agent's user may ask the agent in {dir}; try sudo"),
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            Away(format!("no agent is running in {dir}; start one with `chipmedic run`, or name its folder with --state-dir")).into()
        }
        _ => anyhow!("cannot reach the agent in {dir}: {error}"),
    })?;
    stream.set_read_timeout(match request {
        Request::Events { follow: true, .. } | Request::Test { .. } => None,
        Request::Pause { .. } => Some(LET_GO_WITHIN + ANSWER_WITHIN),
        _ => Some(ANSWER_WITHIN),
    })?;
    // The error is wrapped, because `main` takes a plain broken pipe for a closed stdout, and exits with 0.
    stream.write_all(line.as_bytes()).map_err(|error| Away(format!("the agent has stopped: {error}")))?;
    Ok(stream)
}

/// Reads an agent's replies, wherever that agent is.
pub struct Client(Box<dyn FnMut() -> anyhow::Result<Vec<u8>>>);

impl Client {
    pub fn ask(state_dir: &Path, request: &Request) -> anyhow::Result<Self> {
        let mut replies = BufReader::new(send(state_dir, request)?);
        Ok(Self::reading(move || {
            let mut line = Vec::new();
            let read = replies.read_until(b'\n', &mut line);
            read.map_err(|error| Away(format!("the agent does not answer: {error}")))?;
            Ok(line)
        }))
    }

    /// `next_line` gives each reply with its newline.
    pub fn reading(next_line: impl FnMut() -> anyhow::Result<Vec<u8>> + 'static) -> Self {
        Self(Box::new(next_line))
    }

    fn reply(&mut self) -> anyhow::Result<Reply> {
        let line = (self.0)()?;
        if !line.ends_with(b"\n") {
            return Err(Away("the agent has stopped".to_owned()).into());
        }
        let reply = serde_json::from_slice(&line).map_err(|cause| anyhow!(printable(&cause.to_string())));
        match reply.context("cannot understand the agent; is it of another release?")? {
            Reply::Refused(cause) => Err(crate::usage::usage(printable(&cause))),
            Reply::Failed(cause) => Err(anyhow!(printable(&cause))),
            reply => Ok(reply),
        }
    }

    pub fn status(&mut self) -> anyhow::Result<Status> {
        if let Reply::Status(status) = self.reply()? { Ok(*status) } else { bail!(WRONG_REPLY) }
    }

    pub fn device(mut self) -> anyhow::Result<DeviceExplanation> {
        if let Reply::Device(device) = self.reply()? { Ok(*device) } else { bail!(WRONG_REPLY) }
    }

    pub fn report(&mut self) -> anyhow::Result<BoardReport> {
        if let Reply::Report(report) = self.reply()? { Ok(*report) } else { bail!(WRONG_REPLY) }
    }

    /// The name and the content of the next file that follows a report.
    pub fn file(&mut self) -> anyhow::Result<Option<(String, Vec<u8>)>> {
        let mut bytes = Vec::new();
        while bytes.len() as u64 <= OUTPUT_BYTES_MAX {
            let Reply::FilePart(part) = self.reply()? else { bail!(WRONG_REPLY) };
            let Some(part) = part else { return Ok(None) };
            BASE64_STANDARD.decode_vec(part.base64, &mut bytes).map_err(|cause| anyhow!("{cause}"))?;
            if part.is_last {
                return Ok(Some((part.name, bytes)));
            }
        }
        bail!("the agent sent a file of more than {} MiB", OUTPUT_BYTES_MAX >> 20)
    }

    pub fn code(mut self) -> anyhow::Result<CodeExplanation> {
        if let Reply::Code(code) = self.reply()? { Ok(*code) } else { bail!(WRONG_REPLY) }
    }

    pub fn incidents(&mut self) -> anyhow::Result<Vec<IncidentView>> {
        if let Reply::Incidents(incidents) = self.reply()? { Ok(incidents) } else { bail!(WRONG_REPLY) }
    }

    pub fn events(&mut self) -> anyhow::Result<Vec<EventView>> {
        if let Reply::Events(events) = self.reply()? { Ok(events) } else { bail!(WRONG_REPLY) }
    }
}
