//! What is stored under which name, and what survives damage to the file.

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData};

use chipmedic_core::{EventId, IncidentId, SourceName, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

const DESCRIPTION: &str = "description/";

pub const NODE: Document<State> = Document::new("node", AfterDamage::Keep);
/// Damage takes the history, so the incidents start afresh.
pub const JOURNAL: Document<JournalPosition> = Document::new("incidents", AfterDamage::Forget);

/// How much of the history has been made into incidents.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalPosition {
    pub last_event: EventId,
    pub last_incident: IncidentId,
    pub history_since: Option<Timestamp>,
}

/// Each document's JSON, by its name.
pub(super) type Documents = BTreeMap<String, String>;

/// The name under which a `T` is stored. A stored type may only gain fields that have a default.
pub struct Document<T> {
    pub name: Cow<'static, str>,
    after_damage: AfterDamage,
    value: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy)]
pub enum AfterDamage {
    Keep,
    /// The document is dropped, or its output would report the end of a fault that the node has forgotten.
    Forget,
    /// The function gives the part of the JSON to keep.
    KeepPart(fn(&str) -> Option<String>),
}

/// A [`Document`] without its type, so that all of them fit in one list.
#[derive(Clone)]
pub struct DocumentKind {
    pub name: Cow<'static, str>,
    after_damage: AfterDamage,
    /// Gives the document as its owner understands it.
    pub parse: fn(&str) -> serde_json::Result<Value>,
}

impl<T> Document<T> {
    pub const fn new(name: &'static str, after_damage: AfterDamage) -> Self {
        Self { name: Cow::Borrowed(name), after_damage, value: PhantomData }
    }
}

impl<T: DeserializeOwned + Serialize> Document<T> {
    pub fn kind(&self) -> DocumentKind {
        let parse = |json: &str| serde_json::to_value(serde_json::from_str::<T>(json)?);
        DocumentKind { name: self.name.clone(), after_damage: self.after_damage, parse }
    }
}

impl Document<Option<String>> {
    /// What a source's probe last said of the hardware.
    pub fn description(source: &SourceName) -> Self {
        Self { name: format!("{DESCRIPTION}{source}").into(), ..Self::new("", AfterDamage::Keep) }
    }
}

/// The documents of every backend and output, in use or not. The core's and the descriptions are implied.
#[derive(Clone, Default)]
pub struct DocumentKinds(pub Vec<DocumentKind>);

impl DocumentKinds {
    /// The kind with this name. None for a document that a later release has added.
    pub fn named(&self, name: &str) -> Option<DocumentKind> {
        let description =
            name.strip_prefix(DESCRIPTION).map(|it| Document::description(&SourceName::new(it)).kind());
        description.or_else(|| {
            self.0.iter().cloned().chain([NODE.kind(), JOURNAL.kind()]).find(|it| it.name == name)
        })
    }

    pub(super) fn outlives_damage(&self, name: &str) -> bool {
        self.named(name).is_some_and(|it| !matches!(it.after_damage, AfterDamage::Forget))
    }

    /// The part of the documents that is taken over after damage.
    pub(super) fn salvage(&self, documents: &Documents) -> Documents {
        let kept = |(name, json): (&String, &String)| match self.named(name)?.after_damage {
            AfterDamage::Keep => Some((name.clone(), json.clone())),
            AfterDamage::Forget => None,
            AfterDamage::KeepPart(part) => Some((name.clone(), part(json)?)),
        };
        documents.iter().filter_map(kept).collect()
    }
}

/// SQLite checks the structure of its pages, but not the values in them.
pub(super) fn checksum(name: &str, json: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(name.as_bytes());
    crc.update(json.as_bytes());
    crc.sum()
}
