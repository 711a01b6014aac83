//! Tells whether NVIDIA's DRA driver makes a GPU's MIG instances, one for each claim.

use std::{fs, path::Path};

use super::openers;
use crate::hardware::{Gpu, Hardware};

const PROGRAM: &str = "gpu-kubelet-plugin";
const FEATURE_GATE: &[u8] = b"DynamicMIG=true";

/// Judges the GPUs that have gained an instance. By the time of a reset, the driver has been paused.
pub fn update(hardware: &mut Hardware, earlier: &Hardware, root: &Path) {
    for gpu in &mut hardware.gpus {
        let before = earlier.gpu(&gpu.id).and_then(|it| it.mig.layout.as_ref());
        if gpu
            .mig
            .layout
            .as_ref()
            .is_some_and(|now| now.has_instances() && before.is_none_or(|it| !it.contains(now)))
        {
            gpu.mig.is_on_demand = is_managed(gpu, root);
        }
    }
}

/// With that feature gate the driver keeps every GPU open, and destroys the instances that it has not made.
fn is_managed(gpu: &Gpu, root: &Path) -> bool {
    let has_gate = |pid: i32| {
        let read = |file| fs::read(root.join(format!("proc/{pid}/{file}"))).unwrap_or_default();
        ["environ", "cmdline"]
            .into_iter()
            .any(|file| memchr::memmem::find(&read(file), FEATURE_GATE).is_some())
    };
    let clients = gpu.minor.map(|minor| openers::scan(root, &(minor..=minor)).clients);
    clients.into_iter().flatten().any(|client| client.name == PROGRAM && has_gate(client.pid))
}
