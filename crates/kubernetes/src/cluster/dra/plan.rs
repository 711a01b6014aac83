//! Which rules are to stand, and whether they are enough. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_core::{DeviceId, Devices};
use jiff::{SignedDuration, Timestamp};

use super::Target;
use crate::dra::{Claim, DeviceName, Rule};

/// The API server's times are whole seconds, and a scheduler sees a rule within one.
const SEEN_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// A scheduler may write an allocation well after it has decided on it.
const WRITTEN_WITHIN: SignedDuration = SignedDuration::from_secs(30);

pub type Wanted = BTreeMap<DeviceName, DeviceId>;

pub struct Plan<'a> {
    pub out: &'a Devices,
    /// Only these may lose their rules. The others are out, or not yet seen to be sound.
    pub is_sound: &'a dyn Fn(&DeviceId) -> bool,
    pub published: &'a BTreeMap<DeviceName, Target>,
    pub standing: &'a [Rule],
}

impl Plan<'_> {
    /// A rule stays while its device is not published, since the driver may come back at any moment.
    pub fn wanted(&self) -> Wanted {
        let held = self.standing.iter().filter(|rule| !(self.is_sound)(&rule.withdraws));
        let withdrawn: BTreeSet<&DeviceId> =
            held.clone().map(|rule| &rule.withdraws).chain(self.out).collect();
        let unclaimed =
            held.filter(|rule| self.published.get(&rule.selects).is_none_or(|it| *it == Target::Unknown));
        let matching = self.published.iter().filter_map(|(name, target)| match target {
            Target::On(id, _) if withdrawn.contains(id) => Some((name.clone(), id.clone())),
            _ => None,
        });
        unclaimed.map(|rule| (rule.selects.clone(), rule.withdraws.clone())).chain(matching).collect()
    }

    /// Whether no pod can come to a withdrawn device once the wanted rules stand.
    pub fn suffices<'a>(&self, mut claims: impl Iterator<Item = &'a Claim>) -> bool {
        let wanted = self.wanted();
        let has_rules = |id: &DeviceId| wanted.values().any(|it| it == id);
        let is_unknown =
            |(name, target): (&DeviceName, &Target)| *target == Target::Unknown && !wanted.contains_key(name);
        // A device without a rule may be one that we cannot match, or that an absent driver is about to publish.
        let may_be_offered = self.published.is_empty() || self.published.iter().any(is_unknown);
        let can_be_joined =
            |claim: &Claim| claim.is_shared && claim.devices.iter().any(|it| wanted.contains_key(it));
        (self.out.is_empty() || !self.published.iter().any(is_unknown))
            && (!may_be_offered || self.out.iter().all(has_rules))
            && !claims.any(can_be_joined)
    }
}

/// Whether the claim proves that a scheduler has given out a device in spite of the rule.
pub fn defies(claim: &Claim, rule: &Rule) -> bool {
    let is_later = |time: Option<Timestamp>, margin| {
        time.zip(rule.created).is_some_and(|(it, rule)| it.duration_since(rule) >= margin)
    };
    claim.devices.contains(&rule.selects)
        && !claim.tolerates_us
        && (is_later(claim.created, SEEN_WITHIN)
            || (!claim.is_shared && is_later(claim.scheduled, WRITTEN_WITHIN)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(device: &str) -> DeviceName {
        DeviceName { driver: "d".into(), pool: "p".into(), device: device.into() }
    }

    fn rule(device: &str, id: &str) -> Rule {
        Rule {
            name: String::new(),
            selects: name(device),
            withdraws: DeviceId::new(id),
            created: Some(Timestamp::UNIX_EPOCH),
        }
    }

    /// Slices and rules are written as `device=id`, where the id `?` is unknown. Only the id `sound` is sound.
    fn plan(out: &str, published: &str, standing: &str, claims: &[Claim]) -> String {
        let target = |id| if id == "?" { Target::Unknown } else { Target::On(DeviceId::new(id), None) };
        let published =
            published.split(' ').filter_map(|it| it.split_once('=')).map(|(it, id)| (name(it), target(id)));
        let standing = standing.split(' ').filter_map(|it| it.split_once('=')).map(|(it, id)| rule(it, id));
        let plan = Plan {
            out: &out.split_whitespace().map(DeviceId::new).collect(),
            is_sound: &|id| id.as_str() == "sound",
            published: &published.collect(),
            standing: &standing.collect::<Vec<_>>(),
        };
        let rules = plan.wanted().into_iter().map(|(it, id)| format!("{}={id}", it.device));
        rules.chain((!plan.suffices(claims.iter())).then(|| "taint".to_owned())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn rules_follow_a_device_from_name_to_name_until_it_is_seen_to_be_sound() {
        assert_eq!(plan("a", "0-x=a 0-y=a 1=sound", "", &[]), "0-x=a 0-y=a");
        assert_eq!(plan("a", "0=sound 1=a", "0=a", &[]), "1=a");
        assert_eq!(plan("", "0=sound 1=a", "0=a", &[]), "1=a");
        assert_eq!(plan("", "0=?", "0=a", &[]), "0=a");
        assert_eq!(plan("a", "", "0=a", &[]), "0=a");
        assert_eq!(plan("a", "1=sound", "", &[]), "");
        assert_eq!(plan("", "0=sound 1=?", "0=sound 2=sound", &[]), "");
    }

    #[test]
    fn the_node_is_tainted_where_a_pod_could_pass_the_rules() {
        assert_eq!(plan("a", "", "", &[]), "taint");
        assert_eq!(plan("a", "0=a 1=?", "", &[]), "0=a taint");
        let claim =
            |device, is_shared| Claim { devices: [name(device)].into(), is_shared, ..Claim::default() };
        assert_eq!(plan("a", "0=a 1=sound", "", &[claim("0", true)]), "0=a taint");
        assert_eq!(plan("a", "0=a 1=sound", "", &[claim("0", false), claim("1", true)]), "0=a");
    }

    #[test]
    fn only_a_claim_that_was_surely_allocated_behind_the_rule_defies_it() {
        let at = |second| Timestamp::from_second(second).ok();
        let claim = |created, scheduled| Claim {
            devices: [name("0")].into(),
            created: at(created),
            scheduled: at(scheduled),
            ..Claim::default()
        };
        let ours = rule("0", "a");
        assert!(defies(&claim(2, 2), &ours) && defies(&claim(-900, 30), &ours));
        assert!(!defies(&claim(1, 29), &ours) && !defies(&claim(2, 2), &rule("1", "a")));
        assert!(!defies(&Claim { is_shared: true, ..claim(-900, 30) }, &ours));
        assert!(!defies(&Claim { tolerates_us: true, ..claim(60, 60) }, &ours));
    }
}
