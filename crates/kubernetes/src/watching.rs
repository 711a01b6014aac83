//! How every watch of ours is set up, so that a fleet of them is cheap for the API server.

use std::{fmt::Debug, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Config, Event},
};
use serde::de::DeserializeOwned;

use crate::retry::spread;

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

/// It never ends, and the caller pauses after each error.
pub fn watch<K>(api: Api<K>, config: Config) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let events = stream::unfold((start(), start), |(mut events, start)| async move {
        let event = events.next().await?;
        if event.as_ref().is_err_and(is_of_a_lost_version) {
            events = start();
        }
        Some((event, (events, start)))
    });
    events.boxed()
}

/// The version is too old (410), or too new for an etcd that was restored (504). The library lists afresh only
/// for a 410 within the stream, and would otherwise ask for that version for ever.
fn is_of_a_lost_version(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) | watcher::Error::WatchError(status) => {
            matches!(status.code, 410 | 504)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::api::core::v1::Node;
    use serde_json::json;

    use super::*;
    use crate::fake::FakeApi;

    #[tokio::test]
    async fn a_version_that_the_server_does_not_have_is_given_up_for_a_new_list() {
        for (code, is_in_stream) in [(410, true), (410, false), (504, true), (504, false)] {
            let status = json!({"kind": "Status", "status": "Failure", "code": code});
            let api = FakeApi::new(move |request| {
                Some(match (request.path.contains("watch=true"), is_in_stream) {
                    (false, _) => {
                        (200, json!({"metadata": {"resourceVersion": "7"}, "items": []}).to_string())
                    }
                    (true, true) => (200, format!("{}\n", json!({"type": "ERROR", "object": status}))),
                    (true, false) => (code, status.to_string()),
                })
            });
            let events: Vec<_> = watch(Api::<Node>::all(api.client), narrow("a=b")).take(5).collect().await;
            assert!(matches!(events[2..], [Err(_), Ok(Event::Init), Ok(Event::InitDone)]), "{events:?}");
        }
    }

    #[test]
    fn watches_last_different_times_within_the_read_time_out() {
        let times: BTreeSet<u32> = (0..200).filter_map(|_| narrow("a=b").timeout).collect();
        assert!(times.len() > 20 && times.iter().all(|time| (217..=290).contains(time)), "{times:?}");
    }
}
