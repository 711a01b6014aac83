//! The ResourceClaims that have devices of this node.
//!
//! Claims cannot be selected by node, and a watch on all of them from every node would not scale. So each is read
//! when a pod here names it, and is followed until it is deallocated.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

use super::{DeviceName, served};
use crate::{Backoff, Error, Pod, PodUid, Pods, Retry, error::within, names::TAINT, retry::DEADLINE, update};

/// The controller deallocates a claim just after its last pod has gone.
const POLL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
const PAGE: u32 = 500;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// The devices that it has for work.
    pub devices: BTreeSet<DeviceName>,
    /// It has devices with `adminAccess`, which keeps them from nobody.
    pub is_monitor: bool,
    /// It was not made for one pod, so more pods may join it, whatever taints its devices have.
    pub is_shared: bool,
    pub tolerates_us: bool,
    pub created: Option<Timestamp>,
    /// When the scheduler last wrote to it: at its allocation, or when a pod joined.
    pub scheduled: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    Allocated,
    /// The kubelet does not start the pod before that changes.
    Unallocated,
    Awaited,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claims {
    /// Those that have devices of the drivers that we follow.
    pub allocated: BTreeMap<ClaimName, Claim>,
    /// An allocation cannot change under a pod, so one reading holds for the pod's life.
    readings: BTreeMap<(PodUid, ClaimName), Reading>,
}

impl fmt::Display for ClaimName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

fn names(pod: &Pod) -> impl Iterator<Item = ClaimName> {
    pod.claims.iter().map(|name| ClaimName { namespace: pod.namespace.clone(), name: name.clone() })
}

impl Claims {
    pub fn of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Claim> {
        let is_read = |name: &ClaimName| self.reading_of(pod, name) == Reading::Allocated;
        names(pod).filter(is_read).filter_map(|name| self.allocated.get(&name))
    }

    /// The worst among the pod's claims. None if it has none.
    pub fn reading(&self, pod: &Pod) -> Option<Reading> {
        names(pod).map(|name| self.reading_of(pod, &name)).max()
    }

    /// The claims whose last pod has just gone, or whose next is not bound yet.
    pub fn without_pods<'a>(
        &'a self,
        pods: &Pods,
    ) -> impl Iterator<Item = (&'a ClaimName, &'a Claim)> + use<'a> {
        let named: BTreeSet<ClaimName> = pods.iter().filter(|pod| pod.is_live()).flat_map(names).collect();
        self.allocated.iter().filter(move |(name, _)| !named.contains(name))
    }

    fn reading_of(&self, pod: &Pod, name: &ClaimName) -> Reading {
        self.readings.get(&(pod.uid.clone(), name.clone())).copied().unwrap_or(Reading::Awaited)
    }

    fn due(&self, pods: &Pods) -> BTreeSet<ClaimName> {
        let unread = pods
            .iter()
            .filter(|pod| pod.is_live())
            .flat_map(|pod| names(pod).filter(move |name| self.reading_of(pod, name) != Reading::Allocated));
        unread.chain(self.without_pods(pods).map(|(name, _)| name.clone())).collect()
    }
}

pub struct Tracker {
    client: Client,
    node_name: String,
    drivers: Vec<&'static str>,
    pub claims: watch::Sender<Claims>,
    /// The version in use. It is locked during a request, so that an older answer never lands on a newer one.
    resource: Mutex<Option<ApiResource>>,
}

impl Tracker {
    pub fn new(client: Client, node_name: String, drivers: Vec<&'static str>) -> Self {
        Self { client, node_name, drivers, claims: watch::Sender::default(), resource: Mutex::default() }
    }

    /// Keeps [`Self::claims`] current, and never ends. While no pod has a claim it makes no request.
    pub async fn follow(&self, mut pods: watch::Receiver<Arc<Pods>>) {
        let (mut backoff, mut retry) = (POLL, Retry::new("read the ResourceClaims on this node"));
        let (mut claims, mut was_due) = (self.claims.subscribe(), BTreeSet::new());
        loop {
            let here = pods.borrow_and_update().clone();
            let due = claims.borrow().due(&here);
            let outcome = self.read(&due, &here).await;
            let due = claims.borrow_and_update().due(&here);
            if std::mem::replace(&mut was_due, due) != was_due {
                backoff.reset();
            }
            let pause = match outcome {
                Err(error) => retry.failed(&error),
                Ok(()) => {
                    retry.succeeded();
                    if was_due.is_empty() { Duration::MAX } else { backoff.pause() }
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                Ok(()) = pods.changed() => {}
                _ = claims.changed() => {}
            }
        }
    }

    async fn read(&self, due: &BTreeSet<ClaimName>, pods: &Pods) -> Result<(), Error> {
        let (mut resource, mut outcome) = (self.resource.lock().await, Ok(()));
        let mut claims = self.claims.borrow().clone();
        claims.readings.retain(|(uid, _), _| pods.with_uid(uid).is_some_and(Pod::is_live));
        for name in due {
            // After one failure the rest would only wait as long.
            let answer = if outcome.is_ok() { Some(self.get(&mut resource, name).await) } else { None };
            let users = pods.iter().filter(|pod| pod.is_live() && names(pod).any(|it| it == *name));
            let users: Vec<_> = users.map(|pod| (pod.uid.clone(), name.clone())).collect();
            let reading = match answer {
                Some(Ok(object)) => {
                    // Without a pod here, it may have been allocated anew on another node.
                    let pool = users.is_empty().then_some(self.node_name.as_str());
                    match object.as_ref().and_then(|it| parse(it, &self.drivers, pool)) {
                        Some(claim) => claims.allocated.insert(name.clone(), claim),
                        None => claims.allocated.remove(name),
                    };
                    let is_allocated = object.is_some_and(|it| it.data["status"]["allocation"].is_object());
                    if is_allocated { Reading::Allocated } else { Reading::Unallocated }
                }
                Some(Err(error)) => {
                    (outcome, *resource) = (Err(error), None);
                    Reading::Failed
                }
                None => Reading::Failed,
            };
            claims.readings.extend(users.into_iter().map(|user| (user, reading)));
        }
        update(&self.claims, claims);
        outcome
    }

    async fn get(
        &self,
        known: &mut Option<ApiResource>,
        name: &ClaimName,
    ) -> Result<Option<DynamicObject>, Error> {
        let api = Api::namespaced_with(self.client.clone(), &name.namespace, self.version(known).await?);
        match within(DEADLINE, api.get(&name.name)).await {
            // A version that is no longer served gives a 404 too, but one that names no object.
            Err(Error::Refused(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|it| it.name == name.name) =>
            {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    async fn version<'a>(&self, known: &'a mut Option<ApiResource>) -> Result<&'a ApiResource, Error> {
        if known.is_none() {
            *known = served(&self.client, "resourceclaims").await?;
        }
        known
            .as_ref()
            .ok_or_else(|| Error::Api("the API server has them in no version that we know".to_owned()))
    }

    /// Reads all the cluster's claims, to find those that are allocated here but have no pod here yet.
    pub async fn recount(&self) -> Result<(), Error> {
        let mut known = self.resource.lock().await;
        let api = Api::<DynamicObject>::all_with(self.client.clone(), self.version(&mut known).await?);
        let (mut params, mut claims) = (ListParams::default().limit(PAGE), self.claims.borrow().clone());
        loop {
            let page = within(DEADLINE, api.list(&params)).await.inspect_err(|_| *known = None)?;
            claims.allocated.extend(page.iter().filter_map(|it| {
                let name = ClaimName { namespace: it.namespace()?, name: it.name_any() };
                Some((name, parse(it, &self.drivers, Some(&self.node_name))?))
            }));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => break,
            }
        }
        update(&self.claims, claims);
        Ok(())
    }
}

/// None if it has no device of these drivers, or none in the pool if one is given.
fn parse(object: &DynamicObject, drivers: &[&str], pool: Option<&str>) -> Option<Claim> {
    let mut claim = Claim::default();
    for result in object.data["status"]["allocation"]["devices"]["results"].as_array()? {
        let is_ours = |it: &DeviceName| {
            drivers.contains(&it.driver.as_str()) && pool.is_none_or(|pool| pool == it.pool)
        };
        let Some(device) = DeviceName::deserialize(result).ok().filter(is_ours) else { continue };
        if result["adminAccess"] == true {
            claim.is_monitor = true;
        } else {
            claim.devices.insert(device);
        }
        let matches_us = |it: &Value| it["key"].as_str().is_none_or(|key| key.is_empty() || key == TAINT);
        claim.tolerates_us |= result["tolerations"].as_array().into_iter().flatten().any(matches_us);
    }
    let allocators = object.managed_fields().iter().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|it| it.0.pointer("/f:status/f:allocation").is_some())
    });
    claim.scheduled = allocators.filter_map(|entry| Some(entry.time.as_ref()?.0)).min();
    claim.created = object.creation_timestamp().map(|time| time.0);
    claim.is_shared =
        !object.owner_references().iter().any(|it| it.kind == "Pod" && it.controller == Some(true));
    (claim.is_monitor || !claim.devices.is_empty()).then_some(claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fake::FakeApi;

    fn claim(name: &str, driver: &str, pool: &str, is_admin: bool) -> Value {
        let result = json!({"driver": driver, "pool": pool, "device": name, "adminAccess": is_admin});
        let status = json!({"allocation": {"devices": {"results": [result]}}});
        json!({"metadata": {"namespace": "n", "name": name}, "status": status})
    }

    fn pod(claim: &str) -> Pod {
        Pod {
            namespace: "n".into(),
            name: claim.into(),
            uid: claim.into(),
            claims: vec![claim.into()],
            ..Pod::default()
        }
    }

    fn tracker(answer: fn(&str) -> (u16, Value)) -> Tracker {
        let api = FakeApi::new(move |request| {
            let resource = json!({"name": "resourceclaims", "kind": "K", "namespaced": true, "singularName": "", "verbs": []});
            let group =
                json!({"name": "resource.k8s.io", "versions": [{"groupVersion": "", "version": "v1"}]});
            let (status, body) = match request.path.split_once("resourceclaims") {
                Some((_, rest)) => answer(rest.trim_start_matches('/').trim_end_matches('?')),
                None => (200, json!({"groups": [group], "groupVersion": "", "resources": [resource]})),
            };
            Some((status, body.to_string()))
        });
        Tracker::new(api.client, "here".into(), vec!["ours"])
    }

    #[tokio::test]
    async fn a_claim_is_a_jobs_a_monitors_anothers_gone_or_unknown() {
        let tracker = tracker(|name| match name {
            "job" => (200, claim(name, "ours", "here", false)),
            "monitor" => (200, claim(name, "ours", "here", true)),
            "nic" => (200, claim(name, "theirs", "here", false)),
            "gone" => (404, json!({"code": 404, "details": {"name": name}})),
            _ => (404, json!({"code": 404, "details": {}})),
        });
        let pods = Pods::listed(["job", "monitor", "nic", "gone", "unserved"].map(pod));
        assert_eq!(tracker.claims.borrow().reading(&pod("job")), Some(Reading::Awaited));
        let due = tracker.claims.borrow().due(&pods);
        assert!(tracker.read(&due, &pods).await.is_err());
        let claims = tracker.claims.borrow();
        let verdict = |name| {
            let found: Vec<_> = claims.of(&pod(name)).map(|it| (it.devices.len(), it.is_monitor)).collect();
            (claims.reading(&pod(name)).unwrap(), found)
        };
        assert_eq!(verdict("job"), (Reading::Allocated, vec![(1, false)]));
        assert_eq!(verdict("monitor"), (Reading::Allocated, vec![(0, true)]));
        assert_eq!(verdict("nic"), (Reading::Allocated, vec![]));
        assert_eq!(verdict("gone"), (Reading::Unallocated, vec![]));
        assert_eq!(verdict("unserved"), (Reading::Failed, vec![]));
    }

    #[tokio::test]
    async fn a_claim_without_a_pod_is_found_on_any_page_and_followed_until_it_has_left_the_node() {
        let tracker = tracker(|rest| {
            let page = |next: &str, item| (200, json!({"metadata": {"continue": next}, "items": [item]}));
            match rest {
                "early" => (200, claim("early", "ours", "there", false)),
                _ if rest.contains("continue=2") => page("", claim("early", "ours", "here", false)),
                _ => page("2", claim("far", "ours", "there", false)),
            }
        });
        let none = Pods::listed([]);
        tracker.recount().await.unwrap();
        let due = tracker.claims.borrow().due(&none);
        assert_eq!(due.iter().map(ToString::to_string).collect::<Vec<_>>(), ["n/early"]);
        tracker.read(&due, &none).await.unwrap();
        assert!(tracker.claims.borrow().allocated.is_empty());
    }
}
