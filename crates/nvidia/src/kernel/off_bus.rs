//! The ways in which the driver says, without an Xid, that a GPU has left the bus.

use chipmedic_core::{Code, DeviceKind, PciAddress};

use super::{
    Line,
    syntax::{GPU_PREFIX, report},
};
use crate::device;

pub(super) const OPENING: &str = "NVRM: The NVIDIA GPU ";

/// What follows the address. Drivers break the lines at different words, and open the same way to say
/// that a GPU is not supported.
const WORDS: [&str; 12] =
    ["(PCI", "ID:", ANY, "installed", "in", "this", "system", "has", "fallen", "off", "the", "bus"];
const ANY: &str = "*";

/// Other CPUs may log between the lines. After this many, the rest would be about some other GPU.
const MESSAGES_MAX: u8 = 16;

/// `NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.`, or an old driver's `NVRM: GPU at … has fallen…`
pub(super) fn parse_short_form(message: &str) -> Option<Line> {
    let rest = message.strip_prefix("NVRM: GPU ")?;
    let (address, rest) = rest.strip_prefix("at ").unwrap_or(rest).split_once(' ')?;
    if !rest.strip_prefix("GPU ").unwrap_or(rest).starts_with("has fallen off the bus") {
        return None;
    }
    let address = address.strip_prefix("PCI:").unwrap_or(address).trim_end_matches(':');
    Some(line(address.parse().ok()?, message))
}

fn line(pci: PciAddress, message: &str) -> Line {
    report(device::at(DeviceKind::Accelerator, pci), Code::new("xid", 79), None, message)
}

/// Follows the three-line form, whether it comes as one message or as several.
#[derive(Debug, Default)]
pub(super) struct LongForm(Option<Unfinished>);

#[derive(Debug)]
struct Unfinished {
    pci: PciAddress,
    words_seen: usize,
    messages_seen: u8,
    text: String,
}

impl LongForm {
    pub fn message(&mut self, message: &str) -> Option<Line> {
        let Some(rest) = message.strip_prefix(OPENING) else { return self.go_on(message) };
        let (address, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        self.0 = address.parse().ok().zip(advance(0, rest)).map(|(pci, words_seen)| Unfinished {
            pci,
            words_seen,
            messages_seen: 0,
            text: message.to_owned(),
        });
        self.finish()
    }

    pub fn go_on(&mut self, message: &str) -> Option<Line> {
        self.0.take_if(|report| report.messages_seen >= MESSAGES_MAX);
        let report = self.0.as_mut()?;
        report.messages_seen += 1;
        report.words_seen = advance(report.words_seen, message.strip_prefix(GPU_PREFIX)?)?;
        report.text.push('\n');
        report.text.push_str(message);
        self.finish()
    }

    fn finish(&mut self) -> Option<Line> {
        let report = self.0.take_if(|report| report.words_seen == WORDS.len())?;
        Some(line(report.pci, &report.text))
    }
}

/// How many of the words have been seen after `text`, unless it says something else.
fn advance(seen: usize, text: &str) -> Option<usize> {
    let words = text.split_whitespace().filter(|word| *word != "NVRM:");
    words.zip(WORDS.iter().skip(seen)).try_fold(seen, |seen, (word, expected)| {
        (*expected == ANY || word.trim_end_matches('.') == *expected).then_some(seen + 1)
    })
}
