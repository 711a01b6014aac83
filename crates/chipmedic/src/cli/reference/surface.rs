//! Derives the public names from the code. The real binary's JSON is held in `tests/agent/surface`.

#[path = "../../../tests/agent/surface/snapshot.rs"]
mod snapshot;

use std::{
    fs,
    path::{Path, PathBuf},
};

use chipmedic_core::{DeviceKind, DeviceState, EndReason, Ending, Level, Method};
use chipmedic_kubernetes::{brake::Overview, node::orders};
use clap::{Command, CommandFactory};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::snapshot::Surface;
use crate::{
    agent::{cluster::summary::Summary, metrics::series},
    cli::{Cli, STAND_INS, check, doctor, fleet::nodes},
    config::{Config, keys},
    view::{EventKind, SourceState},
};

#[test]
fn the_public_surface_keeps_its_names() {
    let mut surface = Surface::default();
    commands(&mut surface);
    configuration(&mut surface);
    values(&mut surface);
    metrics(&mut surface);
    environment(&mut surface);
    kubernetes(&mut surface);
    fleet(&mut surface);
    chart(&mut surface);
    surface.hold();
}

fn commands(surface: &mut Surface) {
    fn visit(command: &Command, path: &str, surface: &mut Surface) {
        surface.add("command", [path]);
        for argument in command.get_arguments() {
            let aliases = argument.get_all_aliases().unwrap_or_default();
            let long = argument.get_long().into_iter().chain(aliases).map(|name| format!("--{name}"));
            let flags: Vec<String> = long.chain(argument.get_short().map(|it| format!("-{it}"))).collect();
            let before_value = flags.first().map_or(path.to_owned(), |flag| format!("{path} {flag}"));
            let values = argument.get_possible_values().into_iter();
            let values = values.filter(|_| argument.get_action().takes_values());
            surface.add("command", flags.iter().map(|flag| format!("{path} {flag}")));
            surface.add("command", values.map(|it| format!("{before_value} {}", it.get_name())));
            surface.add("variable", argument.get_env().map(|name| name.display()));
        }
        for child in command.get_subcommands().filter(|it| !it.is_hide_set()) {
            for name in child.get_all_aliases().chain([child.get_name()]) {
                visit(child, &format!("{path} {name}"), surface);
            }
        }
    }
    visit(&Cli::command(), "chipmedic", surface);

    let help = super::commands::ascend_help();
    let flags = help.lines().filter_map(|line| line.strip_prefix("  -")?.split_once('='));
    surface.add("command", flags.map(|(name, _)| format!("chipmedic compat ascend -{name}")));
    surface.add("command", STAND_INS.map(|(name, _)| name));
}

fn configuration(surface: &mut Surface) {
    let choices = |key: &str| {
        let complaint = toml::from_str::<Config>(&format!("{key} = '?'")).err();
        complaint.map(|it| expected(it.message())).unwrap_or_default()
    };
    for section in keys::sections() {
        for key in &section.keys {
            let key = format!("{}.{}", section.name, key.name).trim_start_matches('.').to_owned();
            surface.add("key", choices(&key).iter().map(|value| format!("{key} = {value}")));
            surface.add("key", [key]);
        }
    }
    for table in ["faults.CODE", "faults.CODE.lasting", "faults.CODE.repeating"] {
        let complaint = toml::from_str::<Config>(&format!("{table}.'?' = 1")).unwrap_err();
        surface.add("key", expected(complaint.message()).iter().map(|key| format!("{table}.{key}")));
    }
}

/// The words that JSON, labels and grades are written in.
fn values(surface: &mut Surface) {
    surface.add("level", variants::<Level>());
    surface.add("device state", variants::<DeviceState>());
    surface.add("device kind", variants::<DeviceKind>());
    surface.add("source state", variants::<SourceState>());
    surface.add("event", variants::<EventKind>());
    surface.add("ended by", variants::<EndReason>());
    surface.add("reset method", variants::<Method>());
    surface.add("check verdict", variants::<check::verdict::Verdict>());
    surface.add("doctor check", variants::<doctor::findings::Topic>());
    surface.add("doctor result", variants::<doctor::findings::Outcome>());
    surface
        .add("fleet state", [nodes::NodeState::Silent, nodes::NodeState::Unreported].map(|it| it.as_str()));
    surface.add("waiting kind", literals("core/src/recovery/waiting.rs", |_, _| true));
    surface.add("source", literals("", |before, _| before.ends_with("SourceName::new(")));

    let catalog = crate::catalog().unwrap();
    let endings = catalog.entries().map(|(_, grade)| grade.ends);
    surface.add("ending", endings.filter(|it| !matches!(it, Ending::Quiet(_))));
    // A vendor's numbers are the vendor's to keep.
    let is_numbered = |family: &str| ["xid", "sxid", "ascend", "switch"].contains(&family);
    let codes = catalog.codes().map(|it| match it.family() {
        family if is_numbered(family) => format!("{family}:*"),
        _ => it.to_string(),
    });
    surface.add("code", codes);
}

fn metrics(surface: &mut Surface) {
    for series in series::ALL {
        let name = super::full_name(series);
        surface.add("metric", series.labels.iter().map(|label| format!("{name}{{{label}}}")));
        surface.add("metric", [name]);
    }
    let of_compat = "nvsentinel/src/metrics.rs";
    let is_series = |before: &str, _: &str| before.ends_with("register(") || is_word(before.trim());
    surface.add("compat nvsentinel metric", literals(of_compat, is_series));
    surface.add("compat nvsentinel label", literals(of_compat, |before, _| before.ends_with("label(")));
    surface.add("route", literals("chipmedic/src", |before, _| before.ends_with(".route(")));
}

fn environment(surface: &mut Surface) {
    let readers = ["env::var(", "env::var_os(", "variable(", "is_set("];
    surface.add("variable", literals("", |before, _| readers.iter().any(|it| before.ends_with(it))));
    for (kind, file) in [("hook variable", "hooks.rs"), ("reboot variable", "reboot.rs")] {
        let file = format!("chipmedic/src/agent/{file}");
        surface.add(kind, literals(&file, |_, text| text.starts_with("CHIPMEDIC_")));
    }
}

fn kubernetes(surface: &mut Surface) {
    let is_name = |_: &str, text: &str| is_word(text) && text.starts_with(char::is_uppercase);
    surface.add("condition or its reason", literals("chipmedic/src/agent/cluster/conditions.rs", is_name));
    surface.add("reason of an Event", literals("chipmedic/src/agent/cluster/event_builder.rs", is_name));
    let is_ours = |_: &str, text: &str| {
        let has_our_name = ["chipmedic/", "chipmedic-"].iter().any(|it| text.starts_with(it));
        !text.contains(' ') && (has_our_name || text.ends_with("-chipmedic"))
    };
    for folder in ["kubernetes/src", "mindcluster/src"] {
        let names = literals(folder, is_ours);
        surface.add("annotation, label, taint or Lease", names.iter().flat_map(|it| it.split('{').next()));
    }
    let complaint = serde_json::from_value::<orders::OperatorOrder>(json!({"?": 1})).unwrap_err();
    surface.add("field of an order", expected(&complaint.to_string()));
    surface.add("verb of an order", variants::<orders::Verb>());
    surface.add("outcome of an order", variants::<orders::Outcome>());
}

/// With something in each list and option that has fields of its own.
fn fleet(surface: &mut Surface) {
    let time = "2030-01-01T00:00:00Z";
    let faults = json!([{"code": "xid:79", "level": "reboot", "since": time}]);
    let summary = json!({
        "schema": 1, "version": "1", "mode": "observe", "state": "faulty", "node_faults": faults,
        "devices": [{"name": "gpu0", "state": "faulty", "faults": faults, "last_outage": {"code": "xid:79", "time": time}}],
    })
    .to_string();
    surface.add_fields("json of chipmedic/status", &json!(Summary::decode(&summary).unwrap()));

    let node = json!({"metadata": {"name": "a", "annotations": {"chipmedic/status": summary}}});
    let mut fleet = nodes::Fleet::default();
    fleet.add(&serde_json::from_value(node).unwrap(), time.parse().unwrap());
    fleet.brakes = Some(vec![Overview::default()]);
    surface.add_fields("json of fleet", &json!(fleet));
}

fn chart(surface: &mut Surface) {
    fn visit(schema: &Value, root: &Value, path: &str, surface: &mut Surface) {
        let schema = schema["$ref"].as_str().map_or(schema, |it| root.pointer(&it[1..]).unwrap());
        let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
        surface.add("chart value", choices.map(|value| format!("{path} = {value}")));
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            surface.add("chart value", [&path]);
            // What is inside is the agent's configuration.
            if name != "config" {
                visit(inner, root, &path, surface);
            }
        }
    }
    let read = |name| fs::read_to_string(crates().join("../deploy/chart").join(name)).unwrap();
    let schema = serde_json::from_str(&read("values.schema.json")).unwrap();
    visit(&schema, &schema, "", surface);
    let alerts = read("files/alerts.yaml");
    surface.add("alert", alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
}

fn variants<T: DeserializeOwned>() -> Vec<String> {
    expected(&serde_json::from_value::<T>(json!("?")).err().unwrap().to_string())
}

/// What serde would have taken, if it complains of an unknown variant or field.
fn expected(complaint: &str) -> Vec<String> {
    let list = complaint.split_once("`?`, expected").map_or("", |(_, list)| list);
    list.split('`').skip(1).step_by(2).map(String::from).collect()
}

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// For names that are in no table: the product's string literals in a file or folder, picked by the code
/// before them on their line and by their text.
fn literals(below: &str, picks: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for source in sources(&crates().join(below)) {
        let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for line in product.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let parts: Vec<&str> = line.split('"').collect();
            found.extend(parts.chunks_exact(2).filter(|it| picks(it[0], it[1])).map(|it| it[1].to_owned()));
        }
    }
    found
}

fn sources(path: &Path) -> Vec<String> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    if name.ends_with("tests") || ["benches", "fake", "reference", "sim"].contains(&&*name) {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect()
    } else {
        path.extension()
            .filter(|it| *it == "rs")
            .map(|_| fs::read_to_string(path).unwrap())
            .into_iter()
            .collect()
    }
}
