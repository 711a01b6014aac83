//! Reads the node's files by the paths that they have on the node, wherever its root is mounted.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    path::{Path, PathBuf},
};

use chipmedic_agent::{Host, environment::Variable, files};

/// The kernel gives up after as many links.
const LINKS_MAX: usize = 40;
/// No folder that we list comes near this.
const ENTRIES_MAX: usize = 4096;

#[derive(Clone)]
pub struct NodeFiles {
    root: PathBuf,
}

impl NodeFiles {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// None unless the node's root is mounted into the agent's container.
    pub fn mounted() -> Option<Self> {
        Variable::HostRoot.get().map(Self::at)
    }

    /// None in a pod that sees only its own files.
    pub fn of(host: &Host) -> Option<Self> {
        let is_on_node = host.sim.is_some() || Variable::KubernetesServiceHost.get().is_none();
        Self::mounted().or_else(|| is_on_node.then(|| Self::at(&host.root)))
    }

    /// The files of a container whose root is this folder.
    pub fn below(&self, folder: &Path) -> Option<Self> {
        self.locate(folder).map(Self::at)
    }

    /// Where we can open the file, if it exists. An absolute link stays within the root, which the kernel
    /// would leave for our container's files.
    pub fn locate(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut ahead, mut behind, mut links) = (parts(path.as_ref()), PathBuf::new(), 0);
        while let Some(part) = ahead.pop() {
            match part.to_str() {
                Some("/") => behind.clear(),
                Some(".") => {}
                Some("..") => _ = behind.pop(),
                _ => {
                    let here = self.root.join(&behind).join(&part);
                    if !fs::symlink_metadata(&here).ok()?.is_symlink() {
                        behind.push(part);
                    } else if links < LINKS_MAX {
                        links += 1;
                        ahead.extend(parts(&fs::read_link(here).ok()?));
                    } else {
                        return None;
                    }
                }
            }
        }
        Some(self.root.join(behind))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path).is_some()
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> Option<Metadata> {
        fs::metadata(self.locate(path)?).ok()
    }

    /// None if there is no such file.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<Result<String, files::Error>> {
        self.locate(path).map(|file| files::text(&file))
    }

    /// The paths of a folder's entries, in order.
    pub fn list(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = self.locate(&folder).and_then(|it| fs::read_dir(it).ok()).into_iter().flatten();
        let mut paths: Vec<_> =
            entries.flatten().take(ENTRIES_MAX).map(|it| folder.as_ref().join(it.file_name())).collect();
        paths.sort();
        paths
    }
}

/// A node's files for a test. A text that begins with `->` makes a link.
#[cfg(test)]
impl NodeFiles {
    pub fn with(files: &[(&str, &str)]) -> (Self, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match text.strip_prefix("->") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => fs::write(path, text).unwrap(),
            }
        }
        (Self::at(root.path()), root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_leads_out_of_the_nodes_root() {
        let (node, root) = NodeFiles::with(&[
            ("/run/file", ""),
            ("/var/run", "->/run"),
            ("/up", "->../../../var/./run"),
            ("/ours", "->/proc/self"),
            ("/circle", "->circle"),
        ]);
        for path in ["/var/run/file", "/up/file", "/../up/../run/file"] {
            assert_eq!(node.locate(path), Some(root.path().join("run/file")), "{path}");
        }
        assert!(!node.has("/ours") && !node.has("/circle") && !node.has("/run/file/more"));
    }
}
