//! The end of a scan: each device's faults together, and what the agent would do about them.

use std::io::{self, Write};

use chipmedic_agent::{
    terminal::paint::{self, BOLD, Cell, DIM, PLAIN},
    view::treatment::{Policy, advice},
};
use chipmedic_core::{Code, DeviceKind, Effects, Level, PciAddress, Repair};

const CODES_MAX: usize = 6;
/// This fault's level depends on the switch's generation, which a log often does not show.
const LINK_FAULT: (&str, &str) = ("sxid", "20034");
const LINK_FAULT_ADVICE: &str =
    "before Hopper (A100), drain the node and reboot it; else go by the GPUs' faults";

/// A device: the words for its node, such as ` on gpu-011`, then its kind and its address.
type Identity = (String, DeviceKind, Option<PciAddress>);

struct Device<'a> {
    identity: Identity,
    /// The worst first.
    levels: Vec<Level>,
    counts: Vec<(&'a Code, u64)>,
}

#[derive(Default)]
pub struct Summary<'a>(Vec<Device<'a>>);

impl<'a> Summary<'a> {
    /// The worst must come first.
    pub fn add(&mut self, identity: Identity, code: &'a Code, level: Level, count: u64) {
        let Some(device) = self.0.iter_mut().find(|device| device.identity == identity) else {
            return self.0.push(Device { identity, levels: vec![level], counts: vec![(code, count)] });
        };
        device.levels.push(level);
        match device.counts.iter_mut().find(|(known, _)| *known == code) {
            Some((_, total)) => *total += count,
            None => device.counts.push((code, count)),
        }
    }

    /// Prints the devices. Those that would get the same treatment share its description.
    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut groups: Vec<(_, Vec<Vec<Cell>>)> = Vec::new();
        for device in &self.0 {
            let treatment = device.treatment();
            match groups.iter_mut().find(|(known, _)| *known == treatment) {
                Some((_, rows)) => rows.push(device.row()),
                None => groups.push((treatment, vec![device.row()])),
            }
        }
        for ((policy, advice), rows) in groups {
            writeln!(out)?;
            paint::table(out, &rows)?;
            for (label, text) in policy.lines().into_iter().chain([("to do", advice.as_str())]) {
                writeln!(out, "  {DIM}{label:10}{DIM:#}  {text}")?;
            }
        }
        Ok(())
    }
}

impl Device<'_> {
    fn treatment(&self) -> (Policy, String) {
        let worst = self.levels[0];
        let effects: Effects = self.levels.iter().copied().collect();
        // A log does not show what has been repaired.
        let is_repairable = worst.effects().repair != Repair::None;
        let caveat = if is_repairable { ", unless that has been done since" } else { "" };
        let has_link_fault = self.counts.iter().any(|(code, _)| (code.family(), code.name()) == LINK_FAULT);
        let advice = if has_link_fault && worst == Level::Note { LINK_FAULT_ADVICE } else { advice(worst) };
        (Policy::of(effects, self.identity.1 == DeviceKind::Switch), format!("{advice}{caveat}"))
    }

    fn row(&self) -> Vec<Cell> {
        let ((node, kind, pci), worst) = (&self.identity, self.levels[0]);
        let noun = if *kind == DeviceKind::Switch { "NVSwitch" } else { "GPU" };
        let pci = pci.map_or("without an address".to_owned(), |pci| pci.to_string());
        let named = self.counts.iter().take(CODES_MAX).map(|(code, count)| match count {
            1 => code.to_string(),
            _ => format!("{code} ({count} times)"),
        });
        let more =
            (self.counts.len() > CODES_MAX).then(|| format!("and {} more", self.counts.len() - CODES_MAX));
        vec![
            (BOLD, format!("{noun} {pci}{node}")),
            (paint::level(worst), worst.to_string()),
            (PLAIN, named.chain(more).collect::<Vec<_>>().join(", ")),
        ]
    }
}
