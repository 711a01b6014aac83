//! What the GPU Operator's labels say of its work on a node.

use std::collections::BTreeMap;

use chipmedic_core::Announcement;

const DEPLOY_PREFIX: &str = "nvidia.com/gpu.deploy.";
const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const MIG_STATE: &str = "nvidia.com/mig.config.state";

/// An upgrade that is only due, or that waits for jobs to end, is no work yet: the GPUs are in use, perhaps for days.
pub fn work(labels: &BTreeMap<String, String>) -> Option<Announcement> {
    let state = |key: &str| labels.get(key).map_or("", String::as_str);
    // The driver manager appends its word to a value that it does not know, such as ours.
    let has_paused_clients = |word: &str| {
        labels.iter().any(|(key, value)| key.starts_with(DEPLOY_PREFIX) && value.ends_with(word))
    };
    let what = match (state(UPGRADE_STATE), state(MIG_STATE)) {
        // This state lasts until the new driver is loaded. The clients' labels are set back before that.
        (upgrade, _)
            if upgrade == "pod-restart-required" || has_paused_clients("paused-for-driver-upgrade") =>
        {
            "upgrades the driver"
        }
        ("pod-deletion-required" | "drain-required", _) => "drains the node for a driver upgrade",
        // The MIG manager leaves the clients paused when it fails.
        (_, "failed") => return None,
        (_, mig) if matches!(mig, "pending" | "rebooting") || has_paused_clients("paused-for-mig-change") => {
            "changes MIG"
        }
        _ => return None,
    };
    Some(Announcement { by: "gpu-operator".to_owned(), reason: format!("the GPU Operator {what}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_work_that_has_begun_and_not_failed_is_announced() {
        let plugin = "nvidia.com/gpu.deploy.device-plugin";
        for (labels, expected) in [
            (&[(plugin, "paused-for-driver-upgrade")][..], "upgrades the driver"),
            (&[(plugin, "paused-by-chipmedic_paused-for-driver-upgrade")], "upgrades the driver"),
            (&[(plugin, "true"), (UPGRADE_STATE, "pod-restart-required")], "upgrades the driver"),
            (&[(UPGRADE_STATE, "drain-required")], "drains the node for a driver upgrade"),
            (&[(plugin, "paused-for-mig-change"), (MIG_STATE, "success")], "changes MIG"),
            (&[(MIG_STATE, "rebooting")], "changes MIG"),
            (&[(plugin, "paused-for-mig-change"), (MIG_STATE, "failed")], ""),
            (&[(plugin, "paused-by-chipmedic"), (UPGRADE_STATE, "wait-for-jobs-required")], ""),
            (&[(plugin, ""), (UPGRADE_STATE, "upgrade-failed"), ("other", "paused-for-mig-change")], ""),
        ] {
            let work =
                work(&labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
            let reason = work.map(|it| it.reason).unwrap_or_default();
            assert_eq!(reason.trim_start_matches("the GPU Operator "), expected, "{labels:?}");
        }
    }
}
