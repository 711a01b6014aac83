//! Our DeviceTaintRules for this node. Each names the device that it withdraws, so it can be judged even if the
//! agent's state is lost.

use chipmedic_core::DeviceId;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams},
};
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::{DeviceName, served};
use crate::{
    AUTHOR, Error,
    error::within,
    names::{RULE_DEVICE, RULE_NODE, TAINT},
    retry::DEADLINE,
};

const LABEL_MAX: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub selects: DeviceName,
    pub withdraws: DeviceId,
    pub created: Option<Timestamp>,
}

pub struct Rules {
    api: Api<DynamicObject>,
    resource: ApiResource,
    node_name: String,
}

impl Rules {
    /// None if the API server does not serve them.
    pub async fn find(client: &Client, node_name: &str) -> Result<Option<Self>, Error> {
        Ok(served(client, "devicetaintrules").await?.map(|resource| Self {
            api: Api::all_with(client.clone(), &resource),
            resource,
            node_name: node_name.to_owned(),
        }))
    }

    /// Before `v1` a scheduler without the feature gate ignores them in silence.
    pub fn are_stable(&self) -> bool {
        self.resource.version == "v1"
    }

    /// A node's name may be longer than a label.
    fn label(&self) -> String {
        let start: String = self.node_name.chars().take(LABEL_MAX).collect();
        start.trim_end_matches(['-', '.']).to_owned()
    }

    pub async fn list(&self) -> Result<Vec<Rule>, Error> {
        let ours = ListParams::default().labels(&format!("{RULE_NODE}={}", self.label()));
        Ok(within(DEADLINE, self.api.list(&ours)).await?.iter().filter_map(|it| self.parse(it)).collect())
    }

    /// None for a rule that someone else has made, or has changed into another kind.
    fn parse(&self, object: &DynamicObject) -> Option<Rule> {
        let spec = &object.data["spec"];
        let is_ours =
            object.owner_references().iter().any(|it| it.kind == "Node" && it.name == self.node_name)
                && spec["taint"]["key"] == TAINT
                && spec["taint"]["effect"] == "NoSchedule";
        Some(Rule {
            name: object.name_any(),
            selects: DeviceName::deserialize(&spec["deviceSelector"]).ok().filter(|_| is_ours)?,
            withdraws: DeviceId::new(object.annotations().get(RULE_DEVICE)?),
            created: object.creation_timestamp().map(|time| time.0),
        })
    }

    /// The effect is never `NoExecute`, which ignores disruption budgets.
    pub async fn create(
        &self,
        selects: &DeviceName,
        withdraws: &DeviceId,
        node: &Node,
    ) -> Result<Rule, Error> {
        let spec = json!({"deviceSelector": selects, "taint": {"key": TAINT, "effect": "NoSchedule"}});
        let mut rule = DynamicObject::new("", &self.resource).data(json!({"spec": spec}));
        rule.metadata.name = None;
        rule.metadata.generate_name = Some(format!("{}-{}-", self.label(), selects.device));
        rule.labels_mut().insert(RULE_NODE.to_owned(), self.label());
        rule.annotations_mut().insert(RULE_DEVICE.to_owned(), withdraws.to_string());
        rule.owner_references_mut().extend(kube::Resource::owner_ref(node, &()));
        let params = PostParams { field_manager: Some(AUTHOR.to_owned()), ..PostParams::default() };
        let made = within(DEADLINE, self.api.create(&params, &rule)).await?;
        info!("tainted the DRA device {} with the rule {}", selects.device, made.name_any());
        self.parse(&made).ok_or_else(|| Error::Api("the API server has changed the rule".to_owned()))
    }

    pub async fn delete(&self, rule: &Rule) -> Result<(), Error> {
        match within(DEADLINE, self.api.delete(&rule.name, &DeleteParams::default())).await {
            Err(error) if error.status() != Some(404) => return Err(error),
            _ => info!("took our taint off the DRA device {}", rule.selects.device),
        }
        Ok(())
    }

    /// Deletes all of this node's rules, for an uninstall.
    pub async fn erase(client: &Client, node_name: &str) -> Result<(), Error> {
        let Some(rules) = Self::find(client, node_name).await? else { return Ok(()) };
        for rule in rules.list().await? {
            rules.delete(&rule).await?;
        }
        Ok(())
    }
}
