//! The outputs that need no other system's client: hooks, the webhook, the reboot, HTTP and systemd's watchdog.
//! It uses `backend` and all that that uses.

pub mod connections;
pub mod hooks;
pub mod http;
mod metrics;
pub mod reboot;
pub(crate) mod watchdog;
pub mod webhook;
