//! What a host gets: the `.deb`, its man pages and completions, and the agent's words to systemd.

use std::{
    fs,
    os::unix::net::UnixDatagram,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{Agent, BINARY, Node, chipmedic, eventually};

#[track_caller]
fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn pack() -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/deb/pack"));
    command.env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    command
}

#[test]
fn systemd_hears_that_the_agent_is_ready_and_alive_though_its_driver_is_down() {
    let node = Node::h100();
    node.sim("driver down");
    let systemd = UnixDatagram::bind(node.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut command = chipmedic();
    command.args(["run", "--listen", "127.0.0.1:0"]).env("NOTIFY_SOCKET", node.path("notify"));
    let agent = Agent::spawn(command.env("WATCHDOG_USEC", "200000"), &node);
    let next = || {
        let mut message = [0; 64];
        let length = eventually(|| systemd.recv(&mut message).map_err(|cause| cause.to_string()));
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    assert_eq!(next(), "READY=1\n");
    assert_eq!(agent.get("/readyz").0, 200);
    assert_eq!([next(), next()], ["WATCHDOG=1\n"; 2]);
}

#[test]
fn man_pages_and_completions_have_the_public_commands_only() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("man1");
    said(chipmedic().args(["generate", "man"]).arg(&dir));
    let page = fs::read_to_string(dir.join("chipmedic-check.1")).unwrap();
    assert!(page.contains(r"\-\-npd") && page.contains(".SH EXAMPLES\n.nf\nsudo chipmedic check"), "{page}");
    assert!(dir.join("chipmedic-sim-fault.1").exists() && !dir.join("chipmedic-probe.1").exists());
    for shell in ["bash", "zsh", "fish"] {
        let script = said(chipmedic().args(["generate", "completions", shell]));
        assert!(
            script.contains("doctor") && script.contains("state-dir") && !script.contains("worker"),
            "{shell}"
        );
    }
    let refusal = chipmedic().args(["generate", "man"]).arg(dir.join("chipmedic.1")).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("cannot make"), "{refusal:?}");
}

#[test]
#[ignore = "needs dpkg-deb and bash"]
fn tool_outside_the_checkout_the_debs_binary_runs_demo_and_scan() {
    let node = Node::h100();
    let package = PathBuf::from(said(pack().arg(BINARY).arg(node.path("out"))).trim());
    let root = node.path("root");
    said(Command::new("dpkg-deb").arg("--extract").arg(&package).arg(&root));
    let installed = |name: &str| {
        let mut command = Command::new(root.join("usr/bin").join(name));
        command.env_clear().current_dir(&root);
        command
    };
    assert!(said(installed("chipmedic").arg("demo")).contains("gpu3"));
    let log = node.write("kern.log", "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n");
    assert!(said(installed("chipmedic").arg("scan").arg(log)).contains("xid:79"));
    assert!(said(installed("kubectl-chipmedic").arg("--help")).contains("fleet"));

    let complete =
        "source usr/share/bash-completion/completions/chipmedic; COMP_WORDS=(chipmedic doc) COMP_CWORD=1
        _chipmedic chipmedic doc chipmedic; echo ${COMPREPLY[*]}";
    assert_eq!(said(Command::new("bash").args(["-c", complete]).current_dir(&root)), "doctor\n");
    assert!(root.join("usr/share/man/man1/kubectl-chipmedic.1.gz").exists());
    let conffiles = said(Command::new("dpkg-deb").arg("--info").arg(&package).arg("conffiles"));
    assert_eq!(conffiles, "/etc/chipmedic/config.toml\n/etc/default/chipmedic\n");

    // As it comes, and with every example switched on.
    let config = fs::read_to_string(root.join("etc/chipmedic/config.toml")).unwrap();
    for config in [config.clone(), config.replace("\n# ", "\n## ").replace("\n#", "\n")] {
        let mut check = installed("chipmedic");
        check.args(["check", "--timeout", "90s", "--sim"]).arg(node.dir());
        assert_eq!(said(check.arg("--config").arg(node.write("config.toml", config))), "OK: 12 healthy\n");
    }
}

#[test]
#[ignore = "needs dpkg-deb and bash"]
fn tool_a_foreign_binary_is_packed_for_its_architecture_with_a_native_ones_help() {
    let folder = tempfile::tempdir().unwrap();
    let foreign = folder.path().join("chipmedic");
    let refusal = |content: &[u8]| {
        fs::write(&foreign, content).unwrap();
        String::from_utf8(pack().arg(&foreign).arg(folder.path()).output().unwrap().stderr).unwrap()
    };
    assert!(refusal(b"#!/bin/sh\n").contains("is not a Linux program"));
    let of_aarch64 = [b"\x7fELF\x02\x01\x01", &[0; 9][..], b"\x03\0\xb7\0GLIBC_2.34\0GLIBC_2.9\0"].concat();
    assert!(refusal(&of_aarch64).contains("name a native chipmedic"));
    let package = said(pack().arg(&foreign).arg(folder.path()).arg(BINARY));
    let fields = said(Command::new("dpkg-deb").args(["--field", package.trim(), "Architecture", "Depends"]));
    assert!(fields.starts_with("Architecture: arm64\nDepends: libc6 (>= 2.34)"), "{fields}");
}
