//! A program with the flags of NVSentinel's monitor, under the chart's settings. Each has a host engine to itself.

use std::{
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    contender::{Contenders, Figure, Figures, Running, idle_figures, shell},
    support::{Connector, Monitor, Node, eventually},
    times::{Times, phase},
    usage::{Usage, family},
};

const GPUS: usize = 8;
/// A round's faults are spread over DCGM's own sampling interval.
const SPREAD: Duration = Duration::from_secs(30);
const WARM_UP: Duration = Duration::from_secs(20);
const DOUBLE_BIT_ERRORS: usize = 311;
/// DCGM's health check reports it, so that a program that reads no Xids sees it too.
const XID: usize = 95;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    contenders: Contenders,

    /// Runs an nv-hostengine with 8 GPUs on 127.0.0.1, given PORT. Without it, DCGM is simulated
    #[arg(long, value_name = "COMMAND", requires = "set_field", requires = "xid")]
    engine: Option<String>,

    /// Sets a value in that engine's driver, given PORT GPU FIELD VALUE
    #[arg(long, value_name = "COMMAND", requires = "engine")]
    set_field: Option<String>,

    /// Gives that engine an Xid, given PORT GPU XID
    #[arg(long, value_name = "COMMAND", requires = "engine")]
    xid: Option<String>,

    /// Each is a start, and a double-bit error and an Xid on every GPU
    #[arg(long, default_value_t = 2)]
    rounds: usize,

    /// For how long the first round idles
    #[arg(long, default_value = "3m")]
    idle: humantime::Duration,
}

pub fn main(options: &Options) {
    options.contenders.compare("compat nvsentinel --metrics-addr 127.0.0.1", |line| measure(options, line));
}

fn command(line: &str, numbers: &[usize]) -> Command {
    let [program, arguments @ ..] = shell(line);
    let mut command = Command::new(program);
    command.args(arguments).args(numbers.iter().map(usize::to_string));
    command
}

struct Engine {
    port: usize,
    process: Running,
}

impl Engine {
    fn start(line: &str, node: &Node) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port().into();
        let process = Running::start(&mut command(line, &[port]), node.path(&format!("engine-{port}.log")));
        eventually(|| TcpStream::connect(address).map_err(|cause| cause.to_string()));
        Self { port, process }
    }

    fn inject(&self, line: &str, numbers: &[usize]) {
        let mut command = command(line, &[&[self.port], numbers].concat());
        assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?}");
    }

    fn usage(&self) -> Usage {
        Usage::of(&family(self.process.pid()))
    }
}

fn measure(options: &Options, line: &str) -> Figures {
    let [mut starts, mut errors, mut xids] = <[Times; 3]>::default();
    let mut idle = Figures::new();
    for round in 0..options.rounds {
        let node = Node::new("--node h100");
        let connector = Connector::new(&node);
        let engine = options.engine.as_deref().map(|line| Engine::start(line, &node));
        let (mut monitor, mut program) = (Monitor::new(&node), command(line, &[]));
        match &engine {
            Some(engine) => monitor.flags.push(format!("--dcgm-addr=127.0.0.1:{}", engine.port)),
            None => _ = program.env("CHIPMEDIC_SIM", node.dir()),
        }
        monitor.arguments(&mut program);
        let start = Instant::now();
        let agent = Running::start(&mut program, node.path("agent.log"));
        starts.0.push(connector.arrival("Mem GPU=0 ok") - start);
        if round == 0 {
            let unused = options.engine.as_deref().map(|line| Engine::start(line, &node));
            idle = rest(options.idle.into(), &agent, engine.as_ref().zip(unused.as_ref()));
        }

        let error = |gpu| match engine.as_ref().zip(options.set_field.as_deref()) {
            Some((engine, line)) => engine.inject(line, &[gpu, DOUBLE_BIT_ERRORS, 1]),
            None => _ = node.sim(&format!("set gpu{gpu} {DOUBLE_BIT_ERRORS} 1")),
        };
        errors.0.extend(on_each_gpu(&connector, round, error, |gpu| format!("Mem GPU={gpu} VOLATILE_DBE")));
        let xid = |gpu| match engine.as_ref().zip(options.xid.as_deref()) {
            Some((engine, line)) => engine.inject(line, &[gpu, XID]),
            None => _ = node.sim(&format!("xid gpu{gpu} {XID}")),
        };
        xids.0.extend(on_each_gpu(&connector, round, xid, |gpu| format!("All GPU={gpu} UNCONTAINED")));
    }
    let times = [
        ("start to first verdict", starts),
        ("double-bit error to event", errors),
        ("Xid in DCGM to event", xids),
    ];
    idle.into_iter().chain(times.map(|(what, times)| (what, Figure::Times(times)))).collect()
}

/// The second engine has no client.
fn rest(time: Duration, agent: &Running, engines: Option<(&Engine, &Engine)>) -> Figures {
    let look =
        || (Usage::of(&family(agent.pid())), engines.map(|(used, unused)| [used.usage(), unused.usage()]));
    sleep(WARM_UP);
    let before = look();
    sleep(time);
    let after = look();
    let added = before.1.zip(after.1).map(|(before, after)| {
        let load = after[0].load_since(&before[0]) - after[1].load_since(&before[1]);
        ("idle CPU added to the host engine", Figure::Amount(load, "% of a core"))
    });
    idle_figures(&before.0, &after.0).into_iter().chain(added).collect()
}

fn on_each_gpu(
    connector: &Connector,
    round: usize,
    inject: impl Fn(usize),
    event: impl Fn(usize) -> String,
) -> Vec<Duration> {
    let mut moments: Vec<Duration> = (0..GPUS).map(|gpu| phase(round * GPUS + gpu + 1, SPREAD)).collect();
    moments.sort();
    let start = Instant::now();
    let inject_at = |(gpu, moment): (usize, Duration)| {
        sleep(moment.saturating_sub(start.elapsed()));
        let at = Instant::now();
        inject(gpu);
        at
    };
    let injected: Vec<Instant> = moments.into_iter().enumerate().map(inject_at).collect();
    injected.iter().enumerate().map(|(gpu, at)| connector.arrival(&event(gpu)) - *at).collect()
}
