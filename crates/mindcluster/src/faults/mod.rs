//! Upstream's fault tables, from their files and their ConfigMap, as overrides of our catalog. It uses no
//! other folder.

mod codes;
mod follow;
#[cfg(test)]
mod fuzz_tests;
mod level;
mod rules;
mod settings;
mod source;
mod switch_codes;

pub(crate) use follow::{Catalogs, Senders, apply_tables, follow, follow_files};
pub(crate) use level::FaultLevel;
pub(crate) use switch_codes::SwitchTable;

const FAMILY: &str = "ascend";
const CONFIG_MAP: &str = "mindx-dl-fault-config";
