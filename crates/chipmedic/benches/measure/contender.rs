//! Programs that are given as command lines, measured at the same time, and compared.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
    thread,
};

use crate::{support::binary, times::Times, usage::Usage};

#[derive(clap::Args)]
pub struct Contenders {
    /// A shell command line to measure in place of this build. The flags are added to it
    #[arg(long, value_name = "COMMAND")]
    ours: Option<String>,

    /// Another to measure beside it
    #[arg(long, value_name = "COMMAND")]
    pub peer: Option<String>,
}

pub enum Figure {
    Times(Times),
    Amount(f64, &'static str),
}

pub type Figures = Vec<(&'static str, Figure)>;

/// Runs a command line as this very process, with the arguments that follow.
pub fn shell(line: &str) -> [String; 4] {
    ["/bin/sh".into(), "-c".into(), format!("exec {line} \"$@\""), "sh".into()]
}

pub fn idle_figures(before: &Usage, after: &Usage) -> Figures {
    vec![
        ("memory, PSS", Figure::Amount(after.pss, "MiB")),
        ("memory, resident", Figure::Amount(after.resident, "MiB")),
        ("memory, anonymous", Figure::Amount(after.anonymous, "MiB")),
        ("idle CPU", Figure::Amount(after.load_since(before), "% of a core")),
    ]
}

impl Contenders {
    /// `compat` is what makes this build take the peer's flags.
    pub fn compare(&self, compat: &str, measure: impl Fn(&str) -> Figures + Sync) {
        let own = self.ours.clone().unwrap_or_else(|| format!("'{}' {compat}", binary().display()));
        let (ours, peers) = thread::scope(|scope| {
            let peer = self.peer.as_deref().map(|line| scope.spawn(|| measure(line)));
            (measure(&own), peer.map(|peer| peer.join().unwrap()))
        });
        for (index, (what, ours)) in ours.iter().enumerate() {
            ours.print(what);
            if let Some((_, peer)) = peers.as_ref().map(|figures| &figures[index]) {
                peer.print("  the peer");
                println!("{:48} {:.4} x", "  ours / the peer's", ours.middle() / peer.middle());
            }
        }
    }
}

impl Figure {
    fn print(&self, what: &str) {
        match self {
            Figure::Times(times) => times.print(what),
            Figure::Amount(amount, unit) => println!("{what:48} {amount:.2} {unit}"),
        }
    }

    fn middle(&self) -> f64 {
        match self {
            Figure::Times(times) => times.percentile(50).as_secs_f64(),
            Figure::Amount(amount, _) => *amount,
        }
    }
}

/// Dropping it kills it, and shows its output if the benchmark has failed.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let output = File::create(&log).unwrap();
        Self { child: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
