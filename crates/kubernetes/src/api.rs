//! Finding the API server.

use std::{env, path::Path, time::Duration};

use chipmedic_core::printable;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{
    Error,
    manners::{ANSWER_BEGINS_WITHIN, with_manners},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server ends a watch of ours within 290 s, so a connection that is silent for longer is dead.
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
        let unusable = |error: KubeconfigError| Error::Kubeconfig(error.to_string());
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
    let client = Client::try_from(config).map_err(|error| Error::Client(error.to_string()))?;
    Ok(Some(with_manners(client, ANSWER_BEGINS_WITHIN)))
}

/// For a person's command, which finds the cluster as kubectl does. It makes no request.
pub async fn connect_as_operator(file: Option<&Path>, context: Option<&str>) -> Result<Client, Error> {
    let (place, kubeconfig) = match file {
        Some(file) => (file.display().to_string(), Kubeconfig::read_from(file)),
        None if is_set("KUBECONFIG") => ("what KUBECONFIG names".to_owned(), Kubeconfig::read()),
        None => ("~/.kube/config".to_owned(), Kubeconfig::read()),
    };
    let unusable = |error: KubeconfigError| Error::OperatorsKubeconfig {
        place: place.clone(),
        cause: match error {
            KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
            KubeconfigError::ReadConfig(cause, path) if file.is_none() => {
                format!("{}: {cause}; name a cluster with --kubeconfig", path.display())
            }
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            // The later lines quote the file, which holds keys.
            other => printable(other.to_string().lines().next().unwrap_or_default()),
        },
    };
    let may_be_a_pods = file.is_none() && context.is_none() && !is_set("KUBECONFIG");
    let mut config = match kubeconfig {
        Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
            if may_be_a_pods && is_configured() =>
        {
            Config::incluster().map_err(|error| Error::ServiceAccount(error.to_string()))?
        }
        kubeconfig => {
            let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
            Config::from_custom_kubeconfig(kubeconfig.map_err(unusable)?, &options).await.map_err(unusable)?
        }
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Client::try_from(config).map_err(|error| Error::Client(error.to_string()))
}
