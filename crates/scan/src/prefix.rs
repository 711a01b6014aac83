//! Reads what stands before a driver's message: who wrote it, where and when.
//!
//! No format is required. The words are read from the left, and those that mean nothing here are passed over.

use std::{borrow::Cow, net::IpAddr};

use chipmedic_agent::sources::kernel_log::record::{self, Record};

use super::fields;

/// Syslog's facilities, but for `kern` and the numbered ones.
const FACILITIES: [&str; 11] =
    ["user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"];
const LEVELS: [&str; 10] =
    ["emerg", "alert", "crit", "err", "error", "warn", "warning", "notice", "info", "debug"];
/// A syslog daemon may take the driver's name for the program's.
const KERNEL_TAGS: [&str; 3] = ["kernel", "vmunix", "NVRM"];
/// Words that name neither a program nor a host, such as a console's prompts and the end of rsyslog's
/// `message repeated 5 times:`.
const CAPTIONS: [&str; 8] = ["kern", "message", "msg", "log", "dmesg", "login", "password", "times"];
/// A newline as JSON and `ansible -o` write it.
pub const ESCAPED_NEWLINE: &str = "\\n";
/// A date's words before its clock, as in `Mon Mar 2 10:00:00`.
const DATE_WORDS_MAX: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    #[default]
    Kernel,
    /// Another message quotes the driver's, unless a later time or `kernel:` shows that a newline was lost between them.
    OtherMessage,
    User,
}

#[derive(Clone, Debug, Default)]
pub struct Prefix<'a> {
    pub author: Author,
    pub host: Option<&'a str>,
    /// Whatever else may tell nodes apart, such as a pod, a task's rank or a second name of the host.
    pub labels: Vec<&'a str>,
    /// The file that the line was collected from. It tells nodes apart only where no host is named.
    pub file: Option<&'a str>,
    /// The time as the line spells it.
    pub time: Option<Cow<'a, str>>,
}

impl<'a> Prefix<'a> {
    pub fn read(text: &'a str) -> Self {
        Reader::default().read(text.rsplit(ESCAPED_NEWLINE).next().unwrap_or(text))
    }

    /// Reads text that begins with an earlier message, as where a log has lost its newlines.
    pub fn after_message(text: &'a str) -> Self {
        Reader { stage: Stage::InMessage, ..Reader::default() }.read(text)
    }

    /// Completes it with what the record or the wrapper around the line says.
    pub fn within(self, outer: &Self) -> Self {
        let mut whole = Self {
            author: self.author.max(outer.author),
            file: self.file.or(outer.file),
            time: self.time.or_else(|| outer.time.clone()),
            ..outer.clone()
        };
        whole.labels.extend(self.labels);
        self.host.into_iter().for_each(|host| whole.set_host(host));
        whole
    }

    /// All that tells its node from others, but for the host's name.
    pub fn origin(&self) -> Option<String> {
        let file = self.file.filter(|_| self.host.is_none_or(is_localhost));
        let mut parts: Vec<&str> = self.labels.iter().copied().chain(file).collect();
        parts.retain(|part| Some(*part) != self.host);
        parts.dedup();
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    /// An earlier name stays as a label: nodes may share a name in syslog, and one server may hold all their logs.
    fn set_host(&mut self, host: &'a str) {
        if self.host.is_none_or(|earlier| earlier != host && !is_localhost(host)) {
            self.labels.extend(self.host.replace(host).filter(|earlier| !is_localhost(earlier)));
        }
    }
}

/// Syslog writes `TIME HOST TAG: MESSAGE`, and most other logs leave something of that out.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    BeforeTime,
    AfterTime,
    InMessage,
}

#[derive(Default)]
struct Reader<'a> {
    prefix: Prefix<'a>,
    stage: Stage,
    /// The plain words of this stage, each with the text from it on.
    words: Vec<(&'a str, &'a str)>,
    /// The text from the name of grep's file on. That name may hold colons.
    from_file: Option<&'a str>,
    /// The seconds since boot have been read, after which the kernel's own text begins.
    has_uptime: bool,
    /// A container runtime's time, which is only that of the printing.
    has_wrappers_time: bool,
}

impl<'a> Reader<'a> {
    fn read(mut self, text: &'a str) -> Prefix<'a> {
        let mut rest = text;
        while self.prefix.author != Author::User {
            // Files that were joined keep their byte order marks.
            rest = rest.trim_start_matches(|c: char| is_separator(c) || matches!(c, ':' | '\u{feff}'));
            if rest.is_empty() {
                break;
            }
            let known = self.header(rest).or_else(|| self.time(rest)).or_else(|| self.label_set(rest));
            rest = known.unwrap_or_else(|| self.word(rest));
        }
        self.name_untagged_host();
        self.prefix
    }

    /// `4,812,12500000,-;` of `/dev/kmsg`, or `<4>`, perhaps followed by RFC 5424's `1 TIME HOST PROGRAM`.
    fn header(&mut self, text: &'a str) -> Option<&'a str> {
        if let Some(record) = Record::parse(text.as_bytes()) {
            self.blame_user_unless(record.is_kernels());
            self.see_time(format!("{}.{:06}", record.time.as_secs(), record.time.subsec_micros()).into());
            self.stage = Stage::InMessage;
            return text.split_once(';').map(|(_, rest)| rest);
        }
        let (priority, rest) = text.strip_prefix('<')?.split_once('>')?;
        self.blame_user_unless(record::is_kernels(priority.parse::<u8>().ok()?.into()));
        let ["1", time, host, program, _] = rest.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            return Some(rest);
        };
        self.blame_user_unless(program == "-" || is_kernel_tag(program));
        self.prefix.time = (time != "-").then_some(time.into());
        self.name_host(host);
        Some("")
    }

    /// `[  12.345678]`, `[Mon Mar  2 10:00:00 2026]`, or a clock with the date before it.
    fn time(&mut self, text: &'a str) -> Option<&'a str> {
        if let Some((inside, rest)) = bracketed(text) {
            if is_time(inside) {
                // Whatever label a script puts before dmesg's lines most likely tells their node.
                if self.stage == Stage::BeforeTime && self.prefix.host.is_none() {
                    let mut words = self.words.iter().map(|(word, _)| *word);
                    self.prefix.labels.extend(words.find(|word| word.contains(char::is_alphabetic)));
                }
                self.name_untagged_host();
                self.see_time(inside.trim().into());
                self.has_uptime |= !inside.contains(':');
            } else if self.stage == Stage::BeforeTime && self.words.is_empty() {
                self.prefix.labels.push(inside);
            }
            return Some(rest);
        }
        let end = text.find(|c: char| !c.is_ascii_digit() && !"-+:.,/TZ".contains(c)).unwrap_or(text.len());
        // A comma starts the fraction of a second, or the next column.
        let is_column = |(_, after): &(&str, &str)| after.contains(['.', 'T']) || after.is_empty();
        let clock = text[..end].split_once(',').filter(is_column).map_or(&text[..end], |(clock, _)| clock);
        let clock = clock.trim_end_matches([':', ',']);
        if !is_clock(clock) {
            return None;
        }
        let is_date = |word: &str| !is_name(word) || (word.chars().count() <= 5 && !is_numbered_name(word));
        let date = self.words.iter().rev().take(DATE_WORDS_MAX).take_while(|(word, _)| is_date(word));
        let start = date.last().map_or(text, |(_, from)| *from);
        self.keep_numbered_name();
        let rest = after_zone(&text[clock.len()..]);
        self.see_time(start[..start.len() - rest.len()].into());
        Some(rest)
    }

    /// `{host="gpu01", job="journal"}`, as Loki and Prometheus write it.
    fn label_set(&mut self, text: &'a str) -> Option<&'a str> {
        let (inside, rest) = text.strip_prefix('{')?.split_once('}').filter(|(it, _)| it.contains("=\""))?;
        let set = fields::read(inside);
        self.prefix.labels.extend(set.host.is_none().then_some(inside));
        self.prefix = std::mem::take(&mut self.prefix).within(&set);
        Some(rest)
    }

    fn word(&mut self, text: &'a str) -> &'a str {
        let (word, after) = first_word(text);
        let is_one_of = |words: &[&str], word: &str| words.iter().any(|it| it.eq_ignore_ascii_case(word));
        // dmesg pads a facility and a level before their colons, and BusyBox joins them with a dot.
        let next = first_word(after.trim_start_matches([' ', ':'])).0;
        let (facility, level) = word.split_once('.').unwrap_or((word, next));
        if LEVELS.contains(&level) && (facility == "kern" || is_users_facility(facility)) {
            self.blame_user_unless(facility == "kern");
        } else if is_one_of(&LEVELS, word) || is_one_of(&CAPTIONS, word) {
            return after;
        } else if matches!((word, next), ("stdout" | "stderr", "F" | "P")) {
            (self.stage, self.has_wrappers_time) = (Stage::BeforeTime, true);
            self.words.clear();
            return &after.trim_start_matches([' ', ':'])[1..];
        } else if self.stage == Stage::AfterTime && !is_kernel_tag(word) && !has_process_id(word) {
            // Here a colon within a word makes no tag, as in `10.0.0.1:514`.
            let (whole, after) = text.split_at(first_word_with_colons(text).len());
            match whole.strip_suffix(':') {
                Some(tag) => self.tag(tag, after),
                None => self.words.push((word, text)),
            }
            return after;
        } else if after.starts_with(':') || (self.stage == Stage::AfterTime && is_kernel_tag(word)) {
            let rest = after.strip_prefix(':').unwrap_or(after);
            // pdsh and Talos put a space after a host, and grep none after a file or a line number.
            let is_greps = self.stage == Stage::BeforeTime && !rest.starts_with([' ', '\t']);
            if !is_greps || is_kernel_tag(word) || has_process_id(word) {
                self.tag(word, rest);
            } else if !is_number(word) && !word.contains('=') {
                let from = *self.from_file.get_or_insert(text);
                self.prefix.file = Some(&from[..from.len() - after.len()]);
                self.words.clear();
            }
        } else if self.stage == Stage::BeforeTime
            && (after.starts_with('\t') || after.trim_start().starts_with('|'))
            && self.words.is_empty()
            && self.prefix.host.is_none()
            && !is_number(word)
        {
            self.name_host(word);
        } else {
            self.words.push((word, text));
        }
        after
    }

    /// A word that ends in a colon, and the rest of the prefix.
    fn tag(&mut self, tag: &'a str, rest: &str) {
        let words = self.words.len();
        if is_kernel_tag(tag) {
            if let Some((host, _)) = self.words.pop() {
                self.name_host(host);
            }
            self.keep_numbered_name();
            self.words.clear();
            (self.prefix.author, self.stage) = (Author::Kernel, Stage::InMessage);
        } else if has_process_id(tag) || (self.stage == Stage::AfterTime && words == 1 && is_name(tag)) {
            self.prefix.author = Author::User;
        } else if self.stage == Stage::BeforeTime {
            // `cat -n` and `uniq -c` put a number first.
            if self.words.iter().all(|(word, _)| is_number(word)) {
                self.name_host(tag);
            } else {
                self.prefix.labels.push(tag);
            }
            self.words.clear();
        } else if self.stage == Stage::AfterTime && words == 0 && !self.has_uptime && starts_line(rest) {
            // A tool such as `ts` has put the time before pdsh's label, so the log's own prefix is yet to come.
            self.name_host(tag);
            self.stage = Stage::BeforeTime;
            self.has_wrappers_time = true;
        } else if self.stage != Stage::AfterTime || words <= 1 {
            (self.prefix.author, self.stage) = (Author::OtherMessage, Stage::InMessage);
        }
    }

    /// The first time is the line's, since syslog's comes before the kernel's uptime.
    fn see_time(&mut self, time: Cow<'a, str>) {
        let is_first = self.prefix.time.is_none()
            || std::mem::take(&mut self.has_wrappers_time)
            || self.prefix.author == Author::OtherMessage;
        if is_first {
            self.prefix.time = Some(time);
        }
        if self.stage == Stage::BeforeTime {
            self.stage = Stage::AfterTime;
        }
        self.prefix.author = if self.prefix.author == Author::User { Author::User } else { Author::Kernel };
        self.words.clear();
    }

    /// `TIME HOST MESSAGE`, as a syslog server writes what netconsole sends.
    fn name_untagged_host(&mut self) {
        match (self.stage, &self.words[..]) {
            (Stage::AfterTime, [(host, _)]) => self.name_host(host),
            _ => self.keep_numbered_name(),
        }
    }

    /// Among words of unknown meaning, one like `gpu01` most likely names the node.
    fn keep_numbered_name(&mut self) {
        if self.stage != Stage::InMessage && !self.has_uptime {
            let mut words = self.words.iter().map(|(word, _)| *word);
            self.prefix.labels.extend(words.find(|word| is_numbered_name(word)));
        }
    }

    /// A word that cannot be a host's name, such as `root@gpu01` or the rank of `srun -l`, is kept as a label.
    fn name_host(&mut self, word: &'a str) {
        let is_host = word.parse::<IpAddr>().is_ok()
            || (word.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
                && word.contains(char::is_alphabetic));
        if is_host {
            self.prefix.set_host(word);
        } else if word.contains(char::is_alphanumeric) {
            self.prefix.labels.push(word);
        }
    }

    fn blame_user_unless(&mut self, is_kernels: bool) {
        if !is_kernels {
            self.prefix.author = Author::User;
        }
    }
}

/// Every node that was given no name calls itself so.
pub fn is_localhost(host: &str) -> bool {
    matches!(host, "localhost" | "localhost.localdomain")
}

pub fn is_users_facility(word: &str) -> bool {
    FACILITIES.contains(&word) || word.strip_prefix("local").is_some_and(is_number)
}

/// Such as `kernel`, `Kernel` or `kernel[-]`.
pub fn is_kernel_tag(tag: &str) -> bool {
    let name = tag.split('[').next().unwrap_or(tag);
    KERNEL_TAGS.iter().any(|it| it.eq_ignore_ascii_case(name)) && !has_process_id(tag)
}

fn has_process_id(tag: &str) -> bool {
    let id = tag.strip_suffix(']').and_then(|it| it.rsplit_once('['));
    id.is_some_and(|(name, id)| !name.is_empty() && is_number(id) && id != "0")
}

/// Whether the text can be a log's prefix, and is not the start of a message that quotes the driver's.
fn starts_line(text: &str) -> bool {
    let text = text.trim_start();
    !text.starts_with(char::is_alphabetic)
        || text.starts_with("kern")
        || text.split_whitespace().take(DATE_WORDS_MAX).any(is_clock)
}

/// Passes over `CET`, `PM`, `+01:00` or `GMT+08:00`. Just before `kernel`, such a word may be the host.
fn after_zone(text: &str) -> &str {
    let (zone, rest) = text.strip_prefix(' ').and_then(|it| it.split_once(' ')).unwrap_or_default();
    let (name, offset) = zone.split_once(['+', '-']).unwrap_or((zone, ""));
    let is_zone = match name {
        "" | "GMT" | "UTC" if !offset.is_empty() => offset.split(':').all(is_number),
        _ => {
            (2..=5).contains(&zone.len())
                && zone.bytes().all(|byte| byte.is_ascii_uppercase())
                && !is_kernel_tag(first_word(rest).0)
        }
    };
    if is_zone { &text[1 + zone.len()..] } else { text }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `gpu01`, and unlike a month or prose.
fn is_numbered_name(word: &str) -> bool {
    word.starts_with(char::is_alphabetic)
        && word.contains(|c: char| c.is_ascii_digit())
        && !word.contains('=')
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, ',' | ';' | '|' | '"')
}

fn is_name(word: &str) -> bool {
    !word.starts_with(|c: char| c.is_ascii_digit())
}

fn first_word_with_colons(text: &str) -> &str {
    let whole = text.split(is_separator).next().unwrap_or_default();
    // A line that was cut off runs into the next one's time.
    let next_line =
        whole.find('[').filter(|at| *at > 0 && bracketed(&text[*at..]).is_some_and(|it| is_time(it.0)));
    &whole[..next_line.unwrap_or(whole.len())]
}

fn first_word(text: &str) -> (&str, &str) {
    let whole = first_word_with_colons(text);
    let address = whole.strip_suffix(':').unwrap_or(whole);
    let word =
        if address.parse::<IpAddr>().is_ok() { address } else { whole.split(':').next().unwrap_or_default() };
    text.split_at(word.len())
}

fn bracketed(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('[')?.split_once(']')
}

/// Whether text from within brackets is a time: seconds, a clock, or dmesg's `<0.000004>`.
fn is_time(inside: &str) -> bool {
    (inside.contains('.') && inside.trim().parse::<f64>().is_ok())
        || (inside.contains([':', '<']) && inside.contains(|c: char| c.is_ascii_digit()))
}

/// `10:00:00`, `2026-03-02T10:00:00,5+01:00` or `1772445600.123456`
fn is_clock(text: &str) -> bool {
    let mut parts = text.split(':');
    let (first, minutes, seconds) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
    let hours = first.rsplit(['T', '-', '/']).next().unwrap_or_default();
    match (minutes, seconds) {
        (Some(minutes), Some(_)) => {
            is_number(hours) && hours.len() <= 2 && is_number(minutes) && minutes.len() == 2
        }
        _ => text
            .split_once('.')
            .is_some_and(|(whole, part)| is_number(whole) && is_number(part) && part.len() >= 3),
    }
}
