//! Starts this program again, for vendor code to run in.

use std::{
    io,
    os::{fd::OwnedFd, unix::net},
    process::Stdio,
};

use serde::Serialize;
use tokio::{
    io::AsyncWriteExt,
    net::UnixStream,
    process::{Child, Command},
};

use super::serve::Envelope;
use crate::Host;

/// Runs the hidden `command`, and sends it the request for the named handler. It answers on the stream.
pub async fn spawn(
    command: &str,
    handler: &str,
    body: &impl Serialize,
    host: &Host,
    kill_on_drop: bool,
) -> io::Result<(Child, UnixStream)> {
    let sim = host.sim.as_ref().map(|sim| sim.dir.clone());
    let envelope = Envelope { handler: handler.to_owned(), sim, body: serde_json::to_value(body)? };
    let (ours, theirs) = net::UnixStream::pair()?;
    // `/proc/self/exe` is this same program, even after an upgrade has replaced its file.
    let child = Command::new("/proc/self/exe")
        .arg0("chipmedic")
        .arg(command)
        // glibc would keep a heap for each of the threads that ask the GPUs, and let each grow.
        .env("MALLOC_ARENA_MAX", "1")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        // A child stuck in a driver would keep stderr open, and the caller of `check` would wait for it.
        .stderr(if tracing::enabled!(tracing::Level::ERROR) { Stdio::inherit() } else { Stdio::null() })
        // Ctrl-C is for the agent, which would otherwise report a crash as it stops.
        .process_group(0)
        .kill_on_drop(kill_on_drop)
        .spawn()?;
    ours.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(ours)?;
    stream.write_all(format!("{}\n", serde_json::to_string(&envelope)?).as_bytes()).await?;
    Ok((child, stream))
}
