//! Carries out the device plugin's jobs on vNPUs, one process at a time.

use std::time::Duration;

use chipmedic_agent::{backend::Agent, child::Worker};
use chipmedic_ascend::{backend::VnpuRequest, dcmi::Settings, hardware::Described, vnpu::Report};
use tokio::{sync::mpsc, task::spawn_local};

use crate::plugin::cores::VnpuDriver;

/// The kubelet admits no other pod while it waits for an Allocate.
const JOB_WITHIN: Duration = Duration::from_secs(30);

pub fn start(settings: Settings, described: Described, agent: &Agent) -> VnpuDriver {
    let (driver, mut jobs): (VnpuDriver, _) = mpsc::channel(1);
    let (mut worker, state_dir) =
        (Worker::new(&agent.host, "no vNPU is created or destroyed"), agent.state_dir.clone());
    spawn_local(async move {
        while let Some((job, reply)) = jobs.recv().await {
            // A caller that has stopped waiting no longer holds the chip, so its job may be unsafe by now.
            if reply.is_closed() {
                continue;
            }
            let hardware = described.borrow().as_deref().cloned();
            let request =
                VnpuRequest { settings: settings.clone(), hardware, state_dir: state_dir.clone(), job };
            let report = worker.call(&request, JOB_WITHIN).await;
            let _ = reply.send(report.unwrap_or_else(|cause| Report::failed(cause.to_string())));
        }
    });
    driver
}
