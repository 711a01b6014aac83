//! The command line.

mod check;
mod cluster;
mod compat;
mod config;
mod demo;
mod doctor;
mod environment;
mod events;
mod explain;
mod fleet;
mod generate;
mod gpu;
mod leave;
mod npu;
mod orders;
mod recovery;
#[cfg(test)]
mod reference;
mod run;
mod status;
mod surroundings;

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use crate::{
    agent,
    control::Verb,
    errand,
    paint::BAD,
    probe, scan,
    usage::{Usage, usage},
};

const STATE_DIR: &str = "/var/lib/chipmedic";
/// Where `compat nvsentinel` keeps its state under the stock chart.
const CHART_STATE_DIR: &str = "/var/run/chipmedic";
/// The names of the programs that we stand in for, each with its command under `compat`.
const STAND_INS: [(&str, &str); 2] = [("gpu_health_monitor", "nvsentinel"), ("device-plugin", "ascend")];

/// Finds faulty GPUs and NPUs on this node, takes them out of service, and resets them when that is safe
#[derive(Parser)]
#[command(
    name = "chipmedic",
    version,
    after_help = "Example:\n  chipmedic demo    See it work, with no GPU and no root"
)]
struct Cli {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

/// Which node, and where its state is.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Place {
    /// The agent's state folder [default: /var/lib/chipmedic]
    #[arg(long, global = true, env = "CHIPMEDIC_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Use this simulated node in place of all hardware, with DIR/state as the state folder
    #[arg(long, global = true, env = "CHIPMEDIC_SIM", value_name = "DIR")]
    sim: Option<PathBuf>,
}

impl Place {
    fn chosen_state_dir(&self) -> Option<PathBuf> {
        self.state_dir.clone().or_else(|| self.sim.as_ref().map(|sim| sim.join("state")))
    }

    /// The one that a flag names, else the usual one if it exists.
    fn config_file<'a>(&self, flag: Option<&'a Path>) -> Option<&'a Path> {
        // A link that leads nowhere is a broken configuration, not an absent one.
        flag.or(crate::config::usual_file(self.sim.is_some()).filter(|path| path.symlink_metadata().is_ok()))
    }

    /// Where to look for a running agent.
    fn agent_dir(&self) -> PathBuf {
        let usual =
            [STATE_DIR.into(), CHART_STATE_DIR.into(), environment::device_plugin_dir().join("chipmedic")];
        let in_use = || usual.into_iter().find(|dir: &PathBuf| dir.exists());
        self.chosen_state_dir().or_else(in_use).unwrap_or_else(|| STATE_DIR.into())
    }
}

#[derive(Subcommand)]
#[command(next_help_heading = None)]
enum Command {
    /// Run the agent
    #[command(after_help = "Example:\n  sudo chipmedic run --listen 0.0.0.0:9843")]
    Run(run::Args),
    /// Show each device's state, the worst first
    #[command(
        after_help = "Example:\n  chipmedic status --json | jq '.devices[] | select(.schedulable | not)'"
    )]
    Status(status::Args),
    /// Show what has happened, the oldest first
    #[command(after_help = "Example:\n  chipmedic events --last 20 --follow")]
    Events(events::Args),
    /// Say why a device is in its state and what comes next, or what a fault code means
    #[command(after_help = "Example:\n  chipmedic explain npu3\n  chipmedic explain xid:79")]
    Explain(explain::Args),
    /// Keep a device out of service until it is released
    #[command(
        after_help = "Example:\n  chipmedic isolate npu3 --reason 'wrong results in job 1742'\n  kubectl chipmedic isolate gpu3 --node node-7"
    )]
    Isolate(orders::Args),
    /// Reset a device's group as soon as no job or process uses it
    #[command(after_help = "Example:\n  chipmedic reset npu3 --reason 'new firmware'")]
    Reset(orders::OrderArgs),
    /// End a device's faults on your word, or forget a device that was removed on purpose
    #[command(
        after_help = "Example:\n  chipmedic release gpu3 --reason 'reset by hand'\n  kubectl chipmedic release gpu3 --node node-7"
    )]
    Release(orders::Args),
    /// Give one verdict on this node, with Nagios's exit codes; it needs no agent
    #[command(after_help = "Example:\n  sudo chipmedic check; [ $? = 2 ] && echo 'keep jobs off this node'")]
    Check(check::Args),
    /// Find out whether this node is set up right, and how to mend what is not
    #[command(after_help = "Example:\n  sudo chipmedic doctor --mode recover")]
    Doctor(doctor::Args),
    /// Show the devices of every node in a Kubernetes cluster, the worst first
    #[command(after_help = "Example:\n  kubectl chipmedic fleet")]
    Fleet(fleet::Args),
    /// Check the configuration, or show what is in effect
    #[command(subcommand, after_help = "Example:\n  chipmedic config check --config new.toml")]
    Config(config::Command),
    /// Print shell completions, or write the man pages
    #[command(subcommand, after_help = "Example:\n  source <(chipmedic generate completions bash)")]
    Generate(generate::Command),
    /// Grade the faults in kernel logs, with no agent and no hardware
    #[command(after_help = "Example:\n  sudo dmesg | chipmedic scan")]
    Scan(scan::ScanArgs),
    /// Watch the real agent find and repair faults on a simulated node
    #[command(after_help = "Example:\n  chipmedic demo --node 910b")]
    Demo(demo::Args),
    /// Run the agent under another program's flags and files
    #[command(subcommand, after_help = "Example:\n  chipmedic compat nvsentinel --help")]
    Compat(compat::Program),
    /// Make a simulated node, and break it
    #[command(subcommand, after_help = "Example:\n  chipmedic sim new /tmp/node --node h100")]
    Sim(chipmedic_simulator::Command),
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    DeviceOp,
    #[command(hide = true)]
    DiePolicy,
    #[command(hide = true)]
    VnpuJob,
    /// Take our marks off this Kubernetes node, and delete the state folder; the chart's uninstall runs it
    #[command(hide = true, after_help = "Example:\n  NODE_NAME=gpu-1 chipmedic leave")]
    Leave(leave::Args),
}

pub fn main() -> ExitCode {
    let Cli { place, command } = Cli::try_parse_from(arguments()).unwrap_or_else(|it| check::refuse(&it));
    let outcome = match command {
        Command::Run(args) => run::main(&args, &place),
        Command::Status(args) => status::main(&args, &place.agent_dir()),
        Command::Events(args) => events::main(&args, &place.agent_dir()),
        Command::Explain(args) => explain::main(&args, &place.agent_dir()),
        Command::Isolate(args) => orders::main(Verb::Isolate, args, &place.agent_dir()),
        Command::Reset(args) => orders::here(Verb::Reset, args, &place.agent_dir()),
        Command::Release(args) => orders::main(Verb::Release, args, &place.agent_dir()),
        Command::Check(args) => return check::main(&args, &place),
        Command::Doctor(args) => doctor::main(&args, &place),
        Command::Fleet(args) => fleet::main(&args),
        Command::Config(command) => config::main(&command, &place),
        Command::Generate(command) => generate::main(&command),
        Command::Scan(args) => {
            crate::catalog().map_err(Into::into).and_then(|catalog| scan::run(&args, &catalog))
        }
        Command::Demo(args) => demo::main(&args),
        Command::Compat(compat::Program::Nvsentinel(flags)) => {
            return compat::nvsentinel::main(&flags, &place);
        }
        Command::Compat(compat::Program::Ascend { flags }) => compat::ascend::main(&flags, &place),
        Command::Sim(command) => command.run(&mut io::stdout()).map_err(Into::into),
        Command::Probe => probe::main(),
        Command::DeviceOp => errand::main(),
        Command::DiePolicy => crate::die_policy::main(),
        Command::VnpuJob => crate::vnpu_job::main(),
        Command::Leave(args) => leave::main(&args, &place),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever reads our output has read enough.
    if error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|e| e.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let _ = crate::screen::complain(|out| writeln!(out, "{BAD}error:{BAD:#} {error:#}"));
    let is_usage =
        error.is::<Usage>() || error.downcast_ref().is_some_and(chipmedic_simulator::Error::is_usage);
    ExitCode::from(if is_usage { 2 } else { 1 })
}

/// Under the name of a program that we stand in for, the arguments are that program's.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let called = |name: &str| arguments.first().is_some_and(|path| Path::new(path).ends_with(name));
    if let Some((_, program)) = STAND_INS.into_iter().find(|(name, _)| called(name)) {
        arguments.splice(..1, ["chipmedic", "compat", program].map(OsString::from));
    } else if fleet::is_kubectl_plugin() {
        arguments.splice(..1, ["kubectl chipmedic".into()]);
    }
    arguments
}

/// Runs the agent until it is told to stop. When a simulated node reboots, so does its agent.
fn run_agent(spec: agent::Spec) -> anyhow::Result<()> {
    if agent::run(spec)? == agent::Exit::Rebooted {
        return Err(std::process::Command::new("/proc/self/exe")
            .arg0("chipmedic")
            .args(&arguments()[1..])
            .exec()
            .into());
    }
    Ok(())
}
