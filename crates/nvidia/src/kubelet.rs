//! What NVIDIA's device plugin, container toolkit and GPU Operator call things in Kubernetes.

use chipmedic_agent::backend::{
    ContainerEdits, Injection, KubernetesNames, OperatorClient, PluginNames, Resolved,
};
use chipmedic_core::{DeviceId, PciAddress, Slice};

use crate::hardware::{Gpu, Instance};

const DOMAIN: &str = "nvidia.com/";
const RESOURCE: &str = "nvidia.com/gpu";

pub const OPERATOR_CLIENTS: [OperatorClient; 4] = [
    OperatorClient { label: "nvidia.com/gpu.deploy.device-plugin", program: "nvidia-device-plugin" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm", program: "nv-hostengine" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm-exporter", program: "dcgm-exporter" },
    OperatorClient { label: "nvidia.com/gpu.deploy.gpu-feature-discovery", program: "gpu-feature-discovery" },
];

pub static NAMES: KubernetesNames = KubernetesNames {
    // The plugin's configuration may rename a resource, but only within this domain.
    is_resource: |name| name.starts_with(DOMAIN),
    node_label: Some("nvidia.com/gpu.present"),
    operator_clients: &OPERATOR_CLIENTS,
    plugin: Some(PluginNames {
        resource: RESOURCE,
        // NVIDIA's plugin uses this name too, so each plugin notices when the other replaces it.
        socket: "nvidia-gpu.sock",
        noun: "GPU",
        rival: "NVIDIA",
        rival_sockets: &["nvidia"],
        // The container names in the GPU Operator and in NVIDIA's own chart.
        rival_containers: &["nvidia-device-plugin", "nvidia-device-plugin-ctr"],
        container_edits,
    }),
};

fn container_edits(gpus: &[DeviceId], injection: Injection) -> ContainerEdits {
    let (visible, cdi_devices) = match injection {
        Injection::Variable => (gpus.iter().map(DeviceId::as_str).collect::<Vec<_>>().join(","), Vec::new()),
        // CUDA's images set the variable to `all`, and for `void` the runtime adds no GPU.
        Injection::Cdi => ("void".to_owned(), gpus.iter().map(|gpu| format!("{RESOURCE}={gpu}")).collect()),
    };
    ContainerEdits { variables: vec![("NVIDIA_VISIBLE_DEVICES".to_owned(), visible)], cdi_devices }
}

/// An id is a UUID or an index, of a GPU or a MIG device, with `::N` after it for a replica.
pub fn resolve<'a>(gpus: &'a [Gpu], resource: &str, id: &str) -> Resolved<'a> {
    let id = id.split_once("::").map_or(id, |(device, _)| device);
    let on = |gpu: &'a Gpu, instance: Option<&Instance>| {
        Resolved::On(&gpu.id, instance.map(|it| Slice(it.gpu_instance)))
    };
    for gpu in gpus {
        let instance = gpu.instances.iter().flatten().find(|it| it.uuid == id);
        if instance.is_some() || gpu.id.as_str() == id {
            return on(gpu, instance);
        }
    }
    if let Some(address) = id.parse::<PciAddress>().ok().filter(|_| id.contains('.')) {
        let is_certain = !gpus.is_empty() && gpus.iter().all(|gpu| gpu.pci.is_some());
        let none = if is_certain { Resolved::Elsewhere } else { Resolved::Unknown };
        return gpus.iter().find(|gpu| gpu.pci == Some(address)).map_or(none, |gpu| on(gpu, None));
    }
    let (index, within) = id.split_once(':').map_or((id, None), |(gpu, device)| (gpu, Some(device)));
    let mut numbered = gpus.iter().filter(|gpu| index.parse() == Ok(gpu.index.0));
    // A GPU that is lost keeps the index that another may have by now.
    let (Some(gpu), None) = (numbered.next(), numbered.next()) else { return Resolved::Unknown };
    let is_of_gpus = ["gpu", "mig-"].iter().any(|kind| resource.trim_start_matches(DOMAIN).starts_with(kind));
    match within.map(str::parse::<u32>) {
        None if is_of_gpus => on(gpu, None),
        None => Resolved::PerhapsOn(&gpu.id),
        Some(Ok(index)) => on(gpu, gpu.instances.iter().flatten().find(|it| it.index == index)),
        Some(Err(_)) => Resolved::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::DeviceIndex;

    use super::*;

    fn gpu(id: &str, index: u32, instances: Option<Vec<Instance>>) -> Gpu {
        let pci = format!("0000:0{index}:00.0").parse().ok();
        Gpu { instances, ..Gpu::new(DeviceId::new(id), DeviceIndex(index), pci) }
    }

    #[test]
    fn every_form_of_id_leads_to_its_gpu() {
        let instance = Instance { uuid: "MIG-x".into(), index: 1, gpu_instance: 7 };
        let gpus = [
            gpu("GPU-a", 0, None),
            gpu("GPU-b", 1, Some(vec![instance])),
            gpu("GPU-c", 2, None),
            gpu("GPU-d", 2, None),
        ];
        let (a, b) = (&gpus[0].id, &gpus[1].id);
        for id in ["GPU-a", "GPU-a::3", "0", "0::1", "0000:00:00.0"] {
            assert_eq!(resolve(&gpus, "nvidia.com/gpu.shared", id), Resolved::On(a, None), "{id}");
        }
        for id in ["MIG-x", "MIG-x::2", "1:1", "1:1::0"] {
            assert_eq!(resolve(&gpus, "nvidia.com/mig-1g.10gb", id), Resolved::On(b, Some(Slice(7))), "{id}");
        }
        for id in ["", "GPU-z", "MIG-z", "9", "2", "0:x", "::"] {
            assert_eq!(resolve(&gpus, RESOURCE, id), Resolved::Unknown, "{id}");
        }
        assert_eq!(resolve(&gpus, "nvidia.com/rdma", "0"), Resolved::PerhapsOn(a));
        assert_eq!(resolve(&gpus, "nvidia.com/hostdev", "0000:3b:00.2"), Resolved::Elsewhere);
    }
}
