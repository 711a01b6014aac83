//! The one SQLite file: named JSON documents, a bounded history, and its incidents. It uses `files`.
//!
//! The store knows no document's type but the core's. Each owner declares a [`Document`].

mod aside;
mod copy;
mod database;
mod document;
mod error;
mod incidents;
mod layout;
mod reading;
#[cfg(test)]
mod tests;
mod writing;

pub use self::{
    aside::{DAMAGED, kept_aside},
    database::Store,
    document::{AfterDamage, Document, DocumentKind, DocumentKinds, JOURNAL, JournalPosition, NODE},
    error::StoreError,
    incidents::{IncidentQuery, IncidentWrites},
    layout::{FILES, path_in},
};
