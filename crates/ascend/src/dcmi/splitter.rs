//! Lists, creates and destroys vNPUs, for one job.

use bytemuck::Zeroable;

use super::{Repairer, abi, describe, library::Target};
use crate::{
    hardware::{PhysicalId, Vnpu, VnpuId},
    vnpu::{Job, Report},
};

/// Splits chips into vNPUs. It finds a chip as a reset does, so it never takes one for another.
pub struct Splitter(pub Repairer);

impl Splitter {
    pub fn carry_out(&self, job: &Job) -> Report {
        let mut report = Report::default();
        let chips = match job {
            Job::List(chips) => chips.clone(),
            Job::Create { chip, template } => {
                match self.create(*chip, template) {
                    Ok(vnpu) => report.created = Some(vnpu),
                    Err(cause) => report.failure = Some(cause),
                }
                vec![*chip]
            }
            Job::Destroy { chip, vnpus } => {
                for vnpu in vnpus {
                    let failure = self.destroy(*chip, vnpu).err();
                    report.failure = report.failure.or(failure.map(|it| format!("vNPU {}: {it}", vnpu.id)));
                }
                vec![*chip]
            }
        };
        for chip in chips {
            match self.list(chip) {
                Ok(vnpus) => _ = report.chips.insert(chip, vnpus),
                Err(cause) => _ = report.failure.get_or_insert(cause),
            }
        }
        report
    }

    fn target(&self, chip: PhysicalId) -> Result<Target, String> {
        self.0.target(&chip.device_id())
    }

    fn list(&self, chip: PhysicalId) -> Result<Vec<Vnpu>, String> {
        let vnpus = describe::vnpus(&self.0.library, self.target(chip)?);
        vnpus.ok_or_else(|| format!("npu{chip} does not say which vNPUs it has"))
    }

    fn create(&self, chip: PhysicalId, template: &str) -> Result<Vnpu, String> {
        let before = self.list(chip)?;
        let cause = match self.0.library.create_vnpu(self.target(chip)?, template) {
            Ok(made) => {
                return Ok(Vnpu { id: VnpuId(made.id), template: template.into(), group: made.group });
            }
            Err(error) => error.to_string(),
        };
        // A call that fails may yet have made one. If that cannot be destroyed, the report's list shows it.
        let after = self.list(chip).unwrap_or_default();
        for vnpu in after.iter().filter(|vnpu| vnpu.template == template && !before.contains(vnpu)) {
            let _ = self.destroy(chip, vnpu);
        }
        Err(cause)
    }

    fn destroy(&self, chip: PhysicalId, vnpu: &Vnpu) -> Result<(), String> {
        if !self.list(chip)?.contains(vnpu) {
            return Ok(());
        }
        let (library, target) = (&self.0.library, self.target(chip)?);
        let query = abi::VnpuQuery { id: vnpu.id.0, ..Zeroable::zeroed() };
        if library.info(target, query).map_err(|error| error.to_string())?.is_in_container != 0 {
            return Err("the driver says that a container has it".to_owned());
        }
        library.destroy_vnpu(target, vnpu.id.0).map_err(|error| error.to_string())
    }
}
