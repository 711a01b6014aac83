//! Holds today's public names against `fixtures/surface.txt`, which has one `kind: name` a line.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

use serde_json::Value;

const FILE: &str = "tests/agent/fixtures/surface.txt";
const EXTEND: &str = "CHIPMEDIC_EXTEND_SURFACE";

/// Names by their kind.
#[derive(Default)]
pub struct Surface(BTreeMap<String, BTreeSet<String>>);

impl Surface {
    pub fn add(&mut self, kind: &str, names: impl IntoIterator<Item = impl ToString>) {
        self.0.entry(kind.to_owned()).or_default().extend(names.into_iter().map(|name| name.to_string()));
    }

    /// Each field as jq would reach it. A null or an empty list hides those below it.
    pub fn add_fields(&mut self, kind: &str, json: &Value) {
        fn paths(json: &Value, path: &str) -> Vec<String> {
            match json {
                Value::Array(items) => items.iter().flat_map(|it| paths(it, &format!("{path}[]"))).collect(),
                Value::Object(fields) => {
                    let fields = fields.iter().map(|(name, it)| (format!("{path}.{name}"), it));
                    fields.flat_map(|(path, it)| [paths(it, &path), vec![path]].concat()).collect()
                }
                _ => Vec::new(),
            }
        }
        self.add(kind, paths(json, ""));
    }

    /// Judges the kinds that were added. It never takes a line out of the file.
    #[track_caller]
    pub fn hold(self) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(FILE);
        let mut promised: BTreeSet<String> =
            fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
        let lines =
            self.0.iter().flat_map(|(kind, names)| names.iter().map(move |it| format!("{kind}: {it}")));
        let today: BTreeSet<String> = lines.collect();
        if env::var_os(EXTEND).is_some() {
            promised.extend(today.iter().cloned());
            fs::write(&path, promised.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        }
        promised.retain(|line| line.split_once(": ").is_some_and(|(kind, _)| self.0.contains_key(kind)));

        let gone: Vec<_> = promised.difference(&today).collect();
        assert!(gone.is_empty(), "{FILE} promises these names for good, and they are gone: {gone:#?}");
        let new: Vec<_> = today.difference(&promised).collect();
        assert!(
            new.is_empty(),
            "these names are new: {new:#?}\nTo promise them for good, run: \
             {EXTEND}=1 cargo test --workspace --lib --test agent public_surface"
        );
    }
}
