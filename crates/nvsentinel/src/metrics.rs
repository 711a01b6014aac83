//! The Python monitor's metrics, under its names.

use std::time::Duration;

use chipmedic_core::Statistic;
use chipmedic_nvidia::dcgm::vocabulary;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::wire;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

fn histogram() -> Histogram {
    Histogram::new([0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0])
}

fn gauge(value: i64) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value);
    gauge
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

chipmedic_agent::public_names! { LABELS:
    SERVICE = "service";
    FLAG = "flag";
    OPERATION_NAME = "operation_name";
    ERROR_NAME = "error_name";
    ERROR_CODE = "error_code";
    RESULT = "result";
    SWITCH_ID = "switch_id";
    GPU_ID = "gpu_id";
    EVENT_TYPE = "event_type";
    CLASS_NAME = "class_name";
    FUNC_NAME = "func_name";
}

macro_rules! metrics {
    ($($vis:vis $field:ident: $type:ty = $first:expr, $name:literal $help:literal;)*) => {
        pub const NAMES: &[&str] = &[$($name),*];

        /// Clones share their values.
        #[derive(Clone)]
        pub struct Metrics { $($vis $field: $type),* }

        impl Default for Metrics {
            fn default() -> Self {
                Self { $($field: $first),* }
            }
        }

        impl Metrics {
            pub fn register(&self, registry: &mut Registry) {
                $(registry.register($name, $help, self.$field.clone());)*
            }
        }
    };
}

metrics! {
    active_events: Family<Labels, Gauge> = Default::default(),
        "dcgm_health_active_events" "Whether a delivered fault stands on a GPU, or on DCGM itself";
    active_switch_events: Family<Labels, Gauge> = Default::default(),
        "dcgm_health_active_switch_events" "Whether a delivered fault stands on an NVSwitch";
    feature_flags: Family<Labels, Gauge> = Default::default(),
        "nvsentinel_feature_flag_enabled" "Whether a feature is on";
    observations: Family<Labels, Gauge> = Default::default(),
        "dcgm_connectivity_consecutive_observations" "Poll intervals for which DCGM has been up or down";
    reconcile_time: Histogram = histogram(),
        "dcgm_reconcile_time" "Seconds that a look at DCGM takes";
    api_latency: Histograms = Family::new_with_constructor(histogram),
        "dcgm_api_latency" "Seconds that a DCGM call takes";
    publish_time: Histograms = Family::new_with_constructor(histogram),
        "dcgm_health_events_publish_time_to_grpc_channel" "Seconds that a request to the connector takes";
    api_failures: Family<Labels, Counter> = Default::default(),
        "dcgm_api_failures" "DCGM calls that failed";
    callback_successes: Family<Labels, Counter> = Default::default(),
        "callback_success" "Reports that the connector accepted";
    callback_failures: Family<Labels, Counter> = Default::default(),
        "callback_failures" "Reports that did not reach the connector";
    suppressed: Family<Labels, Counter> = Default::default(),
        "dcgm_health_check_suppressed_incidents" "Incidents that the configuration dropped";
    unknown_systems: Counter = Default::default(),
        "dcgm_health_check_unknown_system_skipped" "Incidents of a watch that is not known";
    hangs: Family<Labels, Counter> = Default::default(),
        "dcgm_probe_hangs" "DCGM operations that passed their deadline";
    pub(crate) margin_blank: Counter = Default::default(),
        "gpu_temp_limit_margin_blank" "Health checks at which a GPU had no thermal margin";
    pub(crate) threshold_missing: Counter = Default::default(),
        "gpu_temp_limit_slowdown_threshold_missing" "Health checks at which a GPU had no slowdown limit";
    pub(crate) sent: Counter = Default::default(),
        "health_events_insertion_to_uds_succeed" "Batches that the connector accepted";
    pub(crate) send_errors: Counter = Default::default(),
        "health_events_insertion_to_uds_error" "Attempts to send a batch that failed";
    pub(crate) send_skipped: Counter = Default::default(),
        "health_events_insertion_skipped_pc_unavailable" "Poll intervals in which a batch waited for the socket";
    watches: Gauge = gauge(vocabulary::watches().map(|_| 1).sum()),
        "number_of_health_watches" "DCGM health watches in use";
    fields: Gauge = gauge(0),
        "number_of_fields" "Always 0, as in the Python monitor";
}

/// What a request to the connector is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    Health,
    Connectivity,
    Unresponsive,
}

impl Metrics {
    pub fn feature(&self, flag: &str, enabled: bool) {
        let labels = [label(SERVICE, wire::AGENT), label(FLAG, flag)].concat();
        self.feature_flags.get_or_create(&labels).set(enabled.into());
    }

    pub fn look_took(&self, time: Duration) {
        self.reconcile_time.observe(time.as_secs_f64());
    }

    pub fn hang(&self, operation: &str) {
        self.hangs.get_or_create(&label(OPERATION_NAME, operation)).inc();
        if operation == "dcgm_health_check" {
            self.api_failures.get_or_create(&label(ERROR_NAME, "health_check_timeout")).inc();
        }
    }

    pub fn statistic(&self, statistic: &Statistic) {
        let Statistic::Call { name, took, failed } = statistic else {
            self.unknown_systems.inc();
            return;
        };
        // One call reads field 153 and all the others.
        let also = (name == "get_latest_values").then_some("dcgm_field_153_get_latest");
        for operation in [name.as_str()].into_iter().chain(also) {
            self.api_latency.get_or_create(&label(OPERATION_NAME, operation)).observe(took.as_secs_f64());
        }
        let error_name = match name.as_str() {
            "init" | "connect" | "ping" | "start_embedded" => "ErrorInitDCGMHandle",
            "engine_run" => "dcgm_engine_run",
            "health_check" => "health_check_error",
            "get_latest_values" => "dcgm_field_153_get_latest",
            "group_health_set" | "discovery_group_add_entity" => "init_group_rollback",
            "group_delete" => "group_delete_error",
            "field_group_delete" => "field_group_delete_error",
            // The rest may fail in the ordinary course, on an older DCGM for instance.
            _ => return,
        };
        if *failed {
            self.api_failures.get_or_create(&label(ERROR_NAME, error_name)).inc();
        }
    }

    pub(crate) fn suppressed(&self, code: &str) {
        self.suppressed.get_or_create(&label(ERROR_CODE, code)).inc();
    }

    pub(crate) fn observations(&self, successes: u64, failures: u64) {
        for (result, count) in [("success", successes), ("failure", failures)] {
            self.observations.get_or_create(&label(RESULT, result)).set(count.cast_signed());
        }
    }

    pub(crate) fn active(&self, check: &str, entity: Option<&wire::Entity>, code: &str, active: bool) {
        let (family, id) =
            match entity.map(|entity| (entity.entity_type.as_str(), entity.entity_value.as_str())) {
                Some(("NVSWITCH", id)) => (&self.active_switch_events, label(SWITCH_ID, id)),
                Some(("GPU", id)) => (&self.active_events, label(GPU_ID, id)),
                _ => (&self.active_events, label(GPU_ID, "")),
            };
        family
            .get_or_create(&[label(EVENT_TYPE, check), id, label(ERROR_CODE, code)].concat())
            .set(active.into());
    }

    pub(crate) fn attempt(&self, occasion: Occasion, took: Duration, accepted: bool) {
        let (operation, callback) = match occasion {
            Occasion::Health => ("dcgm_health_events", "health_event_occurred"),
            Occasion::Connectivity => ("dcgm_connectivity_failure", "dcgm_connectivity_failed"),
            Occasion::Unresponsive => ("dcgm_probe_unresponsive", "dcgm_probe_unresponsive"),
        };
        let operation = label(OPERATION_NAME, &format!("{operation}_to_grpc_channel"));
        self.publish_time.get_or_create(&operation).observe(took.as_secs_f64());
        let (callbacks, batches) = if accepted {
            (&self.callback_successes, &self.sent)
        } else {
            (&self.callback_failures, &self.send_errors)
        };
        callbacks
            .get_or_create(
                &[label(CLASS_NAME, "PlatformConnectorEventProcessor"), label(FUNC_NAME, callback)].concat(),
            )
            .inc();
        batches.inc();
    }
}
