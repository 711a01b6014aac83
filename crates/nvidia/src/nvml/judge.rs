//! Turns the GPUs' answers into a reading, under the checks and codes that DCGM has for the same things.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chipmedic_core::{DeviceId, DeviceInfo, Finding, Reading, Sighting, Verdict, Visibility};

use super::sampler::{Answers, Sample, Survey};
use crate::{
    dcgm::vocabulary::{self as words, dcgm},
    hardware::Hardware,
    rules::{self, CorrectedErrors, Patient, RECOVERY_ACTIONS, Value, Vitals},
};

#[derive(Default)]
pub struct Judge {
    corrected: BTreeMap<DeviceId, CorrectedErrors>,
    /// Those on which a link has been seen up.
    linked: BTreeSet<DeviceId>,
    /// Each GPU's last, which holds until the next.
    surveys: BTreeMap<DeviceId, Survey>,
}

impl Judge {
    pub fn reading(
        &mut self,
        now: Duration,
        gpus: &[(DeviceInfo, Answers)],
        hardware: &Hardware,
        thermal_margin_min: i64,
    ) -> Reading {
        for (info, answers) in gpus {
            self.remember(now, &info.id, answers);
        }
        let mut reading = Reading::default();
        for (number, (info, answers)) in (0..).zip(gpus) {
            let (patient, findings) = (Patient { id: &info.id, number }, &mut reading.findings);
            let sample = answers.sample.as_ref().filter(|_| !answers.is_lost());
            // A GPU that gives nothing else may still say that it needs a reset.
            let verdict = sample.map(|sample| self.sample(patient, sample, thermal_margin_min, findings));
            let visibility = match verdict.filter(|_| answers.has_data()) {
                Some(mut verdict) => {
                    if let Some(survey) = self.surveys.get(&info.id) {
                        let seen = hardware.gpu(&info.id).and_then(|gpu| gpu.wiring.lanes);
                        findings.extend(lanes(patient, survey, seen, &mut verdict));
                        let is_excused = self.excuses_links(info, gpus, hardware);
                        findings.extend(
                            links(patient, &survey.links, &wired_links(info, hardware), &mut verdict)
                                .filter(|_| !is_excused),
                        );
                        let processes = survey.processes.and_then(|count| count.try_into().ok());
                        verdict.measures.extend(processes.map(|count| (words::processes(), count)));
                    }
                    Visibility::Readable(verdict)
                }
                None if answers.is_lost() => Visibility::Lost,
                None => Visibility::Unreadable,
            };
            reading.devices.push(Sighting { info: info.clone(), visibility });
        }
        reading
    }

    fn remember(&mut self, now: Duration, id: &DeviceId, answers: &Answers) {
        let count = answers.sample.as_ref().map_or(Value::Missing, |sample| sample.corrected_errors);
        self.corrected.entry(id.clone()).or_default().see(now, count);
        if let Some(survey) = &answers.survey {
            self.linked.extend(survey.links.iter().any(|link| link.is_set()).then(|| id.clone()));
            self.surveys.insert(id.clone(), survey.clone());
        } else if !answers.has_data() {
            self.surveys.remove(id);
        }
    }

    fn sample(&self, gpu: Patient, sample: &Sample, margin_min: i64, findings: &mut Vec<Finding>) -> Verdict {
        let vitals = Vitals {
            thermal_margin: sample.thermal_margin,
            clock_reasons: sample.clock_reasons,
            corrected_errors: sample.corrected_errors,
            corrected_rise: self.corrected.get(gpu.id).and_then(CorrectedErrors::rise),
        };
        let mut verdict = gpu.vitals(&vitals, margin_min, findings);
        let flags = [
            ("VOLATILE_DBE_DETECTED", sample.double_bit_errors, "has had a double-bit memory error"),
            (
                "PENDING_PAGE_RETIREMENTS",
                sample.retirement_pending,
                "has a memory page that waits to be retired",
            ),
            ("ROW_REMAP_FAILURE", sample.remap_failed, "has a memory row that could not be remapped"),
        ];
        for (name, _, what) in flags.iter().filter(|(_, flag, _)| flag.is_set()) {
            findings.push(gpu.condition(
                words::memory_check(),
                dcgm(name),
                format!("GPU {} {what}", gpu.number),
            ));
        }
        findings.extend(gpu.pending_remap(sample.remap_pending));
        findings.extend(gpu.recovery_action(sample.recovery_action));

        let judged = (flags.map(|(name, flag, _)| (name, flag)).into_iter())
            .chain([("PENDING_ROW_REMAP", sample.remap_pending)])
            .chain(RECOVERY_ACTIONS.map(|(name, _)| (name, sample.recovery_action)));
        // As for DCGM, only a zero ends them: one recovery action that follows another proves no reset.
        verdict
            .unjudged
            .extend(judged.filter(|(_, flag)| *flag != Value::Number(0)).map(|(name, _)| dcgm(name)));
        if !rules::is_rate_known(vitals.corrected_rise) {
            verdict.unjudged.insert(dcgm("VOLATILE_SBE_DETECTED"));
        }
        verdict.checks.extend((sample.double_bit_errors != Value::Missing).then(words::memory_check));
        verdict.checks.extend(sample.recovery_action.number().map(|_| words::driver_check()));
        let is_fine = |flag: &Value| matches!(flag, Value::Number(0) | Value::Unsupported);
        verdict.clean = sample.double_bit_errors == Value::Number(0)
            && [sample.remap_pending, sample.remap_failed, sample.recovery_action].iter().all(is_fine);
        verdict
    }

    /// Whether a link that is down may have an innocent cause.
    fn excuses_links(&self, info: &DeviceInfo, gpus: &[(DeviceInfo, Answers)], hardware: &Hardware) -> bool {
        let is_card = rules::takes_bridge(info.model.as_deref());
        let has_silent_gpu = gpus.iter().any(|(_, answers)| !answers.has_data());
        let has_peers = hardware.gpu(&info.id).is_some_and(|gpu| !gpu.wiring.peers.is_empty());
        // Without one link up, this is a virtual machine with part of a board, or NVLink is switched off.
        self.linked.is_empty()
            || (is_card && !self.linked.contains(&info.id))
            // The fault is the far end's.
            || (has_silent_gpu && (is_card || has_peers))
            // NVML calls the links of a GPU in MIG mode down, at both ends.
            || gpus.iter().filter_map(|(info, _)| hardware.gpu(&info.id)).any(|gpu| gpu.instances.is_some())
    }
}

/// Some boards leave links unwired, and those read as down. But modules since Ampere that share a board are
/// wired alike, so one that has never had as many links as another lacks some.
fn wired_links(info: &DeviceInfo, hardware: &Hardware) -> BTreeSet<u32> {
    let Some(own) = hardware.gpu(&info.id).map(|gpu| &gpu.wiring) else { return BTreeSet::new() };
    let is_module = own.resets_alone && !rules::takes_bridge(info.model.as_deref());
    let siblings = hardware.gpus.iter().filter(|_| is_module).map(|gpu| &gpu.wiring.links);
    siblings.chain([&own.links]).max_by_key(|links| links.len()).cloned().unwrap_or_default()
}

fn links(gpu: Patient, links: &[Value], wired: &BTreeSet<u32>, verdict: &mut Verdict) -> Option<Finding> {
    verdict.checks.extend(links.iter().any(|link| link.number().is_some()).then(words::nvlink_check));
    let down = (0..).zip(links).filter(|(number, link)| **link == Value::Number(0) && wired.contains(number));
    let down: Vec<String> = down.map(|(number, _): (u32, _)| number.to_string()).collect();
    if !down.is_empty() || links.contains(&Value::Missing) {
        verdict.unjudged.insert(dcgm("NVLINK_DOWN"));
    }
    (!down.is_empty()).then(|| {
        let message = format!("GPU {} has these NVLinks down: {}", gpu.number, down.join(", "));
        gpu.condition(words::nvlink_check(), dcgm("NVLINK_DOWN"), message)
    })
}

/// A riser may carry fewer lanes than its slot claims, so only lanes that the GPU has had are missed.
fn lanes(gpu: Patient, survey: &Survey, seen: Option<i64>, verdict: &mut Verdict) -> Option<Finding> {
    let lanes = survey.lanes.number().filter(|lanes| *lanes > 0)?;
    verdict.measures.insert(words::pcie_lanes(), lanes);
    let expected = survey.lanes_max.number()?.min(seen?);
    // An idle GPU may narrow its link to save power.
    if lanes < expected && survey.processes.is_none_or(|count| count == 0) {
        return None;
    }
    verdict.checks.insert(words::pcie_check());
    (lanes < expected).then(|| {
        let message = format!("GPU {} has {lanes} PCIe lanes, and has had {expected}", gpu.number);
        gpu.condition(words::pcie_check(), dcgm("PCIE_WIDTH"), message)
    })
}
