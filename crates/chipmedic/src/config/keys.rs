//! Every key outside `[faults]`, with its default and its meaning: for `config show`, hints and the manual.

use std::time::Duration;

use chipmedic_core::{Policy, Waits};
use chipmedic_nvidia::dcgm;
use chipmedic_nvsentinel::wire::Strategy;
use toml::Value;

use super::{Kubernetes, Mode, defaults};
use crate::agent::PROBE_DEADLINE;

pub struct Section {
    /// Empty for the keys above the first section.
    pub name: &'static str,
    pub absence: Absence,
    pub keys: Vec<Key>,
}

/// What it means to leave a section out.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    SameAsEmpty,
    /// Its defaults apply if this is found. With the section it is used in any case.
    UsedIf(&'static str),
    Off,
}

pub struct Key {
    pub name: &'static str,
    pub fallback: Fallback,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the reference page"))]
    pub meaning: &'static str,
}

/// What holds if a key is left out.
pub enum Fallback {
    Value(Value),
    /// With an exception that writing the value would end.
    Usually(Value, &'static str),
    /// In words, since it is no value or depends on the node.
    Described(&'static str),
}

fn key(name: &'static str, default: impl Into<Value>, meaning: &'static str) -> Key {
    Key { name, fallback: Fallback::Value(default.into()), meaning }
}

fn usually(name: &'static str, default: impl Into<Value>, but: &'static str, meaning: &'static str) -> Key {
    Key { name, fallback: Fallback::Usually(default.into(), but), meaning }
}

fn described(name: &'static str, default: &'static str, meaning: &'static str) -> Key {
    Key { name, fallback: Fallback::Described(default), meaning }
}

/// In the largest unit that divides it.
pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 1.. if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds @ 1.. if seconds % 60 == 0 => format!("{}m", seconds / 60),
        seconds => format!("{seconds}s"),
    }
}

fn number(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

const SIMULATED: &str = "not under --sim";
const HANG: &str = "A call into the library that takes longer is a hang";
const MARGIN: &str = "In °C; a smaller distance to the GPU's limit is a fault";

pub fn sections() -> Vec<Section> {
    use Absence::{Off, SameAsEmpty, UsedIf};
    let sections = [
        ("", SameAsEmpty, general()),
        ("nvml", UsedIf("GPUs are found"), nvml()),
        ("dcgm", UsedIf("GPUs and libdcgm are found"), dcgm()),
        ("kernel_log", SameAsEmpty, kernel_log()),
        ("ascend", UsedIf("NPUs are found"), ascend()),
        ("mindcluster", Off, mindcluster()),
        ("recovery", SameAsEmpty, recovery()),
        ("recovery.waits", SameAsEmpty, waits()),
        ("kubernetes", SameAsEmpty, kubernetes()),
        ("brake", SameAsEmpty, brake()),
        ("hooks", Off, hooks()),
        ("reboot", Off, reboot()),
        ("nvsentinel", Off, nvsentinel()),
    ];
    sections.map(|(name, absence, keys)| Section { name, absence, keys }).into()
}

fn general() -> Vec<Key> {
    vec![
        key(
            "mode",
            Mode::default().as_str(),
            "`observe` only reports, `protect` also withdraws devices, `recover` also evicts and resets",
        ),
        usually(
            "listen",
            defaults::LISTEN.to_string(),
            "no HTTP if it is taken",
            "Where to serve metrics and probes. If an address that is set here is taken, the start fails",
        ),
        described("node_name", "NODE_NAME, else the host name", "The node's name in Kubernetes and reports"),
        key(
            "boot_grace",
            time(Policy::default().boot_grace),
            "After a boot, links may be down and devices absent for this long",
        ),
    ]
}

fn nvml() -> Vec<Key> {
    vec![
        key("enabled", true, "Without the section, NVML is left out if it is missing and DCGM is there"),
        described("library", "the loader's libnvidia-ml.so.1", "The library's name or path"),
        key("deadline", time(PROBE_DEADLINE), HANG),
        described("thermal_margin_min", "as under [dcgm]", MARGIN),
        usually(
            "reset_command",
            vec!["nvidia-smi", "--gpu-reset", "-i", "{uuids}"],
            SIMULATED,
            "Resets GPUs; `{uuids}` becomes a list with commas",
        ),
    ]
}

fn dcgm() -> Vec<Key> {
    let usual = dcgm::Settings::default();
    vec![
        usually(
            "address",
            "127.0.0.1:5555",
            "none if embedded",
            "`host[:port]` or a socket's path; several, with commas, are tried in order",
        ),
        key("embedded", false, "Run the engine inside the probe. It listens only on a loopback `address`"),
        described(
            "library",
            "libdcgm.so.4, else libdcgm.so.3",
            "The library's name or path; its major version must be the engine's",
        ),
        key("check_interval", time(usual.check_interval), "The longest time between two health checks"),
        key("deadline", time(PROBE_DEADLINE), HANG),
        key("thermal_margin_min", usual.thermal_margin_min, MARGIN),
    ]
}

fn kernel_log() -> Vec<Key> {
    vec![
        described("enabled", "true on a node with GPUs", "Read Xids and SXids from the kernel's log"),
        usually("path", "/dev/kmsg", SIMULATED, "Where its records are read"),
    ]
}

fn ascend() -> Vec<Key> {
    vec![
        described("library", "the driver's libdcmi.so", "The library's path"),
        key(
            "reconcile_interval",
            time(defaults::RECONCILE_INTERVAL),
            "How often every chip's codes are read",
        ),
        key("deadline", time(PROBE_DEADLINE), HANG),
        key("device_plugin", true, "Serve the kubelet, in the modes `protect` and `recover`"),
        described(
            "runtime",
            "as ASCEND_DOCKER_RUNTIME says",
            "Whether the Ascend runtime mounts the devices",
        ),
        key("shares_per_chip", 1, "For 310P and 310B, up to 100"),
        usually(
            "config_dir",
            "/usr/local",
            SIMULATED,
            "Where the device plugin finds `faultCode.json`, `faultCustomization.json`, \
             `SwitchFaultCode.json` and `deviceNameCustomization.json`",
        ),
    ]
}

fn mindcluster() -> Vec<Key> {
    vec![
        key("volcano", false, "Volcano picks the chips"),
        key("auto_stowing", true, "If false, a chip that has recovered waits for an operator"),
    ]
}

fn recovery() -> Vec<Key> {
    let usual = Policy::default().recovery;
    vec![
        key("policy", "idle", "For NPUs: `idle`, `inference`, or `jobs`, which needs `[mindcluster]`"),
        key("attempts", number(usual.attempts), "The resets that one device's faults get within `window`"),
        key("window", time(usual.window), "Counted in uptime, across reboots"),
        described(
            "group_size",
            "as the card's type says",
            "NPUs: the consecutive logic ids that one reset takes down. Too small a number resets chips in use",
        ),
        described("evict", "true for GPUs, false for NPUs", "Evict a device's pods for its reset"),
    ]
}

fn waits() -> Vec<Key> {
    const GRACE: &str = "unless MindCluster's GraceTolerance sets it";
    let usual = Waits::default();
    vec![
        key("retry", time(usual.retry), "For a fault of the level `retry` to clear"),
        key("drain", time(usual.drain), "For a job's processes to leave"),
        usually(
            "self_healing",
            time(usual.self_healing),
            GRACE,
            "For the fault to clear after that (`WaitFaultSelfHealingTime`)",
        ),
        key("idle", time(usual.idle), "For a fault on an idle group to clear"),
        usually("boot", time(usual.boot), GRACE, "For a group to boot (`WaitDeviceResetTime`)"),
        key(
            "settle",
            time(usual.settle),
            "Between a reset's end and the job's `recovered`; always waited out",
        ),
        usually(
            "launcher",
            time(usual.launcher),
            GRACE,
            "Between one ladder of a job and its next (`WaitProcessReadCMTime`); always waited out",
        ),
        key("third_party", time(usual.third_party), "For a third party that was asked for a reset"),
        key("clients", time(usual.clients), "For the GPU Operator's clients to leave"),
    ]
}

fn kubernetes() -> Vec<Key> {
    let usual = Kubernetes::default();
    vec![
        key("report", usual.report, "Write conditions and Events; false also removes the conditions"),
        key("gpu_plugin", "off", "`env` or `cdi`: serve `nvidia.com/gpu` in place of NVIDIA's plugin"),
        key(
            "pause_gpu_operator",
            usual.pause_gpu_operator,
            "Pause the GPU Operator's clients when they are all that holds up a reset",
        ),
    ]
}

fn brake() -> Vec<Key> {
    vec![
        described(
            "enabled",
            "true with the Kubernetes API",
            "Limit the repairs of the whole fleet. If set to true, `recover` does not start without the API",
        ),
        described("namespace", "the pod's own, or the kubeconfig's", "Where its Leases are"),
        key("slots", defaults::BRAKE_SLOTS.get(), "The nodes that may be disrupted at once"),
        key(
            "disruptions_per_hour",
            number(defaults::BRAKE_PER_HOUR),
            "Slots taken; one more trips the brake",
        ),
        key("cool_down", time(defaults::BRAKE_COOL_DOWN), "How long a slot rests after its use"),
        key(
            "hold",
            time(defaults::BRAKE_HOLD),
            "How long a node that has gone silent keeps its slot; make it longer than a reboot",
        ),
    ]
}

fn hooks() -> Vec<Key> {
    vec![
        described("withdraw", "required", "The command, as a list of words, that keeps work off a device"),
        described("return", "none", "The command that gives a device back"),
        key("deadline", time(defaults::HOOK_DEADLINE), "After this a hook's process group is killed"),
    ]
}

fn reboot() -> Vec<Key> {
    vec![
        described("sentinel", "required, unless there is a command", "The file to write for kured"),
        described("command", "required, unless there is a sentinel", "The command that reboots the node"),
        key("attempts", defaults::REBOOT_ATTEMPTS, "The reboots that the node gets within `window`"),
        key("window", time(defaults::REBOOT_WINDOW), "Counted in uptime"),
    ]
}

fn nvsentinel() -> Vec<Key> {
    vec![
        key("socket", defaults::CONNECTOR_SOCKET, "Of the platform-connector"),
        key("strategy", Strategy::ExecuteRemediation.name(), "Or `STORE_ONLY`, `STORE_AND_ANALYSE`"),
        described("token_path", "none", "A file with the token that the connector asks for"),
        described("metadata", "none", "NVSentinel's `gpu_metadata.json`, which adds the chassis serial"),
    ]
}
