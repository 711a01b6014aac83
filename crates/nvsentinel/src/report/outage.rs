//! Events about DCGM itself.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::BlindCause;

use super::{
    Reporting,
    alert::{About, Alert, Envelope, Topic},
};
use crate::wire::Action;

pub const CONNECTIVITY: &str = "GpuDcgmConnectivityFailure";
pub const UNRESPONSIVE: &str = "GpuDcgmUnresponsive";
pub const CONNECTIVITY_CODE: &str = "DCGM_CONNECTIVITY_ERROR";
pub const HANG_CODE: &str = "DCGM_PROBE_HANG";

#[derive(Clone, Debug)]
pub struct Rules {
    pub embedded: bool,
    pub failure_after: Duration,
    pub success_after: Duration,
    pub escalate_after: Option<Duration>,
}

pub fn envelope(reporting: &Reporting, check_name: &str) -> Envelope {
    let topic = Topic { check_name: check_name.to_owned(), about: About::Dcgm };
    Envelope { topic, entities: Vec::new(), strategy: reporting.strategy_of(check_name) }
}

/// The alert for an outage of this cause and length, if one is due yet.
pub fn alert(reporting: &Reporting, cause: &BlindCause, lasted: Duration) -> Option<Alert> {
    let failed = match cause {
        BlindCause::NoDevices | BlindCause::NoData => format!("DCGM cannot check health ({cause})"),
        _ => "Failed to connect to DCGM for health check".to_owned(),
    };
    let rules = reporting.outage.as_ref()?;
    let alert = |check_name: &str, code: &str, action: Action, message: String| Alert {
        envelope: envelope(reporting, check_name),
        code: code.to_owned(),
        action,
        message,
        details: BTreeMap::new(),
        faults: Vec::new(),
        unconfirmed: false,
    };
    let escalated = rules.escalate_after.is_some_and(|after| lasted >= after.max(rules.failure_after));
    match cause {
        BlindCause::Hung { operation, after } if rules.embedded || !escalated => {
            let (check_name, action, mode, advice) = if rules.embedded {
                let advice = "DCGM on this node is unresponsive and a reboot is the practical recovery";
                (UNRESPONSIVE, Action::RestartBm, "local-managed", advice)
            } else {
                (
                    CONNECTIVITY,
                    Action::ContactSupport,
                    "remote",
                    "investigate the DCGM endpoint, network, and local driver",
                )
            };
            let seconds = after.as_secs_f64();
            let message =
                format!("DCGM probe {operation} did not return after {seconds:.1}s in {mode} mode; {advice}");
            let details = [("probe_operation", operation.as_str()), ("dcgm_mode", mode)];
            let details = details.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            Some(Alert { details, ..alert(check_name, HANG_CODE, action, message) })
        }
        _ if escalated => {
            let message = format!("{failed} on {} consecutive cycles", polls(reporting, lasted));
            Some(alert(CONNECTIVITY, CONNECTIVITY_CODE, Action::RestartBm, message))
        }
        _ => (lasted >= rules.failure_after)
            .then(|| alert(CONNECTIVITY, CONNECTIVITY_CODE, Action::ContactSupport, failed)),
    }
}

pub fn polls(reporting: &Reporting, time: Duration) -> u64 {
    time.as_secs().checked_div(reporting.poll.as_secs()).unwrap_or(0)
}
