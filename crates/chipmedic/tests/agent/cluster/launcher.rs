//! A training job's pod, which follows its mounted `reset.json` as MindCluster's launchers do.

use std::{
    fs,
    path::PathBuf,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::testbed::{Cluster, NPU};
use crate::support::{Node, becomes};

/// Its workers stop for any step but the first, and start again on `recovered`.
const SCRIPT: &str = r#"
echo 1 > /job/workers
while sleep 0.1; do
    now=$(sed -n 's/.*"Status":"\([a-z]*\)","Policy":"\([a-z_]*\)".*"RetryTime":\([0-9]*\).*/\3 \2 \1/p' /reset/reset.json 2>/dev/null)
    [ -z "$now" ] || [ "$now" = "$last" ] && continue
    last=$now
    case $now in *" unrecovered" | *" failed") echo "$now" >> /job/seen ;; esac
    case $now in
        *" recovered") echo 1 > /job/workers; echo "$now" >> /job/seen ;;
        *restart_request*) ;;
        *) while [ -e /job/slow ]; do sleep 0.1; done; echo 0 > /job/workers ;;
    esac
done"#;

pub struct Launcher<'a> {
    cluster: &'a Cluster,
    name: String,
    folder: PathBuf,
    uid: Value,
    _bridge: mpsc::Sender<()>,
}

impl<'a> Launcher<'a> {
    /// The pod `name` of the job `job`, as Volcano would place it on these chips.
    pub fn start(cluster: &'a Cluster, node: &Node, job: &str, name: &str, chips: &[u32]) -> Self {
        let folder = node.path(name);
        fs::create_dir(&folder).unwrap();
        let mirror = node.dir().join(format!("root/user/restore/reset/default.reset-config-{job}"));
        let devices = chips.iter().map(|chip| format!("Ascend910-{chip}")).collect::<Vec<_>>().join(",");
        let volume =
            |name, path| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
        cluster.apply(&json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "labels": {"volcano.sh/job-name": job}, "annotations": {
                NPU: devices, "predicate-time": "1", "hccl/rankIndex": "1", "distributed-job": "true"}},
            "spec": {
                "hostNetwork": true, "terminationGracePeriodSeconds": 0,
                "volumes": [volume("reset", &mirror), volume("job", &folder)],
                "containers": [{
                    "name": "main", "image": "localhost/busybox:testbed", "imagePullPolicy": "Never",
                    "command": ["sh", "-c", SCRIPT], "resources": {"limits": {NPU: chips.len()}},
                    "volumeMounts": [{"name": "reset", "mountPath": "/reset"}, {"name": "job", "mountPath": "/job"}],
                }],
            },
        }));
        becomes(|| cluster.json(&format!("get pod {name}"))["status"]["phase"].clone(), "Running");
        cluster.annotation(name, "huawei.com/AscendReal");
        let uid = cluster.json(&format!("get pod {name}"))["metadata"]["uid"].take();
        let launcher =
            Self { cluster, name: name.to_owned(), uid, _bridge: bridge(node, &folder, chips), folder };
        launcher.wait_for_workers("1");
        launcher
    }

    /// It will not stop its workers until it is hurried.
    pub fn dawdle(&self) {
        fs::write(self.folder.join("slow"), "").unwrap();
    }

    pub fn hurry(&self) {
        let _ = fs::remove_file(self.folder.join("slow"));
    }

    /// Waits until the simulated chips have so many processes each.
    pub fn wait_for_workers(&self, count: &str) {
        becomes(|| fs::read_to_string(self.folder.join("running")).unwrap_or_default(), count);
    }

    /// Each state of the file, as `1 reset unrecovered`: the retry count, the policy and the status.
    pub fn seen(&self) -> Vec<String> {
        fs::read_to_string(self.folder.join("seen")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub fn assert_never_rescheduled(&self) {
        let pod = self.cluster.json(&format!("get pod {}", self.name));
        let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
        assert_eq!(
            (&pod["metadata"]["uid"], &pod["status"]["phase"], restarts),
            (&self.uid, &json!("Running"), &json!(0))
        );
    }

    pub fn end(self) {
        fs::write(self.folder.join("workers"), "0").unwrap();
        self.wait_for_workers("0");
        self.cluster.kubectl(&format!("delete pod {}", self.name));
    }
}

/// The container cannot reach the simulator, so this makes its workers the chips' processes.
fn bridge(node: &Node, folder: &std::path::Path, chips: &[u32]) -> mpsc::Sender<()> {
    let (alive, dropped) = mpsc::channel();
    let (dir, folder, chips) = (node.dir().to_str().unwrap().to_owned(), folder.to_owned(), chips.to_vec());
    thread::spawn(move || {
        let mut running = String::new();
        while dropped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            let wanted = fs::read_to_string(folder.join("workers")).unwrap_or_default().trim().to_owned();
            if !wanted.is_empty() && wanted != running {
                for chip in &chips {
                    chipmedic_simulator::run_words(&["busy", &dir, &format!("npu{chip}"), &wanted]).unwrap();
                }
                fs::write(folder.join("running"), &wanted).unwrap();
                running = wanted;
            }
        }
    });
    alive
}
