//! This node's pods for whoever must not miss one, although the watch may be behind.

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio::{sync::watch, time::sleep};

use super::{Pod, Pods, list};
use crate::{Error, retry::Retry};

const RECOUNT_AFTER: Duration = Duration::from_secs(2);

pub struct FreshPods {
    client: Option<Client>,
    node_name: String,
    watched: watch::Receiver<Arc<Pods>>,
    /// The last list had these, and the watch has yet to show them.
    ahead: Vec<Pod>,
    retry: Retry,
}

impl FreshPods {
    pub fn new(client: Option<Client>, node_name: String, watched: watch::Receiver<Arc<Pods>>) -> Self {
        Self { client, node_name, watched, ahead: Vec::new(), retry: Retry::new("list this node's pods") }
    }

    /// After it, [`Self::pods`] has every pod that was bound here before the call. An error comes with the
    /// pause before the next attempt.
    pub async fn recount(&mut self) -> Result<(), Duration> {
        let no_api = || Error::Client("there is no API server".to_owned());
        let listed = async { list(self.client.as_ref().ok_or_else(no_api)?, &self.node_name).await };
        self.ahead = listed.await.map_err(|error| self.retry.failed(&error))?.iter().cloned().collect();
        self.retry.succeeded();
        Ok(())
    }

    pub fn pods(&mut self) -> Arc<Pods> {
        let watched = self.watched.borrow_and_update().clone();
        self.ahead.retain(|pod| watched.with_uid(&pod.uid).is_none());
        if self.ahead.is_empty() || !watched.is_listed() {
            return watched;
        }
        Arc::new(Pods::listed(watched.iter().chain(&self.ahead).cloned()))
    }

    /// Whether the watch showed all of them, when [`Self::pods`] was last called.
    pub fn is_watched(&self) -> bool {
        self.ahead.is_empty() && self.watched.borrow().is_listed()
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.watched.changed() => {}
            // A pod that came and went between two of our looks is never seen in the watch.
            () = sleep(RECOUNT_AFTER), if !self.ahead.is_empty() => self.recount().await.unwrap_or_default(),
            else => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fake::FakeApi, pods::Phase};

    #[tokio::test]
    async fn a_pod_that_the_watch_has_yet_to_show_is_counted_until_it_does() {
        let list = r#"{"metadata": {}, "items": [{"metadata": {"name": "late", "uid": "1"}}]}"#;
        let api = FakeApi::new(|_| Some((200, list.to_owned())));
        let (watch, watched) = watch::channel(Arc::new(Pods::listed([])));
        let mut fresh_pods = FreshPods::new(Some(api.client), "node".into(), watched);
        let phases =
            |fresh_pods: &mut FreshPods| fresh_pods.pods().iter().map(|pod| pod.phase).collect::<Vec<_>>();
        fresh_pods.recount().await.unwrap();
        assert_eq!(phases(&mut fresh_pods), [Phase::Pending]);

        let ended = Pod { name: "late".into(), uid: "1".into(), phase: Phase::Ended, ..Pod::default() };
        watch.send_replace(Arc::new(Pods::listed([ended])));
        assert_eq!(phases(&mut fresh_pods), [Phase::Ended]);
        watch.send_replace(Arc::new(Pods::listed([])));
        assert_eq!(phases(&mut fresh_pods), []);
    }
}
