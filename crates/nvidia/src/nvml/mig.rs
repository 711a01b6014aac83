//! Reads a GPU's MIG layout through NVML, and makes the rest of one. Nothing here destroys an instance.

use super::{
    abi::{self, Device, GpuInstance},
    library::{Library, Result},
};
use crate::layout::{Layout, Shape, Step};

/// The driver has device files for 15 and 8. Asking by id needs no list of profiles, which each generation extends.
const GPU_INSTANCE_IDS: u32 = 16;
const COMPUTE_INSTANCE_IDS: u32 = 8;

/// The layout that the GPU should have after a reset. A reset also carries out a pending end of MIG mode.
pub fn read(library: &Library, gpu: Device) -> Result<Layout> {
    if !library.stays_in_mig_mode(gpu)? {
        return Ok(Layout::default());
    }
    let mut steps = vec![Step::Mode];
    for (shape, instance) in gpu_instances(library, gpu)? {
        steps.push(Step::GpuInstance(shape));
        // Made in the order of their ids, they get the same ids again.
        for id in 0..COMPUTE_INSTANCE_IDS {
            let compute = if_present(library.compute_instance_by_id(instance, id))?;
            let info = compute.map(|it| library.compute_instance_info(it)).transpose()?;
            steps.extend(info.map(|it| Step::ComputeInstance(it.shape.into())));
        }
    }
    Ok(Layout(steps))
}

/// The GPU instances, in the order of their placements.
fn gpu_instances(library: &Library, gpu: Device) -> Result<Vec<(Shape, GpuInstance)>> {
    let mut instances: Vec<(Shape, _)> = Vec::new();
    for id in 0..GPU_INSTANCE_IDS {
        if let Some(instance) = if_present(library.gpu_instance_by_id(gpu, id))? {
            instances.push((library.gpu_instance_info(instance)?.shape.into(), instance));
        }
    }
    instances.sort_by_key(|(shape, _)| shape.start);
    Ok(instances)
}

fn if_present<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if matches!(error.status, abi::NOT_FOUND | abi::INVALID_ARGUMENT) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Makes what is missing, and returns the resulting layout. It stops as soon as it finds someone else's work.
pub fn extend(library: &Library, find_gpu: impl Fn() -> Result<Device>, wanted: &Layout) -> Result<Layout> {
    let mut found = read(library, find_gpu()?)?;
    for (done, step) in wanted.0.iter().enumerate().skip(found.0.len()) {
        if found.0.len() != done || !wanted.begins_with(&found) {
            break;
        }
        // A change of mode may unbind the GPU, so its handle is not kept.
        let gpu = find_gpu()?;
        match *step {
            Step::Mode => library.begin_mig_mode(gpu)?,
            Step::GpuInstance(shape) => library.create_gpu_instance(gpu, shape.into())?,
            Step::ComputeInstance(shape) => {
                let Some((_, last)) = gpu_instances(library, gpu)?.pop() else { break };
                library.create_compute_instance(last, shape.into())?;
            }
        }
        found = read(library, find_gpu()?)?;
    }
    Ok(found)
}

impl From<abi::Shape> for Shape {
    fn from(abi::Shape { profile, placement: [start, size] }: abi::Shape) -> Self {
        Self { profile, start, size }
    }
}

impl From<Shape> for abi::Shape {
    fn from(Shape { profile, start, size }: Shape) -> Self {
        Self { profile, placement: [start, size] }
    }
}
