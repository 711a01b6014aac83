//! Asks every node for its status and its incidents, side by side.

use std::time::Duration;

use chipmedic_agent::control::{Client, Request, questions::encode};
use chipmedic_kubernetes::exec::Caller;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    access::{Access, visit_nodes},
    nodes,
    questions::{Address, no_answer, reply},
    records::{NodeRecords, Records, Unanswered},
};

/// Each is a connection to the API server, and from there to a kubelet of its own.
const ASKED_AT_ONCE: usize = 64;
/// Longer than an agent that has just started waits for its first readings.
const NODE_WITHIN: Duration = Duration::from_secs(20);

/// It fails only if the nodes cannot be listed. Both lists of the result are sorted by name.
pub fn gather(
    access: &Access,
    selector: Option<&str>,
    namespace: Option<&str>,
    since: Timestamp,
) -> anyhow::Result<Records> {
    let input = encode(&[&Request::Status, &Request::Incidents { since: Some(since), device: None }])?;
    access.with_client(async |client| {
        let mut addresses = Vec::new();
        visit_nodes(&client, selector, |node, _| {
            addresses.extend(nodes::is_of_the_fleet(node).then(|| Address::of(node)));
        })
        .await?;
        // It draws on standard error, and only if that is a terminal.
        let progress = ProgressBar::new(addresses.len() as u64)
            .with_style(ProgressStyle::with_template("Asking nodes {wide_bar} {pos}/{len}")?)
            .with_finish(ProgressFinish::AndClear);
        progress.tick();
        let (caller, mut records) = (Caller::new(client), Records::default());
        let ask_in_time = async |address: &Address| {
            let answer = timeout(NODE_WITHIN, ask(address, &caller, namespace, &input)).await;
            let answer = answer.unwrap_or_else(|_| Err(no_answer(NODE_WITHIN)));
            answer.map_err(|cause| Unanswered { node: address.node.clone(), cause: format!("{cause:#}") })
        };
        let mut answers = stream::iter(&addresses).map(ask_in_time).buffer_unordered(ASKED_AT_ONCE);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(node) => records.nodes.push(node),
                Err(unanswered) => records.unanswered.push(unanswered),
            }
            progress.inc(1);
        }
        records.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        records.unanswered.sort_by(|a, b| a.node.cmp(&b.node));
        Ok(records)
    })
}

async fn ask(
    address: &Address,
    caller: &Caller,
    namespace: Option<&str>,
    input: &str,
) -> anyhow::Result<NodeRecords> {
    let mut exec = address.call(caller, namespace, input).await?;
    let mut next = async || {
        let mut line = reply(&mut exec, NODE_WITHIN).await?;
        anyhow::Ok(Client::reading(move || Ok(std::mem::take(&mut line))))
    };
    let status = Some(next().await?.status()?);
    Ok(NodeRecords { name: address.node.clone(), status, incidents: next().await?.incidents()? })
}
