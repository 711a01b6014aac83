//! What an administrator does to GPUs and their driver while the agent runs, and a driver that hangs.

use serde_json::json;

use super::{doctor, driver_only, own_look, read_again, recovering, wait_for_state};
use crate::support::{Node, becomes, eventually};

fn try_once(node: &Node, command: &str) -> Result<(), String> {
    let (dir, mut words) = (node.dir(), command.split(' ').collect::<Vec<_>>());
    words.insert(1, dir.to_str().unwrap());
    chipmedic_simulator::run_words(&words).map(drop).map_err(|refusal| refusal.to_string())
}

fn is_open(node: &Node) -> bool {
    std::fs::File::open(node.dir().join("root/dev/nvidia0")).unwrap().try_lock().is_err()
}

/// The second try comes once the look that met the first is over.
#[track_caller]
fn administer(node: &Node, command: &str) {
    try_once(node, command).unwrap_or_else(|_| {
        becomes(|| is_open(node), false);
        try_once(node, command).unwrap();
    });
}

#[test]
fn in_every_mode_an_idle_gpu_can_be_reset_and_split_beside_jobs_and_the_driver_unloaded() {
    for mode in ["observe", "protect", "recover"] {
        let node = Node::new("--node h100 --no-dcgm --reset-time 0s");
        (0..7).for_each(|gpu| _ = node.sim(&format!("busy gpu{gpu} 1")));
        let agent = node.start(&format!("mode = '{mode}'"));
        agent.wait_until_seeing();
        administer(&node, "nvidia-smi -r -i 7");
        administer(&node, "nvidia-smi --multi-instance-gpu 1 -i 7");
        (0..7).for_each(|gpu| _ = node.sim(&format!("busy gpu{gpu} 0")));
        administer(&node, "modprobe -r");
        assert_eq!(agent.history(), [""; 0]);
    }
}

#[test]
fn idle_gpus_are_looked_at_seldom() {
    let node = driver_only();
    let _agent = node.watched();
    let (began, before) = (node.uptime(), node.count("driver_opened"));
    becomes(|| node.count("driver_opened") >= before + 3, true);
    assert!((node.uptime() - began).as_secs() >= 55);
}

#[test]
fn gpus_stay_open_only_while_jobs_hold_them_all() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm --reset-time 0s");
    (0..8).for_each(|gpu| _ = node.sim(&format!("busy gpu{gpu} 1")));
    let agent = node.watched();
    read_again(&node, &agent);
    node.sim("xid gpu2 13 --via nvml");
    agent.wait_for_faults(&["gpu2 healthy xid:13/note"]);
    // Once by the probe, and once for the serial numbers.
    crate::reports::wait_for_boards(&node, "serial");
    assert_eq!((node.count("driver_opened"), is_open(&node)), (2, true));
    node.sim("busy gpu3 0");
    administer(&node, "nvidia-smi -r -i 3");
}

#[test]
fn an_xid_in_the_kernel_log_brings_a_look_at_once() {
    // On this node even a GPU in trouble is looked at only every 200 s.
    let node = Node::new("--node h100 --speed 0.05 --no-dcgm");
    let agent = node.watched();
    node.sim("set gpu2 395 1");
    node.sim("fault gpu2 xid:31");
    agent.wait_for_faults(&["gpu2 faulty dcgm:ROW_REMAP_FAILURE/retire xid:31/note"]);
}

#[test]
fn an_unloaded_driver_is_blindness_and_is_not_loaded_again_by_us() {
    let node = driver_only();
    let agent = recovering(&node, "");
    // A look that had just begun loads it again, as a real one would.
    eventually(|| {
        let _ = try_once(&node, "modprobe -r");
        agent.blindness("nvml").filter(|it| it.contains("not loaded")).ok_or("blindness".into())
    });
    let loads = node.count("driver_loaded");
    // The probe is replaced in this time.
    node.pass(100);
    assert_eq!((node.count("driver_loaded"), &agent.device("gpu0")["state"]), (loads, &json!("unknown")));
    node.sim("modprobe");
    wait_for_state(&agent, "gpu0", "healthy");
    assert_eq!(agent.history(), [""; 0]);
}

#[test]
fn an_unloaded_driver_stays_so_though_no_gpu_is_remembered() {
    let node = driver_only();
    node.sim("modprobe -r");
    for words in ["check", "doctor --mode recover --listen 127.0.0.1:0"] {
        let text = own_look(&node, words);
        assert!(text.contains("not loaded") && node.count("driver_loaded") == 0, "{text}");
    }
    let agent = node.start("");
    becomes(|| agent.ask(&["status"]).contains("modprobe nvidia"), true);
    assert_eq!(node.count("driver_loaded"), 0);
    node.sim("modprobe");
    agent.wait_until_seeing();
    agent.wait_for_faults(&[]);
    assert_eq!(agent.history(), [""; 0]);
}

#[test]
fn an_agent_is_unready_only_while_gpus_lack_their_driver() {
    let node = driver_only();
    node.sim("modprobe -r");
    let agent = node.start("");
    becomes(|| agent.get("/readyz").1.contains("modprobe nvidia"), true);
    assert_eq!(agent.get("/readyz").0, 503);
    node.sim("driver down");
    node.sim("modprobe");
    agent.wait_until_blind("nvml", "nvmlInit");
    assert_eq!(agent.get("/readyz").0, 200);

    let for_guests = driver_only();
    for_guests.sim("modprobe -r");
    for device in std::fs::read_dir(for_guests.dir().join("pci/devices")).unwrap() {
        let link = device.unwrap().path().join("driver");
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink("../../drivers/vfio-pci", link).unwrap();
    }
    let agent = for_guests.start("");
    agent.wait_until_blind("nvml", "not loaded");
    becomes(|| agent.get("/readyz").0, 200);
}

#[test]
fn a_gpu_that_leaves_the_drivers_list_for_a_moment_is_not_missed() {
    let node = Node::new("--node h100 --speed 5 --no-dcgm");
    node.sim("busy gpu0 1");
    let agent = node.watched();
    becomes(|| is_open(&node), false);
    node.sim("unplug gpu3 --keep-on-bus");
    let before = node.count("driver_opened");
    becomes(|| node.count("driver_opened") >= before + 3, true);
    node.sim("plug gpu3");
    read_again(&node, &agent);
    assert_eq!(agent.history(), [""; 0]);
}

#[test]
fn without_the_kernel_log_the_gpus_stay_open_for_their_xids_and_doctor_says_so() {
    let node = driver_only();
    let agent = node.start("[kernel_log]\nenabled = false");
    agent.wait_until_seeing();
    assert!(try_once(&node, "nvidia-smi -r -i 3").unwrap_err().contains("in use"));
    assert!(doctor(&node, &agent).contains("keeps every GPU open"));
    drop(agent);
    assert!(!doctor(&node, &node.watched()).contains("keeps every GPU open"));
    let node = Node::h100();
    assert!(doctor(&node, &node.start("[dcgm]\nembedded = true")).contains("keeps every GPU open"));
}

#[test]
fn a_gpu_whose_calls_hang_can_be_reset_by_hand() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm --reset-time 0s");
    let agent = node.watched();
    node.sim("fault gpu3 gpu:HANG");
    wait_for_state(&agent, "gpu3", "unknown");
    administer(&node, "nvidia-smi -r -i 3");
    wait_for_state(&agent, "gpu3", "healthy");
}

#[test]
fn a_driver_that_calls_every_gpu_lost_is_believed() {
    let node = driver_only();
    let agent = node.watched();
    (0..8).for_each(|gpu| _ = node.sim(&format!("lose gpu{gpu}")));
    becomes(
        || agent.faults(),
        (0..8).map(|gpu| format!("gpu{gpu} faulty device:LOST/reboot")).collect::<Vec<_>>(),
    );
}

fn hang_only_withdraws(hangs: &[&str], ends: &[&str], withdrawn: std::ops::Range<u32>) {
    // A fresh probe waits two real seconds for a GPU, which must stay well under two of the node's minutes.
    let node = driver_only();
    let sentinel = node.path("reboot-required");
    let agent = recovering(&node, &format!("[nvml]\ndeadline = '150s'\n[reboot]\nsentinel = {sentinel:?}"));
    let began = node.uptime();
    hangs.iter().for_each(|command| _ = node.sim(command));
    becomes(|| agent.faults().is_empty(), false);
    assert!((node.uptime() - began).as_secs() >= 300);
    let faults: Vec<String> = withdrawn.map(|gpu| format!("gpu{gpu} faulty device:HUNG/retire")).collect();
    becomes(|| agent.faults(), faults);
    assert_eq!(agent.device("gpu3")["schedulable"], false);
    ends.iter().for_each(|command| _ = node.sim(command));
    agent.wait_for_faults(&[]);
    agent.wait_for_steps(&[]);
    assert!(!sentinel.exists() && node.count("reset") + node.count("reset_refused") == 0);
}

#[test]
fn one_gpu_that_hangs_for_five_minutes_is_only_withdrawn_and_returns_by_itself() {
    hang_only_withdraws(&["fault gpu3 gpu:HANG"], &["clear gpu3"], 3..4);
}

#[test]
fn a_driver_that_hangs_for_five_minutes_has_its_gpus_only_withdrawn_until_it_answers() {
    hang_only_withdraws(&["driver hang"], &["driver ok"], 0..8);
}

#[test]
fn a_driver_that_opens_and_then_hangs_on_every_gpu_has_them_withdrawn_too() {
    hang_only_withdraws(&["stall nvmlDeviceGetFieldValues"], &["stall none"], 0..8);
}
