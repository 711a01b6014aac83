//! Reads that come with the API server's time, so that no verdict rests on two machines' clocks.

use chipmedic_core::printable;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{
    Client,
    core::{Status, request},
};
use serde::de::DeserializeOwned;
use tonic::codegen::http::Request;

use crate::Error;

/// The time is rounded down to a second.
pub(crate) async fn read<T: DeserializeOwned>(
    client: &Client,
    request: Result<Request<Vec<u8>>, request::Error>,
) -> Result<(T, Timestamp), Error> {
    let failure = |cause: &dyn std::fmt::Display| Error::Api(printable(&cause.to_string()));
    let response = client.send(request.map_err(|cause| failure(&cause))?.map(Into::into)).await?;
    let date = response.headers().get("date").map(|date| DateTimeParser::new().parse_timestamp(date));
    let (now, status) = (date.and_then(Result::ok).unwrap_or_else(Timestamp::now), response.status());
    let body = response.into_body().collect_bytes().await?;
    if !status.is_success() {
        return Err(serde_json::from_slice::<Status>(&body)
            .map_or_else(|_| failure(&status), |refusal| Error::Refused(refusal.into())));
    }
    Ok((serde_json::from_slice(&body).map_err(|cause| failure(&cause))?, now))
}
