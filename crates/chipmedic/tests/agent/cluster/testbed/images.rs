//! The test bed as a chart or a manifest meets it: with an image of ours, and Helm.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Cluster, script, succeed};
use crate::support::binary;

pub const REPOSITORY: &str = "localhost/chipmedic";

fn tool(name: &str) -> PathBuf {
    Path::new(succeed(script().arg("tools")).trim()).join(name)
}

/// It knows no cluster, and none of the caller's settings.
pub fn helm() -> Command {
    let mut command = Command::new(tool("helm"));
    command.env_clear().env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

impl Cluster {
    /// An image of the binary under test.
    pub fn load_image(&self, suffixes: &[&str]) {
        let binary = binary();
        let root = tempfile::tempdir().unwrap();
        let place = |path: &str| {
            let path = root.path().join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        succeed(Command::new("strip").arg("-o").arg(place("/usr/local/bin/chipmedic")).arg(&binary));
        let libraries = succeed(Command::new("ldd").arg(&binary));
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            fs::copy(library, place(library)).unwrap();
        }
        fs::copy(tool("busybox"), place("/bin/busybox")).unwrap();
        symlink("busybox", place("/bin/sleep")).unwrap();
        for suffix in suffixes {
            let name = format!("{REPOSITORY}:{}{suffix}", env!("CARGO_PKG_VERSION"));
            succeed(script().arg("image").arg(self.folder.path()).arg(name).arg(root.path()));
        }
    }

    pub fn helm(&self) -> Command {
        let mut command = helm();
        command.env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        command
    }

    /// The node has a `/var/lib` of its own.
    pub fn node_has(&self, path: &str) -> bool {
        let look = format!("test -e {path} && echo yes || echo no");
        self.on_node(&look).trim() == "yes"
    }

    /// Runs a script among the node's own mounts.
    #[track_caller]
    pub fn on_node(&self, lines: &str) -> String {
        succeed(script().arg("exec").arg(self.folder.path()).args(["sh", "-ec", lines]))
    }

    /// The node's root, as a program outside the cluster reaches it.
    pub fn node_root(&self) -> PathBuf {
        let init = fs::read_to_string(self.folder.path().join("pid/init")).unwrap();
        format!("/proc/{}/root", init.split(' ').next().unwrap()).into()
    }
}
