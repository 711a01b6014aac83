//! Lock files that tell whether a DCGM client is still connected.

use std::{
    fs::{self, File, TryLockError},
    path::Path,
};

use crate::{
    error::{AtPath, Error},
    state::dcgm::ConnectionId,
};

/// A client's lock on its connection's file. The kernel releases it however the client ends, just as it
/// would close a socket.
pub struct ConnectionLock {
    pub connection: ConnectionId,
    locked: File,
}

impl ConnectionLock {
    pub fn take(dir: &Path, connection: ConnectionId) -> Result<Self, Error> {
        let path = dir.join(connection.to_string());
        let file = File::create(&path).at(&path)?;
        file.lock().at(&path)?;
        Ok(Self { connection, locked: file })
    }
}

impl Drop for ConnectionLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between fork and exec.
        self.locked.unlock().ok();
    }
}

/// Whether the connection's client has gone. If so, its file is removed.
pub fn reap(dir: &Path, connection: ConnectionId) -> bool {
    let path = dir.join(connection.to_string());
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    if File::open(&path).is_ok_and(is_locked) {
        return false;
    }
    // A file that stays behind is never looked at again.
    fs::remove_file(path).ok();
    true
}
