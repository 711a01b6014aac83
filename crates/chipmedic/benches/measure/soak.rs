//! What grows in an agent with time and with faults. Each node has all of its Kubernetes outputs.

use std::{
    fs,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use crate::{
    fleet::{
        api::ApiServer,
        member::{DEVICES, Kind, Member},
    },
    support::{L3, L5, eventually},
    usage::{Usage, family},
};

const YEAR: Duration = Duration::from_secs(365 * 86_400);
const LOOKS: u32 = 12;
const COLUMNS: &str =
    "     days  faults  resets  anonymous MiB  without probes  descriptors  threads  state KiB  log KiB";
/// No job and no brake holds a repair up, and no budget ends them.
const CONFIG: &str = "[recovery]\nattempts = 255\nwindow = '1m'\n\
                      [recovery.waits]\nidle = '0s'\nsettle = '0s'\nboot = '24h'\n[brake]\nenabled = false";

#[derive(clap::Args)]
pub struct Options {
    /// How long the year takes. The simulator's clock allows no less than 316 s
    #[arg(long, default_value = "6m")]
    year: humantime::Duration,
}

#[derive(Clone, Copy, Debug)]
enum Life {
    /// A year passes. A day is then too short for a reset, so its faults are of levels that need none.
    Year,
    /// One reset after another, on a slower clock.
    Resets,
}

pub fn main(options: &Options) {
    let cases = [Life::Year, Life::Resets].map(|life| [(life, Kind::GpuPlugin), (life, Kind::Npu)]).concat();
    let names: Vec<String> = (0..cases.len()).map(|number| format!("node-{number}")).collect();
    let api = ApiServer::up(&names, "");
    let (api, time) = (&api, options.year.into());
    thread::scope(|scope| {
        let start =
            |(name, (life, kind)): (_, (Life, Kind))| scope.spawn(move || soak(api, name, life, kind, time));
        let soaks: Vec<_> = names.iter().map(String::as_str).zip(cases).map(start).collect();
        soaks.into_iter().for_each(|soak| println!("{}", soak.join().unwrap()));
    });
}

fn soak(api: &ApiServer, name: &str, life: Life, kind: Kind, time: Duration) -> String {
    let speed = match life {
        Life::Year => YEAR.div_duration_f64(time),
        Life::Resets => 50.0,
    };
    let node = kind.node(&format!("--speed {speed} --reset-time 1s"));
    let member = Member::start(api, name, kind, &node, CONFIG);
    member.wait_until_well();
    let mut table = format!("{life:?}, {kind:?}\n{COLUMNS}\n");
    let (start, born, mut faults) = (Instant::now(), node.uptime(), 0);
    for look in 1..=LOOKS {
        while start.elapsed() < time * look / LOOKS {
            faults += strike(&member, life);
        }
        // A probe that is being replaced would be missing.
        sleep(Duration::from_millis(500));
        let Usage { anonymous, descriptors, threads, .. } = Usage::of(&family(member.agent.pid()));
        // A probe holds the simulated driver, whose record grows with every fault.
        let alone = Usage::of(&[member.agent.pid()]).anonymous;
        let [state, log] = ["state.db", "state.db-wal"]
            .map(|file| fs::metadata(node.state_dir().join(file)).unwrap().len() / 1024);
        let (days, resets) = ((node.uptime() - born).as_secs() / 86_400, member.resets().0);
        table += &format!(
            "{days:9}{faults:8}{resets:8}{anonymous:15.1}{alone:16.1}{descriptors:13}{threads:9}{state:11}{log:9}\n"
        );
    }
    table
}

/// Returns how many faults have come and gone.
fn strike(member: &Member, life: Life) -> usize {
    let on_each = |command: &dyn Fn(&str) -> String| {
        (0..DEVICES).for_each(|device| _ = member.node.sim(&command(&member.kind.device(device))));
    };
    let until = |is_wanted: &dyn Fn(usize) -> bool| {
        eventually(|| Some(member.agent.faults()).filter(|it| is_wanted(it.len())).ok_or("a change".into()))
    };
    match (life, member.kind) {
        (Life::Year, kind) => {
            let codes = match kind {
                Kind::Npu => ["ascend:80E18402", "ascend:80818C00", "ascend:80E18405", "ascend:80818C06"],
                _ => ["dcgm:ROW_REMAP_FAILURE", "gpu:THERMAL_MARGIN", "xid:13", "xid:31"],
            };
            codes.iter().for_each(|code| on_each(&|device| format!("fault {device} {code}")));
            until(&|faulty| faulty == DEVICES);
            on_each(&|device| format!("clear {device}"));
            eventually(|| {
                let faulty = member.agent.faults();
                let names = faulty.iter().filter_map(|line| line.split(' ').next());
                names.for_each(|name| _ = member.agent.command(&["release", name]));
                faulty.is_empty().then_some(()).ok_or(format!("the end of {faulty:?}"))
            });
            codes.len() * DEVICES
        }
        (Life::Resets, kind) => {
            let resets = member.resets().0;
            let code = [["xid:48", "xid:119"], [L5, L3]][usize::from(kind == Kind::Npu)][resets % 2];
            member.node.sim(&format!("fault {} {code} --until reset", kind.device(resets % DEVICES)));
            eventually(|| (member.resets().0 > resets).then_some(()).ok_or("a reset".into()));
            until(&|faulty| faulty == 0);
            1
        }
    }
}
