//! The headings with which tools name the host or the file of the lines under them.

/// Every heading holds one of these.
pub const MARKERS: [&str; 6] = ["=> ", " | rc=", "[SUCCESS] ", "[FAILURE] ", RULE, ":\n"];
/// dshbak and clush put a host's name between two rules.
const RULE: &str = "---------------";

/// What the latest headings have said.
#[derive(Default)]
pub struct Headings {
    pub host: Option<String>,
    pub file: Option<String>,
    /// Salt's `HOST:`. Other text has such lines too, so it holds only for lines that are indented.
    pub label: Option<String>,
    /// The line number of a rule that the next one may pair with.
    rule: Option<u64>,
}

impl Headings {
    pub fn is_empty(&self) -> bool {
        self.host.is_none() && self.file.is_none() && self.label.is_none()
    }

    pub fn see(&mut self, line: &str, number: u64, line_above: &[u8]) {
        let line = line.trim_end();
        if line.strip_prefix(RULE).is_some_and(|rest| matches!(rest, "" | "-")) {
            if self.rule.replace(number).is_some_and(|first| first + 2 == number) {
                let name = String::from_utf8_lossy(line_above);
                (self.host, self.rule) = (name.split_whitespace().next().map(str::to_owned), None);
            }
        } else if let Some(file) = line.strip_prefix("==> ").and_then(|rest| rest.strip_suffix(" <==")) {
            self.file = Some(file.to_owned());
        } else if let Some(host) = host(line) {
            self.host = Some(host.to_owned());
        } else if let Some(label) = line.strip_suffix(':').filter(|it| is_word(it)) {
            self.label = Some(label.to_owned());
        }
    }
}

/// Ansible's `HOST | CHANGED …` and `ok: [HOST] => …`, or pssh's `[1] 10:00:00 [SUCCESS] HOST`.
fn host(line: &str) -> Option<&str> {
    match line.splitn(5, ' ').collect::<Vec<_>>()[..] {
        [host, "|", "CHANGED" | "SUCCESS" | "FAILED" | "FAILED!", ..]
        | [_, _, "[SUCCESS]" | "[FAILURE]", host, ..] => Some(host),
        ["ok:" | "changed:" | "failed:" | "fatal:", host, ..] => host.strip_prefix('[')?.split(']').next(),
        _ => None,
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
}
