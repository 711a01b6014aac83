//! Who an incident names on a node without Kubernetes.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::*;
use crate::support::{L5, eventually};

fn slurm_job(job: &str) -> Value {
    json!({"kind": "slurm", "job": job, "user": null})
}

fn process(pid: u32, name: &str) -> Value {
    json!({"kind": "process", "pid": pid, "name": name, "user": null})
}

fn observing(node: &Node) -> Agent {
    let agent = start(node, "observe", "");
    agent.wait_until_seeing();
    agent
}

/// The agent reads nothing until all of it has happened.
fn behind_its_back(agent: &Agent, events: impl FnOnce()) {
    let pid = Pid::from_raw(agent.pid().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    events();
    kill_process(pid, Signal::CONT).unwrap();
}

#[test]
fn a_job_that_died_with_its_gpu_is_named_beside_dcgm_and_a_switchs_fault_names_all() {
    let node = Node::new("--node h100");
    node.sim("busy gpu3 2 --job 7");
    node.sim("busy gpu4 1");
    let agent = observing(&node);
    // A fault makes the agent look at once, and it finds a job that its last list lacked.
    node.sim("busy gpu5 1 --job 8");
    node.sim("fault gpu5 xid:62");
    becomes(|| agent.workloads("gpu5"), json!([slurm_job("8")]));

    behind_its_back(&agent, || {
        node.sim("fault gpu3 xid:79");
        node.sim("busy gpu3 0");
    });
    becomes(|| agent.workloads("gpu3"), json!([slurm_job("7")]));

    node.sim("fault nvswitch1 sxid:24007");
    let has =
        |workload: Value| agent.workloads("nvswitch1").as_array().is_some_and(|it| it.contains(&workload));
    becomes(|| has(process(5_040_000, "python3")) && has(slurm_job("8")), true);
}

#[test]
fn after_a_restart_the_job_that_was_there_is_named_and_a_later_one_only_when_the_fault_repeats() {
    let node = Node::new("--node h100 --no-dcgm");
    drop(observing(&node));
    node.sim("busy gpu1 1 --job 1");
    node.pass(1);
    node.sim("fault gpu1 xid:62");
    node.sim("fault gpu2 xid:62");
    node.pass(1);
    node.sim("busy gpu2 1 --job 2");
    let agent = observing(&node);
    becomes(|| agent.workloads("gpu1"), json!([slurm_job("1")]));
    assert_eq!(agent.workloads("gpu2"), json!([]));

    node.sim("fault gpu2 xid:62");
    becomes(|| agent.workloads("gpu2"), json!([slurm_job("2")]));
    assert_eq!(agent.workloads("gpu1"), json!([slurm_job("1")]));
}

#[test]
fn an_xids_line_names_a_process_that_no_list_had_unless_it_is_a_daemon_or_a_job_is_known() {
    let node = Node::new("--node h100 --no-dcgm");
    node.sim("busy gpu0 1 --job 1");
    let agent = observing(&node);
    for (gpu, name) in [("gpu0", "top"), ("gpu1", "nvidia-device-p"), ("gpu2", "train")] {
        let pci = agent.device(gpu)["pci"].as_str().unwrap().replace(".0", "");
        node.sim_words(&["kmsg", &format!("NVRM: Xid (PCI:{pci}): 119, pid=77, name={name}, Timeout")]);
    }
    becomes(|| agent.workloads("gpu2"), json!([process(77, "train")]));
    assert_eq!([agent.workloads("gpu0"), agent.workloads("gpu1")], [json!([slurm_job("1")]), json!([])]);
}

#[test]
fn a_fault_of_one_mig_instance_names_only_its_process() {
    let node = Node::new("--node h100 --no-dcgm");
    node.sim("mig gpu2 2");
    node.sim("busy gpu2/0 1");
    node.sim("busy gpu2/1 1");
    let agent = observing(&node);
    node.sim("fault gpu2/1 xid:95");
    becomes(|| agent.workloads("gpu2"), json!([process(5_021_000, "python3")]));
}

#[test]
fn an_npus_process_is_named_after_it_has_died() {
    let node = Node::new("--node 910b");
    node.sim("busy npu2 1");
    node.sim("busy npu3 1");
    let agent = observing(&node);
    node.sim(&format!("fault npu2 {L5}"));
    becomes(|| agent.workloads("npu2"), json!([process(5_000_200, "python3")]));
    node.sim("busy npu3 0");
    // By then the agent has noticed the process's end.
    node.pass(2);
    node.sim(&format!("fault npu3 {L5}"));
    becomes(|| agent.workloads("npu3"), json!([process(5_000_300, "python3")]));
}

/// A real one-node Slurm.
struct RealSlurm<'a>(&'a Node);

impl<'a> RealSlurm<'a> {
    fn up(node: &'a Node) -> Self {
        let slurm = Self(node);
        slurm.script("up", &[]).unwrap();
        slurm
    }

    fn script(&self, verb: &str, arguments: &[&str]) -> Result<String, String> {
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testbed/slurm"));
        let output = script.arg(verb).arg(self.0.path("slurm")).args(arguments).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Starts a job of the user `nobody`, and gives its id. The driver lists its process on gpu3.
    fn start_job(&self) -> String {
        let as_nobody = ["sbatch", "--parsable", "--uid=nobody", "--gid=nogroup", "-D/", "-o/dev/null"];
        let job = self.script("exec", &[&as_nobody[..], &["--wrap=exec sleep 600"]].concat()).unwrap();
        let proc = self.script("proc", &[]).unwrap();
        let process = eventually(|| {
            let listed = self.script("exec", &["scontrol", "listpids", &job])?;
            let folders = listed.lines().filter_map(|it| Some(Path::new(&proc).join(it.split(' ').next()?)));
            let is_sleep =
                |it: &std::path::PathBuf| fs::read_to_string(it.join("comm")).is_ok_and(|it| it == "sleep\n");
            folders.into_iter().find(is_sleep).ok_or(listed.clone())
        });
        self.0.sim("busy gpu3 1");
        let simulated = self.0.dir().join("root/proc/5030000");
        fs::remove_dir_all(&simulated).unwrap();
        symlink(process, simulated).unwrap();
        job
    }
}

impl Drop for RealSlurm<'_> {
    fn drop(&mut self) {
        let _ = self.script("down", &[]);
    }
}

#[test]
#[ignore = "needs Slurm, from the test bed"]
fn tool_under_real_slurm_an_incident_names_the_job_and_its_user_though_the_job_died_first() {
    let node = Node::new("--node h100");
    let slurm = RealSlurm::up(&node);
    let job = slurm.start_job();
    let agent = observing(&node);
    // The agent has read the process once an incident names it.
    let named = json!([{"kind": "slurm", "job": job, "user": "nobody"}]);
    node.sim("fault gpu3 xid:92");
    becomes(|| agent.workloads("gpu3"), named.clone());
    agent.ask(&["release", "gpu3"]);

    behind_its_back(&agent, || {
        slurm.script("exec", &["scancel", "--signal=KILL", "--full", &job]).unwrap();
        becomes(|| node.dir().join("root/proc/5030000").exists(), false);
        node.sim("busy gpu3 0");
        node.sim("fault gpu3 xid:79");
    });
    let incident = || agent.incidents(&[]).into_iter().find(|it| it["code"] == "xid:79").unwrap_or_default();
    becomes(|| incident()["workloads"].take(), named);

    // The three commands that an alert gives.
    let listed = agent.ask(&["incidents", "gpu3"]);
    let row = listed.lines().find(|it| it.contains("xid:79")).unwrap_or_default();
    assert!(row.contains(&format!("Slurm job {job} of nobody")), "{listed}");
    assert!(agent.ask(&["explain", "gpu3"]).contains("reboot"));
    becomes(|| agent.ask(&["report", "gpu3"]).contains("```text\n"), true);
    becomes(|| incident()["serial"].is_string(), true);
    let ticket = agent.ask(&["report", "gpu3"]);
    let told = [incident()["serial"].as_str().unwrap().to_owned(), "fallen off the bus".to_owned()];
    assert!(told.iter().all(|it| ticket.contains(it)) && !ticket.contains("nobody"), "{ticket}");
}
