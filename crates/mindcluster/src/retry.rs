use std::time::Duration;

use chipmedic_kubernetes::Backoff;
use tracing::{info, warn};

pub(crate) const REQUEST_WITHIN: Duration = Duration::from_secs(15);

/// Paces an output's attempts, and says once that it fails and once that it works again.
pub(crate) struct Retry {
    what: &'static str,
    backoff: Backoff,
    complaint: Option<String>,
}

impl Retry {
    pub fn new(what: &'static str) -> Self {
        Self {
            what,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
            complaint: None,
        }
    }

    /// None if it failed, and then only after the pause before the next attempt.
    pub async fn attempt<T>(&mut self, work: impl Future<Output = kube::Result<T>>) -> Option<T> {
        let complaint = match tokio::time::timeout(REQUEST_WITHIN, work).await {
            Ok(Ok(value)) => {
                self.backoff.reset();
                if self.complaint.take().is_some() {
                    info!("can {} again", self.what);
                }
                return Some(value);
            }
            // Someone else wrote first, which is no failure.
            Ok(Err(error)) if has_status(&error, 409) => None,
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("the API server does not answer".to_owned()),
        };
        if let Some(cause) = complaint.filter(|cause| self.complaint.as_ref() != Some(cause)) {
            warn!("cannot {}, and will keep trying: {cause}", self.what);
            self.complaint = Some(cause);
        }
        tokio::time::sleep(self.backoff.pause()).await;
        None
    }
}

pub(crate) fn has_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
