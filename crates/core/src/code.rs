//! Fault codes.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// What went wrong, as `family:NAME`. The family is kept in lower case and the name in upper case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Code(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a fault code; write it as family:name, such as device:LOST")]
pub struct CodeError(String);

impl Code {
    pub fn new(family: &str, name: impl fmt::Display) -> Self {
        Self(format!("{}:{}", family.to_ascii_lowercase(), name.to_string().to_ascii_uppercase()).into())
    }

    pub fn family(&self) -> &str {
        self.0.split_once(':').map_or("", |(family, _)| family)
    }

    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Code {
    type Err = CodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        match text.split_once(':').map(|(family, name)| (family.trim(), name.trim())) {
            Some((family, name)) if is_word(family) && is_word(name) => Ok(Self::new(family, name)),
            _ => Err(CodeError(text.to_owned())),
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

crate::text::stored_as_text!(Code);
