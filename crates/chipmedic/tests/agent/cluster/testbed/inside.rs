//! The test bed from within, for programs that know only a pod's paths, or that make many connections.

use std::{fs, path::PathBuf, process::Command};

use super::{Cluster, script};

pub const API_ADDRESS: &str = "198.51.100.1";
const NODE_ADDRESS: &str = "192.0.2.1";

impl Cluster {
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn of_init(&self, name: &str) -> PathBuf {
        let pid = fs::read_to_string(self.file("pid/init")).unwrap();
        ["/proc", pid.split(' ').next().unwrap(), name].iter().collect()
    }

    /// Its namespace.
    pub fn network(&self) -> PathBuf {
        self.of_init("ns/net")
    }

    /// Runs the arguments that are added on the node, with the variables and the account of a device plugin's pod.
    /// They end with the cluster.
    pub fn as_plugins_pod(&self) -> Command {
        let account = self.of_init("root/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(&account).unwrap();
        fs::write(account.join("token"), self.kubectl("-n kube-system create token plugin").trim()).unwrap();
        fs::write(account.join("namespace"), "kube-system").unwrap();
        fs::copy(self.file("pki/ca.crt"), account.join("ca.crt")).unwrap();
        let mut command = script();
        command.arg("exec").arg(self.folder.path()).args(["env", "-u", "KUBECONFIG"]).envs([
            ("KUBERNETES_SERVICE_HOST", API_ADDRESS),
            ("KUBERNETES_SERVICE_PORT", "443"),
            ("HOST_IP", NODE_ADDRESS),
            ("NODE_NAME", "testbed"),
            ("HOSTNAME", "plugin-x"),
            ("ASCEND_DOCKER_RUNTIME", "True"),
        ]);
        command
    }
}
