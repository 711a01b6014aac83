//! The relay's files in the kubelet's folder for device plugins.
//!
//! A kubelet that starts deletes every socket there, but spares subfolders. The plugin restarts whenever the
//! name at which it registers is created, and exits if a device is lost by then. So our socket lies in a
//! subfolder behind a symlink that is seldom made, beside a hard link to each of the plugin's sockets.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{ResourceName, names::RELAY_SOCKET, wire::plugin::KUBELET_SOCKET};

const SUBFOLDER: &str = "chipmedic";
const LISTENER: &str = "relay.sock";
/// It takes the place of the slash in a link's name. No resource's name has one.
const SLASH: &str = "@";

#[derive(Clone)]
pub struct Sockets(pub PathBuf);

impl Sockets {
    /// Where the plugin is told to register.
    pub fn announced(&self) -> PathBuf {
        self.0.join(RELAY_SOCKET)
    }

    pub(super) fn listener(&self) -> PathBuf {
        self.0.join(SUBFOLDER).join(LISTENER)
    }

    pub(super) fn kubelet(&self) -> PathBuf {
        self.0.join(KUBELET_SOCKET)
    }

    /// The link to the resource's socket, as a path below the kubelet's folder.
    pub(super) fn endpoint(resource: &ResourceName) -> String {
        format!("{SUBFOLDER}/{}", resource.0.replace('/', SLASH))
    }

    pub fn link(&self, resource: &ResourceName) -> PathBuf {
        self.0.join(Self::endpoint(resource))
    }

    /// The resources that have registered, with this agent or an earlier one.
    pub fn linked(&self) -> Vec<ResourceName> {
        let entries = fs::read_dir(self.0.join(SUBFOLDER)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.contains(SLASH)).map(|name| ResourceName(name.replace(SLASH, "/"))).collect()
    }

    pub(super) fn make_subfolder(&self) -> io::Result<()> {
        fs::create_dir_all(self.0.join(SUBFOLDER))
    }

    pub(super) fn keep_link(&self, resource: &ResourceName, socket_name: &str) -> io::Result<()> {
        replace(&self.link(resource), |link| fs::hard_link(self.0.join(socket_name), link))
    }

    /// The plugin restarts at this, lists its devices afresh, and registers.
    pub fn announce(&self) -> io::Result<()> {
        replace(&self.announced(), |name| symlink(Path::new(SUBFOLDER).join(LISTENER), name))
    }

    /// The plugin's next registration goes to the kubelet. It does not restart at this.
    pub fn redirect_to_kubelet(&self) -> io::Result<()> {
        replace(&self.listener(), |name| symlink(Path::new("..").join(KUBELET_SOCKET), name))
    }
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => make(path),
    }
}
