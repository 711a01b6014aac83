//! This crate's errors, and deadlines for requests.

use std::{path::PathBuf, time::Duration};

use chipmedic_core::printable;
use kube::core::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the file that KUBECONFIG names: {0}")]
    Kubeconfig(String),
    #[error("cannot use {place}: {cause}")]
    OperatorsKubeconfig { place: String, cause: String },
    #[error("cannot use this pod's service account: {0}")]
    ServiceAccount(String),
    #[error("cannot set up a Kubernetes client: {0}")]
    Client(String),
    #[error("{0}")]
    Api(String),
    #[error("{}", refusal_text(.0))]
    Refused(Box<Status>),
    #[error("cannot reach {}: {cause}", socket.display())]
    Dial { socket: PathBuf, cause: String },
    #[error("cannot listen on {}: {cause}", socket.display())]
    Listen { socket: PathBuf, cause: std::io::Error },
    #[error("another device plugin has taken over {}", socket.display())]
    TakenOver { socket: PathBuf },
    #[error("cannot read {}: {cause}", file.display())]
    Checkpoint { file: PathBuf, cause: String },
    #[error("the kubelet restarted while it was asked")]
    NewKubelet,
    #[error("{code:?}: {message}")]
    Call { code: tonic::Code, message: String },
    #[error("no answer within {0:?}")]
    Deadline(Duration),
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Error::Call { code: status.code(), message: printable(status.message()) }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Error::Refused(status),
            other => Error::Api(root_cause(&other)),
        }
    }
}

impl Error {
    /// The HTTP status with which the API server refused.
    pub fn status(&self) -> Option<u16> {
        if let Error::Refused(status) = self { Some(status.code) } else { None }
    }

    pub(crate) fn has_cause(&self, reason: &str) -> bool {
        let Error::Refused(status) = self else { return false };
        status.details.iter().flat_map(|it| &it.causes).any(|cause| cause.reason == reason)
    }
}

/// Appends the causes, since only they name a disruption budget.
fn refusal_text(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|it| &it.causes).map(|cause| cause.message.as_str());
    let more: Vec<&str> = causes.filter(|cause| !status.message.contains(cause)).collect();
    match printable(&format!("{} {}", status.message, more.join("; "))) {
        text if text.is_empty() => format!("the API server answers {}", status.code),
        text => text,
    }
}

/// The innermost error. The outer ones say only "transport error" and the like.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| printable(&error.to_string()), root_cause)
}

pub fn has_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub(crate) async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, impl Into<Error>>>,
) -> Result<T, Error> {
    tokio::time::timeout(deadline, work).await.map_err(|_| Error::Deadline(deadline))?.map_err(Into::into)
}
