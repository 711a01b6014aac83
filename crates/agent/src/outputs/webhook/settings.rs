//! The `[webhook]` section, and what the webhook remembers.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{backlog::Backlog, news::Progress};
use crate::{
    config::{Absence, ConfigSection},
    store::{AfterDamage, Document},
};

/// None while the webhook is off. It names incidents, whose ids start again after damage.
pub const DOCUMENT: Document<Option<Memory>> = Document::new("webhook", AfterDamage::Forget);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub(super) progress: Progress,
    pub(super) backlog: Backlog,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSection {
    /// The file that holds the URL to which incidents are posted. It is read again for each attempt
    #[schemars(extend("x-described" = "required"))]
    pub(super) url_file: PathBuf,
}

impl ConfigSection for WebhookSection {
    const NAME: &str = "webhook";
    const ABSENCE: Absence = Absence::Off;

    /// The value is not quoted, since it may be the URL itself.
    fn check(&self) -> Result<(), String> {
        let complaint = "url_file must be the full path of a file that holds the URL, which is a secret";
        self.url_file.is_absolute().then_some(()).ok_or_else(|| complaint.to_owned())
    }
}
