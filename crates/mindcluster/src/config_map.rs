//! One ConfigMap, watched by name.

use std::{
    collections::BTreeMap,
    future::ready,
    time::{Duration, Instant},
};

use chipmedic_kubernetes::{Retry, has_status, watching};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};

/// Longer than the longest back-off. A watch resumes silently, so only a lack of errors shows it.
const OUTAGE_GAP: Duration = Duration::from_secs(180);
const POLL_PERIOD: Duration = Duration::from_secs(10);

/// Each state of the ConfigMap, None while it does not exist. An API error is no state: it is logged,
/// once an outage, and retried. Upstream's roles for the 310 types allow no watch, so there it is polled.
pub(crate) fn watch(
    client: kube::Client,
    namespace: &str,
    name: &str,
) -> BoxStream<'static, Option<ConfigMap>> {
    let full_name = format!("{namespace}/{name}");
    let mut failed_at: Option<Instant> = None;
    let maps = Api::namespaced(client, namespace);
    let mut listed = None;
    let mut state = move |event| match event {
        Event::Init => {
            listed = None;
            None
        }
        Event::InitApply(map) => {
            listed = Some(map);
            None
        }
        Event::InitDone => Some(listed.take()),
        Event::Apply(map) => Some(Some(map)),
        Event::Delete(_) => Some(None),
    };
    watching::watch(maps.clone(), watching::narrow(&format!("metadata.name={name}")))
        .filter_map(move |event| ready(event.map(&mut state).transpose()))
        .default_backoff()
        .take_while(|answer| ready(!answer.as_ref().is_err_and(is_forbidden)))
        .filter_map(move |answer| {
            match &answer {
                Ok(_) => failed_at = None,
                // Routine: the watch has grown too old, and is listed afresh.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    if failed_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > OUTAGE_GAP) {
                        tracing::warn!(
                            "cannot watch ConfigMap {full_name}; what it last held stays in use: {error}"
                        );
                    }
                }
            }
            ready(answer.ok())
        })
        .chain(poll(maps, name.to_owned()))
        .boxed()
}

fn is_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause) if has_status(cause, 403))
}

fn poll(maps: Api<ConfigMap>, name: String) -> BoxStream<'static, Option<ConfigMap>> {
    let start = (maps, name, Retry::new("read a ConfigMap"), None);
    let states = stream::unfold(start, async |(maps, name, mut retry, last)| {
        loop {
            if last.is_some() {
                tokio::time::sleep(POLL_PERIOD).await;
            }
            let state = retry.attempt(maps.get_opt(&name)).await;
            if let Some(state) = state.filter(|state| last.as_ref() != Some(state)) {
                return Some((state.clone(), (maps, name, retry, Some(state))));
            }
        }
    });
    states.boxed()
}

/// `kubectl` files a value that is not UTF-8 under `binaryData`, so both kinds count.
pub(crate) fn values(config_map: ConfigMap) -> BTreeMap<String, Vec<u8>> {
    let texts = config_map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
    texts.chain(config_map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
}
