//! Reads and writes JSON as Go does. Every problem in a file comes with its line.

use std::{collections::BTreeMap, fmt, path::Path};

use chipmedic_core::printable;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use sha2::{Digest, Sha256};

/// A generated file can be wrong on every line.
pub(crate) const WARNINGS_MAX: usize = 10;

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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    line: Option<usize>,
    cause: String,
}

impl Problem {
    fn new(line: Option<usize>, cause: impl fmt::Display) -> Problem {
        Problem { line, cause: printable(&cause.to_string()) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

/// None if there is no such file.
pub(crate) fn read_file(path: &Path) -> Result<Option<String>, Problem> {
    match chipmedic_agent::files::text(path) {
        Err(error) if error.is_absence() => Ok(None),
        outcome => outcome.map(Some).map_err(|error| Problem::new(error.line(), error)),
    }
}

pub(crate) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    chipmedic_agent::files::decode(bytes).map_err(|error| Problem::new(error.line(), error))
}

/// The text of one valid value. As in Go, `null` is the empty value of every type.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    text: &'a str,
    line: usize,
}

pub(crate) struct Object<'a> {
    fields: BTreeMap<&'static str, Json<'a>>,
    line: usize,
}

impl<'a> Json<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Json<'a>, Problem> {
        if text.trim().is_empty() {
            return Err(Problem::new(None, "it is empty"));
        }
        // Only a full parse calls a trailing comma by its name.
        if let Err(error) = serde_json::from_str::<serde_json::Value>(text) {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let cause = format!("not valid JSON at column {}: {cause}", error.column());
            return Err(Problem::new(Some(error.line()), cause));
        }
        let blank_lines = text.lines().take_while(|line| line.trim().is_empty()).count();
        Ok(Json { text: text.trim(), line: 1 + blank_lines })
    }

    pub(crate) fn problem(self, cause: impl fmt::Display) -> Problem {
        Problem::new(Some(self.line), cause)
    }

    pub(crate) fn is_null(self) -> bool {
        self.text == "null"
    }

    pub(crate) fn string(self) -> Result<String, Problem> {
        self.scalar("text in double quotes")
    }

    pub(crate) fn integer(self) -> Result<i64, Problem> {
        self.scalar("a whole number")
    }

    pub(crate) fn list(self) -> Result<Vec<Json<'a>>, Problem> {
        self.children('[', "a list in [ ]")
    }

    /// As in Go, the case of keys does not matter and the last of two wins.
    pub(crate) fn object(
        self,
        known: &[&'static str],
        warnings: &mut Vec<Problem>,
    ) -> Result<Object<'a>, Problem> {
        let mut fields = BTreeMap::new();
        for &[key, value] in self.children('{', "an object in { }")?.as_chunks().0 {
            let given = key.string()?;
            match known.iter().find(|name| name.eq_ignore_ascii_case(&given)) {
                Some(&name) => {
                    let earlier = fields.insert(name, value);
                    warnings.extend(
                        earlier.map(|json| json.problem(format!("{name} is ignored: it comes again"))),
                    );
                }
                // Upstream's own files use such keys as comments.
                None if given.starts_with('_') => {}
                None => warnings.push(key.problem(format!("the unknown key {given:?} is ignored"))),
            }
        }
        Ok(Object { fields, line: self.line })
    }

    /// A whole file. One that holds only unknown keys is the wrong file, not an empty one.
    pub(crate) fn document(
        self,
        known: &[&'static str],
        warnings: &mut Vec<Problem>,
    ) -> Result<Object<'a>, Problem> {
        let before = warnings.len();
        let object = self.object(known, warnings)?;
        if object.fields.is_empty() && warnings.len() > before {
            return Err(self.problem(format!("it has none of the keys {}", known.join(", "))));
        }
        Ok(object)
    }

    fn scalar<T: DeserializeOwned + Default>(self, expected: &str) -> Result<T, Problem> {
        serde_json::from_str(self.text).map(Option::unwrap_or_default).map_err(|_| self.mismatch(expected))
    }

    /// A list's items, or an object's keys and values in turn.
    fn children(self, bracket: char, expected: &str) -> Result<Vec<Json<'a>>, Problem> {
        let mut rest = match self.text.strip_prefix(bracket) {
            Some(rest) => rest,
            None if self.is_null() => "",
            None => return Err(self.mismatch(expected)),
        };
        let (mut children, mut line) = (Vec::new(), self.line);
        loop {
            let next = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
            line += rest[..rest.len() - next.len()].matches('\n').count();
            let mut values = serde_json::Deserializer::from_str(next).into_iter::<IgnoredAny>();
            let Some(Ok(_)) = values.next() else { return Ok(children) };
            let text;
            (text, rest) = next.split_at(values.byte_offset());
            children.push(Json { text, line });
            line += text.matches('\n').count();
        }
    }

    fn mismatch(self, expected: &str) -> Problem {
        let found = chipmedic_core::shortened(self.text.lines().next().unwrap_or_default(), 40);
        self.problem(format!("expected {expected}, found {found}"))
    }
}

impl<'a> Object<'a> {
    pub(crate) fn get(&self, name: &str) -> Json<'a> {
        self.fields.get(name).copied().unwrap_or(Json { text: "null", line: self.line })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_lines_and_keys_match_as_in_go() {
        let text =
            "\n{\"a\": [1,\n  \"],\\\"\", {\n}, null,\n-2],\n\"_note\": 1, \"B\": 1,\n\"b\": 2, \"c\": 3}";
        let mut warnings = Vec::new();
        let object = Json::parse(text).unwrap().document(&["A", "B", "D"], &mut warnings).unwrap();
        let items: Vec<_> =
            object.get("A").list().unwrap().iter().map(|item| (item.text, item.line)).collect();
        assert_eq!(items, [("1", 2), (r#""],\"""#, 3), ("{\n}", 3), ("null", 4), ("-2", 5)]);
        assert_eq!((object.get("B").integer(), object.get("D").integer()), (Ok(2), Ok(0)));
        assert_eq!(
            warnings.iter().map(Problem::to_string).collect::<Vec<_>>(),
            ["line 6: B is ignored: it comes again", "line 7: the unknown key \"c\" is ignored"]
        );
    }

    #[test]
    fn a_bad_document_gets_its_line_and_cause() {
        for (text, message) in [
            (" \n", "it is empty"),
            ("{\"A\": [\n1,]}", "line 2: not valid JSON at column 3: trailing comma"),
            ("\n[]", "line 2: expected an object in { }, found []"),
            ("{\"Z\": 1}", "line 1: it has none of the keys A"),
        ] {
            let problem = Json::parse(text).and_then(|json| json.document(&["A"], &mut Vec::new())).err();
            assert_eq!(problem.unwrap().to_string(), message);
        }
    }

    #[test]
    fn html_characters_are_escaped_and_no_others() {
        assert_eq!(to_string(&"<a&b>/é\u{2028}"), r#""\u003ca\u0026b\u003e/é\u2028""#);
    }
}
