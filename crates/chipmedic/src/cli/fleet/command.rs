//! The flags of `fleet`, and what it asks of the API server.

use std::io::{BufWriter, Write};

use chipmedic_kubernetes::brake;

use super::{
    access::{self, Access},
    filter::Filter,
    gather::gather,
    history,
    nodes::Fleet,
    screen::{self, Layout},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the nodes with these labels, such as pool=train,zone!=b
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,

    #[command(flatten)]
    filter: Filter,

    /// List every node and device, however many are healthy
    #[arg(long)]
    all: bool,

    /// Print one JSON object, with every node
    #[arg(long)]
    json: bool,

    /// Where chipmedic is installed [default: any brake that you may read, and the pods that the nodes name]
    #[arg(long, short, value_name = "NAME", value_parser = access::object_name)]
    namespace: Option<String>,

    #[command(flatten)]
    history: history::Args,

    #[command(flatten)]
    access: Access,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    if args.history.is_given() {
        let output = history::Output { json: args.json, lists_all: args.all };
        let ask = |since| gather(&args.access, args.selector.as_deref(), args.namespace.as_deref(), since);
        return history::main(&args.history, &args.filter, output, ask);
    }
    let fleet = args.access.with_client(async |client| {
        let mut fleet = Fleet::default();
        access::visit_nodes(&client, args.selector.as_deref(), |node, now| fleet.add(node, now)).await?;
        match brake::overviews(&client, args.namespace.as_deref()).await {
            Ok(brakes) => fleet.brakes = Some(brakes),
            Err(cause) if cause.status() == Some(403) => {
                fleet.no_brakes_because = Some("you may not list its Leases; try --namespace".to_owned());
            }
            Err(cause) => fleet.no_brakes_because = Some(cause.to_string()),
        }
        fleet.nodes.retain_mut(|node| args.filter.narrow(node));
        fleet.sum_up();
        Ok(fleet)
    })?;
    let mut out = BufWriter::new(anstream::stdout().lock());
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&fleet)?)?;
    } else {
        let is_filtered = args.filter.is_given();
        let width = chipmedic_agent::terminal::screen::size().map(|size| size.columns);
        screen::print(&mut out, &fleet, Layout { width, lists_all: args.all || is_filtered, is_filtered })?;
    }
    Ok(out.flush()?)
}
