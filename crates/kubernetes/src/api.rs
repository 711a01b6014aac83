//! Finding the API server.

use std::{env, io, path::Path, time::Duration};

use chipmedic_agent::environment::Variable;
use chipmedic_core::printable;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{
    Error,
    retry_after::{ANSWER_BEGINS_WITHIN, with_retry_after},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server ends a watch of ours within 290 s, so a connection that is silent for longer is dead.
const READ_TIMEOUT: Duration = Duration::from_secs(310);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

fn is_set(variable: Variable) -> bool {
    env::var_os(variable.name()).is_some_and(|value| !value.is_empty())
}

/// Whether [`connect`] would look for a cluster.
pub fn is_configured() -> bool {
    is_set(Variable::Kubeconfig) || is_set(Variable::KubernetesServiceHost)
}

/// Reads a kubeconfig with the size and time limits of any settings file, which kube's own reader lacks.
fn read(path: &Path) -> Result<Kubeconfig, KubeconfigError> {
    let text = chipmedic_agent::files::text_at_start(path)
        .map_err(|cause| KubeconfigError::ReadConfig(io::Error::other(cause), path.to_owned()))?;
    // Only `read_from` resolves the relative paths in a file, and a pipe cannot be read twice.
    if path.is_file() { Kubeconfig::read_from(path) } else { Kubeconfig::from_yaml(&text) }
}

fn read_named_by_variable() -> Result<Kubeconfig, KubeconfigError> {
    let list = env::var_os(Variable::Kubeconfig.name()).unwrap_or_default();
    let mut paths = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
    paths.try_fold(Kubeconfig::default(), |merged, path| merged.merge(read(&path)?))
}

/// An error's later lines quote the file, which holds keys.
fn first_line(error: &KubeconfigError) -> String {
    printable(error.to_string().lines().next().unwrap_or_default())
}

/// The cluster that `KUBECONFIG` names, else the one this pod runs in. It makes no request.
///
/// `~/.kube/config` is never read unasked: it is an administrator's, and may lead to any cluster.
pub async fn connect() -> Result<Option<Client>, Error> {
    let mut config = if is_set(Variable::Kubeconfig) {
        let unusable = |error: KubeconfigError| Error::Kubeconfig(first_line(&error));
        let file = read_named_by_variable().map_err(unusable)?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
    } else if is_set(Variable::KubernetesServiceHost) {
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
    Ok(Some(with_retry_after(client, ANSWER_BEGINS_WITHIN)))
}

/// For a person's command, which finds the cluster as kubectl does. It makes no request.
pub async fn connect_as_operator(file: Option<&Path>, context: Option<&str>) -> Result<Client, Error> {
    let (place, kubeconfig) = match file {
        Some(file) => (file.display().to_string(), read(file)),
        None if is_set(Variable::Kubeconfig) => {
            ("what KUBECONFIG names".to_owned(), read_named_by_variable())
        }
        None => {
            let home = env::home_dir().ok_or(KubeconfigError::FindPath);
            ("~/.kube/config".to_owned(), home.and_then(|home| read(&home.join(".kube/config"))))
        }
    };
    let unusable = |error: KubeconfigError| Error::OperatorsKubeconfig {
        place: place.clone(),
        cause: match error {
            KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
            KubeconfigError::ReadConfig(cause, path) if file.is_none() => {
                format!("{}: {cause}; name a cluster with --kubeconfig", path.display())
            }
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            other => first_line(&other),
        },
    };
    let may_be_a_pods = file.is_none() && context.is_none() && !is_set(Variable::Kubeconfig);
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
