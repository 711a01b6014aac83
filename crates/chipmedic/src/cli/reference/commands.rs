//! Makes the reference page of the commands.

use chipmedic_mindcluster::flags::{self, Parsed};
use clap::{Arg, Command, CommandFactory};

use super::table;
use crate::cli::commands::Cli;

pub fn page() -> String {
    let mut root = Cli::command();
    root.build();
    let mut page = "# Commands\n\nEvery command takes `--help` and these options.\n".to_owned();
    page += &arguments(root.get_arguments().filter(|argument| argument.is_global_set()));
    describe_children(&root, "", &mut page);
    page
}

fn describe_children(parent: &Command, path: &str, page: &mut String) {
    let children = || parent.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    let path_of = |child: &Command| format!("{path} {}", child.get_name()).trim().to_owned();
    let row = |child: &Command| {
        let path = path_of(child);
        [format!("[`{path}`](#{})", path.replace(' ', "-")), prose(child.get_about())]
    };
    *page += &table(["Command", "Does"], children().map(row));
    for child in children() {
        let (path, heading) = (path_of(child), if path.is_empty() { "##" } else { "###" });
        let usage = child.clone().render_usage().to_string();
        let example = child.get_after_help().map(|text| format!("\n{text}\n")).unwrap_or_default();
        *page += &format!(
            "\n{heading} `{path}`\n\n{}.\n\n```text\n{usage}\n{example}```\n",
            prose(child.get_about())
        );
        if path == "compat ascend" {
            *page += &format!("\n```text\n{}\n```\n", ascend_help().trim_end());
        } else {
            *page += &arguments(child.get_arguments().filter(|argument| !argument.is_global_set()));
        }
        describe_children(child, &path, page);
    }
}

pub fn ascend_help() -> String {
    let Ok(Parsed::Help(help)) = flags::parse(&["-help".to_owned()]) else { panic!("no help") };
    help
}

fn arguments<'a>(all: impl Iterator<Item = &'a Arg>) -> String {
    let shown = all.filter(|argument| !argument.is_hide_set() && argument.get_id() != "help");
    table(["Argument", "Meaning"], shown.map(row))
}

fn row(argument: &Arg) -> [String; 2] {
    let short = argument.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let mut meaning = prose(argument.get_help());
    let mut add = |label: &str, words: Vec<String>| {
        if !words.is_empty() && argument.get_action().takes_values() {
            meaning += &format!(". {label}: `{}`", words.join("`, `"));
        }
    };
    let values = argument.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
    add("Values", values.map(|value| value.get_name().to_owned()).collect());
    add("Default", argument.get_default_values().iter().map(|it| it.display().to_string()).collect());
    add("Variable", argument.get_env().iter().map(|it| it.display().to_string()).collect());
    [format!("{short}`{argument}`"), meaning.trim_start_matches(". ").to_owned()]
}

fn prose(text: Option<&clap::builder::StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default().replace('\n', " ").replace('<', "&lt;")
}
