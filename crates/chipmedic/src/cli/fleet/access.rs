//! The flags that choose a cluster, and the client for it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use chipmedic_agent::{block_on, usage};
use chipmedic_kubernetes::fleet::{self, Listed};
use jiff::Timestamp;
use kube::Client;

const NAME_LENGTH_MAX: usize = 253;

#[derive(Clone, clap::Args)]
pub struct Access {
    /// The cluster's kubeconfig [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// A context in it [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Access {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let (file, context) = (self.kubeconfig.as_deref(), self.context.as_deref());
        chipmedic_kubernetes::connect_as_operator(file, context).await.map_err(usage)
    }

    pub fn with_client<T>(&self, work: impl AsyncFnOnce(Client) -> anyhow::Result<T>) -> anyhow::Result<T> {
        block_on(async { work(self.connect().await?).await })?
    }
}

pub async fn visit_nodes(
    client: &Client,
    selector: Option<&str>,
    see: impl FnMut(&Listed, Timestamp),
) -> anyhow::Result<()> {
    match fleet::visit(client, selector, see).await {
        Err(cause) if cause.status() == Some(400) && selector.is_some() => {
            Err(usage(format!("--selector is wrong: {cause}")))
        }
        other => other.context("cannot list the cluster's nodes"),
    }
}

pub fn is_kubectl_plugin() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-chipmedic"))
}

/// Checks the name of a Kubernetes object, since it becomes part of a URL.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = text.len() <= NAME_LENGTH_MAX
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.');
    is_name.then(|| text.to_owned()).ok_or("a name has only small letters, digits, '-' and '.'")
}
