//! `sim mig`: sets a GPU's MIG layout, or prints it.

use std::io::Write;

use super::change::Change;
use crate::{
    error::Error,
    node::Node,
    state::nvidia::mig::{COMPUTE_SLICES, GpuInstance, INSTANCES_MAX, PROFILES, Quirk},
};

impl Change<'_> {
    pub fn mig(self, name: &str, layout: Option<&str>, quirks: Vec<Quirk>) -> Result<(), Error> {
        let gpu = self.state.gpu_mut(name)?;
        if !gpu.has_mig() {
            return Err(Error::BadValue(format!("{name} cannot have MIG instances")));
        }
        if let Some(layout) = layout {
            gpu.driver.instances =
                parse(layout).map_err(|why| Error::BadValue(format!("{name} cannot have {why}")))?;
        }
        if !quirks.is_empty() {
            gpu.driver.mig_quirks = quirks;
        }
        Ok(())
    }
}

fn parse(layout: &str) -> Result<Option<Vec<GpuInstance>>, String> {
    let words = match (layout, layout.parse::<u32>()) {
        ("off", _) | (_, Ok(0)) => return Ok(None),
        ("on", _) => Vec::new(),
        (_, Ok(count @ ..=INSTANCES_MAX)) => vec![PROFILES[0].name; count as usize],
        (_, Ok(count)) => return Err(format!("{count} MIG instances")),
        (_, Err(_)) => layout.split(',').collect(),
    };
    let mut all = Vec::new();
    for word in words {
        add(&mut all, word).map_err(|why| format!("`{word}`: {why}"))?;
    }
    Ok(Some(all))
}

/// Adds the instance that `PROFILE[@START][:Nc]...` describes.
fn add(all: &mut Vec<GpuInstance>, word: &str) -> Result<(), String> {
    let (head, compute) = word.split_once(':').map_or((word, None), |(head, rest)| (head, Some(rest)));
    let (name, start) = head.split_once('@').map_or((head, None), |(name, start)| (name, Some(start)));
    let known = || format!("the profiles are {}", PROFILES.each_ref().map(|it| it.name).join(", "));
    let profile = PROFILES.iter().find(|it| it.name == name).ok_or_else(known)?;
    let start = start.map(str::parse).transpose().map_err(|_| "a number must follow the @")?;
    let instance = GpuInstance::add(all, profile, start).ok_or("it has no room for it there")?;
    let whole = format!("{}c", profile.slices);
    for size in compute.unwrap_or(&whole).split(':').filter(|size| *size != "0c") {
        let id = (0..).zip(COMPUTE_SLICES).find(|(_, slices)| format!("{slices}c") == size);
        id.and_then(|(id, _)| instance.add_compute(id, None))
            .ok_or_else(|| format!("no compute instance `{size}` fits"))?;
    }
    Ok(())
}

/// Prints the layout as `sim mig` takes it, and then the UUID of each MIG device.
pub fn print(node: &Node, name: &str, out: &mut dyn Write) -> Result<(), Error> {
    let state = node.state()?;
    let gpu = &state.devices[state.slot_of(name)?];
    let describe = |it: &GpuInstance| {
        let sizes: Vec<_> = it.compute.iter().map(|compute| format!(":{}c", compute.slices)).collect();
        let compute = match &it.compute[..] {
            [] => ":0c".to_owned(),
            [only] if only.slices == it.profile().slices => String::new(),
            _ => sizes.concat(),
        };
        format!("{}@{}{compute}", it.profile().name, it.start)
    };
    let layout = match gpu.driver.instances.as_deref() {
        None => "off".to_owned(),
        Some([]) => "on".to_owned(),
        Some(all) => all.iter().map(describe).collect::<Vec<_>>().join(","),
    };
    let mut lines = [layout].into_iter().chain(gpu.driver.mig_devices().map(|it| gpu.mig_uuid(it.place)));
    lines.try_for_each(|line| writeln!(out, "{line}")).map_err(Error::Output)
}
