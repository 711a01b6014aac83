//! The Helm chart and the plain manifests, with the agent in a pod under their own rights.

mod account;
mod ascend;
mod dra;
mod manifests;
mod notifications;
mod nvidia;
mod platforms;
mod readers;
mod relay;
mod release;
mod values;

use std::path::{Path, PathBuf};

fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}
