//! Makes DCGM's readings say what the Python monitor's configuration asks for, before the core sees them.

use chipmedic_core::{
    Check, Claim, Code, DeviceKind, Finding, Input, Persistence, Reading, Sighting, Subject, Visibility,
};
use chipmedic_nvidia::dcgm::vocabulary::{self as words, dcgm};

use crate::{
    grading,
    metadata::{Gpu, Metadata},
    metrics::Metrics,
    settings::{Settings, names},
};

pub struct Screen {
    pub settings: Settings,
    pub suppress_unbridged_pcie: bool,
    pub metrics: Metrics,
}

impl Screen {
    pub fn admit(&self, input: Input, metadata: &Metadata) -> Option<Input> {
        match input {
            // NVSentinel's syslog monitor acts on Xids. Here only those count that are incidents.
            Input::Occurred(_) => None,
            Input::Reading(reading) => Some(Input::Reading(self.screen(reading, metadata))),
            other => Some(other),
        }
    }

    fn screen(&self, mut reading: Reading, metadata: &Metadata) -> Reading {
        let is_health_check = !reading.node_checks.is_empty();
        let field_checks = [words::thermal_margin_check(), words::power_brake_check()];
        let braked: Vec<Subject> = reading
            .findings
            .iter()
            .filter(|f| f.claim.code == words::power_brake_code())
            .map(|f| f.subject.clone())
            .collect();
        // A pending remap is our own addition, and the default mapping would make it drain the node.
        reading
            .findings
            .retain(|f| !field_checks.contains(&f.check) && f.claim.code != dcgm("PENDING_ROW_REMAP"));
        for finding in &mut reading.findings {
            if let Some(native) = finding.claim.native_code.take() {
                finding.claim.code = native;
            }
        }
        for sighting in
            reading.devices.iter_mut().filter(|sighting| sighting.info.kind == DeviceKind::Accelerator)
        {
            let gpu = metadata.gpu(&sighting.info);
            let subject = Subject::Device(sighting.info.id.clone());
            reading.findings.retain(|finding| finding.subject != subject || !self.lacks_nvlink(finding, gpu));
            reading.findings.extend(self.thermal_margin(sighting, gpu, is_health_check));
            reading.findings.extend(braked.contains(&subject).then(|| self.power_brake(sighting)).flatten());
        }
        let absent = metadata.absent_from(reading.devices.iter().map(|sighting| &sighting.info));
        reading
            .devices
            .extend(absent.into_iter().map(|info| Sighting { info, visibility: Visibility::Absent }));
        // The catalog ignores these; here they are only counted.
        let is_suppressed =
            |finding: &&Finding| is_health_check && grading::is_off(&self.settings, &finding.claim.code);
        for finding in reading.findings.iter().filter(is_suppressed) {
            self.metrics.suppressed(&names::name(&finding.claim.code));
        }
        reading
    }

    fn lacks_nvlink(&self, finding: &Finding, gpu: Option<&Gpu>) -> bool {
        let Some(gpu) =
            gpu.filter(|gpu| gpu.active_link_count == Some(0) && finding.check == words::nvlink_check())
        else {
            return false;
        };
        let is_pcie = gpu.name.as_ref().is_some_and(|name| name.to_ascii_uppercase().contains("PCIE"));
        let reason = match (finding.claim.code.name(), gpu.link_count) {
            ("NVLINK_DOWN" | "FABRIC_PROBE_STATE", Some(0)) => "NO_NVLINK_HARDWARE",
            ("NVLINK_DOWN", _) if is_pcie && self.suppress_unbridged_pcie => "UNBRIDGED_PCIE",
            _ => return false,
        };
        self.metrics.suppressed(&format!("{}_{reason}", names::name(&finding.claim.code)));
        true
    }

    /// The limit comes from the metadata file. Without one the check has no verdict.
    fn thermal_margin(&self, sighting: &mut Sighting, gpu: Option<&Gpu>, counts: bool) -> Option<Finding> {
        self.settings.thermal_margin.as_ref()?;
        let Visibility::Readable(verdict) = &mut sighting.visibility else { return None };
        let Some(limit) = gpu.and_then(|gpu| gpu.slowdown_limit_c) else {
            verdict.checks.remove(&words::thermal_margin_check());
            self.metrics.threshold_missing.inc_by(counts.into());
            return None;
        };
        let Some(&margin) = verdict.measures.get(&words::thermal_margin()) else {
            verdict.checks.remove(&words::thermal_margin_check());
            self.metrics.margin_blank.inc_by(counts.into());
            return None;
        };
        let id = sighting.info.index?;
        let message =
            format!("GPU {id} thermal margin {margin}°C below HW slowdown T.Limit (slowdown={limit}°C)");
        (margin < limit)
            .then(|| finding(sighting, words::thermal_margin_check(), words::thermal_margin_code(), message))
    }

    fn power_brake(&self, sighting: &Sighting) -> Option<Finding> {
        let watch = self.settings.power_brake.as_ref()?;
        let Visibility::Readable(verdict) = &sighting.visibility else { return None };
        let (id, mask) = (sighting.info.index?, verdict.measures.get(&words::clock_reasons())?);
        let polls =
            watch.min_duration.as_secs().checked_div(self.settings.poll.as_secs()).unwrap_or(1).max(1);
        let message = format!(
            "GPU {id} hardware power brake asserted for {polls} consecutive poll(s) (clocks event reasons mask {mask:#x})"
        );
        Some(finding(sighting, words::power_brake_check(), words::power_brake_code(), message))
    }
}

fn finding(sighting: &Sighting, check: Check, code: Code, message: String) -> Finding {
    let subject = Subject::Device(sighting.info.id.clone());
    Finding { subject, check, claim: Claim::new(code, message), persistence: Persistence::Condition }
}
