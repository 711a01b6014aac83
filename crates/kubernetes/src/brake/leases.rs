//! Reading and writing the brake's Leases.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{ListParams, ObjectList, PostParams},
    core::Request,
};

use super::lease_state::LeaseState;
use crate::{Error, dated, error::within, names::BRAKE_LABEL};

const DEADLINE: Duration = Duration::from_secs(5);

pub struct Leases {
    client: Client,
    api: Api<Lease>,
    namespace: String,
}

impl Leases {
    pub fn new(client: Client, namespace: String) -> Self {
        Self { api: Api::namespaced(client.clone(), &namespace), client, namespace }
    }

    /// With the API server's time, so that a node whose clock is wrong takes nobody's slot.
    pub async fn read(&self) -> Result<LeaseState, Error> {
        let (leases, now) = list(&self.client, &self.api).await?;
        Ok(LeaseState::new(self.namespace.clone(), leases, now))
    }

    /// From the API server's cache, which may be behind and costs etcd nothing.
    pub async fn glance(&self) -> Result<LeaseState, Error> {
        let (leases, now) = list_with(&self.client, &self.api, ListParams::default().match_any()).await?;
        Ok(LeaseState::new(self.namespace.clone(), leases, now))
    }

    /// None if someone else came first.
    pub async fn write(&self, lease: &Lease) -> Result<Option<Lease>, Error> {
        let params = PostParams::default();
        within(DEADLINE, async {
            let outcome = match (&lease.metadata.name, &lease.metadata.resource_version) {
                (Some(name), Some(_)) => self.api.replace(name, &params, lease).await,
                _ => self.api.create(&params, lease).await,
            };
            match outcome {
                Err(kube::Error::Api(refusal)) if refusal.code == 409 => Ok(None),
                other => Ok(Some(other?)),
            }
        })
        .await
    }
}

pub async fn list(client: &Client, api: &Api<Lease>) -> Result<(Vec<Lease>, Timestamp), Error> {
    list_with(client, api, ListParams::default()).await
}

async fn list_with(
    client: &Client,
    api: &Api<Lease>,
    params: ListParams,
) -> Result<(Vec<Lease>, Timestamp), Error> {
    let request = Request::new(api.resource_url()).list(&params.labels(BRAKE_LABEL));
    let (list, now): (ObjectList<Lease>, _) = within(DEADLINE, dated::read(client, request)).await?;
    Ok((list.items, now))
}
