//! Where each platform puts the driver's libraries, programs and device nodes.

use std::{
    env::consts::ARCH,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::NodeFiles;

/// The GPU Operator's driver container, GKE's installer, and a driver on the host, as on EKS.
pub const ROOTS: [&str; 3] = ["/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/"];
/// The GPU Operator notes here which root it has validated, which may be one of its user's choice.
const OPERATORS_NOTE: &str = "/run/nvidia/validations/driver-ready";
/// `lib64` comes before `lib`, where some systems keep the 32-bit libraries. The last three are those of
/// Bottlerocket and Talos.
const LIBRARY_FOLDERS: [&str; 8] = [
    "/usr/lib64",
    "/usr/lib/ARCH-linux-gnu",
    "/lib64",
    "/lib/ARCH-linux-gnu",
    "/usr/lib",
    "/usr/lib/nvidia/tesla",
    "/usr/local/lib",
    "/usr/local/glibc/usr/lib",
];
const PROGRAM_FOLDERS: [&str; 7] =
    ["/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/opt/bin", "/usr/libexec/nvidia/tesla/bin"];
pub const NVML: &str = "libnvidia-ml.so.1";

/// One installation of the driver's user-space files.
pub struct Driver {
    /// The path on the node.
    root: PathBuf,
    files: NodeFiles,
}

impl Driver {
    /// Of several, the one that goes with the loaded kernel module is taken, since no other can work.
    pub fn find(node: &NodeFiles, module_version: Option<&str>) -> Option<Self> {
        let note = node.text(OPERATORS_NOTE).and_then(Result::ok).unwrap_or_default();
        let noted = note.lines().filter_map(|line| line.trim().strip_prefix("NVIDIA_DRIVER_ROOT="));
        let roots = noted.filter(|root| root.starts_with('/')).chain(ROOTS).map(Path::new);
        let drivers = roots.filter_map(|root| Some(Self { root: root.into(), files: node.below(root)? }));
        let fitting = module_version.map(|it| format!("libnvidia-ml.so.{}", it.trim()));
        drivers
            .filter_map(|driver| Some((driver.library(NVML)?, driver)))
            .min_by_key(|(nvml, _)| !fitting.as_ref().is_some_and(|name| nvml.ends_with(name)))
            .map(|(_, driver)| driver)
    }

    /// Where we can open the library.
    pub fn library(&self, name: &str) -> Option<PathBuf> {
        self.first_in(&LIBRARY_FOLDERS, name)
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        self.first_in(&PROGRAM_FOLDERS, name)
    }

    /// NVIDIA's runtime leaves empty files behind where it has mounted a library.
    fn first_in(&self, folders: &[&str], name: &str) -> Option<PathBuf> {
        let paths = folders.iter().map(|folder| Path::new(&folder.replace("ARCH", ARCH)).join(name));
        paths
            .filter_map(|path| self.files.locate(path))
            .find(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0))
    }

    /// The node's path of the folder with the device nodes. A driver container makes them in its own `/dev`.
    pub fn device_folder(driver: Option<&Self>, node: &NodeFiles) -> PathBuf {
        let has_nodes = |folder: &PathBuf| {
            node.metadata(folder.join("nvidiactl")).is_some_and(|it| it.file_type().is_char_device())
        };
        driver.map(|it| it.root.join("dev")).filter(has_nodes).unwrap_or_else(|| "/dev".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nvml_among(files: &[(&str, &str)], module_version: Option<&str>) -> Option<String> {
        let (node, root) = NodeFiles::with(files);
        let nvml = Driver::find(&node, module_version)?.library(NVML)?;
        Some(format!("/{}", nvml.strip_prefix(root.path()).unwrap().display()))
    }

    #[test]
    fn the_driver_that_goes_with_the_kernel_module_is_found_wherever_it_is() {
        let (hosts, operators) =
            ("/usr/lib64/libnvidia-ml.so.570.1", "/run/nvidia/driver/opt/libnvidia-ml.so.580.2");
        let both = [
            (hosts, "x"),
            ("/usr/lib64/libnvidia-ml.so.1", "->libnvidia-ml.so.570.1"),
            (operators, "x"),
            ("/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "->/opt/libnvidia-ml.so.580.2"),
        ];
        assert_eq!(nvml_among(&both, Some("570.1\n")).unwrap(), hosts);
        assert_eq!(nvml_among(&both, Some("580.2")).unwrap(), operators);
        assert_eq!(nvml_among(&both, None).unwrap(), operators);

        let chosen = "/opt/gpu/lib64/libnvidia-ml.so.1";
        let note = (OPERATORS_NOTE, "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT=/opt/gpu\n");
        assert_eq!(nvml_among(&[(chosen, "x"), note], None).unwrap(), chosen);
        assert_eq!(nvml_among(&[(chosen, "x"), ("/usr/lib64/libnvidia-ml.so.1", "")], None), None);
    }
}
