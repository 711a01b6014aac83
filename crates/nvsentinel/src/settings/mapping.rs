//! The CSV file that gives each code its recommended action.

use std::{collections::BTreeMap, path::Path};

use chipmedic_core::{Catalog, Code};

use super::{
    Problem,
    file::{excerpt, read_text},
    names,
    value::unquote,
};
use crate::wire::Action;

const SEPARATORS: [char; 4] = [',', ';', '|', '\t'];

/// Returns the actions, and the warnings about the file.
pub(super) fn read(
    path: &Path,
    catalog: &Catalog,
) -> Result<(BTreeMap<Code, Action>, Vec<Problem>), Problem> {
    let text = read_text(path)?;
    let mut warnings = Vec::new();
    // Rows that use a code's alias sort first, so that rows with its original name replace them.
    let mut rows = BTreeMap::new();
    let mut in_note = false;
    for (line, text) in (1..).zip(text.lines().map(str::trim)) {
        let mut cells = cells(text);
        if let [first, second, ..] = cells.as_mut_slice()
            && Action::from_name(first).is_some()
            && names::is_code_like(second)
        {
            // No code is named like an action, so swapped columns can only mean one thing.
            std::mem::swap(first, second);
        }
        let name = cells.first().map_or("", String::as_str);
        let action_cell = cells.get(1).map_or("", String::as_str);
        let is_code_like = names::is_code_like(name);

        // A quoted note may span lines, but a stray quote must never swallow the rows after it.
        let continues_note = in_note && !is_code_like && Action::from_name(action_cell).is_none();
        if !continues_note && (name.is_empty() || is_comment(text) || is_comment(name)) {
            continue;
        }
        in_note = continues_note != (text.matches('"').count() % 2 == 1);
        let is_heading = rows.is_empty()
            && !cells.iter().any(|cell| names::is_code_like(cell) && cell.contains('_'))
            && Action::from_name(action_cell).is_none();
        if continues_note || (is_heading && !is_code_like) {
            continue;
        }

        warnings.extend(names::warning(name, catalog).map(|cause| Problem::at(path, line, cause)));
        if !is_code_like {
            continue;
        }
        let action = action(name, action_cell).map_err(|cause| Problem::at(path, line, cause))?;
        let Some(code) = names::code(name) else { continue };
        if let Some((earlier, was)) = rows.insert((!names::is_alias(name), code), (line, action))
            && was != action
        {
            let (name, was, now) = (excerpt(name), was.name(), action.name());
            let cause = format!("{name} is {was} on line {earlier}, but {now} here wins; remove one row");
            warnings.push(Problem::at(path, line, cause));
        }
    }
    if rows.is_empty() {
        let cause = "has no rows; write one CODE,ACTION a line, such as DCGM_FR_NVLINK_DOWN,RESTART_VM";
        return Err(Problem::of(path, cause));
    }
    let mut actions = BTreeMap::new();
    actions.extend(rows.into_iter().map(|((_, code), (_, action))| (code, action)));
    Ok((actions, warnings))
}

fn is_comment(text: &str) -> bool {
    text.starts_with(['#', ';']) || text.starts_with("//")
}

/// Each line shows its own separator, since rows get pasted in from other files.
fn cells(line: &str) -> Vec<String> {
    let Some(at) = line.find(SEPARATORS) else {
        return vec![unquote(line).to_owned()];
    };
    // Tabs before another separator only align the columns.
    let next = line[at..].trim_start().bytes().next();
    let separator = next.filter(|byte| b",;|".contains(byte)).unwrap_or(b'\t');
    let split = |line: &str| -> Vec<String> {
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.has_headers(false).delimiter(separator).from_reader(line.as_bytes());
        // One line of valid text, in memory, is one record and cannot fail.
        let record = reader.into_records().flatten().next().unwrap_or_default();
        let cells = record.iter().map(unquote).skip_while(|cell| cell.is_empty());
        cells.filter(|cell| separator != b'\t' || !cell.is_empty()).map(str::to_owned).collect()
    };
    match split(line).as_slice() {
        // A spreadsheet that expected another separator saves the whole row as one quoted cell.
        [row] => split(row),
        cells => cells.to_vec(),
    }
}

fn action(name: &str, cell: &str) -> Result<Action, String> {
    let cell = cell.split('#').next().unwrap_or_default();
    let (word, rest) = cell.split_once(SEPARATORS).unwrap_or((cell, ""));
    let word = unquote(word);
    let fault = match (Action::from_name(word), Action::from_name(unquote(rest))) {
        (Some(first), Some(second)) if first != second => {
            format!("has two actions, {}", excerpt(cell))
        }
        (Some(Action::Custom), _) => {
            "has the action CUSTOM, which platform-connector refuses from this monitor".to_owned()
        }
        (Some(action), _) => return Ok(action),
        (None, _) if word.is_empty() => "has no action after a comma".to_owned(),
        (None, _) => format!("has the unknown action {}", excerpt(word)),
    };
    let allowed = Action::ALL.iter().filter(|action| **action != Action::Custom);
    let allowed: Vec<_> = allowed.map(|action| action.name()).collect();
    Err(format!("{} {fault}; write one of {}", excerpt(name), allowed.join(", ")))
}
