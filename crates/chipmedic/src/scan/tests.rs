use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const XID: &str = "NVRM: Xid (PCI:0000:4c:00): 79, gone";

fn catalog() -> Catalog {
    Catalog::new(&[chipmedic_nvidia::CATALOG]).unwrap()
}

fn output(files: Vec<PathBuf>, json: bool) -> (String, anyhow::Result<()>) {
    let mut out = anstream::StripStream::new(Vec::new());
    let result = scan(&ScanArgs { files, config: None, json }, &catalog(), Terminal::default(), &mut out);
    (String::from_utf8(out.into_inner()).unwrap(), result)
}

fn save(log: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("log");
    fs::write(&path, log).unwrap();
    (dir, path)
}

pub(super) fn faults_of(path: PathBuf) -> Vec<Value> {
    let (text, result) = output(vec![path], true);
    result.unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn faults(log: impl AsRef<[u8]>) -> Vec<Value> {
    let (_dir, path) = save(log);
    faults_of(path)
}

fn field(faults: &[Value], name: &str) -> Value {
    faults.iter().map(|fault| fault[name].clone()).collect()
}

fn table(log: &str) -> String {
    let (_dir, path) = save(log);
    output(vec![path], false).0
}

#[test]
fn every_prefix_comes_off_and_gives_its_time() {
    let cases = [
        ("", None),
        ("kernel: ", None),
        ("[   12.500000] ", Some("12.500000")),
        ("    [   12.500000] ", Some("12.500000")),
        ("[   12.500000][ T812] ", Some("12.500000")),
        ("[Mon Mar  2 10:00:00 2026] ", Some("Mon Mar  2 10:00:00 2026")),
        ("[  +0.000004] ", Some("+0.000004")),
        ("<4>[   12.500000] ", Some("12.500000")),
        ("kern  :err   : [   12.500000] ", Some("12.500000")),
        ("kern  :warn  : 2026-03-02T10:00:00,5+00:00 ", Some("2026-03-02T10:00:00,5+00:00")),
        ("4,812,12500000,-;", Some("12.500000")),
        ("Mar 02 10:00:00 node-1 kernel: ", Some("Mar 02 10:00:00")),
        ("Mar 02 10:00:00.123456 kernel: ", Some("Mar 02 10:00:00.123456")),
        ("Mar  2 10:00:00 10.0.0.7 kernel: [   12.500000] ", Some("Mar  2 10:00:00")),
        ("Mar  2 10:00:00 DGX1 kernel: ", Some("Mar  2 10:00:00")),
        ("Mar  2 10:00:00 node kern.warn kernel: ", Some("Mar  2 10:00:00")),
        ("févr. 02 10:00:00 node kernel: ", Some("févr. 02 10:00:00")),
        ("Mon 2026-03-02 10:00:00 UTC node kernel: ", Some("Mon 2026-03-02 10:00:00 UTC")),
        ("1772445600.123456 node kernel: ", Some("1772445600.123456")),
        ("[   12.500000] node kernel: ", Some("12.500000")),
        ("2026-03-02T10:00:00+01:00 node kernel: [12.5] ", Some("2026-03-02T10:00:00+01:00")),
        ("<4>Mar  2 10:00:00 node kernel: ", Some("Mar  2 10:00:00")),
        ("<4>1 2026-03-02T10:00:00Z node kernel - - - [12.5] ", Some("2026-03-02T10:00:00Z")),
        (r#"<4>1 - node kernel - - [a@1 b="\] "][c@1] "#, None),
    ];
    let found = faults(cases.map(|(prefix, _)| format!("{prefix}{XID}\n")).concat());
    assert_eq!(field(&found, "line"), (1..=cases.len()).collect::<Value>());
    assert_eq!(field(&found, "time"), json!(cases.map(|(_, time)| time)));
    assert!(found.iter().all(|fault| fault["message"] == XID));
}

#[test]
fn what_is_not_the_kernels_is_no_fault() {
    let prefixes = [
        "Mar  2 10:00:00 node alice: ",
        "Mar  2 10:00:00 node ",
        "Mar  2 10:00:00 node sshd[7]: kernel: ",
        "Mar  2 10:00:00 sshd[7]: kernel: ",
        "Mar  2 10:00:00 node kernel[7]: ",
        "Mar  2 10:00:00 node user.notice kernel: ",
        "Mar  2 10:00:00 node agent[7]: Mar  2 10:00:00 node kernel: ",
        "[   12.500000] audit: type=1400 comm=",
        "[   12.500000] oom: task=a#012",
        "               ",
        "user  :warn  : [   12.500000] ",
        "<12>[   12.500000] ",
        "12,812,12500000,-;",
        "<4>1 2026-03-02T10:00:00Z node app - - - ",
    ];
    assert_eq!(faults(prefixes.map(|prefix| format!("{prefix}{XID}\n")).concat()), [(); 0].map(Value::from));
}

#[test]
fn the_journals_json_counts_only_from_the_kernel() {
    let entries = [
        json!({"_TRANSPORT": "syslog", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": XID}),
        json!({"_TRANSPORT": "kernel", "SYSLOG_FACILITY": "1", "MESSAGE": XID}),
        json!({"_TRANSPORT": "kernel", "__REALTIME_TIMESTAMP": "17", "MESSAGE": XID}),
    ];
    let found = faults(entries.map(|entry| format!("{entry}\n")).concat());
    assert_eq!((field(&found, "line"), field(&found, "time")), (json!([3]), json!(["17"])));
}

#[test]
fn the_three_line_form_is_one_fault_at_its_first_line() {
    let lines = [
        "NVRM: The NVIDIA GPU 0000:4c:00.0",
        "NVRM: (PCI ID: 10de:2330) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    ];
    for (prefix, between) in [
        ("[    1.000000] ", "\n               "),
        ("[    1.000000] ", "\n[    2.000000] "),
        ("node kernel: [    1.000000] ", "#012"),
        ("4,1,1000000,-;", "\\x0a"),
    ] {
        let found = faults(format!("boot\n{prefix}{}\n", lines.join(between)));
        let seen = ["code", "line", "time"].map(|name| field(&found, name));
        assert_eq!(json!(seen), json!([["xid:79"], [2], ["1.000000"]]), "{between}");
    }
}

#[test]
fn encodings_and_damage_hide_no_fault() {
    let text = format!("a \u{10a}\u{1f600}\r\n{XID}\r\n");
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("{mark}{text}").encode_utf16().flat_map(bytes).collect()
    };
    for log in [
        format!("\u{feff}{text}").into_bytes(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        utf16("", u16::to_le_bytes),
        [b"a\xff\xfe\n", XID.as_bytes()].concat(),
        format!("boot\ncut of{}{XID}\n", "\0".repeat(200_000)).into_bytes(),
        format!("{}{XID}\n{XID}", "x".repeat(1_000_000)).into_bytes(),
    ] {
        let found = faults(log);
        assert_eq!((field(&found, "line"), field(&found, "message")), (json!([2]), json!([XID])));
    }
}

#[test]
fn lines_are_numbered_across_blocks() {
    let found = faults(format!("{}{XID}\n", "an ordinary line\n".repeat(999)).repeat(50));
    assert_eq!(field(&found, "line"), (1..=50).map(|n| n * 1000).collect::<Value>());
}

#[test]
fn a_log_cannot_drive_the_terminal() {
    let found = faults(format!("[1\x1b2] {XID}\x1b[2J\n"));
    assert_eq!((&found[0]["time"], &found[0]["message"]), (&json!("1 2"), &json!(format!("{XID} [2J"))));
}

#[test]
fn the_table_folds_repeats_and_puts_the_worst_first() {
    let note = "NVRM: Xid (PCI:0000:1b:00): 31, MMU Fault";
    assert_eq!(
        table(&format!("[1.0] {note}\n[2.0] {note}\nboot\n[3.0] {XID}\n")),
        "\
LEVEL   DEVICE        CODE    COUNT  FROM LINE  LAST SEEN  MEANING
reboot  0000:4c:00.0  xid:79  1      4          3.0        The GPU has fallen off the PCI bus
note    0000:1b:00.0  xid:31  2      1          2.0        A job used a GPU memory address that it does not own

3 fault lines in 4 lines.

GPU 0000:4c:00.0  reboot  xid:79
  observe     only reports it
  protect     keeps new work off the device
  recover     also drains and reboots the node, if [reboot] is configured
  to do       drain the node and reboot it, unless that has been done since

GPU 0000:1b:00.0  note  xid:31 (2 times)
  every mode  only reports it
  to do       nothing; the device needs no repair for this
"
    );
    assert_eq!(table("one\ntwo"), "No GPU faults in 2 lines.\n");
    assert_eq!(table(""), "No GPU faults in 0 lines.\n");
}

#[test]
fn the_summary_combines_a_devices_faults_and_joins_devices_that_fare_alike() {
    let lines = [("1b", 13), ("4c", 48), ("1b", 119), ("2a", 13)];
    let log: String = lines.map(|(bus, xid)| format!("NVRM: Xid (PCI:0000:{bus}:00): {xid}, x\n")).concat();
    let text = table(&(log + "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 3\n"));
    for part in [
        "\n\nNVSwitch 0000:06:00.0  reboot  sxid:20034\n",
        "keeps new work off the node's GPUs",
        "\n\nGPU 0000:4c:00.0  reset  xid:48\nGPU 0000:1b:00.0  reset  xid:119, xid:13\n  observe",
        "also resets it",
        "\n\nGPU 0000:2a:00.0  note  xid:13\n  every mode",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(text.as_ref()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn gzip_is_known_by_its_content_and_may_have_several_members() {
    let (head, tail) = XID.split_at(9);
    let members = [format!("boot\n{XID}\n{head}"), String::new(), format!("{tail}\n")];
    assert_eq!(field(&faults(members.map(gzip).concat()), "line"), json!([2, 3]));
    let utf16: Vec<u8> = XID.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(field(&faults(gzip(utf16)), "code"), json!(["xid:79"]));
}

#[test]
fn a_broken_gzip_gives_what_came_before_and_an_error() {
    let rest: String = (0..2000).map(|n| format!("line {}\n", n * 7919 % 10007)).collect();
    let whole = gzip(format!("{XID}\n{rest}{XID}\n"));
    let mut misadded = whole.clone();
    misadded[whole.len() - 6] ^= 1;
    for (bytes, found, complaint) in [
        (&whole[..5], 0, "log: its gzip data is cut off"),
        (&whole[..whole.len() / 2], 1, "its gzip data is cut off"),
        (&whole[..whole.len() - 1], 2, "log beyond line 2002: its gzip data is cut off"),
        (&misadded[..], 2, "its gzip data is damaged"),
        (&gzip(&whole)[..], 0, "gzip twice"),
    ] {
        let (_dir, path) = save(bytes);
        let (text, result) = output(vec![path], true);
        let error = result.unwrap_err().to_string();
        assert!(text.lines().count() == found && error.contains(complaint), "{text}{error}");
    }
}

#[test]
fn a_full_table_still_takes_a_worse_fault() {
    let notes: String = (1000..3000).map(|n| format!("NVRM: Xid (PCI:0000:1b:00): {n}, new\n")).collect();
    let text = table(&(notes + XID));
    assert!(text.lines().nth(1).unwrap().contains("xid:79"));
    assert!(text.contains("leaves out the mildest 1001;"));
}

#[test]
fn unreadable_files_are_named_after_the_others_are_scanned() {
    let ((dir, good), (_other, packed)) = (save(XID), save(b"\xfd7zXZ\0"));
    let (text, result) = output(vec![dir.path().join("absent"), packed.clone(), good], false);
    assert!(text.contains("xid:79"));
    let error = result.unwrap_err().to_string();
    assert!(error.contains("absent: No such file") && error.contains("xz; try: xzcat"), "{error}");
    assert_eq!(output(vec![packed], false).0, "");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (_dir, path) = save(XID);
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    for json in [true, false] {
        scan(
            &ScanArgs { files: vec![path.clone()], config: None, json },
            &catalog(),
            Terminal::default(),
            &mut writer,
        )
        .unwrap();
    }
}
