//! Upstream's command line, read into [`Flags`]. It uses no other folder.

mod parse;
mod syntax;
mod table;

use std::{net::IpAddr, num::NonZeroU8, path::PathBuf, time::Duration};

use crate::{HotReset, Slicing};
pub use parse::{Parsed, parse};

#[derive(Clone, Debug, PartialEq)]
pub struct Flags {
    pub volcano: bool,
    pub auto_stowing: bool,
    pub shares_per_chip: NonZeroU8,
    pub period: Duration,
    pub hot_reset: HotReset,
    pub third_party_wait: Duration,
    pub slicing: Slicing,
    pub edge: bool,
    pub slow_node: bool,
    pub single_die: bool,
    pub healthz: Option<Healthz>,
    pub log: Log,
    pub log_level: tracing::Level,
    /// What was asked for and will not happen. To be logged once there is a log.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub file: LogPath,
    pub backups: usize,
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogPath {
    /// The default path, below the node's root.
    Usual(&'static str),
    Given(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Healthz {
    /// None listens on all addresses.
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}
