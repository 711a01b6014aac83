//! One request to the connector, on a connection of its own: the connector recreates its socket.

use std::{path::Path, time::Duration};

use tonic::{
    Code, Request,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    metadata::AsciiMetadataValue,
    transport::{Channel, Endpoint},
};

use crate::wire::{self, HealthEvents};

const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("its socket is not there")]
    NoSocket,
    #[error("{0}")]
    Unavailable(String),
    /// Trying again at once would not help.
    #[error("{0}")]
    Refused(String),
    #[error("cannot use the token in {0}")]
    Token(String),
}

pub struct Connection {
    grpc: Grpc<Channel>,
    authorization: Option<AsciiMetadataValue>,
}

impl Connection {
    /// Nothing has reached the connector if this fails.
    pub async fn open(socket: &Path, token_path: Option<&Path>) -> Result<Self, SendError> {
        if !socket.exists() {
            return Err(SendError::NoSocket);
        }
        let authorization = token_path.map(bearer).transpose()?;
        let unavailable = |error: tonic::transport::Error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            SendError::Unavailable(causes.last().map(ToString::to_string).unwrap_or_default())
        };
        let endpoint = Endpoint::try_from(format!("unix:{}", socket.display())).map_err(unavailable)?;
        let channel = within_deadline(endpoint.connect()).await?.map_err(unavailable)?;
        Ok(Self { grpc: Grpc::new(channel), authorization })
    }

    pub async fn send(mut self, events: HealthEvents) -> Result<(), SendError> {
        let mut request = Request::new(events);
        request.set_timeout(DEADLINE);
        if let Some(authorization) = self.authorization {
            request.metadata_mut().insert("authorization", authorization);
        }
        let call = async {
            self.grpc.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            let codec = tonic_prost::ProstCodec::<HealthEvents, ()>::default();
            self.grpc.unary(request, PathAndQuery::from_static(wire::METHOD), codec).await
        };
        within_deadline(call).await?.map(drop).map_err(|status| {
            let text = format!("{:?}: {}", status.code(), chipmedic_core::printable(status.message()));
            // A status with a source was made here, of a broken connection.
            let broken = std::error::Error::source(&status).is_some();
            match status.code() {
                Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => SendError::Unavailable(text),
                _ if broken => SendError::Unavailable(text),
                _ => SendError::Refused(text),
            }
        })
    }
}

async fn within_deadline<T>(future: impl Future<Output = T>) -> Result<T, SendError> {
    tokio::time::timeout(DEADLINE, future)
        .await
        .map_err(|_| SendError::Unavailable("it did not answer in time".to_owned()))
}

/// Reads the token. Every request does so, because the kubelet rotates it.
fn bearer(path: &Path) -> Result<AsciiMetadataValue, SendError> {
    let unusable = |cause: &dyn std::fmt::Display| SendError::Token(format!("{}: {cause}", path.display()));
    let token = chipmedic_agent::files::text(path).map_err(|error| unusable(&error))?;
    if token.trim().is_empty() {
        return Err(unusable(&"the file is empty"));
    }
    let mut value: AsciiMetadataValue =
        format!("Bearer {}", token.trim()).parse().map_err(|error| unusable(&error))?;
    value.set_sensitive(true);
    Ok(value)
}
