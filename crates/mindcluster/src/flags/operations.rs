//! The flags for the log file and the liveness endpoint.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use super::{FlagError, Given};

const HEALTHZ_PORT: u16 = 11251;

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub file: LogPath,
    pub backups: usize,
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogPath {
    /// On the node, which may be a simulated one.
    Usual(&'static str),
    Given(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Healthz {
    /// None for all of the pod's.
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Given {
    pub(super) fn log(&self) -> Log {
        let (flag, usual) = match self.boolean("fdFlag") {
            true => ("edgeLogFile", "/var/alog/AtlasEdge_log/devicePlugin.log"),
            false => ("logFile", "/var/log/mindx-dl/devicePlugin/devicePlugin.log"),
        };
        let given = self.text(flag);
        Log {
            file: if given.is_empty() { LogPath::Usual(usual) } else { LogPath::Given(given.into()) },
            backups: self.integer("maxBackups").try_into().unwrap_or(usize::MAX),
            age: Duration::from_secs(self.integer("maxAge").unsigned_abs() * 86_400),
        }
    }

    pub(super) fn healthz(&self) -> Result<Option<Healthz>, FlagError> {
        if !self.boolean("enable-healthz") {
            return Ok(None);
        }
        let given = self.text("healthz-address");
        let port = || given.parse::<u16>().ok().filter(|port| *port > 1024).map(|port| (None, port));
        let address = || given.parse::<SocketAddr>().ok().map(|address| (Some(address.ip()), address.port()));
        let place = if given.is_empty() { Some((None, HEALTHZ_PORT)) } else { port().or_else(address) };
        let (ip, port) = place.ok_or_else(|| FlagError::Value {
            flag: "healthz-address",
            given: given.to_owned(),
            expected: "a port from 1025 to 65535, or IP:PORT",
        })?;
        let tls = match (self.text("tls-cert-file"), self.text("tls-private-key-file")) {
            ("", "") => None,
            (_, "") => {
                return Err(FlagError::Combination {
                    setting: "tls-cert-file",
                    needs: "-tls-private-key-file",
                });
            }
            ("", _) => {
                return Err(FlagError::Combination {
                    setting: "tls-private-key-file",
                    needs: "-tls-cert-file",
                });
            }
            (certificate, key) => Some(TlsFiles { certificate: certificate.into(), key: key.into() }),
        };
        Ok(Some(Healthz { ip, port, tls }))
    }
}
