//! Keeps the folders in step with the node's pods and their jobs' ConfigMaps.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    io,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use chipmedic_kubernetes::Pods;
use futures_util::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio::sync::watch;

use super::{
    disk::{self, Files},
    folder::Folder,
    plan::{self, Plan},
};
use crate::{Options, config_map};

const RETRY_MIN: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(30);

type States = BoxStream<'static, Option<ConfigMap>>;

/// Never ends. `resource` is the annotation that marks a pod with NPUs; while it is None, nothing is done.
pub(crate) async fn run(
    options: Arc<Options>,
    client: kube::Client,
    pods: watch::Receiver<Arc<Pods>>,
    resource: watch::Receiver<Option<String>>,
) {
    let watch = |folder: &Folder| config_map::watch(client.clone(), folder.namespace(), &folder.config_map());
    Mirror::new(options).run(watch, pods, resource).await;
}

struct Mirror {
    options: Arc<Options>,
    /// Found at the start, or made since. The disk is not searched again: while our view of the pods is
    /// stale, the kubelet may make a folder for one that we do not know.
    existing: BTreeSet<Folder>,
    watched: BTreeMap<Folder, Watched>,
    /// The failures and refusals that have been logged already.
    failing: BTreeSet<Folder>,
    refusals: BTreeSet<String>,
}

struct Watched {
    states: States,
    /// None until the API server has answered.
    files: Option<Files>,
    written: bool,
}

impl Mirror {
    fn new(options: Arc<Options>) -> Mirror {
        let existing = disk::existing(&options);
        Mirror {
            options,
            existing,
            watched: BTreeMap::new(),
            failing: BTreeSet::new(),
            refusals: BTreeSet::new(),
        }
    }

    async fn run(
        mut self,
        watch: impl Fn(&Folder) -> States,
        mut pods: watch::Receiver<Arc<Pods>>,
        mut resource: watch::Receiver<Option<String>>,
    ) {
        let mut retry = RETRY_MIN;
        loop {
            let plan = plan::plan(
                &pods.borrow_and_update(),
                resource.borrow_and_update().as_deref(),
                &self.existing,
            );
            self.apply(plan, &watch).await;
            if self.failing.is_empty() {
                retry = RETRY_MIN;
            }
            tokio::select! {
                Ok(()) = pods.changed() => {}
                Ok(()) = resource.changed() => {}
                () = next_state(&mut self.watched) => {}
                () = tokio::time::sleep(retry), if !self.failing.is_empty() => retry = RETRY_MAX.min(retry * 2),
            }
        }
    }

    async fn apply(&mut self, plan: Plan, watch: &impl Fn(&Folder) -> States) {
        for refusal in plan.refusals.difference(&self.refusals) {
            tracing::error!("{refusal}");
        }
        self.refusals = plan.refusals;
        self.watched.retain(|folder, _| plan.mirror.contains(folder));
        self.failing.retain(|folder| plan.mirror.contains(folder) || plan.remove.contains(folder));

        // Removals go first, while the plan is fresh: a job's next pod may be about to mount the folder.
        for folder in plan.remove {
            if self.attempt("remove", &folder, disk::remove).await {
                self.existing.remove(&folder);
            }
        }
        for folder in plan.mirror {
            let mut watched = (self.watched.remove(&folder)).unwrap_or_else(|| Watched {
                states: watch(&folder),
                files: None,
                written: false,
            });
            if !watched.written {
                let files = watched.files.clone();
                let write =
                    move |options: &Options, folder: &Folder| disk::write(options, folder, files.as_ref());
                watched.written = self.attempt("write", &folder, write).await;
                self.existing.insert(folder.clone());
            }
            self.watched.insert(folder, watched);
        }
    }

    /// Returns whether the work succeeded. A slow disk must not hold up the runtime's only thread.
    async fn attempt(
        &mut self,
        verb: &str,
        folder: &Folder,
        work: impl FnOnce(&Options, &Folder) -> io::Result<()> + Send + 'static,
    ) -> bool {
        let (options, target) = (self.options.clone(), folder.clone());
        let outcome = tokio::task::spawn_blocking(move || work(&options, &target)).await;
        let Err(error) = outcome.unwrap_or_else(|error| Err(error.into())) else {
            self.failing.remove(folder);
            return true;
        };
        if self.failing.insert(folder.clone()) {
            let path = self.options.on_node(folder.kind.parent()).join(folder.to_string());
            tracing::error!("cannot {verb} {}, and will keep trying: {error}", path.display());
        }
        false
    }
}

/// Waits until a watched ConfigMap changes, and records its files.
async fn next_state(watched: &mut BTreeMap<Folder, Watched>) {
    poll_fn(|context| {
        let mut changed = Poll::Pending;
        for (folder, watched) in &mut *watched {
            let Poll::Ready(Some(state)) = watched.states.poll_next_unpin(context) else { continue };
            let marked = state.filter(|map| map.labels().get("reset").is_some_and(|value| value == "true"));
            let mut files = marked.map(config_map::values).unwrap_or_default();
            files.retain(|key, _| folder.kind.keys().contains(&key.as_str()));
            watched.written &= watched.files.as_ref() == Some(&files);
            watched.files = Some(files);
            changed = Poll::Ready(());
        }
        changed
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::{fs, path::PathBuf, sync::Mutex};

    use chipmedic_kubernetes::Pod;
    use futures_util::stream;
    use serde_json::{Value, json};
    use tempfile::TempDir;
    use tokio::sync::mpsc;

    use super::{
        plan::tests::{RESOURCE, pod},
        *,
    };

    const RESET: &str = "user/restore/reset";
    const TRACE: &str = "user/cluster-info/datatrace-config";

    type Watches = Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<Option<ConfigMap>>>>>;

    struct Node {
        root: TempDir,
        pods: watch::Sender<Arc<Pods>>,
        watches: Watches,
    }

    impl Node {
        fn start(files: &[&str]) -> Node {
            let root = tempfile::tempdir().unwrap();
            for path in files.iter().map(|file| root.path().join(RESET).join(file)) {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, "from before").unwrap();
            }
            let options = Options { root: root.path().to_owned(), ..crate::names::tests::options() };
            let node = Node { root, pods: watch::Sender::default(), watches: Watches::default() };
            let watches = node.watches.clone();
            let watch = move |folder: &Folder| {
                let (sender, mut states) = mpsc::unbounded_channel();
                watches.lock().unwrap().insert(folder.to_string(), sender);
                stream::poll_fn(move |context| states.poll_recv(context)).boxed()
            };
            let resource = watch::channel(Some(RESOURCE.to_owned())).1;
            tokio::spawn(Mirror::new(Arc::new(options)).run(watch, node.pods.subscribe(), resource));
            node
        }

        fn list<const N: usize>(&self, pods: [Pod; N]) {
            self.pods.send_replace(Arc::new(Pods::listed(pods)));
        }

        async fn publish(&self, folder: &str, state: Value) {
            until(|| self.watches.lock().unwrap().contains_key(folder)).await;
            self.watches.lock().unwrap()[folder].send(serde_json::from_value(state).unwrap()).unwrap();
        }

        fn path(&self, parent: &str, path: &str) -> PathBuf {
            self.root.path().join(parent).join(path)
        }

        fn holds(&self, parent: &str, path: &str, text: &str) -> bool {
            fs::read_to_string(self.path(parent, path)).is_ok_and(|found| found == text)
        }
    }

    fn marked(data: Value) -> Value {
        json!({"metadata": {"labels": {"reset": "true"}}, "data": data})
    }

    async fn until(condition: impl Fn() -> bool) {
        let wait = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap();
    }

    #[tokio::test]
    async fn files_follow_their_config_maps_until_the_jobs_last_pod_is_gone() {
        let node = Node::start(&[]);
        node.list([pod("a", "w0", "train"), pod("a", "w1", "train")]);
        let data = json!({"reset.json": " {}\r\n", "restartType": "hotReset", "checkCode": "00"});
        node.publish("a.reset-config-train", marked(data)).await;
        node.publish("a.data-trace-train", marked(json!({"profilingSwitch": "on"}))).await;
        until(|| node.holds(RESET, "a.reset-config-train/reset.json", " {}\r\n")).await;
        until(|| node.holds(TRACE, "a.data-trace-train/profilingSwitch", "on")).await;
        assert!(node.holds(RESET, "a.reset-config-train/restartType", "hotReset"));
        assert!(!node.path(RESET, "a.reset-config-train/checkCode").exists());

        node.list([pod("a", "w1", "train")]);
        node.publish("a.data-trace-train", json!({"metadata": {}, "data": {"profilingSwitch": "on"}})).await;
        until(|| !node.path(TRACE, "a.data-trace-train/profilingSwitch").exists()).await;
        assert!(node.holds(RESET, "a.reset-config-train/reset.json", " {}\r\n"));
        node.publish("a.reset-config-train", Value::Null).await;
        until(|| fs::read_dir(node.path(RESET, "a.reset-config-train")).unwrap().count() == 0).await;

        node.list([]);
        until(|| !node.path(RESET, "a.reset-config-train").exists()).await;
        until(|| !node.path(TRACE, "a.data-trace-train").exists()).await;
        assert!(node.watches.lock().unwrap().values().all(|watch| watch.is_closed()));
    }

    #[tokio::test]
    async fn a_start_removes_only_our_folders_of_jobs_that_have_left() {
        let kept = ["a.reset-config-train/reset.json", "a.data-trace-x/f", "notes/f", "a.reset-config-file"];
        let node = Node::start(&[&kept[..], &["a.reset-config-left/reset.json"]].concat());
        fs::create_dir(node.path(RESET, "a.reset-config-by-kubelet")).unwrap();
        node.list([pod("a", "w0", "train")]);
        until(|| node.path(TRACE, "a.data-trace-train").exists()).await;
        assert!(!node.path(RESET, "a.reset-config-left").exists());
        assert!(node.path(RESET, "a.reset-config-by-kubelet").exists());
        assert_eq!(kept.map(|file| node.holds(RESET, file, "from before")), [true; 4]);
    }

    #[tokio::test]
    async fn a_blocked_folder_delays_no_other_and_is_retried() {
        let node = Node::start(&["a.reset-config-train/reset.json/planted"]);
        node.list([pod("a", "w0", "train"), pod("b", "w0", "train")]);
        node.publish("a.reset-config-train", marked(json!({"reset.json": "a"}))).await;
        node.publish("b.reset-config-train", marked(json!({"reset.json": "b"}))).await;
        until(|| node.holds(RESET, "b.reset-config-train/reset.json", "b")).await;
        fs::remove_dir_all(node.path(RESET, "a.reset-config-train/reset.json")).unwrap();
        until(|| node.holds(RESET, "a.reset-config-train/reset.json", "a")).await;
    }
}
