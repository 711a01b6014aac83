//! The addresses of the network interfaces.

use std::{fs, io, net::IpAddr, path::Path};

/// No kernel file has the addresses, so a simulated root lists them here, as `NAME ADDRESS` lines.
const STAND_IN: &str = "run/addresses";

pub struct Interfaces(Vec<(String, IpAddr)>);

impl Interfaces {
    pub fn read(root: &Path) -> io::Result<Self> {
        if root == Path::new("/") {
            let interfaces = if_addrs::get_if_addrs()?;
            return Ok(Self(interfaces.iter().map(|it| (it.name.clone(), it.ip())).collect()));
        }
        let entry = |line: &str| {
            let (name, address) = line.split_once(' ')?;
            Some((name.to_owned(), address.parse().ok()?))
        };
        Ok(Self(fs::read_to_string(root.join(STAND_IN))?.lines().filter_map(entry).collect()))
    }

    /// The interface's first address that another node can reach.
    pub fn address(&self, name: &str) -> Option<IpAddr> {
        let is_link_local = |address: &IpAddr| match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let mut addresses = self.0.iter().filter(|(other, _)| other == name).map(|(_, address)| *address);
        addresses.find(|address| !address.is_loopback() && !is_link_local(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_loopback_but_it_leads_nowhere() {
        let interfaces = Interfaces::read(Path::new("/")).unwrap();
        assert!(interfaces.0.contains(&("lo".to_owned(), IpAddr::from([127, 0, 0, 1]))));
        assert_eq!(interfaces.address("lo").filter(IpAddr::is_loopback), None);
    }
}
