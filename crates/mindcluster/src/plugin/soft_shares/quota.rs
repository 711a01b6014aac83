//! What a pod's annotations allow it of its chip. Pure.

use chipmedic_kubernetes::Pod;

use crate::plugin::{refusal::ShareProblem, view::PER_CHIP};

pub const CORES: &str = "huawei.com/scheduler.softShareDev.aicoreQuota";
const MEMORY: &str = "huawei.com/scheduler.softShareDev.hbmQuota";
const POLICY: &str = "huawei.com/scheduler.softShareDev.policy";

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// In percent.
    pub cores: usize,
    pub memory_mb: u32,
    pub policy: Policy,
}

/// The values are the numbers that the library in the container knows them by.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    FixedShare = 1,
    Elastic = 2,
    BestEffort = 3,
}

impl Quota {
    pub fn of(pod: &Pod) -> Result<Self, ShareProblem> {
        let cores = |text: &str| text.parse().ok().filter(|cores| (1..=PER_CHIP).contains(cores));
        let memory_mb = |text: &str| text.parse().ok().filter(|mb| *mb > 0);
        let policy = |text: &str| match text {
            "fixed-share" => Some(Policy::FixedShare),
            "elastic" => Some(Policy::Elastic),
            "best-effort" => Some(Policy::BestEffort),
            _ => None,
        };
        Ok(Self {
            cores: read(pod, CORES, "a whole number from 1 to 100", cores)?,
            memory_mb: read(pod, MEMORY, "a whole number of MB, with no unit", memory_mb)?,
            policy: read(pod, POLICY, "fixed-share, elastic or best-effort", policy)?,
        })
    }
}

fn read<T>(
    pod: &Pod,
    key: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, ShareProblem> {
    let given =
        pod.annotations.get(key).ok_or_else(|| ShareProblem::Missing { pod: pod.full_name(), key })?;
    let shown = || chipmedic_core::shortened(given, 40);
    parse(given).ok_or_else(|| ShareProblem::Value { pod: pod.full_name(), key, expected, given: shown() })
}
