//! Tells whether a program could start, without starting it.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use crate::environment::Variable;

/// The executable file of that name, from the `PATH` unless the name has a slash.
pub fn find(program: &str) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if program.contains('/') {
        return Some(PathBuf::from(program)).filter(runs);
    }
    let folders = env::var_os(Variable::Path.name()).unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(program)).find(runs)
}

/// What the program needs and is not there: a script's interpreter, or `chroot`'s new root.
pub fn lacks(program: &Path, arguments: &[String]) -> Option<String> {
    let path = if program.ends_with("chroot") {
        arguments.first()?.clone()
    } else {
        let mut head = Vec::new();
        File::open(program).ok()?.take(256).read_to_end(&mut head).ok()?;
        String::from_utf8_lossy(head.strip_prefix(b"#!")?).split_whitespace().next()?.to_owned()
    };
    (path.starts_with('/') && !Path::new(&path).exists()).then_some(path)
}
