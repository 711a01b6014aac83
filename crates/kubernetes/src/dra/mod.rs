//! Dynamic Resource Allocation: this node's ResourceSlices, the claims on their devices, and our DeviceTaintRules.
//! It may use `pods`.
//!
//! The API group has had four versions in five releases. So the objects are read as plain JSON, in the version
//! that the server has.

mod claims;
mod rules;
mod slices;

use kube::{Client, api::ApiResource};

pub use self::{
    claims::{Claim, Claims, Reading, Tracker},
    rules::{Rule, Rules},
    slices::{Sight, Slices, follow as follow_slices, list as list_slices},
};
use crate::{Error, error::within, retry::DEADLINE};

pub const GROUP: &str = "resource.k8s.io";
/// The newest first.
const VERSIONS: [&str; 4] = ["v1", "v1beta2", "v1beta1", "v1alpha3"];

/// What slices, claims and rules call a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct DeviceName {
    pub driver: String,
    pub pool: String,
    pub device: String,
}

/// The newest version in which the server has this resource. Asking takes no rights.
pub async fn served(client: &Client, plural: &str) -> Result<Option<ApiResource>, Error> {
    let groups = within(DEADLINE, client.list_api_groups()).await?.groups;
    let versions: Vec<_> = groups.iter().filter(|it| it.name == GROUP).flat_map(|it| &it.versions).collect();
    for version in VERSIONS.into_iter().filter(|known| versions.iter().any(|it| it.version == *known)) {
        let api_version = format!("{GROUP}/{version}");
        let list = within(DEADLINE, client.list_api_group_resources(&api_version)).await?;
        if let Some(found) = list.resources.into_iter().find(|it| it.name == plural) {
            let (group, version) = (GROUP.to_owned(), version.to_owned());
            return Ok(Some(ApiResource {
                group,
                version,
                api_version,
                kind: found.kind,
                plural: found.name,
            }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fake::FakeApi;

    #[tokio::test]
    async fn each_resource_is_used_in_the_newest_version_that_has_it() {
        let server = |versions: &'static [(&str, &str)]| {
            FakeApi::new(move |request| {
                let entry = |(version, _): &(&str, &str)| json!({"groupVersion": "", "version": version});
                let groups =
                    [json!({"name": GROUP, "versions": versions.iter().map(entry).collect::<Vec<_>>()})];
                let asked = versions.iter().find(|(version, _)| request.path.ends_with(version));
                let resources = asked.map(|(_, name)| {
                    json!({"name": name, "kind": "K", "namespaced": false, "singularName": "", "verbs": []})
                });
                Some((
                    200,
                    json!({"groups": groups, "groupVersion": "", "resources": [resources]}).to_string(),
                ))
            })
        };
        for (versions, expected) in [
            (&[("v1alpha3", "rules"), ("v1", "slices")][..], Some("v1alpha3")),
            (&[("v1alpha3", "rules"), ("v1beta2", "rules"), ("v1", "slices")], Some("v1beta2")),
            (&[("v1beta2", "rules"), ("v1", "rules")], Some("v1")),
            (&[("v1", "slices"), ("v1alpha2", "rules")], None),
            (&[], None),
        ] {
            let found = served(&server(versions).client, "rules").await.unwrap();
            assert_eq!(found.map(|it| it.version).as_deref(), expected, "{versions:?}");
        }
    }
}
