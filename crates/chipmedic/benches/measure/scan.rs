//! `scan` beside `grep -c NVRM`, on a log that is in the page cache.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use crate::{
    support::chipmedic,
    times::{Times, time},
    usage::mebibytes,
};

const RUNS: usize = 5;
const LINES_FOR_EACH_XID: usize = 10_000;
const NOISE: [&str; 4] = [
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth3f2a1c: link becomes ready",
    "mlx5_core 0000:1a:00.0 ens1f0np0: Link up",
    "audit: type=1400 audit(1700000000.123:42): apparmor=\"STATUS\" operation=\"profile_load\" name=\"runc\"",
    "python3[41235]: segfault at 0 ip 00007f3a5c2b1d40 sp 00007ffd1c9e8a10 error 4 in libc.so.6",
];

pub fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kern.log");
    let scan = || {
        let mut command = chipmedic();
        command.arg("scan").arg(&path);
        command
    };
    for megabytes in [100, 1000] {
        write_log(&path, megabytes * 1_000_000);
        println!("{:48} {:.1} MiB", format!("scan of {megabytes} MB, most resident"), peak_memory(scan()));
    }
    // Into a pipe, since grep stops at the first match when it writes to /dev/null.
    let run = |command: &mut Command| time(|| assert!(command.output().unwrap().status.success()));
    let pair = |_| (run(&mut scan()), run(Command::new("grep").env_clear().args(["-c", "NVRM"]).arg(&path)));
    let (ours, greps) = (0..RUNS).map(pair).unzip();
    let (ours, greps) = (Times(ours), Times(greps));
    ours.print("scan of 1000 MB");
    greps.print("grep -c NVRM");
    ours.print_ratio("scan / grep, medians", &greps);
}

fn write_log(path: &Path, bytes: usize) {
    let mut log = BufWriter::new(File::create(path).unwrap());
    let (mut written, mut number) = (0, 0);
    while written < bytes {
        let message = match number % LINES_FOR_EACH_XID {
            0 => {
                "NVRM: Xid (PCI:0000:18:00): 31, pid=41235, name=python3, Ch 00000008, intr 00000000. MMU Fault"
            }
            other => NOISE[other % NOISE.len()],
        };
        let line =
            format!("Mar  3 10:15:42 gpu-017 kernel: [{}.{:06}] {message}\n", number / 100, number % 100);
        log.write_all(line.as_bytes()).unwrap();
        (written, number) = (written + line.len(), number + 1);
    }
    log.into_inner().unwrap().sync_all().unwrap();
}

fn peak_memory(mut command: Command) -> f64 {
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        peak = mebibytes(child.id(), "status", "VmHWM").max(peak);
        sleep(Duration::from_millis(1));
    }
    peak
}
