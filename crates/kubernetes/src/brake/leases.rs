//! Reading and writing the brake's Leases.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{ListParams, ObjectList, PostParams},
    core::{Request, Status},
};

use super::board::{Board, LABEL};
use crate::{Error, error::within};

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
    pub async fn read(&self) -> Result<Board, Error> {
        let failure =
            |cause: &dyn std::fmt::Display| Error::Api(chipmedic_core::printable(&cause.to_string()));
        let request = Request::new(self.api.resource_url()).list(&ListParams::default().labels(LABEL));
        let request = request.map_err(|cause| failure(&cause))?.map(Into::into);
        within(DEADLINE, async {
            let response = self.client.send(request).await?;
            let date = response.headers().get("date").map(|date| DateTimeParser::new().parse_timestamp(date));
            let (now, status) = (date.and_then(Result::ok).unwrap_or_else(Timestamp::now), response.status());
            let body = response.into_body().collect_bytes().await?;
            if !status.is_success() {
                return Err(serde_json::from_slice::<Status>(&body)
                    .map_or_else(|_| failure(&status), |refusal| failure(&refusal.message)));
            }
            let list: ObjectList<Lease> = serde_json::from_slice(&body).map_err(|cause| failure(&cause))?;
            Ok(Board::new(self.namespace.clone(), list.items, now))
        })
        .await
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
