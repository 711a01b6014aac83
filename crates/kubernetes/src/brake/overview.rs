//! The brakes as an operator sees them.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::ListParams};
use serde::Serialize;

use super::{lease_state::LeaseState, leases};
use crate::Error;

#[derive(Debug, Default, Serialize)]
pub struct Overview {
    pub namespace: String,
    /// Why the brake is paused, if it is.
    pub paused: Option<String>,
    /// The nodes that have a slot.
    pub holders: Vec<String>,
    pub cooling_down: usize,
    pub disruptions_last_hour: usize,
}

/// The brakes of one namespace, or else of all. A user who may not list all sees the client's own namespace.
pub async fn overviews(client: &Client, namespace: Option<&str>) -> Result<Vec<Overview>, Error> {
    let list = async |api: Api<Lease>| leases::list(&api, ListParams::default()).await;
    let (leases, now) = match namespace {
        Some(namespace) => list(Api::namespaced(client.clone(), namespace)).await?,
        None => match list(Api::all(client.clone())).await {
            Err(refusal) if refusal.status() == Some(403) => {
                let own = list(Api::default_namespaced(client.clone())).await;
                own.ok().filter(|(leases, _)| !leases.is_empty()).ok_or(refusal)?
            }
            other => other?,
        },
    };
    let mut by_namespace = BTreeMap::<String, Vec<Lease>>::new();
    for lease in leases {
        by_namespace.entry(lease.metadata.namespace.clone().unwrap_or_default()).or_default().push(lease);
    }
    Ok(by_namespace.into_iter().map(|(name, leases)| LeaseState::new(name, leases, now).overview()).collect())
}
