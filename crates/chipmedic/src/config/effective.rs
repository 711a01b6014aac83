//! A file's settings together with the defaults of what it leaves out.

use chipmedic_agent::config::{Absence, Fallback, Key, KeyTable, Mode};
use serde_json::{Map, Value as Json};
use toml::{Table, Value};

use super::{Loaded, tables};

const FAULTS: &str = "faults";

/// The keys that the file sets. The defaults come from `tables`.
pub struct Effective(Table);

impl Effective {
    pub fn of(loaded: &Loaded, mode: Mode) -> Self {
        let mut written: Table =
            loaded.config.file().and_then(|file| file.text.parse().ok()).unwrap_or_default();
        if mode != loaded.mode(None) {
            written.insert("mode".to_owned(), mode.as_str().into());
        }
        Self(written)
    }

    fn section(&self, name: &str) -> Option<&Table> {
        name.split_terminator('.').try_fold(&self.0, |table, name| table.get(name)?.as_table())
    }

    fn written(&self, section: &KeyTable, key: &Key) -> Option<&Value> {
        self.section(&section.name)?.get(&key.name)
    }

    fn is_left_out(&self, section: &KeyTable) -> bool {
        section.absence != Absence::SameAsEmpty && self.section(&section.name).is_none()
    }

    /// The value that means the same whether or not it is written.
    fn settled<'a>(&'a self, section: &KeyTable, key: &'a Key) -> Option<&'a Value> {
        let default = if let Fallback::Value(value) = &key.fallback { Some(value) } else { None };
        self.written(section, key).or(default)
    }

    /// The sections and keys in which the two differ, apart from the grades.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut names = Vec::new();
        for section in tables() {
            if self.is_left_out(&section) != other.is_left_out(&section) {
                names.push(format!("[{}]", section.name));
                continue;
            }
            let keys =
                section.keys.iter().filter(|key| self.settled(&section, key) != other.settled(&section, key));
            names.extend(
                keys.map(|key| format!("{}.{}", section.name, key.name).trim_start_matches('.').to_owned()),
            );
        }
        names
    }

    /// Writes TOML that loads again with the same meaning. A default that would differ once set is a comment.
    pub fn to_toml(&self) -> String {
        let mut lines = Vec::new();
        for section in tables() {
            let (name, is_left_out) = (&section.name, self.is_left_out(&section));
            match section.absence {
                _ if name.is_empty() => {}
                Absence::Off if is_left_out => {
                    lines.push(format!("\n# [{name}]  # off"));
                    continue;
                }
                Absence::UsedIf(found) if is_left_out => {
                    lines.push(format!("\n# [{name}]  # used if {found}"))
                }
                _ => lines.push(format!("\n[{name}]")),
            }
            lines.extend(section.keys.iter().map(|key| {
                let name = &key.name;
                match (self.written(&section, key), &key.fallback) {
                    (Some(value), _) => format!("{name} = {value}"),
                    (None, Fallback::Value(value)) if is_left_out => format!("# {name} = {value}"),
                    (None, Fallback::Value(value)) => format!("{name} = {value}  # default"),
                    (None, Fallback::Usually(value, but)) => format!("# {name} = {value}  # {but}"),
                    (None, Fallback::Described(words)) => format!("# {name}: {words}"),
                }
            }));
        }
        lines.push(format!("\n[{FAULTS}]"));
        let grades = self.section(FAULTS).into_iter().flatten();
        lines.extend(grades.map(|(code, grade)| format!("{} = {grade}", Value::from(code.trim()))));
        lines.join("\n")
    }

    /// A section that is off is null, and so is a key that has no value or depends on the node.
    pub fn to_json(&self) -> serde_json::Result<Json> {
        let mut root = Json::Null;
        for section in tables() {
            let mut object = Map::new();
            for key in &section.keys {
                let default = match &key.fallback {
                    Fallback::Value(value) | Fallback::Usually(value, _) => Some(value),
                    Fallback::Described(_) => None,
                };
                object.insert(
                    key.name.to_owned(),
                    serde_json::to_value(self.written(&section, key).or(default))?,
                );
            }
            let is_off = section.absence == Absence::Off && self.is_left_out(&section);
            let place = section.name.split_terminator('.').fold(&mut root, |parent, name| &mut parent[name]);
            *place = if is_off { Json::Null } else { object.into() };
        }
        root[FAULTS] = serde_json::to_value(self.section(FAULTS).unwrap_or(&Table::new()))?;
        Ok(root)
    }
}
