//! The kernel's log, in the record format of `/dev/kmsg`, and the id of the boot it belongs to.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::Write,
};

use super::{Node, files::replace_file};
use crate::{
    error::{AtPath, Error},
    state::State,
};

const LEVEL_WARNING: u8 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Facility {
    Kernel = 0,
    User = 1,
}

pub(crate) fn append(
    node: &Node,
    state: &mut State,
    facility: Facility,
    text: &str,
    times: u32,
) -> Result<(), Error> {
    let path = node.kernel_log_path();
    let mut file = File::options().append(true).open(&path).at(&path)?;
    let priority = (facility as u8) << 3 | LEVEL_WARNING;
    let text = escape(text);
    for _ in 0..times {
        let (sequence, uptime) = (state.next_kernel_record, state.clock.uptime().as_micros());
        // The record is formatted first, so that a reader never sees part of one.
        let record = format!("{priority},{sequence},{uptime},-;{text}\n");
        file.write_all(record.as_bytes()).at(&path)?;
        state.next_kernel_record += 1;
    }
    Ok(())
}

/// Empties the log and then changes the boot id, so that no reader pairs the new id with old lines.
pub(crate) fn start_boot(node: &Node) -> Result<(), Error> {
    let path = node.kernel_log_path();
    fs::write(&path, "").at(&path)?;
    let random = RandomState::new();
    let hex = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    replace_file(&node.boot_id_path(), (groups.join("-") + "\n").as_bytes())
}

/// The kernel escapes everything but printable ASCII, and the backslash too.
fn escape(text: &str) -> String {
    let escape_byte = |byte: u8| match byte {
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    text.bytes().map(escape_byte).collect()
}
