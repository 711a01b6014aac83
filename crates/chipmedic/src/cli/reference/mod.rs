//! Makes the pages in `docs/reference` from the code, and fails if those on disk differ.

mod commands;
mod faults;
mod surface;

use std::{env, fs, path::Path};

use crate::{
    agent::metrics::series::{self, Kind, Series},
    config::keys::{self, Absence, Fallback, Key},
};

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
    assert!(outdated.is_empty(), "{outdated:?} in docs/reference are out of date; run: {command}");
}

fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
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
    let mut page = "# Configuration keys\n\n[Configuration](../configuration.md) explains the file, and the \
                    section `[faults]`. A time has quotes and a unit.\n"
        .to_owned();
    let row = |key: &Key| {
        let default = match &key.fallback {
            Fallback::Value(value) => format!("`{value}`"),
            Fallback::Usually(value, but) => format!("`{value}`; {but}"),
            Fallback::Described(words) => (*words).to_owned(),
        };
        [format!("`{}`", key.name), default, key.meaning.to_owned()]
    };
    for section in keys::sections() {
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
    "# Series\n\n[Metrics](../metrics.md) says where they are served.\n".to_owned()
        + &table(["Series", "Type", "Labels", "Value"], rows)
}

fn full_name(series: &Series) -> String {
    format!("chipmedic_{}{}", series.name, if series.kind == Kind::Counter { "_total" } else { "" })
}
