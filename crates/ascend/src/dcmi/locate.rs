//! Finds a driver's library that nobody but root could have changed.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use chipmedic_agent::environment::Variable;

pub const FILE: &str = "libdcmi.so";
const DRIVER_FOLDERS: [&str; 4] = [
    "/usr/local/Ascend/driver/lib64",
    "/usr/local/Ascend/driver/lib64/driver",
    "/usr/local/Ascend/driver/lib64/common",
    "/usr/local/dcmi",
];

pub fn find(file: &str) -> Result<PathBuf, String> {
    first_trusted(file, candidates(file))
}

/// Whether the library exists, trusted or not.
pub fn exists(file: &str) -> bool {
    candidates(file).any(|path| path.exists())
}

fn candidates(file: &str) -> impl Iterator<Item = PathBuf> {
    let search_path = env::var_os(Variable::LdLibraryPath.name()).unwrap_or_default();
    let listed: Vec<_> =
        env::split_paths(&search_path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(file)).collect();
    let cached = std::iter::once_with(move || from_loader_cache(file)).flatten();
    listed.into_iter().chain(cached).chain(DRIVER_FOLDERS.iter().map(move |dir| Path::new(dir).join(file)))
}

fn first_trusted(file: &str, candidates: impl Iterator<Item = PathBuf>) -> Result<PathBuf, String> {
    let mut refusal = None;
    // The real path is both checked and loaded, so no link can be turned in between.
    for path in candidates.filter_map(|path| fs::canonicalize(path).ok()) {
        let Some(flaw) = path.ancestors().find_map(flaw) else { return Ok(path) };
        refusal.get_or_insert(format!("{} is not trusted, because {flaw}", path.display()));
    }
    Err(refusal.unwrap_or_else(|| {
        format!("{file} is not in LD_LIBRARY_PATH, the loader's cache or {}", DRIVER_FOLDERS[0])
    }))
}

fn flaw(path: &Path) -> Option<String> {
    let what = match fs::metadata(path) {
        Ok(metadata) if metadata.mode() & 0o022 != 0 => "can be written by its group or by others",
        Ok(metadata) if metadata.uid() != 0 => "is not owned by root",
        Ok(_) => return None,
        Err(_) => "cannot be examined",
    };
    Some(format!("{} {what}", path.display()))
}

fn from_loader_cache(file: &str) -> Vec<PathBuf> {
    let output = Command::new("/sbin/ldconfig").arg("--print-cache").stdin(Stdio::null()).output();
    output.map(|output| cached_paths(file, &String::from_utf8_lossy(&output.stdout))).unwrap_or_default()
}

fn cached_paths(file: &str, listing: &str) -> Vec<PathBuf> {
    let lines = listing.lines().filter(|line| line.split_whitespace().next() == Some(file));
    lines.filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_library_that_others_can_write_is_passed_over_and_named() {
        let dir = tempfile::tempdir().unwrap();
        let loose = dir.path().join(FILE);
        fs::write(&loose, "").unwrap();
        fs::set_permissions(&loose, fs::Permissions::from_mode(0o664)).unwrap();
        let refusal =
            first_trusted(FILE, [dir.path().join("absent"), loose.clone()].into_iter()).unwrap_err();
        assert!(refusal.ends_with("libdcmi.so can be written by its group or by others"), "{refusal}");
        assert_eq!(first_trusted(FILE, [loose.clone(), "/".into()].into_iter()), Ok("/".into()));

        fs::set_permissions(&loose, fs::Permissions::from_mode(0o444)).unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(first_trusted(FILE, [loose].into_iter()).unwrap_err().contains("is not trusted"));
    }

    #[test]
    fn only_the_exact_name_is_taken_from_the_loaders_cache() {
        let listing = "2 libs found\n\tlibdcmi.so.1 (libc6,AArch64) => /a/libdcmi.so.1\n\
                       \tlibdcmi.so (libc6,AArch64) => /b c/libdcmi.so\n";
        assert_eq!(cached_paths(FILE, listing), [Path::new("/b c/libdcmi.so")]);
    }
}
