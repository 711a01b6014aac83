//! `generate`: completions and man pages, from the one definition of the command line.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap_complete::Shell;
use clap_mangen::{Man, roff::Roff};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(chipmedic generate completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  sudo chipmedic generate man /usr/local/share/man/man1")]
    Man {
        /// The folder, which is made if it is missing
        dir: PathBuf,
    },
}

pub fn main(command: &Command, cli: clap::Command) -> anyhow::Result<()> {
    match command {
        Command::Completions { shell } => {
            // The generator panics when a write fails.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut public_commands(&cli), "chipmedic", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Man { dir } => {
            fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
            let mut cli = cli.disable_help_subcommand(true);
            cli.build();
            write_pages(&cli, dir)
        }
    }
}

/// The command line without its hidden commands, which the generator would offer too.
fn public_commands(cli: &clap::Command) -> clap::Command {
    let public = cli.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("chipmedic")
        .version(chipmedic_agent::VERSION)
        .args(cli.get_arguments())
        .subcommands(public)
}

fn write_pages(command: &clap::Command, dir: &Path) -> anyhow::Result<()> {
    let man = Man::new(command.clone().after_help(None::<&str>).after_long_help(None::<&str>))
        // An empty date would move the arguments that follow it.
        .date(" ")
        .source(format!("chipmedic {}", chipmedic_agent::VERSION))
        .manual("chipmedic manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(text) = command.get_after_long_help().or(command.get_after_help()) {
        let mut section = Roff::new();
        section.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in text.to_string().trim_start_matches("Example:\n").lines() {
            section.text([clap_mangen::roff::roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        section.control("fi", []).to_writer(&mut page)?;
    }
    let path = dir.join(man.get_filename());
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_pages(it, dir))
}
