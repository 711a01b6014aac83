//! What NVIDIA's device plugin, container toolkit and GPU Operator call things in Kubernetes.

use chipmedic_agent::backend::{DraNames, KubernetesNames, OperatorClient, PluginNames, Resolved};
use chipmedic_core::{PciAddress, Slice};

use crate::hardware::{Gpu, Instance};

const DOMAIN: &str = "nvidia.com/";
const GPU_RESOURCES: [&str; 2] = [RESOURCE, "nvidia.com/mig-"];
const RESOURCE: &str = "nvidia.com/gpu";
const DRA_PROGRAM: &str = "gpu-kubelet-plugin";

pub const OPERATOR_CLIENTS: [OperatorClient; 7] = [
    OperatorClient { label: "nvidia.com/gpu.deploy.device-plugin", program: "nvidia-device-plugin" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm", program: "nv-hostengine" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm-exporter", program: "dcgm-exporter" },
    OperatorClient { label: "nvidia.com/gpu.deploy.gpu-feature-discovery", program: "gpu-feature-discovery" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm-dra", program: "nv-hostengine" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dcgm-exporter-dra", program: "dcgm-exporter" },
    OperatorClient { label: "nvidia.com/gpu.deploy.dra-driver", program: DRA_PROGRAM },
];

pub static NAMES: KubernetesNames = KubernetesNames {
    // The plugin's configuration may rename a resource, but only within this domain.
    is_resource: |name| name.starts_with(DOMAIN),
    node_label: Some("nvidia.com/gpu.present"),
    operator_label_prefix: Some("nvidia.com/gpu.deploy."),
    operator_clients: &OPERATOR_CLIENTS,
    dra: Some(DraNames {
        driver: "gpu.nvidia.com",
        // A MIG device that is made on demand has only its parent's UUID. Release 25.8 has the last spelling.
        identities: &["uuid", "parentUUID", "resource.kubernetes.io/pciBusID", "pcieBusID"],
        program: DRA_PROGRAM,
    }),
    operator_work: crate::operator::work,
    plugin: Some(PluginNames {
        resource: RESOURCE,
        device_resources: &GPU_RESOURCES,
        // NVIDIA's plugin uses this name too, so each plugin notices when the other replaces it.
        socket: "nvidia-gpu.sock",
        noun: "GPU",
        rival: "NVIDIA",
        rival_sockets: &["nvidia"],
        // The container names in the GPU Operator and in NVIDIA's own chart.
        rival_containers: &["nvidia-device-plugin", "nvidia-device-plugin-ctr"],
        container_edits: crate::container::edits,
    }),
};

/// An id is a UUID or an index, of a GPU or a MIG device, with `::N` after it for a replica. GKE's plugin
/// has ids of its own.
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
    if let Some((minor, gpu_instance)) = parse_gke(id) {
        let mut numbered = gpus.iter().filter(|gpu| gpu.minor == Some(minor));
        let (Some(gpu), None) = (numbered.next(), numbered.next()) else { return Resolved::Unknown };
        return on(gpu, gpu.instances.iter().flatten().find(|it| Some(it.gpu_instance) == gpu_instance));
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
    let is_of_gpus = GPU_RESOURCES.iter().any(|it| resource.starts_with(it));
    match within.map(str::parse::<u32>) {
        None if is_of_gpus => on(gpu, None),
        None => Resolved::PerhapsOn(&gpu.id),
        Some(Ok(index)) => on(gpu, gpu.instances.iter().flatten().find(|it| it.index == index)),
        Some(Err(_)) => Resolved::Unknown,
    }
}

/// `nvidia3` is the GPU of `/dev/nvidia3`. `/gi2` may follow for a GPU instance, and then `/vgpu0` for a share.
fn parse_gke(id: &str) -> Option<(u32, Option<u32>)> {
    let device = id.strip_prefix("nvidia")?.split("/vgpu").next()?;
    let (minor, instance) = device.split_once("/gi").map_or((device, None), |(minor, it)| (minor, Some(it)));
    Some((minor.parse().ok()?, instance.map(str::parse).transpose().ok()?))
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceId, DeviceIndex};

    use super::*;

    fn gpu(id: &str, index: u32, instances: Option<Vec<Instance>>) -> Gpu {
        let pci = format!("0000:0{index}:00.0").parse().ok();
        Gpu { instances, minor: Some(5 - index), ..Gpu::new(DeviceId::new(id), DeviceIndex(index), pci) }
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
        for id in ["GPU-a", "GPU-a::3", "0", "0::1", "0000:00:00.0", "nvidia5", "nvidia5/vgpu1"] {
            assert_eq!(resolve(&gpus, "nvidia.com/gpu.shared", id), Resolved::On(a, None), "{id}");
        }
        for id in ["MIG-x", "MIG-x::2", "1:1", "1:1::0", "nvidia4/gi7", "nvidia4/gi7/vgpu0"] {
            assert_eq!(resolve(&gpus, "nvidia.com/mig-1g.10gb", id), Resolved::On(b, Some(Slice(7))), "{id}");
        }
        for id in ["", "GPU-z", "MIG-z", "9", "2", "0:x", "::", "nvidia0", "nvidia3", "nvidia", "nvidia4/gi"]
        {
            assert_eq!(resolve(&gpus, RESOURCE, id), Resolved::Unknown, "{id}");
        }
        assert_eq!(resolve(&gpus, "nvidia.com/rdma", "0"), Resolved::PerhapsOn(a));
        assert_eq!(resolve(&gpus, "nvidia.com/hostdev", "0000:3b:00.2"), Resolved::Elsewhere);
    }
}
