//! Makes the pages in `docs/reference` from the code, and fails if those on disk differ.

use std::{env, fs, path::Path};

use chipmedic_agent::{
    config::{Absence, Fallback, Key},
    engine::series::{self, Kind, Series},
};
use serde_json::{Value, json};

use super::{commands, faults};
use crate::config;

const REWRITE: &str = "CHIPMEDIC_REWRITE_DOCS";

#[test]
fn the_generated_pages_are_current() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference");
    let command = format!("{REWRITE}=1 cargo test --workspace --lib generated_pages");
    let pages = [
        ("commands.md", commands::page()),
        ("configuration.md", configuration()),
        ("faults.md", faults::page()),
        ("metrics.md", metrics()),
    ];
    let mut outdated = Vec::new();
    for (name, page) in pages {
        let page = format!("<!-- Made from the code by: {command} -->\n\n{page}");
        if env::var_os(REWRITE).is_some() {
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join(name), &page).unwrap();
        }
        outdated.extend((fs::read_to_string(dir.join(name)).ok() != Some(page)).then_some(name));
    }
    let chart = dir.join("../../deploy/chart/values.schema.json");
    let schema = with_agent_keys(&fs::read_to_string(&chart).unwrap());
    if env::var_os(REWRITE).is_some() {
        fs::write(&chart, &schema).unwrap();
    }
    outdated.extend((fs::read_to_string(&chart).unwrap() != schema).then_some("the chart's schema"));
    assert!(outdated.is_empty(), "{outdated:?} are out of date; run: {command}");
}

/// The chart's schema ends in this definition, which gives each key of the configuration its type.
fn with_agent_keys(schema: &str) -> String {
    /// The agent says better than Helm which key is unknown or missing, and what was meant.
    fn only_types(schema: &mut Value) {
        let kept = ["type", "enum", "const", "oneOf", "anyOf", "items", "properties", "minimum", "maximum"];
        let Some(object) = schema.as_object_mut() else {
            return schema.as_array_mut().into_iter().flatten().for_each(only_types);
        };
        object.retain(|key, _| kept.contains(&key.as_str()));
        for (key, inner) in object {
            // Helm's way to take a default back is null.
            match (key.as_str(), &mut *inner) {
                ("type", Value::String(kind)) => *inner = json!([kind, "null"]),
                ("enum", Value::Array(choices)) => choices.push(Value::Null),
                _ => {}
            }
            match inner.as_object_mut().filter(|_| key == "properties") {
                Some(keys) => keys.values_mut().for_each(only_types),
                None => only_types(inner),
            }
        }
    }
    let mut keys = json!({"properties": {}});
    for section in config::sections() {
        *(if section.name.is_empty() { &mut keys } else { &mut keys["properties"][section.name] }) =
            (section.schema)();
    }
    only_types(&mut keys);
    let lines: Vec<String> = keys["properties"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, it)| format!("        {key:?}: {it}"))
        .collect();
    let (before, _) = schema.split_once("    \"agentKeys\": ").unwrap();
    format!(
        "{before}    \"agentKeys\": {{\n      \"properties\": {{\n{}\n      }}\n    }}\n  }}\n}}\n",
        lines.join(",\n")
    )
}

pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line =
        |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let rows: String = rows.into_iter().map(line).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n{}{}|\n{rows}", line(heads.map(String::from)), "|---".repeat(N))
    }
}

fn configuration() -> String {
    let mut page = "# Configuration keys\n\n[Configuration](../guide/configuration.md) explains the file, \
                    and the section `[faults]`. A time has quotes and a unit.\n"
        .to_owned();
    let row = |key: &Key| {
        let default = match &key.fallback {
            Fallback::Value(value) => format!("`{value}`"),
            Fallback::Usually(value, but) => format!("`{value}`; {but}"),
            Fallback::Described(words) => words.clone(),
        };
        [format!("`{}`", key.name), default, key.meaning.to_owned()]
    };
    for section in config::tables() {
        if !section.name.is_empty() {
            page += &format!("\n## `[{}]`\n", section.name);
        }
        match section.absence {
            Absence::SameAsEmpty => {}
            Absence::UsedIf(found) => {
                page += &format!("\nWithout this section, it is used only if {found}.\n")
            }
            Absence::Off => page += "\nWithout this section, it is off.\n",
        }
        page += &table(["Key", "Default", "Meaning"], section.keys.iter().map(row));
    }
    page
}

fn metrics() -> String {
    let rows = series::ALL.iter().map(|series| {
        let kind = if series.kind == Kind::Counter { "counter" } else { "gauge" };
        let labels: Vec<String> = series.labels.iter().map(|label| format!("`{label}`")).collect();
        [format!("`{}`", full_name(series)), kind.to_owned(), labels.join(", "), series.help.to_owned()]
    });
    "# Series\n\n[Monitoring](../guide/monitoring.md#http-routes) says where they are served.\n".to_owned()
        + &table(["Series", "Type", "Labels", "Value"], rows)
}

pub fn full_name(series: &Series) -> String {
    format!("chipmedic_{}{}", series.name, if series.kind == Kind::Counter { "_total" } else { "" })
}
