//! Soft sharing: pods get percents of one chip, and a library in each container keeps it within its quota.
//!
//! The real devices stay whole chips. Only the kubelet sees a hundred ids for each.

mod disk;
mod occupancy;
mod quota;
mod sweeper;

use chipmedic_kubernetes::{Pod, PodName, wire::plugin::Mount};

use self::{disk::ShareRequest, quota::Quota};
use super::{refusal::Refusal, response, view::View, volcano};
use crate::Slicing;
pub use occupancy::{pair, with_room};
pub use sweeper::sweep;

pub const PER_CHIP: usize = 100;

const CONFIG_IN_CONTAINER: &str = "/etc/enpu/vcann-rt/";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("this node shares its NPUs, so pod {pod} needs the annotation {key}")]
    Missing { pod: PodName, key: &'static str },
    #[error("annotation {key} of pod {pod} must be {expected}, not {given:?}")]
    Value { pod: PodName, key: &'static str, expected: &'static str, given: String },
    #[error("pod {pod} asks for {asked} percent of an NPU, but its annotation {} says {quota}", quota::CORES)]
    Count { pod: PodName, asked: usize, quota: usize },
    #[error("pod {0} can have a share of one NPU, but Volcano has assigned it several")]
    SeveralChips(PodName),
    #[error("neither the job's name nor the UID of pod {0} can name a folder")]
    Nameless(PodName),
    #[error("the driver has not told the die id of {0}")]
    NoDieId(String),
    #[error("cannot write {0}; is its folder mounted into the device plugin's pod?")]
    Disk(String),
}

/// Makes the pod's files, and returns what its containers mount. A pod that would be refused gets no files.
pub async fn prepare(view: &View<'_>, pod: &Pod) -> Result<Vec<Mount>, Refusal> {
    let Slicing::SoftShares { config_dir } = &view.options.slicing else { return Ok(Vec::new()) };
    let (quota, asked) = (Quota::of(pod)?, pod.peak_request(&view.base_resource()));
    if asked != quota.cores {
        return Err(Problem::Count { pod: pod.full_name(), asked, quota: quota.cores }.into());
    }
    let mut chips = volcano::promised(view, pod).unwrap_or_default();
    chips.dedup();
    let [name] = chips.as_slice() else { return Err(Problem::SeveralChips(pod.full_name()).into()) };
    response::answer(view, &chips)?;

    let (hardware, gone) = (&view.inventory.hardware, || Refusal::Gone(name.clone()));
    let device = view.device(name).ok_or_else(gone)?;
    let number = response::number(hardware, device).ok_or_else(gone)?;
    let die = hardware.chip(device.chip).and_then(|chip| chip.die_serial);
    let die = die.ok_or_else(|| Problem::NoDieId(name.clone()))?;
    let job = disk::job_of(pod).ok_or_else(|| Problem::Nameless(pod.full_name()))?;
    let shared_file = view.options.on_node(config_dir).join(number.to_string()).join(die.to_string());
    let order = ShareRequest {
        job,
        pod: pod.uid.clone(),
        chip: number,
        die,
        quota,
        shared_file: shared_file.clone(),
    };

    let options = view.options.clone();
    let made = tokio::task::spawn_blocking(move || disk::make(&options, &order)).await;
    let folder = made.unwrap_or_else(|error| Err(Problem::Disk(error.to_string())))?;
    Ok(vec![
        Mount {
            container_path: format!("/dev/shm/{die}"),
            host_path: shared_file.display().to_string(),
            read_only: false,
        },
        Mount {
            container_path: CONFIG_IN_CONTAINER.to_owned(),
            host_path: folder.display().to_string(),
            read_only: true,
        },
    ])
}
