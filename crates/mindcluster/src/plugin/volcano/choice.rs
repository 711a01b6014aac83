//! Which pod an Allocate is for. Pure.

use chipmedic_kubernetes::{Pod, Pods, pod_resources::Listing, pods::Phase};

use super::{IdMap, assignment::annotation};
use crate::plugin::view::{PREDICATE_TIME, SERVED, View};

#[derive(Clone, Copy, Debug)]
pub enum Choice<'a> {
    Clear(&'a Pod),
    /// The kubelet has a pod that we have not heard of, and it may be that one.
    Doubtful(&'a Pod),
    None,
}

/// The kubelet admits one pod at a time, and lists it from then on: so a waiting pod that it lists goes
/// before one that it does not. Among equals, or without its `listing`, the first placed goes first.
///
/// A pod with a bad annotation is chosen like any other, or its Allocate would get the next pod's chips.
pub fn choose<'a>(
    view: &View,
    id_map: &IdMap,
    pods: &'a Pods,
    listing: Option<&Listing>,
    count: usize,
) -> Choice<'a> {
    let resource = view.base_resource();
    let waiting = pods.iter().filter(|pod| {
        pod.phase == Phase::Pending
            && !pod.terminating
            && pod.requests(&resource).next().is_some_and(|(_, first)| first == count)
            && pod.annotations.get(PREDICATE_TIME).is_none_or(|time| time != SERVED)
            && !id_map.has_served(pod)
    });
    let ranked = waiting.filter_map(|pod| {
        let held = listing.and_then(|listing| listing.get(&pod.full_name()));
        let is_candidate = match held {
            Some(held) => !held.iter().any(|device| device.resource == resource),
            None => annotation(view, pod).is_some(),
        };
        let placed =
            pod.annotations.get(PREDICATE_TIME).and_then(|time| time.parse().ok()).unwrap_or(u64::MAX);
        is_candidate.then_some((held.is_none(), placed, pod))
    });
    let has_unknown_pod =
        listing.into_iter().flatten().any(|(name, held)| held.is_empty() && pods.get(name).is_none());
    match ranked.min_by_key(|&(is_unlisted, placed, _)| (is_unlisted, placed)) {
        Some((true, _, pod)) if has_unknown_pod => Choice::Doubtful(pod),
        Some((.., pod)) => Choice::Clear(pod),
        None => Choice::None,
    }
}

/// Whether the request is a later container's, of a pod whose init container was given the whole node.
pub fn follows_whole_node(view: &View, pods: &Pods, count: usize) -> bool {
    let resource = view.base_resource();
    pods.iter().filter(|pod| pod.phase == Phase::Pending && !pod.terminating).any(|pod| {
        let mut counts = pod.requests(&resource).map(|(_, count)| count);
        counts.next() == Some(view.devices_of(&resource).count()) && counts.any(|later| later == count)
    })
}
