//! What a pod's annotations say about its eviction.

use chipmedic_agent::spelling::{did_you_mean, nearest};
use chipmedic_core::{EvictionPolicy, Protection, human_duration, printable, shortened};

use super::Pod;
use crate::{AUTHOR, names::EVICTION_POLICY};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const QUOTED_MAX: usize = 64;

/// Reads a policy as the annotation and the configuration write it.
pub fn parse_policy(text: &str) -> Result<EvictionPolicy, String> {
    let cause = match (text.trim(), human_duration::parse(text)) {
        ("at-once", _) => return Ok(EvictionPolicy::AtOnce),
        ("never", _) => return Ok(EvictionPolicy::Never),
        (_, Ok(length)) if length.is_zero() => return Ok(EvictionPolicy::AtOnce),
        (_, Ok(length)) => return Ok(EvictionPolicy::AfterNotice(length)),
        (text, Err(cause)) if text.starts_with(|c: char| c.is_ascii_digit()) => cause,
        _ => "write at-once, never, or the length of a notice, such as 30m",
    };
    Err(format!("\"{}\" is no eviction policy: {cause}", printable(&shortened(text, QUOTED_MAX))))
}

impl Pod {
    pub fn protection(&self) -> Protection {
        if self.terminating {
            return Protection::default();
        }
        let says = |key: &str| self.annotations.get(key).map(|value| value.trim().to_ascii_lowercase());
        let autoscaler = (says(SAFE_TO_EVICT).as_deref() == Some("false")).then_some(EvictionPolicy::Never);
        // Karpenter also takes a duration, which it counts from the pod's start. A notice as long ends no sooner.
        let karpenter = says(DO_NOT_DISRUPT).filter(|value| value != "false").map(|value| {
            human_duration::parse(&value).map_or(EvictionPolicy::Never, EvictionPolicy::AfterNotice)
        });
        Protection {
            namespace: Some(self.namespace.clone()),
            // A slip must not cost a job that meant to protect itself.
            asked: self.asked_policy().map(|asked| asked.unwrap_or(EvictionPolicy::Never)),
            if_sound: autoscaler.max(karpenter).unwrap_or_default(),
        }
    }

    /// What is wrong with the pod's annotation, in words for its owner.
    pub fn mistyped_policy(&self) -> Option<String> {
        let cause = self.asked_policy()?.err()?;
        Some(format!(
            "The pod counts as asking for {EVICTION_POLICY}: never, until this is corrected: {cause}"
        ))
    }

    fn asked_policy(&self) -> Option<Result<EvictionPolicy, String>> {
        if let Some(value) = self.annotations.get(EVICTION_POLICY) {
            return Some(parse_policy(value));
        }
        let is_slip = |key: &&String| {
            key.len() > AUTHOR.len() + 1 && nearest(key, [EVICTION_POLICY]).is_some()
                || key.starts_with(AUTHOR) && key.contains("evict")
        };
        let key = shortened(self.annotations.keys().find(is_slip)?, QUOTED_MAX);
        Some(Err(format!("The annotation {key} is unknown{}", did_you_mean(EVICTION_POLICY))))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use EvictionPolicy::*;

    use super::*;

    fn pod(key: &str, value: &str) -> Pod {
        Pod { annotations: [(key.to_owned(), value.to_owned())].into(), ..Pod::default() }
    }

    #[test]
    fn annotations_are_read_and_a_slip_protects_the_pod_and_is_named() {
        let half_hour = AfterNotice(Duration::from_mins(30));
        for (key, value, asked, if_sound, complaint) in [
            (EVICTION_POLICY, "at-once", Some(AtOnce), AtOnce, ""),
            (EVICTION_POLICY, "0s", Some(AtOnce), AtOnce, ""),
            (EVICTION_POLICY, " 30m", Some(half_hour), AtOnce, ""),
            (EVICTION_POLICY, "never", Some(Never), AtOnce, ""),
            (
                EVICTION_POLICY,
                "30",
                Some(Never),
                AtOnce,
                "\"30\" is no eviction policy: a duration needs a unit",
            ),
            (EVICTION_POLICY, "", Some(Never), AtOnce, "write at-once, never, or"),
            (EVICTION_POLICY, &"é\n".repeat(9000), Some(Never), AtOnce, "write at-once, never, or"),
            ("chipmedic/evicton", "1h", Some(Never), AtOnce, "did you mean `chipmedic/eviction`?"),
            ("chipmedc/eviction", "1h", Some(Never), AtOnce, "chipmedc/eviction is unknown"),
            ("chipmedic.io/eviction-policy", "1h", Some(Never), AtOnce, "is unknown"),
            ("chipmedic/status", "x", None, AtOnce, ""),
            ("chip", "x", None, AtOnce, ""),
            (SAFE_TO_EVICT, "false", None, Never, ""),
            (SAFE_TO_EVICT, "true", None, AtOnce, ""),
            (DO_NOT_DISRUPT, "true", None, Never, ""),
            (DO_NOT_DISRUPT, "30m", None, half_hour, ""),
            (DO_NOT_DISRUPT, "False", None, AtOnce, ""),
        ] {
            let pod = pod(key, value);
            assert_eq!((pod.protection().asked, pod.protection().if_sound), (asked, if_sound), "{key}");
            let said = pod.mistyped_policy().unwrap_or_default();
            assert!(said.contains(complaint) && said.is_empty() == complaint.is_empty(), "{key}: {said}");
            assert!(said.len() < 400 && !said.contains('\n'), "{said}");
        }
    }

    #[test]
    fn a_pod_that_is_leaving_anyway_holds_no_other_eviction_back() {
        let leaving = Pod { terminating: true, ..pod(EVICTION_POLICY, "never") };
        assert_eq!(leaving.protection(), Protection::default());
    }
}
