//! Annotations that hold JSON.

use chipmedic_core::printable;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Anyone who may patch the object can have written it, so every text in it is made printable.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let parsed = serde_json::from_str(text).and_then(|mut value| {
        scrub(&mut value);
        serde_json::from_value(value)
    });
    parsed.map_err(|cause| printable(&cause.to_string()))
}

fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => fields.values_mut().for_each(scrub),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// For text that goes into one. A node's annotations share 256 KiB.
pub fn shortened(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes_max.saturating_sub(3))])
}
