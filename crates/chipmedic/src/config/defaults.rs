//! The defaults that no library has a say in.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU8,
    time::Duration,
};

pub const CONFIG_FILE: &str = "/etc/chipmedic/config.toml";
pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9843);
pub const CONNECTOR_SOCKET: &str = "/var/run/nvsentinel/nvsentinel.sock";
pub const RECONCILE_INTERVAL: Duration = Duration::from_secs(5);
pub const HOOK_DEADLINE: Duration = Duration::from_secs(30);
pub const REBOOT_ATTEMPTS: u8 = 2;
pub const REBOOT_WINDOW: Duration = Duration::from_hours(24);
pub const BRAKE_SLOTS: NonZeroU8 = NonZeroU8::MIN.saturating_add(1);
pub const BRAKE_PER_HOUR: u16 = 10;
pub const BRAKE_COOL_DOWN: Duration = Duration::from_mins(5);
pub const BRAKE_HOLD: Duration = Duration::from_mins(30);
