//! Creating and destroying vNPUs, and how that can be made to go wrong.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::Change;
use crate::ascend::files;
use crate::ascend::model::add_vnpus;
use crate::ascend::server::Vnpu;
use crate::error::Error;
use crate::hardware_log::{self, Event};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Conduct {
    /// The call works
    #[default]
    Ok,
    /// The call fails and changes nothing
    Fail,
    /// The call does its work, and then reports a failure
    FailAfter,
    /// The call does its work, and then hangs until the next `vnpus` command
    HangAfter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
pub struct VnpuMishaps {
    /// How creating a vNPU goes
    #[arg(long, default_value = "ok", value_name = "HOW")]
    pub(crate) create: Conduct,
    /// How destroying one goes
    #[arg(long, default_value = "ok", value_name = "HOW")]
    pub(crate) destroy: Conduct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Whereabouts {
    In,
    Out,
}

impl Change<'_> {
    pub fn vnpu_mishaps(&mut self, mishaps: VnpuMishaps) -> Result<(), Error> {
        self.server.vnpu_mishaps = mishaps;
        Ok(())
    }

    /// None if the model has no such template, or the chip no room for it.
    pub fn create_vnpu(&mut self, name: &str, template: &str) -> Result<Option<Vnpu>, Error> {
        let (model, index) = (self.server.model, self.server.index_of(name)?);
        let chip = self.chip(index);
        let made = add_vnpus(model, chip, &[template.to_owned()]).ok().and(chip.vnpus.last().cloned());
        if let Some(Vnpu { id, template, .. }) = made.clone() {
            hardware_log::record(self.node, Event::VnpuCreate { device: name.into(), vnpu: id, template })?;
        }
        Ok(made)
    }

    /// None if the chip has no such vNPU. A container is never a reason to refuse: the log is its judge.
    pub fn destroy_vnpu(&mut self, name: &str, id: u32) -> Result<Option<Vnpu>, Error> {
        let gone = self.server.chip_mut(name)?.vnpus.extract_if(.., |vnpu| vnpu.id == id).next();
        if let Some(Vnpu { template, is_in_container, .. }) = gone.clone() {
            files::remove_vnpu(self.node, id)?;
            let (device, in_container) = (name.into(), is_in_container);
            hardware_log::record(self.node, Event::VnpuDestroy { device, vnpu: id, template, in_container })?;
        }
        Ok(gone)
    }

    pub fn contain_vnpu(&mut self, id: u32, whereabouts: Whereabouts) -> Result<(), Error> {
        let mut vnpus = self.server.chips.iter_mut().flat_map(|chip| &mut chip.vnpus);
        let vnpu = vnpus.find(|vnpu| vnpu.id == id);
        vnpu.ok_or_else(|| Error::BadValue(format!("this node has no vNPU {id}")))?.is_in_container =
            whereabouts == Whereabouts::In;
        Ok(())
    }
}
