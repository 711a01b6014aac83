//! NVIDIA as one of the agent's backends: its configuration, probes, resets and `doctor` checks.
//! It may use every other folder.

mod children;
mod config;
mod doctor;
mod gpu_index;
mod groups;
mod links;
mod memory_limit;
mod mig;
mod pace;
mod plan;
mod plugin_check;
mod readiness;
mod releases;
mod repair;
mod self_test;
mod service;
mod upgrade;

use chipmedic_agent::{
    Host,
    backend::{Backend, KubernetesNames, Recipe, Spec},
    child::Handler,
    config::{Config, Section},
    evidence::{ReadBoards, Sheet},
    repair::OpRequest,
    sources::{bus::PciFunction, kernel_log::KernelParser},
    store::DocumentKind,
    workloads::ProcessNames,
};
use chipmedic_core::{Binding, BusEntry, DeviceKind, DeviceView, Vendor};

pub use self::{
    config::{DcgmSection, NvmlSection},
    plan::dcgm_probe,
};
use crate::{
    cuda, dcgm, device,
    kernel::{self, Parser},
    kubelet, nvml,
};

/// `nvvs` is DCGM's diagnostic.
const DAEMONS: [&str; 11] = [
    "dcgm-exporter",
    "gpu-feature-discovery",
    "gpu-kubelet-plugin",
    "nv-fabricmanager",
    "nv-hostengine",
    "nvidia-cuda-mps-server",
    "nvidia-device-plugin",
    "nvidia-imex",
    "nvidia-persistenced",
    "nvidia-smi",
    "nvvs",
];

pub struct Nvidia;

impl Backend for Nvidia {
    fn vendor(&self) -> Vendor {
        device::vendor()
    }

    fn title(&self) -> &'static str {
        "NVIDIA GPUs"
    }

    fn catalog(&self) -> String {
        crate::CATALOG.to_owned()
    }

    fn identify(&self, function: &PciFunction) -> Option<BusEntry> {
        let info = device::of_pci_class(function.class, function.address)
            .filter(|_| function.vendor == device::PCI_VENDOR)?;
        let binding = match &function.driver {
            Some(name) if !matches!(name.as_str(), "nvidia" | "nvidia-nvswitch") => Binding::Foreign,
            // The driver numbers its GPUs in the order of the bus, and lists them all.
            _ if info.kind == DeviceKind::Accelerator => Binding::Ours,
            _ => Binding::Unchecked,
        };
        Some(BusEntry { info, binding })
    }

    fn handlers(&self) -> Vec<Handler> {
        vec![
            Handler::probe::<dcgm::Settings>(),
            Handler::probe::<nvml::Settings>(),
            Handler::request::<OpRequest<nvml::Settings>>(),
            Handler::request::<ReadBoards<nvml::Settings>>(),
            Handler::request::<children::AskNvml>(),
            Handler::request::<children::FindLibrary>(),
            Handler::request::<children::Restore>(),
            Handler::request::<children::FindCuda>(),
            Handler::request::<cuda::TestGpu>(),
            Handler::request::<cuda::TestLinks>(),
        ]
    }

    fn plan(&self, config: &Config, spec: &mut Spec) -> anyhow::Result<()> {
        plan::plan(config, spec)
    }

    fn is_configured(&self, config: &Config) -> bool {
        config.get::<DcgmSection>().is_some()
            || config.get::<NvmlSection>().is_some_and(|it| it.enabled != Some(false))
    }

    fn config_sections(&self) -> Vec<Section> {
        vec![Section::of::<DcgmSection>(), Section::of::<NvmlSection>()]
    }

    fn documents(&self) -> Vec<DocumentKind> {
        vec![repair::RESETS.kind()]
    }

    fn kernel_parser(&self, host: &Host) -> Option<Box<dyn KernelParser>> {
        Some(Box::new(Parser::on_bus(host.pci_devices.clone())))
    }

    fn process_names(&self) -> ProcessNames {
        ProcessNames { daemons: &DAEMONS, in_message: kernel::process_in }
    }

    fn kubernetes_names(&self) -> Option<&'static KubernetesNames> {
        Some(&kubelet::NAMES)
    }

    fn recipe(&self) -> Option<&'static Recipe> {
        Some(&Recipe {
            name: "dcgmi",
            command: ("dcgmi", &["diag", "-r", "2"]),
            check: dcgm::Diag::check,
            plan: |config, _| {
                Ok(Box::new(dcgm::Diag::new(&config.or_default::<DcgmSection>().settings()?.endpoint)))
            },
        })
    }

    fn sheet(&self) -> Sheet {
        nvml::SHEET
    }

    fn reset_by_hand(&self) -> fn(&DeviceView) -> String {
        |view| {
            let info = &view.device.info;
            if info.kind == DeviceKind::Switch {
                return "Fabric Manager stopped and `nvidia-smi --gpu-reset`, which resets every GPU too"
                    .to_owned();
            }
            let mates = view.group.iter().filter(|id| **id != info.id);
            let ids: Vec<&str> = [&info.id].into_iter().chain(mates).map(|id| id.as_str()).collect();
            format!("`nvidia-smi --gpu-reset -i {}`", ids.join(","))
        }
    }
}
