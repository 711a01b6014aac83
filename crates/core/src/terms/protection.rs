//! How long a holder may stay when a repair needs it gone: what it asks for, and what the administrator allows.

use std::{collections::BTreeMap, time::Duration};

/// From the least protection to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionPolicy {
    #[default]
    AtOnce,
    AfterNotice(Duration),
    Never,
}

/// What the [`EvictionRules`] need to know of a holder. The default is evicted at once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Protection {
    /// None if no rule applies, as to a holder that is leaving anyway.
    pub namespace: Option<String>,
    /// The holder's own choice.
    pub asked: Option<EvictionPolicy>,
    /// What it asks of anyone who would disrupt it. That does not hold once a device of its own is broken.
    pub if_sound: EvictionPolicy,
}

/// Each key is a namespace, or the start of one followed by `*`.
type ByNamespace = BTreeMap<String, EvictionPolicy>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EvictionRules {
    /// For holders that ask for nothing. Without an entry they are evicted at once.
    pub policies: ByNamespace,
    /// The most that a holder may ask for beyond that. Without an entry there is no limit.
    pub limits: ByNamespace,
}

impl EvictionRules {
    pub fn policy(&self, holder: &Protection, is_sound: bool) -> EvictionPolicy {
        let Some(namespace) = &holder.namespace else { return EvictionPolicy::AtOnce };
        let usual = best_match(&self.policies, namespace).unwrap_or_default();
        let limit = best_match(&self.limits, namespace).unwrap_or(EvictionPolicy::Never).max(usual);
        match holder.asked {
            // An administrator's `never` is a ban on evictions there, which no holder can lift.
            _ if usual == EvictionPolicy::Never => usual,
            Some(asked) => asked.min(limit),
            None if is_sound => holder.if_sound.clamp(usual, limit),
            None => usual,
        }
    }
}

/// The namespace's own entry, else that of the longest pattern that it matches.
fn best_match(entries: &ByNamespace, namespace: &str) -> Option<EvictionPolicy> {
    let matches = |key: &str| key.strip_suffix('*').is_some_and(|start| namespace.starts_with(start));
    let by_pattern = || entries.iter().filter(|(key, _)| matches(key)).max_by_key(|(key, _)| key.len());
    entries.get(namespace).or_else(|| by_pattern().map(|(_, policy)| policy)).copied()
}

#[cfg(test)]
mod tests {
    use super::{EvictionPolicy::*, *};

    #[test]
    fn a_holder_chooses_within_what_the_administrator_allows() {
        let hours = |count| AfterNotice(Duration::from_hours(count));
        let entries = |all: &[(&str, EvictionPolicy)]| all.iter().map(|it| (it.0.to_owned(), it.1)).collect();
        let rules = EvictionRules {
            policies: entries(&[
                ("t*", hours(1)),
                ("team-*", hours(2)),
                ("team-", hours(3)),
                ("prod", Never),
            ]),
            limits: entries(&[("team-*", hours(8)), ("team-b", AtOnce), ("ci", AtOnce), ("prod", AtOnce)]),
        };
        // The last two are for a holder whose devices are sound, and for one with a broken device.
        for (namespace, asked, if_sound, expected) in [
            ("other", None, AtOnce, [AtOnce, AtOnce]),
            ("other", None, Never, [Never, AtOnce]),
            ("other", Some(Never), AtOnce, [Never, Never]),
            ("other", Some(hours(5)), Never, [hours(5), hours(5)]),
            ("test", None, AtOnce, [hours(1), hours(1)]),
            ("team-", None, AtOnce, [hours(3), hours(3)]),
            ("team-a", None, Never, [hours(8), hours(2)]),
            ("team-a", Some(AtOnce), AtOnce, [AtOnce, AtOnce]),
            ("team-a", Some(Never), AtOnce, [hours(8), hours(8)]),
            ("team-b", Some(Never), AtOnce, [hours(2), hours(2)]),
            ("ci", None, Never, [AtOnce, AtOnce]),
            ("prod", Some(AtOnce), AtOnce, [Never, Never]),
            ("production", None, AtOnce, [AtOnce, AtOnce]),
        ] {
            let holder = Protection { namespace: Some(namespace.to_owned()), asked, if_sound };
            assert_eq!([true, false].map(|is_sound| rules.policy(&holder, is_sound)), expected, "{holder:?}");
        }
    }
}
