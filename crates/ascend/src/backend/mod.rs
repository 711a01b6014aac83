//! Ascend as one of the agent's backends: its configuration, probes, resets and `doctor` checks.
//! It may use every other folder. Its device plugin is in the crate `mindcluster`.

mod children;
mod config;
mod dmi;
mod groups;
mod service;
mod switches;
mod waiting;

use chipmedic_agent::{
    backend::{Backend, KubernetesNames, Recipe, Spec},
    child::Handler,
    config::{Config, Section},
    evidence::{ReadBoards, Sheet},
    repair::OpRequest,
    sources::bus::PciFunction,
    workloads::ProcessNames,
};
use chipmedic_core::{Binding, BusEntry, DeviceView, Vendor};

pub use self::{
    children::{SetDiePolicy, SwitchSettings, VnpuRequest},
    config::AscendSection,
    groups::Hints,
    service::{NpuService, Npus},
    switches::Switches,
    waiting::{wait_for_card, wait_until_seen},
};
use crate::{dcmi::Settings, device};

pub struct Ascend;

impl Backend for Ascend {
    fn vendor(&self) -> Vendor {
        device::vendor()
    }

    fn title(&self) -> &'static str {
        "Ascend NPUs"
    }

    fn catalog(&self) -> String {
        crate::catalog()
    }

    fn identify(&self, function: &PciFunction) -> Option<BusEntry> {
        let is_npu = function.vendor == device::PCI_VENDOR && device::is_npu(function.device);
        let info = device::of_pci_class(function.class, function.address).filter(|_| is_npu)?;
        let is_foreign = function.driver.as_ref().is_some_and(|name| !device::is_driver(name));
        Some(BusEntry { info, binding: if is_foreign { Binding::Foreign } else { Binding::Unchecked } })
    }

    fn handlers(&self) -> Vec<Handler> {
        vec![
            Handler::probe::<Settings>(),
            Handler::probe::<SwitchSettings>(),
            Handler::request::<OpRequest<Settings>>(),
            Handler::request::<ReadBoards<Settings>>(),
            Handler::request::<VnpuRequest>(),
            Handler::request::<SetDiePolicy>(),
        ]
    }

    fn plan(&self, config: &Config, spec: &mut Spec) -> anyhow::Result<()> {
        NpuService::plan(&config.or_default(), &config.or_default(), spec)
    }

    /// Some Ascend chips are part of the processor.
    fn device_file(&self) -> Option<&'static str> {
        Some("dev/davinci_manager")
    }

    fn is_configured(&self, config: &Config) -> bool {
        config.get::<AscendSection>().is_some()
    }

    fn config_sections(&self) -> Vec<Section> {
        vec![Section::of::<AscendSection>()]
    }

    fn process_names(&self) -> ProcessNames {
        ProcessNames { daemons: &["ascend-dmi", "npu-exporter", "npu-smi"], in_message: |_| None }
    }

    fn kubernetes_names(&self) -> Option<&'static KubernetesNames> {
        Some(&KubernetesNames {
            is_resource: |name| name.starts_with("huawei.com/Ascend") || name.starts_with("huawei.com/npu"),
            node_label: None,
            operator_label_prefix: None,
            operator_clients: &[],
            operator_work: |_| None,
            plugin: None,
            dra: None,
        })
    }

    fn recipe(&self) -> Option<&'static Recipe> {
        Some(&dmi::RECIPE)
    }

    fn sheet(&self) -> Sheet {
        crate::dcmi::SHEET
    }

    fn reset_by_hand(&self) -> fn(&DeviceView) -> String {
        |_| "`npu-smi set -t reset -i CARD -c CHIP`".to_owned()
    }
}
