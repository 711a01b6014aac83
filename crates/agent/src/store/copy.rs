//! A second copy of what keeps devices out of service, for when the database is damaged.

use std::{collections::BTreeMap, fs, io, path::Path};

use chipmedic_core::EventId;
use serde::{Deserialize, Serialize};

use super::{
    document::{self, DocumentKinds, Documents},
    layout::{COPY, COPY_DRAFT},
};

const MIB_MAX: u64 = 64;

#[derive(Serialize, Deserialize)]
struct Stored {
    history_end: EventId,
    /// Each document's checksum and JSON, by its name.
    documents: BTreeMap<String, (u32, String)>,
}

#[derive(Default)]
pub struct StateCopy {
    pub history_end: EventId,
    pub documents: Documents,
}

/// None if there is no such file. Whatever is damaged in it is left out.
pub fn read(dir: &Path, kinds: &DocumentKinds) -> Option<StateCopy> {
    let bytes = match crate::files::bytes(&dir.join(COPY), MIB_MAX) {
        Err(cause) if cause.is_absence() => return None,
        bytes => bytes.unwrap_or_default(),
    };
    let Ok(Stored { history_end, documents }) = serde_json::from_slice(&bytes) else {
        return Some(StateCopy::default());
    };
    let sound = documents.into_iter().filter(|(name, (sum, json))| {
        *sum == document::checksum(name, json) && kinds.named(name).is_some_and(|it| (it.parse)(json).is_ok())
    });
    Some(StateCopy { history_end, documents: sound.map(|(name, (_, json))| (name, json)).collect() })
}

/// It is not synced: the database is, and a fault should not wait for a second disk write.
pub fn write(dir: &Path, documents: &Documents, history_end: EventId) -> io::Result<()> {
    let with_sum = |(name, json): (String, String)| (name.clone(), (document::checksum(&name, &json), json));
    let documents = documents.clone().into_iter().map(with_sum).collect();
    let bytes = serde_json::to_vec(&Stored { history_end, documents })?;
    let written = fs::write(dir.join(COPY_DRAFT), bytes)
        .and_then(|()| fs::rename(dir.join(COPY_DRAFT), dir.join(COPY)));
    // An outdated copy would win over what a damaged database still knows.
    written.inspect_err(|_| _ = fs::remove_file(dir.join(COPY)))
}
