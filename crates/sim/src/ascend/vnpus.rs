//! Creating and destroying vNPUs.

use clap::ValueEnum;

use super::{files, operations::Change};
use crate::{
    error::Error,
    node::{Event, hardware_log},
    state::ascend::{Chip, Model, Vnpu, VnpuFailures},
};

const FIRST_VNPU_ID: u32 = 100;
const VNPU_IDS_PER_CHIP: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum InOrOut {
    In,
    Out,
}

impl Change<'_> {
    pub fn vnpu_failures(&mut self, failures: VnpuFailures) -> Result<(), Error> {
        self.server.vnpu_failures = failures;
        Ok(())
    }

    /// Returns `None` if the model has no such template, or the chip no room for it.
    pub fn create_vnpu(&mut self, name: &str, template: &str) -> Result<Option<Vnpu>, Error> {
        let (model, index) = (self.server.model, self.server.index_of(name)?);
        let chip = self.chip(index);
        let made = add_vnpus(model, chip, &[template.to_owned()]).ok().and(chip.vnpus.last().cloned());
        if let Some(Vnpu { id, template, .. }) = made.clone() {
            hardware_log::record(self.node, Event::VnpuCreate { device: name.into(), vnpu: id, template })?;
        }
        Ok(made)
    }

    /// Returns `None` if the chip has no such vNPU. One in a container is destroyed too, and logged as such.
    pub fn destroy_vnpu(&mut self, name: &str, id: u32) -> Result<Option<Vnpu>, Error> {
        let gone = self.server.chip_mut(name)?.vnpus.extract_if(.., |vnpu| vnpu.id == id).next();
        if let Some(Vnpu { template, is_in_container, .. }) = gone.clone() {
            files::remove_vnpu(self.node, id)?;
            let (device, in_container) = (name.into(), is_in_container);
            hardware_log::record(self.node, Event::VnpuDestroy { device, vnpu: id, template, in_container })?;
        }
        Ok(gone)
    }

    pub fn place_vnpu(&mut self, id: u32, placement: InOrOut) -> Result<(), Error> {
        let mut vnpus = self.server.chips.iter_mut().flat_map(|chip| &mut chip.vnpus);
        let vnpu = vnpus.find(|vnpu| vnpu.id == id);
        vnpu.ok_or_else(|| Error::BadValue(format!("this node has no vNPU {id}")))?.is_in_container =
            placement == InOrOut::In;
        Ok(())
    }
}

pub(super) fn add_vnpus(model: Model, chip: &mut Chip, templates: &[String]) -> Result<(), Error> {
    let first_id = FIRST_VNPU_ID + VNPU_IDS_PER_CHIP * u32::from(chip.logic);
    for template in templates {
        let cores = model.cores_of(template)?;
        let id = (first_id..).find(|id| chip.vnpus.iter().all(|vnpu| vnpu.id != *id)).unwrap_or(u32::MAX);
        if chip.cores_in_vnpus() + cores > model.product().ai_cores || id >= first_id + VNPU_IDS_PER_CHIP {
            return Err(Error::BadValue(format!("{} has no room left for {template}", chip.name())));
        }
        let (group, template) = (id - first_id, template.clone());
        chip.vnpus.push(Vnpu { id, group, template, cores, is_in_container: false });
    }
    Ok(())
}
