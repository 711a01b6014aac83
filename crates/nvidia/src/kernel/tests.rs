//! Tests of the parser on the driver's real messages, and on forged ones.

use chipmedic_core::{DeviceIndex, DeviceKind};

use super::*;

const LONG_FORM: [&str; 3] = [
    "NVRM: The NVIDIA GPU 0000:4c:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
];

fn parse(text: &str) -> Option<Line> {
    Parser::default().message(text)
}

fn summary(line: Line) -> String {
    let variant = line.claim.variant.map(|variant| format!("/{variant}")).unwrap_or_default();
    format!("{}{variant} {}", line.claim.code, line.device.pci.unwrap())
}

fn read_all(messages: &[&str]) -> Vec<String> {
    let mut parser = Parser::default();
    messages.iter().filter_map(|text| parser.message(text)).map(summary).collect()
}

fn xid(text: &str) -> Line {
    parse(&format!("NVRM: Xid (PCI:0000:4c:00): {text}")).unwrap()
}

fn variant(text: &str) -> String {
    xid(text).claim.variant.map(|variant| variant.to_string()).unwrap_or_default()
}

#[test]
fn every_form_of_an_xid_is_read() {
    for text in [
        "NVRM: Xid (PCI:0000:4c:00): 31, MMU Fault",
        "NVRM: Xid (PCI:0000:4c:00): 31, pid=7, name=ray::Actor, Ch 00000008, MMU Fault",
        "NVRM: Xid (PCI:0000:4c:00): 31, pid='<unknown>', name=<unknown>, MMU Fault",
        "NVRM: Xid (PCI:0000:4c:00): 31, pid=7, Ch 0000000a",
        "NVRM: Xid (PCI:0000:4C:00.0): 31",
        "NVRM: Xid (PCI:0000:4c:00 GPU-I:03 GPU-CI:01): 31, pid=7, name=a, MMU Fault",
        "NVRM: Xid (0000:4c:00): 31, Ch 00000001",
    ] {
        assert_eq!(read_all(&[text]), ["xid:31 0000:4c:00.0"], "{text}");
        assert_eq!(parse(text).unwrap().claim.message, text);
    }
}

#[test]
fn every_short_off_the_bus_form_is_xid_79() {
    for text in [
        "NVRM: GPU 0000:4c:00.0: GPU has fallen off the bus.",
        "NVRM: GPU 4c:00.0: GPU has fallen off the bus.\n",
        "NVRM: GPU at 0000:4c:00.0 has fallen off the bus.",
    ] {
        assert_eq!(read_all(&[text]), ["xid:79 0000:4c:00.0"], "{text}");
    }
}

#[test]
fn the_long_form_counts_once_however_it_is_split() {
    let [first, second, third] = LONG_FORM;
    let whole = LONG_FORM.join("\n");
    let rewrapped = [
        "NVRM: The NVIDIA GPU 0000:4c:00.0 (PCI ID: 10de:1db5) installed",
        "NVRM: in this system has fallen off the bus.",
    ];
    let interleaved = [first, "eth0: link up", second, "NVRM: loading", third, third];
    for messages in [&LONG_FORM[..], &[&whole], &rewrapped, &interleaved] {
        assert_eq!(read_all(messages), ["xid:79 0000:4c:00.0"], "{messages:?}");
    }
    let mut parser = Parser::default();
    assert_eq!(LONG_FORM.iter().find_map(|text| parser.message(text)).unwrap().claim.message, whole);
}

#[test]
fn parts_of_the_long_form_are_no_fault() {
    let [first, second, third] = LONG_FORM;
    let unsupported = "NVRM: (PCI ID: 10de:0fc6) installed in this system is not supported";
    let stale = [&[first][..], &["eth0: link up"; 40], &[second, third]].concat();
    for messages in [&[second, third][..], &[first, third], &[first, unsupported, third], &stale] {
        assert_eq!(read_all(messages), [""; 0], "{messages:?}");
    }
}

#[test]
fn a_continuation_starts_nothing() {
    let mut parser = Parser::default();
    assert_eq!(parser.continuation("NVRM: Xid (PCI:0000:4c:00): 79, gone"), None);
    assert!(LONG_FORM.iter().all(|text| parser.continuation(text).is_none()));
}

#[test]
fn an_sxid_names_its_switch_and_severity() {
    let sxid = |text| parse(&format!("nvidia-nvswitch2: SXid (PCI:0000:0a:00.0): {text}")).unwrap();
    let fatal = sxid("24007, Fatal, Link 3 sourcetrack timeout");
    assert_eq!((fatal.device.kind, fatal.device.index), (DeviceKind::Switch, Some(DeviceIndex(2))));
    assert_eq!(summary(fatal), "sxid:24007/fatal 0000:0a:00.0");
    for text in ["24007, Non-fatal, Link 3 not Fatal", "24007, Severity 1", "24007, Data {0x1}"] {
        assert_eq!(summary(sxid(text)), "sxid:24007 0000:0a:00.0");
    }
}

#[test]
fn xid_154_goes_by_the_new_action() {
    let change = |to| format!("154, GPU recovery action changed from 0x1 (GPU Reset Required) to {to}");
    for (to, expected, retracts) in [
        ("0x1 (GPU Reset Required)", "reset", false),
        ("0x2 (Node Reboot Required)", "reboot", false),
        ("0x3 (Drain P2P)", "drain-p2p", false),
        ("0x4 (Drain and Reset)", "drain-reset", false),
        ("0x5 (Recover IMEX Domain)", "imex", false),
        ("0x1 (PF FLR)", "reset", false),
        ("0x2 (OS Reboot)", "reboot", false),
        ("0x02 (Drain, then go to sleep)", "reboot", false),
        ("0x10 (GPU Reset Required)", "", false),
        ("0x0 (No Action)", "", true),
        ("0x9 (Something New)", "", false),
        ("0x0 (None)", "", true),
    ] {
        assert_eq!((&*variant(&change(to)), xid(&change(to)).retracts), (expected, retracts), "{to}");
    }
}

#[test]
fn an_nvlink_error_is_fatal_by_its_word_or_by_the_table() {
    for (text, expected) in [
        ("147, TREX  Fatal   XC1 i0 Link -1 (0x00000004 0x00000000)", "fatal"),
        ("145, pid=1, name=a::b, RLW_RXPIPE Fatal XC0 i0 Link 00", "fatal"),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 01 (0x00002021 0x00000010 0x0)", "fatal"),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 01 (0x00002081 0x00000002)", "fatal"),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 01 (0x00002021 0x00000001)", ""),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 01 (0x00102021 0x00000010)", ""),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 01 (0x00002021)", ""),
        ("146, TLW_RX/TLW_RX_PIPE1 Nonfatal XC0 i0 Link 01 (0x0000000b 0x00000004)", "fatal"),
        ("149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 01 (0x00a001c6 0x00000000)", "fatal"),
        ("149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 01 (0x003001c6 0x00000000)", ""),
        ("149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x026025c6 0x00000000)", ""),
        ("149, NETIR_LINK_DOWN Fatal XC0 i0 Link 01 (0x02800011 0x00000000)", ""),
        ("149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x027025c6 0x00000000)", "fatal"),
        ("149, NETIR Fatal XC0 i0 Link 01 (0x02600006 0x00000000)", "fatal"),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x000004c2 0x00000002)", "fatal"),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x00000086 0x00000004)", "fatal"),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x000000c2 0x00000002)", ""),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x00000006 0x00000002)", ""),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x000004c2 0x00000008)", ""),
        ("149, NETIR_INT Nonfatal XC0 i0 Link 01 (0x00000018 0x00000009)", "fatal"),
        ("149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 01 (0x00000006 0x00000001)", ""),
        ("150, MSE Degraded Nonfatal XC0 i0 Link -1 (0x00000000 0xFFFFFFFF)", "fatal"),
        ("149, something Fatal happened", ""),
        ("13, TREX Fatal XC1 i0 Link 00 (0x0 0x0)", ""),
    ] {
        assert_eq!(variant(text), expected, "{text}");
    }
}

#[test]
fn xid_74_is_harmless_only_if_every_bit_is() {
    for (registers, expected) in [
        ("0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", "harmless"),
        ("0x40800001, 0x0, 0x0, 0x0, 0x24900000, 0x0, 0x0)", "harmless"),
        ("0x0, 0x0, 0x0, 0x0, 0x100000, 0x0)", "harmless"),
        ("0x101, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", ""),
        ("0x100000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", ""),
        ("0x1, 0x0, 0x1, 0x0, 0x0, 0x0, 0x0)", ""),
        ("0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x1)", ""),
        ("0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", ""),
        ("0x1, 0x0, 0x0", ""),
    ] {
        let text = format!("74, pid=1, name=a, NVLink: fatal error detected on link 6({registers}");
        assert_eq!(variant(&text), expected, "{registers}");
    }
}

#[test]
fn xid_94_goes_by_the_reset_that_its_line_asks_for() {
    for (flags, expected) in
        [("No, D-RST: No", ""), ("No, D-RST: Yes", "drain-reset"), ("Yes, D-RST: No", "reset")]
    {
        let text = format!("94, pid=1, name=, D-RST: Yes, Contained: SM (0x1). RST: {flags}");
        assert_eq!(variant(&text), expected);
    }
}

#[test]
fn a_link_fault_is_the_switchs_only_where_the_switch_is_known_to_be_older_than_hopper() {
    let probe = |bus, id| {
        format!(
            "nvidia-nvswitch: Probing device 0000:{bus}:00.0, Vendor Id = 0x10de, Device Id = {id}, Class = 0x68000 "
        )
    };
    let fault =
        |bus| format!("nvidia-nvswitch0: SXid (PCI:0000:{bus}:00.0): 20034, Fatal, Link 3 LTSSM Fault Up");
    let log = [probe("05", "0x1af1"), probe("06", "0x22a3"), fault("05"), fault("06"), fault("07")];
    assert_eq!(
        read_all(&log.each_ref().map(String::as_str)),
        ["sxid:20034/before-hopper 0000:05:00.0", "sxid:20034 0000:06:00.0", "sxid:20034 0000:07:00.0"]
    );
}

#[test]
fn a_failed_start_and_an_unrecovered_pcie_error_count_for_nvidias_devices_alone() {
    let messages = [
        "NVRM: GPU 0000:9c:00.0: RmInitAdapter failed! (0x24:0x72:1447)",
        "NVRM: GPU 0000:9c:00.0: rm_init_adapter failed, device minor number 4",
        "NVRM: GPU 0000:9d:00.0: RmInitAdapter failed! (0x62:0x51:1447)",
        "nvidia 0000:31:00.0: AER: can't recover (no error_detected callback)",
        "nvidia-nvswitch 0000:05:00.0: AER: Can't recover (no error_detected callback)",
        "snd_hda_intel 0000:31:00.1: AER: can't recover (no error_detected callback)",
        "nvidia-gpu 0000:31:00.3: AER: can't recover (no error_detected callback)",
        "nvidia 0000:31:00.0: AER: aer_status: 0x00000001, aer_mask: 0x00000000",
    ];
    assert_eq!(
        read_all(&messages),
        [
            "gpu:INIT_FAILED 0000:9c:00.0",
            "gpu:INIT_FAILED/no-memory 0000:9d:00.0",
            "pcie:UNRECOVERED 0000:31:00.0",
            "pcie:UNRECOVERED/switch 0000:05:00.0"
        ]
    );
}

#[test]
fn a_process_name_changes_no_verdict() {
    let harmless = "RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x000000c2 0x00000008)";
    let fatal = "NETIR Fatal XC0 i0 Link 00 (0x00000006 0x00000000)";
    let reboot = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
    let over = "GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)";
    for start in ["", "a, ", "a\n"] {
        assert_eq!(variant(&format!("145, pid=1, name={start}Fatal, {harmless}")), "");
        assert_eq!(variant(&format!("149, pid=1, name={start}{fatal}, {harmless}")), "");
        assert_eq!(variant(&format!("149, pid=1, name={start}{fatal}, ")), "");
        assert_eq!(variant(&format!("149, pid=1, name={start}{harmless}, {fatal}")), "fatal");
        assert_eq!(variant(&format!("154, pid=1, name={start}{reboot}, {over}")), "");
        assert!(!xid(&format!("154, pid=1, name={start}{over}, {reboot}")).retracts);
    }
    assert_eq!(variant(&format!("149, pid=1, name={fatal}")), "");
}

#[test]
fn quotations_and_other_driver_messages_are_no_fault() {
    for text in [
        "audit: type=1400 name=\"NVRM: Xid (PCI:0000:4c:00): 79, gone\"",
        "NVRM: Xid (0:0)[411]: segfault at 0 ip 0 sp 0 error 4 in a (b): 79, c",
        "oom-kill: task=a\nNVRM: Xid (PCI:0000:4c:00): 79, gone",
        "NVRM: API mismatch: the client 'NVRM: Xid (PCI:0000:4c:00): 79, gone'",
        "NVRM: GPU at PCI:0000:4c:00: GPU-11111111-2222-3333-4444-555555555555",
        "NVRM: GPU 0000:4c:00.0: GPU serial number is 1.",
        "NVRM: Xid (PCI:0000:4c:00): +79, gone",
        "NVRM: Xid (PCI:0000:4c:00): 79x, gone",
        "NVRM: Xid (PCI:0000:4c:00): 4294967375, gone",
        "NVRM: Xid (PCI:nowhere): 79, gone",
        "nvidia-nvswitch0: open (major=510)",
        "nvidia-nvswitch[9]: SXid (PCI:0000:0a:00.0): 20034, Fatal, Link 1",
    ] {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn damaged_messages_cause_no_panic() {
    let mut parser = Parser::default();
    for text in [
        "NVRM: Xid (PCI:0000:4c:00): 144, pid=1, name=a, SAW_MVB Nonfatal XC0 i0 Link 01 (0x21 0x2)",
        "NVRM: Xid (PCI:0000:4c:00): 154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)",
        "nvidia-nvswitch2: SXid (PCI:0000:0a:00.0): 24007, Fatal, Link 3",
        &LONG_FORM.join("\n"),
    ] {
        for (head, tail) in (0..text.len()).map(|at| text.split_at(at)) {
            for insert in ["", "é", "\0", "\u{2003}", ",", "(", ")"] {
                parser.message(&format!("{head}{insert}"));
                parser.message(&format!("{head}{insert}{tail}"));
            }
        }
    }
}

/// The kernel starts these with a process's name, and ends them with the name of a file that it had mapped.
#[test]
fn a_crash_of_a_process_named_like_an_xid_is_no_fault() {
    for name in ["NVRM: Xid (7:0 ", "NVRM: Xid (0:0)", "NVRM: GPU 7:0 ", "nvidia-nvswitch"] {
        for file in ["a): 79, gone", ": SXid (PCI:0000:0a:00.0): 20034, Fatal", " has fallen off the bus"] {
            let text =
                format!("{name}[411]: segfault at 0 ip 401106 sp 7ffd0 error 6 in {file}[401000+1000]");
            assert_eq!(parse(&text), None, "{text}");
        }
    }
}

#[test]
fn only_a_saved_logs_xid_may_lack_the_drivers_exact_prefix() {
    for text in ["Xid (PCI:0000:4c:00): 79, gone", "NVRM:  Xid (PCI:0000:4c:00): 79, gone"] {
        assert!(parse(text).is_none() && parse(&respelled(text)).is_some(), "{text}");
    }
}

const FAULTS: [&str; 5] = [
    "NVRM: Xid (PCI:0000:4c:00): 144, pid=1, name=a, SAW_MVB Nonfatal XC0 i0 Link 01 (0x21 0x2)",
    "NVRM: Xid (PCI:0000:4c:00 GPU-I:03): 154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)",
    "nvidia-nvswitch2: SXid (PCI:0000:0a:00.0): 24007, Fatal, Link 3",
    "NVRM: GPU 0000:4c:00.0: GPU has fallen off the bus.",
    "NVRM: The NVIDIA GPU 0000:4c:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\nNVRM: fallen off the bus",
];

#[test]
fn fuzz_only_a_message_that_starts_as_the_drivers_is_a_fault() {
    chipmedic_fuzz::text_mutations(&FAULTS, |text| {
        let mut parser = Parser::default();
        text.lines().for_each(|line| _ = parser.message(line));
        assert!(parse(text).is_none() || message_starts(text).next() == Some(0), "{text:?}");
    });
}

#[test]
fn fuzz_no_process_name_raises_a_fault_or_changes_one() {
    let verdict = |line: Line| (line.retracts, summary(line));
    let starts =
        ["NVRM: Xid (7:0 ", "NVRM: Xid (f:0)", "NVRM: GPU 7:0 G", "nvidia-nvswitch", "a, Fatal XC0 i0"];
    chipmedic_fuzz::text_mutations(&starts, |name| {
        let name = &name[..name.floor_char_boundary(15)];
        for file in FAULTS {
            assert_eq!(parse(&format!("{name}[411]: segfault at 0 ip 0 sp 0 error 6 in {file}")), None);
        }
        for (number, text) in
            [(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0xc2 0x8)"), (13, "Graphics Exception")]
        {
            let named = |name| verdict(xid(&format!("{number}, pid=1, name={name}, {text}")));
            assert_eq!(named(name), named("python"), "{name:?}");
        }
    });
}

#[test]
fn an_xid_may_name_its_mig_instance() {
    let slice = |message| Parser::default().message(message).unwrap().claim.slice.map(|it| it.0);
    assert_eq!(slice("NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 31, name=GPU-I:9"), Some(5));
    assert_eq!(slice("NVRM: Xid (PCI:0000:3b:00): 31, GPU-I:"), None);
    assert_eq!(slice("NVRM: Xid (PCI:0000:3b:00): 31, name=GPU-I:9"), None);
}
