use serde::Serialize;
use sha2::{Digest, Sha256};

/// JSON as Go writes it. ClusterD encodes what it has read again, and compares the hashes.
pub(crate) fn to_string(value: &impl Serialize) -> String {
    // Our types have only string keys, so this cannot fail. These characters occur only inside strings.
    let json = serde_json::to_string(value).unwrap_or_default();
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)))
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

pub(crate) fn check_code(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn html_characters_are_escaped_and_no_others() {
        assert_eq!(super::to_string(&"<a&b>/é\u{2028}"), r#""\u003ca\u0026b\u003e/é\u2028""#);
    }
}
