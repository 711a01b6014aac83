//! A GPU's MIG layout, as the steps that make it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// MIG mode comes first, then each GPU instance with its compute instances. It is empty outside MIG mode.
/// The order is fixed, so a layout that we have only partly made is a beginning of the whole one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout(pub Vec<Step>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Mode,
    GpuInstance(Shape),
    /// It lies in the GPU instance before it.
    ComputeInstance(Shape),
}

/// A profile's id, and a placement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub profile: u32,
    pub start: u32,
    pub size: u32,
}

/// Whether `whole` begins with `part`. Older drivers place compute instances as they like, so that does not count.
fn begins_with(whole: &[Step], part: &[Step]) -> bool {
    let are_alike = |pair| match pair {
        (&Step::ComputeInstance(one), &Step::ComputeInstance(other)) => one.profile == other.profile,
        (one, other) => one == other,
    };
    part.len() <= whole.len() && whole.iter().zip(part).all(are_alike)
}

impl Layout {
    pub fn is_off(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_instances(&self) -> bool {
        self.0.len() > 1
    }

    pub fn begins_with(&self, part: &Self) -> bool {
        begins_with(&self.0, &part.0)
    }

    /// Whether it has all of `other`, and perhaps more.
    pub fn contains(&self, other: &Self) -> bool {
        other.parts().all(|wanted| self.parts().any(|part| begins_with(part, wanted)))
    }

    /// The mode, and each GPU instance together with its compute instances.
    fn parts(&self) -> impl Iterator<Item = &[Step]> {
        self.0.chunk_by(|_, next| matches!(next, Step::ComputeInstance(_)))
    }
}

/// Gives the GPU instances as `nvidia-smi mig -cgi` takes them.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |step: &Step| match step {
            Step::GpuInstance(Shape { profile, start, .. }) => Some(format!("{profile}:{start}")),
            _ => None,
        };
        let instances: Vec<String> = self.0.iter().filter_map(spell).collect();
        match (self.is_off(), instances.is_empty()) {
            (true, _) => f.write_str("MIG mode off"),
            (false, true) => f.write_str("MIG mode without instances"),
            (false, false) => write!(f, "the MIG instances {}", instances.join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A capital is a GPU instance and a digit a compute instance. Only the latter's place depends on the order.
    fn layout(steps: &str) -> Layout {
        let step = |(start, letter): (u32, char)| match letter {
            'm' => Step::Mode,
            'A'..='Z' => Step::GpuInstance(Shape { profile: 9, start: letter.into(), size: 4 }),
            _ => Step::ComputeInstance(Shape { profile: letter.into(), start, size: 1 }),
        };
        Layout((0..).zip(steps.chars()).map(step).collect())
    }

    #[test]
    fn only_a_beginning_can_be_our_own_work_and_only_all_of_it_is_enough() {
        let wanted = layout("mB11D2");
        for (found, is_beginning, is_enough) in [
            ("", true, false),
            ("m", true, false),
            ("mB1", true, false),
            ("mB11D", true, false),
            ("mB11D2", true, true),
            ("mA1B11C1D2", false, true),
            ("mD2", false, false),
            ("mB2", false, false),
            ("mB1D2", false, false),
        ] {
            let verdict = (wanted.begins_with(&layout(found)), layout(found).contains(&wanted));
            assert_eq!(verdict, (is_beginning, is_enough), "{found}");
        }
    }
}
