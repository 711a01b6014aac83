//! Saves what an RMA ticket needs before a reset or a reboot erases it, and makes the report of it. It uses
//! `sources`, `child`, `engine` and `view`.
//!
//! Nothing here changes a verdict. The files are in a folder of their own, and any of them may be lost.

mod archive;
mod boards;
mod command;
mod kernel_lines;
mod reader;
mod recorder;
mod report;
mod settings;

pub(crate) use self::{archive::OutputFile, report::ReportError};
pub use self::{
    archive::{FOLDER, OUTPUT_BYTES_MAX},
    reader::{BoardReader, BoardReading, BoardReadings, Criterion, DIE_ID, ReadBoards, SERIAL, Sheet},
    recorder::Recorder,
    settings::{EvidencePlan, EvidenceSection},
};
