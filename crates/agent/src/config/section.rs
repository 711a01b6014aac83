//! How a crate declares a section of the file, and how the file is checked against all of them.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{ConfigError, ConfigFile, Mode};

/// A section of the file. Each field's comment is its line in the manual, and `Default` gives its default.
///
/// Where `Default` cannot, a field has `#[schemars(extend(...))]` with these: `x-default` for a default that the
/// field does not hold, `x-unless` for an exception to it, or `x-described` for a default in words.
pub trait ConfigSection: DeserializeOwned + JsonSchema {
    /// Empty for the keys above the first section.
    const NAME: &str;
    const ABSENCE: Absence;

    /// Says why keys that are each valid do not go together.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Says why this section cannot work with the rest of the file in this mode, on any node.
    fn conflict(_config: &Config, _mode: Mode) -> Option<&'static str> {
        None
    }
}

/// What it means to leave a section out.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    SameAsEmpty,
    /// Its defaults apply if this is found. With the section it is used in any case.
    UsedIf(&'static str),
    Off,
}

/// A [`ConfigSection`] without its type, so that all of them fit in one list.
#[derive(Clone, Copy)]
pub struct Section {
    pub name: &'static str,
    pub absence: Absence,
    pub schema: fn() -> Value,
    pub conflict: fn(&Config, Mode) -> Option<&'static str>,
    check: fn(Spanned<DeValue>) -> Result<(), toml::de::Error>,
}

/// The keys under one heading, such as `[recovery.waits]`.
pub struct KeyTable {
    pub name: String,
    pub absence: Absence,
    pub keys: Vec<Key>,
}

pub struct Key {
    pub name: String,
    pub fallback: Fallback,
    pub meaning: String,
}

/// What holds if a key is left out.
pub enum Fallback {
    Value(toml::Value),
    /// A default with an exception, which writing the value would end.
    Usually(toml::Value, String),
    /// The default is described in words, since there is none or it depends on the node.
    Described(String),
}

impl Section {
    pub fn of<T: ConfigSection>() -> Self {
        Self {
            name: T::NAME,
            absence: T::ABSENCE,
            schema: schema_of::<T>,
            conflict: T::conflict,
            check: |value| {
                T::deserialize(ValueDeserializer::from(value))?.check().map_err(toml::de::Error::custom)
            },
        }
    }

    /// The section's own keys first, then each table inside it.
    pub fn tables(&self) -> Vec<KeyTable> {
        self.tables_in(self.name.to_owned(), &(self.schema)())
    }

    fn tables_in(&self, name: String, schema: &Value) -> Vec<KeyTable> {
        let (mut keys, mut inner) = (Vec::new(), Vec::new());
        for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
            let text = |field: &str| schema[field].as_str().map(|text| text.replace('\n', " "));
            let default = toml::Value::try_from(schema.get("x-default").unwrap_or(&schema["default"]));
            let fallback = match (default, text("x-unless")) {
                _ if schema.get("properties").is_some() => {
                    inner.extend(self.tables_in(format!("{name}.{key}"), schema));
                    continue;
                }
                (Ok(value), Some(but)) => Fallback::Usually(value, but),
                (Ok(value), None) => Fallback::Value(value),
                (Err(_), _) => Fallback::Described(text("x-described").unwrap_or_else(|| "none".to_owned())),
            };
            keys.push(Key { name: key.clone(), fallback, meaning: text("description").unwrap_or_default() });
        }
        inner.insert(0, KeyTable { name, absence: self.absence, keys });
        inner
    }
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// A file in which every section is valid, or no file at all.
#[derive(Clone, Debug, Default)]
pub struct Config {
    file: Option<ConfigFile>,
}

impl Config {
    pub fn check(file: ConfigFile, sections: &[Section]) -> Result<Self, ConfigError> {
        file.check_limits()?;
        let tables = || sections.iter().flat_map(Section::tables).collect::<Vec<_>>();
        let refuse = |error: toml::de::Error, else_at: usize| {
            file.complaint(error.span().map_or(else_at, |span| span.start), error.message(), &tables())
        };
        let root = DeTable::parse(&file.text).map_err(|error| refuse(error, 0))?;
        let is_section = |name: &str| !name.is_empty() && sections.iter().any(|it| it.name == name);
        let top_keys =
            sections.iter().filter(|it| it.name.is_empty()).flat_map(Section::tables).flat_map(|it| it.keys);
        let named = sections.iter().map(|it| it.name).filter(|name| is_section(name)).map(String::from);
        let known: Vec<String> = top_keys.map(|key| key.name).chain(named).collect();
        if let Some(key) = root.get_ref().keys().find(|key| known.iter().all(|it| it != key.get_ref())) {
            let message = format!("unknown field `{key}`, expected one of `{}`", known.join("`, `"));
            return Err(file.complaint(key.span().start, &message, &tables()));
        }
        for section in sections {
            let Some(value) = part(&root, section.name) else { continue };
            let start = value.span().start;
            if !value.get_ref().is_table() {
                return Err(file.complaint(
                    start,
                    &format!("this must be a section, as in [{}]", section.name),
                    &[],
                ));
            }
            (section.check)(value).map_err(|error| refuse(error, start))?;
        }
        Ok(Self { file: Some(file) })
    }

    pub fn file(&self) -> Option<&ConfigFile> {
        self.file.as_ref()
    }

    /// The section as it is written, or None if it is left out.
    pub fn get<T: ConfigSection>(&self) -> Option<T> {
        let root = DeTable::parse(&self.file.as_ref()?.text).ok()?;
        T::deserialize(ValueDeserializer::from(part(&root, T::NAME)?)).ok()
    }

    pub fn or_default<T: ConfigSection + Default>(&self) -> T {
        self.get().unwrap_or_default()
    }

    /// An error for which no one line is to blame.
    pub fn error(&self, cause: impl std::fmt::Display) -> ConfigError {
        match &self.file {
            Some(file) => ConfigError::of_file(&file.path, cause),
            None => ConfigError(cause.to_string()),
        }
    }
}

fn part<'a>(root: &Spanned<DeTable<'a>>, name: &str) -> Option<Spanned<DeValue<'a>>> {
    match name {
        "" => Some(Spanned::new(root.span(), DeValue::Table(root.get_ref().clone()))),
        name => root.get_ref().get(name).cloned(),
    }
}
