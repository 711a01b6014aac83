//! Helpers for asynchronous code.

use std::{io, time::Duration};

use tokio::{runtime, sync::watch, task::LocalSet};

/// Runs the work, and the tasks that it spawns, on this thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    // A helper thread that waits on a hung mount would otherwise keep the process alive.
    runtime.shutdown_timeout(Duration::from_millis(250));
    Ok(outcome)
}

/// Sends the value, and wakes the receivers only if it differs from the last.
pub fn update<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}

/// Counts what is under way, for others to wait on.
#[derive(Clone, Default)]
pub struct Tally(watch::Sender<usize>);

/// It counts for as long as it lives.
pub struct Counted(Tally);

impl Tally {
    pub fn count(&self) -> Counted {
        self.0.send_modify(|count| *count += 1);
        Counted(self.clone())
    }

    pub fn is_none(&self) -> bool {
        *self.0.borrow() == 0
    }

    pub async fn until_none(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }

    pub async fn until_some(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count > 0).await;
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
