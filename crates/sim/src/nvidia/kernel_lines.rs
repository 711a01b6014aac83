//! The lines that NVIDIA's kernel drivers log.

use crate::state::nvidia::Identity;

const NO_PROCESS: &str = "pid='<unknown>', name=<unknown>";
const PROCESS: &str = "pid=4242, name=python3";

/// `instances` has the ids of the GPU instance and the compute instance that were hit.
pub fn xid(gpu: &Identity, instances: Option<[u32; 2]>, xid: u32) -> String {
    let (process, text) = match xid {
        13 => (PROCESS, "Graphics Exception: channel 0x0000000a, Class 0000cbc0, Offset 00000510"),
        31 => (PROCESS, "channel 0x0000000a, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted @ 0x0_0"),
        43 | 45 => (PROCESS, "channel 0x0000000a"),
        48 => (NO_PROCESS, "An uncorrectable double bit error (DBE) has been detected on GPU"),
        63 => (NO_PROCESS, "Row Remapper: New row marked for remapping, reset gpu to activate."),
        64 => (NO_PROCESS, "Row Remapper Error: Failed to record a row for remapping."),
        74 => (NO_PROCESS, "NVLink: fatal error detected on link 0(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)"),
        79 => (NO_PROCESS, "GPU has fallen off the bus."),
        94 => (PROCESS, "Contained: SM (0x1). RST: No, D-RST: No"),
        95 => (PROCESS, "Uncontained: FBHUB. RST: Yes, D-RST: No"),
        119 => (PROCESS, "Timeout after 6s of waiting for RPC response from GSP!"),
        120 => (NO_PROCESS, "GSP task exception: load access fault"),
        154 => (NO_PROCESS, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"),
        _ => (NO_PROCESS, "Simulated error"),
    };
    let within =
        instances.map(|[gpu, compute]| format!(" GPU-I:{gpu:02} GPU-CI:{compute:02}")).unwrap_or_default();
    format!("NVRM: Xid (PCI:{}{within}): {xid}, {process}, {text}", gpu.pci.without_function())
}

pub fn sxid(switch: &Identity, sxid: u32) -> String {
    let severity = if is_fatal_sxid(sxid) { "Fatal" } else { "Non-fatal" };
    let text = match sxid {
        12028 => "egress non-posted PRIV error",
        20034 => "LTSSM Fault Up",
        _ => "Simulated error",
    };
    let Identity { number, pci, .. } = switch;
    format!("nvidia-nvswitch{number}: SXid (PCI:{pci}): {sxid}, {severity}, Link 0 {text}")
}

pub fn is_fatal_sxid(sxid: u32) -> bool {
    let corrected_ecc = matches!(
        sxid,
        11012 | 11021..=11023 | 12021 | 12023 | 15008 | 15011 | 19049 | 19055 | 19057 | 19059
            | 19062 | 19065 | 19068 | 19071 | 24001..=24003
    );
    !(corrected_ecc || matches!(sxid, 10001..=10005 | 12028 | 20001 | 20012 | 22013))
}
