//! The mirror's folders on disk. Pods can write to them, so inside the operator's parent folders no path
//! is resolved and no symlink followed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString},
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, fchmod, mkdirat, openat, renameat, unlinkat},
    io::Errno,
};

use super::folder::{Folder, Kind};
use crate::Options;

const FOLDER_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;
/// What a pod leaves behind must not exhaust the stack, or keep other jobs waiting.
const DEPTH_MAX: usize = 32;
const REMOVALS_PER_TRY_MAX: usize = 4096;

/// A ConfigMap's values by key.
pub(super) type Files = BTreeMap<String, Vec<u8>>;

/// The folders that have names of the mirror's form.
pub(super) fn existing(options: &Options) -> BTreeSet<Folder> {
    let of_kind = |kind: Kind| {
        let entries = fs::read_dir(options.on_node(kind.parent())).into_iter().flatten().flatten();
        entries.filter_map(move |entry| Folder::named(kind, entry.file_name().to_str()?))
    };
    Kind::ALL.into_iter().flat_map(of_kind).collect()
}

/// Makes the folder. While `files` is unknown, those that it holds stay.
pub(super) fn write(options: &Options, folder: &Folder, files: Option<&Files>) -> io::Result<()> {
    let parent = options.on_node(folder.kind.parent());
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&parent)?;
    let (parent, name) = (open_parent(&parent)?, CString::new(folder.to_string())?);
    allow(Errno::EXIST, mkdirat(&parent, &name, Mode::from(FOLDER_MODE)))?;
    let dir = open_folder(parent.as_fd(), &name).map_err(|errno| match errno {
        Errno::LOOP | Errno::NOTDIR => io::Error::other("a symlink or a file is in the folder's place"),
        other => other.into(),
    })?;
    // Neither the umask nor what upstream's plugin left decides the mode.
    fchmod(&dir, Mode::from(FOLDER_MODE))?;
    let Some(files) = files else { return Ok(()) };
    for &key in folder.kind.keys() {
        match files.get(key) {
            Some(bytes) => replace(&dir, key, bytes),
            None => allow(Errno::NOENT, unlinkat(&dir, key, AtFlags::empty())),
        }
        .map_err(|error| io::Error::new(error.kind(), format!("{key}: {error}")))?;
    }
    Ok(())
}

/// Puts one file into `folder`, which is made below `parent` if need be.
pub(crate) fn write_file(parent: &Path, folder: &str, name: &str, bytes: &[u8]) -> io::Result<()> {
    let (parent, folder) = (open_parent(parent)?, CString::new(folder)?);
    allow(Errno::EXIST, mkdirat(&parent, &folder, Mode::from(FOLDER_MODE)))?;
    let dir = open_folder(parent.as_fd(), &folder)?;
    fchmod(&dir, Mode::from(FOLDER_MODE))?;
    replace(&dir, name, bytes)
}

/// A reader sees the old file or the new one. The folder itself is mounted, so it is never swapped.
fn replace(dir: &OwnedFd, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = format!(".{name}.new");
    allow(Errno::NOENT, unlinkat(dir, &draft, AtFlags::empty()))?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::from(openat(dir, &draft, flags, Mode::from(FILE_MODE))?);
    fchmod(&file, Mode::from(FILE_MODE))?;
    file.write_all(bytes)?;
    Ok(renameat(dir, &draft, dir, name)?)
}

pub(super) fn remove(options: &Options, folder: &Folder) -> io::Result<()> {
    let name = CString::new(folder.to_string())?;
    let mut budget = REMOVALS_PER_TRY_MAX;
    match open_parent(&options.on_node(folder.kind.parent())) {
        Ok(parent) => remove_tree(parent.as_fd(), &name, DEPTH_MAX, &mut budget),
        Err(errno) => allow(Errno::NOENT, Err(errno)),
    }
}

fn remove_tree(parent: BorrowedFd<'_>, name: &CStr, depth: usize, budget: &mut usize) -> io::Result<()> {
    let dir = match open_folder(parent, name) {
        // Gone, or not a folder and so not ours.
        Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => return Ok(()),
        other => other?,
    };
    let depth = depth.checked_sub(1).ok_or_else(|| io::Error::other("its folders are nested too deeply"))?;
    for entry in Dir::read_from(&dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        *budget =
            budget.checked_sub(1).ok_or_else(|| io::Error::other("it holds too many files for one try"))?;
        match unlinkat(&dir, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => remove_tree(dir.as_fd(), name, depth, budget)?,
            other => allow(Errno::NOENT, other)?,
        }
    }
    allow(Errno::NOENT, unlinkat(parent, name, AtFlags::REMOVEDIR))
}

/// The parents are the operator's, who may have made them symlinks.
fn open_parent(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn open_folder(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd, Errno> {
    openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn allow(harmless: Errno, result: Result<(), Errno>) -> io::Result<()> {
    result.or_else(|errno| if errno == harmless { Ok(()) } else { Err(errno.into()) })
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::fs::{MetadataExt, PermissionsExt, symlink},
        path::PathBuf,
    };

    use tempfile::TempDir;

    use super::*;

    /// A node, a job's folder, and that folder's path, which does not exist yet.
    fn node() -> (TempDir, Options, Folder, PathBuf) {
        let root = tempfile::tempdir().unwrap();
        let options = Options { root: root.path().to_owned(), ..crate::names::tests::options() };
        let path = root.path().join("user/restore/reset/a.reset-config-train");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        (root, options, Folder::named(Kind::Reset, "a.reset-config-train").unwrap(), path)
    }

    fn files(text: &str) -> Files {
        ["reset.json", "restartType"].map(|key| (key.to_owned(), text.into())).into()
    }

    #[test]
    fn a_file_is_replaced_whole_within_the_same_folder() {
        let (_root, options, folder, path) = node();
        fs::create_dir(&path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
        let mounted = File::open(&path).unwrap();
        write(&options, &folder, Some(&files("old"))).unwrap();
        let reader = File::open(path.join("reset.json")).unwrap();

        write(&options, &folder, Some(&files("new"))).unwrap();
        write(&options, &folder, None).unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read_to_string(path.join("reset.json")).unwrap(), "new");
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o7777;
        assert_eq!((mode(&path), mode(&path.join("reset.json"))), (0o755, 0o644));
        assert_eq!(mounted.metadata().unwrap().ino(), path.metadata().unwrap().ino());

        write(&options, &folder, Some(&Files::new())).unwrap();
        assert_eq!(fs::read_dir(&path).unwrap().count(), 0);
    }

    #[test]
    fn symlinks_lead_no_write_and_no_removal_outside() {
        let (root, options, folder, path) = node();
        let outside = root.path().join("outside");
        let victim = outside.join("reset.json");
        fs::create_dir(&outside).unwrap();
        fs::write(&victim, "precious").unwrap();

        fs::create_dir_all(path.join("nested")).unwrap();
        for name in ["reset.json", ".restartType.new", "nested/file"] {
            symlink(&victim, path.join(name)).unwrap();
        }
        symlink(&outside, path.join("nested/folder")).unwrap();
        write(&options, &folder, Some(&files("new"))).unwrap();
        assert_eq!(fs::read_to_string(path.join("reset.json")).unwrap(), "new");
        remove(&options, &folder).unwrap();

        symlink(&outside, &path).unwrap();
        let error = write(&options, &folder, Some(&files("new"))).unwrap_err();
        assert_eq!(error.to_string(), "a symlink or a file is in the folder's place");
        remove(&options, &folder).unwrap();
        assert_eq!(fs::read_to_string(&victim).unwrap(), "precious");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    }

    #[test]
    fn what_a_pod_left_behind_takes_bounded_work() {
        let (_root, options, folder, path) = node();
        fs::create_dir(&path).unwrap();
        (0..=REMOVALS_PER_TRY_MAX).for_each(|n| fs::write(path.join(n.to_string()), "").unwrap());
        assert!(remove(&options, &folder).is_err());
        remove(&options, &folder).unwrap();
        assert!(!path.exists());

        fs::create_dir_all(path.join("d/".repeat(DEPTH_MAX))).unwrap();
        assert_eq!(remove(&options, &folder).unwrap_err().to_string(), "its folders are nested too deeply");
    }
}
