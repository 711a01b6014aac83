//! Plans an agent from the Python monitor's flags and files.

use chipmedic_agent::{
    backend::{Listen, Spec},
    view::Withdrawal,
};
use chipmedic_core::DeviceKind;
use chipmedic_nvidia::{
    backend::dcgm_probe,
    dcgm::{self, Address, Baseline, Endpoint},
    device,
};
use tracing::info;

use super::service::NvsentinelService;
use crate::{
    grading, metadata,
    metrics::Metrics,
    report::Reporting,
    screen::Screen,
    settings::{DcgmMode, Flags, Settings},
    wire::Strategy,
};

pub fn plan_compat(flags: &Flags, settings: Settings, spec: &mut Spec) -> anyhow::Result<()> {
    grading::apply(&settings, &mut spec.catalog);
    let endpoint = match flags.dcgm_mode {
        DcgmMode::Remote => Endpoint::Remote(Address::list(&flags.dcgm_addr)?),
        DcgmMode::LocalManaged => Endpoint::Embedded { listen: Some(Address::loopback(&flags.dcgm_addr)?) },
    };
    let metrics = Metrics::default();
    metrics.feature("store_only_mode", settings.strategy == Strategy::StoreOnly);
    metrics.feature("dcgm_k8s_service_enabled", flags.dcgm_k8s_service_enabled);
    metrics.feature("dcgm_local_managed", matches!(endpoint, Endpoint::Embedded { .. }));
    let service = if flags.dcgm_k8s_service_enabled { ", a Kubernetes service" } else { "" };
    info!("DCGM is at {}{service}; events are sent as {}", flags.dcgm_addr, settings.strategy.name());

    let has_switch = device::is_on_bus(&spec.host.pci_devices, DeviceKind::Switch);
    // After a reboot the file still describes the last boot, until the driver is up and the collector rewrites it.
    let baseline = Baseline { gpus: metadata::wiring(&flags.metadata_path), has_switch };

    let dcgm =
        dcgm::Settings { endpoint, check_interval: settings.poll, baseline, ..dcgm::Settings::default() };
    spec.probes.push(dcgm_probe(&dcgm, settings.probe_deadline)?);
    spec.listen = Listen::Required((flags.metrics_addr, flags.port).into());
    (spec.stale_after, spec.withdrawal) = (3 * settings.poll, Withdrawal::Nvsentinel);
    spec.services.push(Box::new(NvsentinelService {
        reporting: Reporting::compat(flags, &settings),
        metadata: Some(flags.metadata_path.clone()),
        screen: Some(Screen {
            settings,
            suppress_unbridged_pcie: flags.suppress_nvlink_down_unbridged_pcie,
            metrics,
        }),
        outbox: Default::default(),
    }));
    Ok(())
}
