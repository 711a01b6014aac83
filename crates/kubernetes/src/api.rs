//! Finding the API server.

use std::{env, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server ends a watch after 290 s, so a connection that is silent for longer is dead.
const READ_TIMEOUT: Duration = Duration::from_secs(310);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Whether [`connect`] would look for a cluster.
pub fn is_configured() -> bool {
    is_set("KUBECONFIG") || is_set("KUBERNETES_SERVICE_HOST")
}

/// The cluster that `KUBECONFIG` names, else the one this pod runs in. It makes no request.
///
/// `~/.kube/config` is never read unasked: it is an administrator's, and may lead to any cluster.
pub async fn connect() -> Result<Option<Client>, Error> {
    let mut config = if is_set("KUBECONFIG") {
        let unusable = |error: kube::config::KubeconfigError| Error::Kubeconfig(error.to_string());
        let file = Kubeconfig::from_env().map_err(unusable)?.unwrap_or_default();
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
    } else if is_set("KUBERNETES_SERVICE_HOST") {
        Config::incluster().map_err(|error| Error::ServiceAccount(error.to_string()))?
    } else {
        return Ok(None);
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(READ_TIMEOUT);
    config.write_timeout = Some(WRITE_TIMEOUT);
    config.reset_reader_on_write = true;
    // Callers retry with what is true by then, not with a request that has gone stale.
    config.default_retry = false;
    // rustls installs ring by itself, as the only provider that is compiled in.
    Client::try_from(config).map(Some).map_err(|error| Error::Client(error.to_string()))
}
