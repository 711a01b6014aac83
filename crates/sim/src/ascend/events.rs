//! The driver's fault events: a file that commands add to and every subscriber follows.
//!
//! The state says where the file ends, so no subscriber gets an event before queries show its fault.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use serde::{Deserialize, Serialize};

use crate::{
    error::{AtPath, Error},
    node::Node,
    state::{Micros, ascend::Assertion},
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Event {
    pub logic: u8,
    pub code: u32,
    pub severity: u8,
    pub assertion: Assertion,
    pub time: Micros,
}

/// Writes at `end`, over whatever a failed command left there, and returns the new end.
pub fn append(node: &Node, end: u64, events: &[Event]) -> Result<u64, Error> {
    let path = node.fault_events_path();
    let write = || -> io::Result<u64> {
        let mut bytes = Vec::new();
        for event in events {
            serde_json::to_writer(&mut bytes, event)?;
            bytes.push(b'\n');
        }
        File::options().create(true).write(true).truncate(false).open(&path)?.write_all_at(&bytes, end)?;
        Ok(end + bytes.len() as u64)
    };
    write().at(&path)
}

pub fn read(node: &Node, span: Range<u64>) -> Result<Vec<Event>, Error> {
    let path = node.fault_events_path();
    let read = || -> io::Result<Vec<Event>> {
        let length = usize::try_from(span.end.saturating_sub(span.start)).map_err(io::Error::other)?;
        let mut bytes = vec![0; length];
        File::open(&path)?.read_exact_at(&mut bytes, span.start)?;
        Ok(serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>()?)
    };
    read().at(&path)
}
