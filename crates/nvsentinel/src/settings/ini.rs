//! The syntax of Python's `configparser`, read leniently and with line numbers kept.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    Problem,
    file::{excerpt, read_text},
    names, value,
};

const DEFAULT_SECTION: &str = "DEFAULT";

pub(super) struct Ini {
    path: PathBuf,
    sections: Vec<Located<String>>,
    entries: Vec<Entry>,
    /// The sections and keys that were looked up. Any other key is unknown.
    asked: Vec<(&'static str, String)>,
}

pub(super) struct Located<T> {
    pub line: usize,
    pub value: T,
}

struct Entry {
    /// An index into `sections`.
    section: usize,
    key: String,
    line: usize,
    indent: usize,
    /// The text after the key, then each continuation line, comments and all.
    lines: Vec<Located<String>>,
}

impl Ini {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let mut ini =
            Self { path: path.to_owned(), sections: Vec::new(), entries: Vec::new(), asked: Vec::new() };
        for (line, text) in (1..).zip(read_text(path)?.lines()) {
            ini.add_line(line, text).map_err(|cause| Problem::at(path, line, cause))?;
        }
        Ok(ini)
    }

    fn add_line(&mut self, line: usize, text: &str) -> Result<(), String> {
        let indent = text.chars().take_while(|c| c.is_whitespace()).count();
        let text = text.trim();
        if text.is_empty() || text.starts_with(['#', ';']) {
            return Ok(());
        }
        if let Some(name) = section_name(text) {
            self.sections.push(Located { line, value: name.to_owned() });
            return Ok(());
        }
        let section = self.sections.len().checked_sub(1).ok_or_else(|| {
            format!("{} is in no section; put a line such as [dcgm] above it", excerpt(text))
        })?;

        // Python continues a value on any deeper line. We let a key be indented by accident.
        let pair = key_and_value(text);
        if pair.is_none_or(|(key, _)| names::is_code_like(key))
            && let Some(above) = self.entries.last_mut()
            && above.section == section
            && indent > above.indent
        {
            above.lines.push(Located { line, value: text.to_owned() });
            return Ok(());
        }
        let (key, value) = pair.ok_or_else(|| {
            format!(
                "cannot read {}; write [section] or key = value, or indent it to continue a list",
                excerpt(text)
            )
        })?;
        let lines = vec![Located { line, value: value.to_owned() }];
        self.entries.push(Entry { section, key: key.to_owned(), line, indent, lines });
        Ok(())
    }

    pub fn single<T: PartialEq>(
        &mut self,
        section: &'static str,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<Located<T>>, Problem> {
        self.look_up(section, key, T::eq, |entry| {
            let mut filled = entry.lines.iter().filter(|text| !value::single(&text.value).is_empty());
            let (line, text) =
                filled.next().map_or((entry.line, ""), |text| (text.line, value::single(&text.value)));
            if let Some(extra) = filled.next() {
                let cause = "this indented line gives it a second value; remove one";
                return Err(Located { line: extra.line, value: cause.to_owned() });
            }
            parse(text).map_err(|cause| Located { line, value: cause })
        })
    }

    pub fn list(
        &mut self,
        section: &'static str,
        key: &str,
    ) -> Result<Option<Located<Vec<Located<String>>>>, Problem> {
        let same = |a: &Vec<_>, b: &Vec<_>| spellings(a) == spellings(b);
        self.look_up(section, key, same, |entry| {
            let mut list = Vec::new();
            for &Located { line, value: ref text } in &entry.lines {
                let items = value::items(text).map_err(|cause| Located { line, value: cause })?;
                list.extend(items.into_iter().map(|item| Located { line, value: item.to_owned() }));
            }
            Ok(list)
        })
    }

    /// Makes a key known without reading it.
    pub fn allow(&mut self, section: &'static str, key: &str) {
        self.asked.push((section, key.to_owned()));
    }

    fn look_up<T>(
        &mut self,
        section: &'static str,
        key: &str,
        same: impl Fn(&T, &T) -> bool,
        parse: impl Fn(&Entry) -> Result<T, Located<String>>,
    ) -> Result<Option<Located<T>>, Problem> {
        self.allow(section, key);
        // As in Python, [DEFAULT] fills only the sections that the file has.
        let inherits = self.section_line(section).is_some() && self.find(section, key).next().is_none();
        let mut first: Option<Located<T>> = None;
        for entry in self.find(if inherits { DEFAULT_SECTION } else { section }, key) {
            let value =
                parse(entry).map_err(|cause| self.problem(cause.line, format!("{key}: {}", cause.value)))?;
            match &first {
                None => first = Some(Located { line: entry.line, value }),
                Some(first) if same(&first.value, &value) => {}
                Some(first) => {
                    let cause = format!("{key} has another value on line {}; remove one", first.line);
                    return Err(self.problem(entry.line, cause));
                }
            }
        }
        Ok(first)
    }

    fn find(&self, section: &str, key: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| {
            entry.key.eq_ignore_ascii_case(key) && self.section_of(entry).eq_ignore_ascii_case(section)
        })
    }

    fn section_of(&self, entry: &Entry) -> &str {
        &self.sections[entry.section].value
    }

    fn section_line(&self, name: &str) -> Option<usize> {
        let found = self.sections.iter().find(|section| section.value.eq_ignore_ascii_case(name));
        found.map(|section| section.line)
    }

    pub fn problem(&self, line: usize, cause: String) -> Problem {
        Problem::at(&self.path, line, cause)
    }

    pub fn missing(&self, section: &str, key: &str, example: &str) -> Problem {
        let cause = format!("{key} is missing; add \"{key} = {example}\" under [{section}]");
        Problem { line: self.section_line(section), ..Problem::of(&self.path, cause) }
    }

    /// A warning for each key that no look-up could have found.
    pub fn unknown_keys(&self) -> Vec<Problem> {
        let present: Vec<_> =
            self.asked.iter().filter(|(section, _)| self.section_line(section).is_some()).collect();
        let warning = |entry: &Entry| {
            let section = self.section_of(entry);
            let is_default = section.eq_ignore_ascii_case(DEFAULT_SECTION);
            if present.iter().any(|(home, key)| {
                key.eq_ignore_ascii_case(&entry.key) && (is_default || home.eq_ignore_ascii_case(section))
            }) {
                return None;
            }
            let fix = match self.asked.iter().find(|(_, key)| key.eq_ignore_ascii_case(&entry.key)) {
                Some((home, _)) => format!("it belongs under [{home}]"),
                None => "check its spelling, unless it is new".to_owned(),
            };
            let cause = format!("unknown key {} in [{section}] is ignored; {fix}", excerpt(&entry.key));
            Some(self.problem(entry.line, cause))
        };
        self.entries.iter().filter_map(warning).collect()
    }
}

fn section_name(text: &str) -> Option<&str> {
    let (name, rest) = text.strip_prefix('[')?.split_once(']')?;
    let rest = rest.trim_start();
    let name = name.trim();
    let is_header = rest.is_empty() || rest.starts_with(['#', ';']);
    (is_header && is_name(name) && !names::is_code_like(name)).then_some(name)
}

fn key_and_value(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once(['=', ':'])?;
    Some((value::unquote(key), value)).filter(|(key, _)| is_name(key))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-./ ".contains(c))
}

/// A list with its order, letter case and spacing set aside.
fn spellings(items: &[Located<String>]) -> BTreeSet<String> {
    items.iter().map(|item| item.value.to_ascii_uppercase().split_whitespace().collect()).collect()
}
