//! What a container needs in order to get a GPU from our device plugin, and whether this node would give it.
//! This folder may use `installation`.

mod cdi;
mod runtime;
#[cfg(test)]
mod tests;

use std::{fs, os::unix::fs::FileTypeExt, path::Path};

use chipmedic_agent::{
    Host,
    backend::{ContainerEdits, DeviceNode, EditsByDevice, Injection, Offer},
};

use self::{
    cdi::Registry,
    runtime::{Lookup, Runtime},
};
use crate::installation::{Driver, NodeFiles};

const VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";
const KIND: &str = "nvidia.com/gpu";
/// Every GPU's container gets those of these that exist.
const CONTROL_NODES: [&str; 4] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"];

/// For each GPU, what gives it to a container, or why nothing would. Where the node's files cannot be seen,
/// nothing is known against any GPU.
pub fn edits(host: &Host, gpus: &[Offer], injection: Injection) -> Result<EditsByDevice, String> {
    let Some(node) = NodeFiles::of(host) else {
        return Ok(gpus.iter().map(|gpu| Ok(naming(gpu.id.as_str(), injection))).collect());
    };
    let module_version = fs::read_to_string(host.root.join("sys/module/nvidia/version")).ok();
    edits_on(&node, module_version.as_deref(), gpus, injection)
}

fn edits_on(
    node: &NodeFiles,
    module_version: Option<&str>,
    gpus: &[Offer],
    injection: Injection,
) -> Result<EditsByDevice, String> {
    let runtime = Runtime::read(node)?;
    let lookup = match injection {
        Injection::Variable => runtime.lookup_of_variable(node),
        Injection::Cdi => runtime.lookup_of_cdi(KIND),
    };
    let registry = lookup.map(|lookup| match lookup {
        Lookup::Driver => None,
        Lookup::Cdi { kind, folders } => Some(Registry::read(node, kind, folders)),
    });
    let folder = Driver::device_folder(Driver::find(node, module_version).as_ref(), node);
    let edits = |gpu: &Offer| {
        let name = match registry.as_ref().map_err(String::clone)? {
            Some(registry) => registry.name_of(gpu, node)?,
            None => gpu.id.as_str(),
        };
        Ok(ContainerEdits { device_nodes: device_nodes(node, &folder, gpu), ..naming(name, injection) })
    };
    Ok(gpus.iter().map(edits).collect())
}

fn naming(name: &str, injection: Injection) -> ContainerEdits {
    let (visible, cdi_devices) = match injection {
        Injection::Variable => (name, Vec::new()),
        // CUDA's images set the variable to `all`, and for `void` the runtime adds no GPU.
        Injection::Cdi => ("void", vec![format!("{KIND}={name}")]),
    };
    ContainerEdits {
        variables: vec![(VARIABLE.to_owned(), visible.to_owned())],
        cdi_devices,
        device_nodes: vec![],
    }
}

/// NVIDIA's hook opens the cgroup behind the runtime's back, so the next update of the cgroup closes it again,
/// unless the runtime knows of the nodes too.
fn device_nodes(node: &NodeFiles, folder: &Path, gpu: &Offer) -> Vec<DeviceNode> {
    let names =
        gpu.minor.map(|minor| format!("nvidia{minor}")).into_iter().chain(CONTROL_NODES.map(String::from));
    names
        .filter(|name| node.metadata(folder.join(name)).is_some_and(|it| it.file_type().is_char_device()))
        .map(|name| DeviceNode {
            on_host: folder.join(&name).display().to_string(),
            in_container: format!("/dev/{name}"),
        })
        .collect()
}
