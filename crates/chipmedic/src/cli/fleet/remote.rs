//! The questions and orders that go to another node with `--node`.

use std::{
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use chipmedic_agent::{
    config::Mode,
    control::{Away, Client, Request, questions::encode},
    usage,
    view::{EventView, roughly},
};
use chipmedic_core::printable;
use chipmedic_kubernetes::{
    cluster::summary::Summary,
    exec::{Caller, Exec},
    fleet,
    node::orders::{Fate, OrderSender, Outcome, Verb},
};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{
    access::{Access, is_kubectl_plugin, object_name},
    questions::{Address, no_answer, reply},
};

/// It bounds how long an order stays valid after this command was killed.
const TIMEOUT_MAX: Duration = Duration::from_secs(600);
/// Beyond its length. The longest outside tests take about two hours.
const TEST_ENDS_WITHIN: Duration = Duration::from_hours(3);
/// Several of the heartbeats that an agent sends during a watch.
const WATCH_SILENT_FOR: Duration = Duration::from_secs(20);
const QUIET_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// Turn to this node's agent, through the Kubernetes API
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,

    /// How long to wait for that agent; an order is then withdrawn
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = timeout, requires = "node")]
    timeout: Duration,

    /// Where that agent's pod is, for a question [default: what the node names]
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "node")]
    namespace: Option<String>,

    #[command(flatten)]
    access: Access,
}

pub struct Answer {
    pub caused: Vec<EventView>,
    /// The node's mode, if its summary gives one.
    pub mode: Option<Mode>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = chipmedic_core::human_duration::parse(text)?;
    let is_in_range = (Duration::from_secs(1)..=TIMEOUT_MAX).contains(&time);
    is_in_range.then_some(time).ok_or_else(|| format!("it must be from 1s to {}", roughly(TIMEOUT_MAX)))
}

impl Remote {
    pub fn is_here(&self) -> bool {
        self.node.is_none()
    }

    /// How soon to ask an agent that is away again. Each try through the API server is several requests.
    pub fn retry_after(&self) -> Duration {
        Duration::from_millis(if self.is_here() { 250 } else { 2000 })
    }

    /// None for this machine. `which` completes the question in the error.
    fn node(&self, which: &str) -> anyhow::Result<Option<&str>> {
        if self.node.is_none() && (self.access.is_given() || is_kubectl_plugin()) {
            return Err(usage(format!("say which node{which}, with --node NAME")));
        }
        Ok(self.node.as_deref())
    }

    /// Asks the agent on the node, or else the one in `state_dir`. Another node takes only requests that change nothing.
    pub fn ask(&self, state_dir: &Path, request: &Request) -> anyhow::Result<Client> {
        let Some(node) = self.node("")? else { return Client::ask(state_dir, request) };
        let (input, name) = (encode(&[request])?, node.to_owned());
        // A watch shows only the text of `Away`, so the node's name cannot be a context.
        let named = move |error: anyhow::Error| match error.downcast() {
            Ok(Away(cause)) => Away(format!("{name}: {cause}")).into(),
            Err(error) => error.context(name.clone()),
        };
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let call = runtime.block_on(async {
            let call = tokio::time::timeout(self.timeout, self.call(node, &input)).await;
            call.unwrap_or_else(|_| Err(no_answer(self.timeout)))
        });
        let mut exec = call.map_err(&named)?;
        let mut patience = self.timeout;
        let later = match request {
            Request::Events { follow: true, .. } => Duration::MAX,
            _ => patience.max(WATCH_SILENT_FOR),
        };
        Ok(Client::reading(move || {
            runtime.block_on(reply(&mut exec, std::mem::replace(&mut patience, later))).map_err(&named)
        }))
    }

    async fn call(&self, node: &str, input: &str) -> anyhow::Result<Exec> {
        let client = self.access.connect().await?;
        let listed = fleet::read(&client, node).await.map_err(|cause| match cause.status() {
            Some(404) => usage("the cluster has no such node"),
            Some(401 | 403) => anyhow!("cannot read the node: {cause}"),
            _ => Away(format!("cannot read the node: {cause}")).into(),
        })?;
        Address::of(&listed).call(&Caller::new(client), self.namespace.as_deref(), input).await
    }

    /// None if the order is for the agent on this machine.
    pub fn order(&self, verb: Verb, device: &str, reason: &str) -> anyhow::Result<Option<Answer>> {
        let Some(node) = self.node(if device.is_empty() { "" } else { " has the device" })? else {
            return Ok(None);
        };
        self.access.with_client(async |client| {
            let sender = match OrderSender::to(client, node).await {
                Err(cause) if cause.status() == Some(404) => {
                    return Err(usage(format!("the cluster has no node {node}")));
                }
                other => other.with_context(|| format!("cannot read the node {node}"))?,
            };
            let outcome = self.exchange(&sender, node, verb, device, reason).await?;
            sender.clear_away().await;
            let events = match outcome {
                Outcome::Done(events) => events,
                Outcome::Refused(cause) => return Err(usage(format!("{node}: {cause}"))),
                Outcome::Failed(cause) => bail!("{node}: {cause}"),
            };
            let caused = serde_json::from_value(events.into())
                .context("the order was carried out, but the answer is of another release")?;
            let mode = sender.summary().and_then(|text| Summary::decode(text).ok()).map(|it| it.mode);
            Ok(Some(Answer { caused, mode }))
        })
    }

    /// The timeout is for the agent to take a test, not for the test itself.
    async fn run_out_of_patience(&self, sender: &OrderSender, verb: Verb) -> Duration {
        sleep(self.timeout).await;
        let Verb::Test { seconds, .. } = verb else { return self.timeout };
        let longer = Duration::from_secs(seconds.unwrap_or(0)) + TEST_ENDS_WITHIN;
        let longer = if sender.is_taken().await { longer } else { Duration::ZERO };
        sleep(longer).await;
        self.timeout + longer
    }

    async fn exchange(
        &self,
        sender: &OrderSender,
        node: &str,
        verb: Verb,
        device: &str,
        reason: &str,
    ) -> anyhow::Result<Outcome> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let patience = roughly(self.timeout);
        let trouble = match sender.give(verb, &printable(device), &printable(reason), self.timeout).await {
            Err(cause) if cause.status().is_some_and(|status| status < 500) => {
                bail!("cannot give an order to {node}: {cause}")
            }
            // The order may have arrived all the same.
            Err(cause) => format!("cannot give an order to {node}: {cause}"),
            Ok(()) => tokio::select! {
                outcome = sender.outcome() => return Ok(outcome),
                waited = self.run_out_of_patience(sender, verb) => {
                    format!("no agent on {node} has answered within {}", roughly(waited))
                }
                _ = interrupt.recv() => "interrupted".to_owned(),
                _ = terminate.recv() => "interrupted".to_owned(),
                never = announce_wait(node, &patience), if !matches!(verb, Verb::Test { .. }) => never,
            },
        };
        let hint = match sender.summary() {
            Some(_) => "",
            None => ". The node has no summary: does `chipmedic run` run there?",
        };
        Err(match sender.withdraw().await {
            Ok(Fate::Answered(outcome)) => return Ok(outcome),
            Ok(Fate::Untouched) => {
                anyhow!("{trouble}; the order is withdrawn, and will not be carried out{hint}")
            }
            Ok(Fate::Taken) if matches!(verb, Verb::Test { .. }) => {
                anyhow!("{trouble}; the test is called off")
            }
            Ok(Fate::Taken) => anyhow!(
                "{trouble}; the agent had taken the order and may have carried it out, so look at `chipmedic fleet`"
            ),
            Err(cause) => anyhow!(
                "{trouble}, and the order cannot be withdrawn: {cause}; it may be carried out until it expires, \
                 {patience} after it was given"
            ),
        })
    }
}

/// Tells the operator that the command is waiting, and never returns.
async fn announce_wait(node: &str, patience: &str) -> String {
    sleep(QUIET_FOR).await;
    if io::stderr().is_terminal() {
        eprintln!("Waiting up to {patience} for the agent on {node}; Ctrl-C withdraws the order.");
    }
    std::future::pending().await
}
