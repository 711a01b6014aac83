//! Carries out the device plugin's jobs on vNPUs, one process at a time.

use std::{path::PathBuf, time::Duration};

use chipmedic_ascend::{
    dcmi::Settings,
    vnpu::{Job, Report},
};
use chipmedic_core::printable;
use chipmedic_mindcluster::VnpuDriver;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc,
    task::spawn_local,
    time::timeout,
};
use tracing::error;

use super::Described;
use crate::{agent::child, host::Host, vnpu_job::Order};

/// The kubelet admits no other pod while it waits for an Allocate.
const JOB_WITHIN: Duration = Duration::from_secs(30);
const EXIT_WITHIN: Duration = Duration::from_secs(5);

pub struct Runner {
    pub settings: Settings,
    pub host: Host,
    pub state_dir: PathBuf,
    pub hardware: Described,
}

impl Runner {
    pub fn start(self) -> VnpuDriver {
        let (driver, mut jobs): (VnpuDriver, _) = mpsc::channel(1);
        spawn_local(async move {
            // One that is stuck in a driver cannot be killed, and a second would only get stuck beside it.
            let mut stuck: Option<Child> = None;
            while let Some((job, reply)) = jobs.recv().await {
                stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
                // Whoever has stopped waiting no longer keeps the job's chip and vNPUs as it judged them.
                if reply.is_closed() {
                    continue;
                }
                let report = match stuck.as_ref().and_then(Child::id) {
                    Some(pid) => Err(format!("process {pid} is stuck in the driver")),
                    None => self.attempt(job, &mut stuck).await,
                };
                let _ = reply.send(report.unwrap_or_else(Report::failed));
            }
        });
        driver
    }

    async fn attempt(&self, job: Job, stuck: &mut Option<Child>) -> Result<Report, String> {
        let order = Order {
            settings: self.settings.clone(),
            sim: self.host.sim.clone(),
            hardware: self.hardware.borrow().as_deref().cloned(),
            state_dir: self.state_dir.clone(),
            job,
        };
        let started = child::spawn("vnpu-job", &order).await;
        let (mut child, stream) = started.map_err(|cause| format!("cannot start a process: {cause}"))?;
        // A simulated node's time may run faster, but its calls do not.
        let patience = self.host.clock.real(JOB_WITHIN).max(EXIT_WITHIN);
        let answer = timeout(patience, BufReader::new(stream).lines().next_line()).await;
        let _ = child.start_kill();
        let status = timeout(EXIT_WITHIN, child.wait()).await;
        if status.is_err() {
            let pid = child.id().unwrap_or_default();
            error!("process {pid} is stuck in the driver; no vNPU is created or destroyed until it exits");
            *stuck = Some(child);
        }
        match (answer, status) {
            (Ok(Ok(Some(line))), _) => serde_json::from_str(&line).map_err(|_| printable(&line)),
            (Ok(_), Ok(Ok(status))) => Err(format!("the process that called the driver ended ({status})")),
            _ => Err(format!("the driver did not answer within {}s", JOB_WITHIN.as_secs())),
        }
    }
}
