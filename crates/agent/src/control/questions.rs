//! `chipmedic answer`, which a command with `--node` runs in the agent's pod. People who may only read can run it
//! there as root, so it passes on nothing but questions.
//!
//! Its input is one line with a list of requests. Its output is the agent's replies to each in turn.

use std::{
    io::{self, BufRead, Read, Write},
    net::Shutdown,
    path::Path,
    thread,
};

use anyhow::Context;
use chipmedic_core::printable;

use super::protocol::{REQUEST_BYTES_MAX, REQUEST_TOO_LONG, Request, send};
use crate::usage::usage;

/// The chart's admission policy allows exactly these words.
pub const COMMAND: [&str; 2] = ["chipmedic", "answer"];
const QUESTIONS_MAX: usize = 8;

/// Whether the request changes nothing. It has no catch-all, so that each new request is judged.
fn is_question(request: &Request) -> bool {
    match request {
        Request::Status
        | Request::Watch
        | Request::Events { .. }
        | Request::Incidents { .. }
        | Request::Explain { .. }
        | Request::Report { .. }
        | Request::Grade { .. } => true,
        Request::Isolate { .. }
        | Request::Release { .. }
        | Request::Reset { .. }
        | Request::Pause { .. }
        | Request::Resume
        | Request::Test { .. } => false,
    }
}

/// The input of [`answer`].
pub fn encode(questions: &[&Request]) -> anyhow::Result<String> {
    let line = serde_json::to_string(questions)? + "\n";
    if line.len() as u64 > REQUEST_BYTES_MAX { Err(usage(REQUEST_TOO_LONG)) } else { Ok(line) }
}

fn decode(input: impl BufRead) -> anyhow::Result<Vec<Request>> {
    let mut line = Vec::new();
    input.take(REQUEST_BYTES_MAX + 1).read_until(b'\n', &mut line)?;
    if line.len() as u64 > REQUEST_BYTES_MAX {
        return Err(usage(REQUEST_TOO_LONG));
    }
    let questions: Vec<Request> = serde_json::from_slice(&line).map_err(|cause| {
        usage(printable(&format!(
            "the agent cannot understand the request; is it of another release? {cause}"
        )))
    })?;
    if questions.len() > QUESTIONS_MAX {
        return Err(usage(format!("at most {QUESTIONS_MAX} questions may be asked at once")));
    }
    if !questions.iter().all(is_question) {
        return Err(usage("only questions are answered here, and that request would change something"));
    }
    Ok(questions)
}

pub fn answer(state_dir: &Path) -> anyhow::Result<()> {
    for question in decode(io::stdin().lock())? {
        // The agent gets what was judged, not the text that came in.
        let mut replies = send(state_dir, &question)?;
        let ours = replies.try_clone()?;
        // The input ends when the operator leaves. The agent then ends a watch, which would else go on for ever.
        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            ours.shutdown(Shutdown::Write)
        })?;
        // As a socket it would be spliced, which locks our pipe against its reader while the agent is quiet.
        io::copy(&mut replies as &mut dyn Read, &mut io::stdout()).context("the agent does not answer")?;
    }
    Ok(io::stdout().flush()?)
}
