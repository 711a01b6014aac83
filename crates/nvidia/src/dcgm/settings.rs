//! The DCGM probe's settings, and the addresses of an engine.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::Baseline;

const DEFAULT_PORT: u16 = 5555;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub endpoint: Endpoint,
    /// None to try `libdcgm.so.4`, then `libdcgm.so.3`.
    pub library: Option<PathBuf>,
    /// The longest time between two health checks.
    pub check_interval: Duration,
    /// A thermal margin below this many degrees is a finding.
    pub thermal_margin_min: i64,
    #[serde(default)]
    pub baseline: Baseline,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            endpoint: Endpoint::Remote(vec![Address::Tcp {
                host: "127.0.0.1".to_owned(),
                port: DEFAULT_PORT,
            }]),
            library: None,
            check_interval: Duration::from_secs(30),
            thermal_margin_min: 0,
            baseline: Baseline::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Endpoint {
    /// Tried in order.
    Remote(Vec<Address>),
    Embedded {
        listen: Option<SocketAddr>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Socket(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error(
        "{0:?} is not a DCGM address; write host, host:port, [IPv6]:port or the absolute path of a socket"
    )]
    Malformed(String),
    #[error("an embedded DCGM listens on one address, which must be localhost, 127.0.0.1 or ::1, not {0:?}")]
    NotLoopback(String),
}

impl Address {
    /// A comma-separated list. A host without a port has that of the last host, else DCGM's default.
    pub fn list(text: &str) -> Result<Vec<Address>, AddressError> {
        let items: Vec<&str> = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        let last = items.last().ok_or_else(|| AddressError::Malformed(text.to_owned()))?;
        let port = match last.parse()? {
            Address::Tcp { port, .. } => port,
            Address::Socket(_) => DEFAULT_PORT,
        };
        items
            .iter()
            .map(|item| parse(item, port).ok_or_else(|| AddressError::Malformed((*item).to_owned())))
            .collect()
    }

    /// Where an embedded engine may listen: DCGM has no authentication, so only on loopback.
    pub fn loopback(text: &str) -> Result<SocketAddr, AddressError> {
        // The monitor that we stand in for also takes `::1:5555`.
        let unbracketed = text.trim().strip_prefix("::1:").and_then(|port| port.parse().ok());
        let address = unbracketed
            .map_or_else(|| text.parse(), |port| Ok(Address::Tcp { host: "::1".to_owned(), port }));
        let listen = |ip: IpAddr, port: u16| Ok(SocketAddr::new(ip, port));
        match address {
            Ok(Address::Tcp { host, port })
                if host.eq_ignore_ascii_case("localhost") || host == "127.0.0.1" =>
            {
                listen(Ipv4Addr::LOCALHOST.into(), port)
            }
            Ok(Address::Tcp { host, port }) if host == "::1" => listen(Ipv6Addr::LOCALHOST.into(), port),
            _ => Err(AddressError::NotLoopback(text.to_owned())),
        }
    }
}

fn parse(text: &str, default_port: u16) -> Option<Address> {
    let path = text.strip_prefix("unix://").unwrap_or(text);
    if path.starts_with('/') {
        return (!path.contains('\0')).then(|| Address::Socket(path.into()));
    }
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let Ok(ip) = bare.parse::<Ipv6Addr>() {
        return Some(Address::Tcp { host: ip.to_string(), port: default_port });
    }
    if let Ok(SocketAddr::V6(address)) = text.parse() {
        return (address.port() != 0)
            .then(|| Address::Tcp { host: address.ip().to_string(), port: address.port() });
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
        None => (text, default_port),
    };
    let is_name =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_name.then(|| Address::Tcp { host: host.to_owned(), port })
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim(), DEFAULT_PORT).ok_or_else(|| AddressError::Malformed(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Address::Tcp { host, port } => write!(f, "{host}:{port}"),
            Address::Socket(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        Address::list(text).unwrap().iter().map(Address::to_string).collect()
    }

    #[test]
    fn addresses_take_their_own_port_else_the_last_ones() {
        assert_eq!(list("a.svc, b.svc:1, [::1]:7"), ["a.svc:7", "b.svc:1", "[::1]:7"]);
        assert_eq!(list("dcgm"), ["dcgm:5555"]);
        assert_eq!(list("unix:///run/he.sock,/tmp/x"), ["/run/he.sock", "/tmp/x"]);
        for text in ["", ",", "a:b", "a:0", "a:70000", "http://a:1", "a b"] {
            assert!(Address::list(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_embedded_engine_listens_only_on_loopback() {
        for (text, expected) in
            [("localhost:5556", "127.0.0.1:5556"), ("[::1]:1", "[::1]:1"), ("::1:5555", "[::1]:5555")]
        {
            assert_eq!(Address::loopback(text).unwrap().to_string(), expected);
        }
        for text in ["0.0.0.0:5555", "dcgm.svc:5555", "/tmp/x", "localhost,localhost"] {
            assert!(Address::loopback(text).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_an_address_reaches_the_probe_as_it_was_read() {
        chipmedic_fuzz::text_mutations(&["a.svc, b:1, [::1]:7", "unix:///run/he.sock", "::1:5555"], |text| {
            for address in Address::list(text).unwrap_or_default() {
                assert_eq!(serde_json::from_value::<Address>(serde_json::json!(address)).unwrap(), address);
                assert_eq!(address.to_string().parse().ok(), Some(address));
            }
            assert!(Address::loopback(text).ok().is_none_or(|address| address.ip().is_loopback()));
        });
    }
}
