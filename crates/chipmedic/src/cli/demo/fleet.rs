//! `demo --html`: a month of a simulated fleet. Only the mishaps are made up; the rest follows from them.

use std::{io::Write, path::Path};

use chipmedic_core::{Code, PodOwner, Workload};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::month::{DAY, GPUS, HOUR, Happening, Month};
use crate::{
    backends,
    cli::fleet::{
        history::{History, PageFile, Period},
        records::Records,
    },
};

const NODES: u64 = 32;
const MONTH: u32 = 30 * DAY;
/// A code is listed as often as it is likely.
const XIDS: [(u16, &str); 9] = [
    (48, "An uncorrectable double bit error was detected in the framebuffer"),
    (48, "An uncorrectable double bit error was detected in the L2 cache"),
    (48, "An uncorrectable double bit error was detected in the framebuffer"),
    (119, "Timeout waiting for a response from the GSP"),
    (119, "Timeout waiting for a response from the GSP"),
    (95, "Uncontained ECC error"),
    (74, "NVLink: fatal error detected on link 4"),
    (79, "GPU has fallen off the bus"),
    (92, "High single-bit ECC error rate"),
];
const JOBS: [(&str, &str, &str); 3] = [
    ("research", "JobSet", "pretrain-70b"),
    ("vision", "PyTorchJob", "finetune"),
    ("serving", "LeaderWorkerSet", "chat"),
];

pub fn write_page(path: &Path) -> anyhow::Result<()> {
    let (file, catalog, until) = (PageFile::new(path)?, backends::all().catalog()?, Timestamp::now());
    let since = until - SignedDuration::from_secs(MONTH.into());
    let mut records = Records::default();
    for number in 1..=NODES {
        let mut rng = Rng::with_seed(number);
        let mishaps = mishaps(number, &mut rng);
        let month = Month::new(catalog.clone(), since, mishaps, rng);
        records.nodes.push(month.play(MONTH, format!("node-{number:02}"))?);
    }
    file.write(&History::of(&records, Period { since, until }))?;
    let done = format!("Wrote a month of a simulated fleet to {}. Open it in a browser.", path.display());
    Ok(writeln!(anstream::stdout(), "{done}")?)
}

/// Far more than a real node has, so that a small fleet shows every kind.
fn mishaps(node: u64, rng: &mut Rng) -> Vec<(u32, usize, Happening)> {
    let mut mishaps = Vec::new();
    for _ in 0..rng.u8(0..=2) {
        mishaps.push((rng.u32(HOUR..MONTH), rng.usize(..GPUS), xid(rng.usize(..XIDS.len()), rng)));
    }
    let (gpu, isolate) = (rng.usize(..GPUS), Happening::Isolate("wrong results in a training run"));
    let plot = match node {
        5 => vec![(3 * DAY, xid(0, rng)), (6 * DAY, xid(1, rng)), (8 * DAY, xid(5, rng))],
        9 => vec![(12 * DAY, Happening::Defect), (12 * DAY, xid(3, rng))],
        12 => vec![(4 * DAY, Happening::Hot(true)), (7 * DAY, Happening::Hot(false))],
        17 => vec![
            (11 * DAY, xid(3, rng)),
            (24 * DAY, xid(0, rng)),
            (27 * DAY, xid(0, rng)),
            (29 * DAY, xid(5, rng)),
        ],
        20 => vec![(18 * DAY, isolate)],
        23 => vec![(MONTH - 12 * HOUR, Happening::Defect), (MONTH - 12 * HOUR, xid(3, rng))],
        26 => vec![(27 * DAY, Happening::Hot(true))],
        30 => vec![(16 * DAY, xid(7, rng)), (MONTH - HOUR, xid(7, rng))],
        _ => Vec::new(),
    };
    mishaps.extend(plot.into_iter().map(|(time, what)| (time, gpu, what)));
    mishaps
}

fn xid(index: usize, rng: &mut Rng) -> Happening {
    let ((number, message), (namespace, kind, job)) = (XIDS[index], JOBS[rng.usize(..JOBS.len())]);
    let job = Workload::Pod {
        namespace: namespace.to_owned(),
        name: format!("{job}-{}", rng.u8(..32)),
        uid: format!("{:032x}", rng.u128(..)),
        owner: Some(PodOwner { kind: kind.to_owned(), name: job.to_owned() }),
    };
    Happening::Fault { code: Code::new("xid", number), message, job, job_stays: rng.u32(0..HOUR / 2) }
}
