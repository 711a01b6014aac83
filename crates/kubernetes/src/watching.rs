//! How every watch of ours is set up, so that a fleet of them is cheap for the API server.

use std::time::Duration;

use kube::runtime::watcher::Config;

use crate::backoff::spread;

/// Below the client's read time-out.
const LASTS_AT_MOST: Duration = Duration::from_secs(290);

/// For the few objects that a field selector picks.
///
/// They are listed in one piece: the API server answers a second page by reading the whole cluster's objects from etcd.
/// Watches last different times, or those that one outage has ended would be renewed in the same instant for ever.
pub fn narrow(fields: &str) -> Config {
    let timeout = spread(LASTS_AT_MOST).as_secs().try_into().ok();
    Config { page_size: None, timeout, ..Config::default() }.fields(fields)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn watches_last_different_times_within_the_read_time_out() {
        let times: BTreeSet<u32> = (0..200).filter_map(|_| narrow("a=b").timeout).collect();
        assert!(times.len() > 20 && times.iter().all(|time| (217..=290).contains(time)), "{times:?}");
    }
}
