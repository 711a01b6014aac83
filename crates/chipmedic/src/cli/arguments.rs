//! The arguments of this process, as the name under which it was started decides.

use std::{ffi::OsString, path::Path};

use super::fleet;

/// The names of the programs that we stand in for, each with its command under `compat`.
pub const STAND_INS: [(&str, &str); 2] = [("gpu_health_monitor", "nvsentinel"), ("device-plugin", "ascend")];

/// Under the name of a program that we stand in for, the arguments are that program's.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let called = |name: &str| arguments.first().is_some_and(|path| Path::new(path).ends_with(name));
    if let Some((_, program)) = STAND_INS.into_iter().find(|(name, _)| called(name)) {
        arguments.splice(..1, ["chipmedic", "compat", program].map(OsString::from));
    } else if fleet::is_kubectl_plugin() {
        arguments.splice(..1, ["kubectl chipmedic".into()]);
    }
    arguments
}
