//! A kubelet in the test's folder, for tests that are not async.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use chipmedic_kubernetes::{
    DeviceKey, PodName,
    fake::{FakeKubelet, FakePodResources, PluginClient},
    wire::plugin::{ContainerAllocateResponse, Device, DevicePluginOptions, HEALTHY, RegisterRequest},
};
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
};

use crate::support::{Agent, Node, becomes, chipmedic};

/// Only ever reached by a test that fails.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Kubelet<'a> {
    node: &'a Node,
    fake: FakeKubelet,
    pub pod_resources: FakePodResources,
    runtime: Handle,
    driver: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl<'a> Kubelet<'a> {
    pub fn new(node: &'a Node) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let driver = thread::spawn(move || _ = runtime.block_on(stopped));
        let _context = handle.enter();
        fs::create_dir(Self::folder(node)).unwrap();
        Self {
            node,
            fake: FakeKubelet::start(&Self::folder(node)).unwrap(),
            pod_resources: FakePodResources::start(&node.path("pod-resources.sock")).unwrap(),
            runtime: handle.clone(),
            driver: Some((stop, driver)),
        }
    }

    pub fn folder(node: &Node) -> PathBuf {
        node.path("device-plugins")
    }

    /// The binary, knowing no kubelet but this one.
    pub fn command(&self) -> Command {
        Self::command_for(self.node)
    }

    fn command_for(node: &Node) -> Command {
        let mut command = chipmedic();
        command.env("NODE_NAME", "node-1");
        command.env("CHIPMEDIC_DEVICE_PLUGIN_DIR", Self::folder(node));
        command.env("CHIPMEDIC_POD_RESOURCES_SOCKET", node.path("pod-resources.sock"));
        command
    }

    pub fn run_command(&self, mode: &str, config: &str) -> Command {
        Self::run_command_for(self.node, mode, config)
    }

    /// Whether or not the node has a kubelet.
    pub fn run_command_for(node: &Node, mode: &str, config: &str) -> Command {
        let mut command = Self::command_for(node);
        command.args(["run", "--mode", mode, "--listen", "127.0.0.1:0", "--config"]);
        command.arg(node.config(config));
        command
    }

    pub fn recover(&self, config: &str) -> Agent {
        Agent::spawn(&mut self.run_command("recover", config), self.node)
    }

    /// The pod `team/<pod>` holds these of `huawei.com/Ascend910`, and no others.
    pub fn hold(&self, pod: &str, ids: &[&str]) {
        let held = ids.iter().map(|&id| DeviceKey { resource: "huawei.com/Ascend910".into(), id: id.into() });
        let name = PodName { namespace: "team".to_owned(), name: pod.to_owned() };
        self.pod_resources.change(|listing| drop(listing.insert(name, held.collect())));
    }

    /// Starts `run --mode protect` with this configuration.
    pub fn protect(&self, config: &str) -> Agent {
        Agent::spawn(&mut self.run_command("protect", config), self.node)
    }

    pub fn restart(&mut self) {
        let _context = self.runtime.enter();
        self.fake.restart().unwrap();
    }

    pub fn registrations(&self) -> Vec<RegisterRequest> {
        self.fake.registrations()
    }

    /// Waits for the `nth` registration of `huawei.com/<kind>`, counting from 1, and for its first list.
    #[track_caller]
    pub fn plugin(&self, kind: &str, nth: usize) -> Plugin {
        self.resource(&format!("huawei.com/{kind}"), nth)
    }

    #[track_caller]
    pub fn resource(&self, resource: &str, nth: usize) -> Plugin {
        let client = wait(&self.runtime, "a registration", self.fake.plugin(resource, nth)).unwrap();
        let mut stream = wait(&self.runtime, "ListAndWatch", client.list_and_watch()).unwrap();
        let (sender, lists) = watch::channel(Vec::new());
        self.runtime.spawn(async move {
            while let Ok(Some(devices)) = stream.next().await {
                sender.send_modify(|lists| lists.push(List { at: Instant::now(), devices }));
            }
        });
        let plugin = Plugin { client, lists, runtime: self.runtime.clone() };
        plugin.wait_for_list(|_| true);
        plugin
    }
}

impl Drop for Kubelet<'_> {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.driver.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }
}

/// One message of ListAndWatch.
#[derive(Clone, Debug)]
pub struct List {
    #[allow(dead_code, reason = "the benchmark reads it")]
    pub at: Instant,
    pub devices: Vec<Device>,
}

impl List {
    pub fn ids(&self) -> Vec<String> {
        self.devices.iter().map(|device| device.id.clone()).collect()
    }

    pub fn unhealthy(&self) -> Vec<String> {
        self.devices
            .iter()
            .filter(|device| device.health != HEALTHY)
            .map(|device| device.id.clone())
            .collect()
    }
}

/// One registration, and every list that it has sent.
pub struct Plugin {
    client: PluginClient,
    lists: watch::Receiver<Vec<List>>,
    runtime: Handle,
}

impl Plugin {
    /// Once the plugin has ended its stream, the kubelet counts every device as unhealthy.
    pub fn has_ended(&self) -> bool {
        self.lists.has_changed().is_err()
    }

    #[track_caller]
    pub fn wait_for_end(&self) {
        becomes(|| self.has_ended(), true);
    }

    pub fn latest(&self) -> List {
        self.lists.borrow().last().unwrap().clone()
    }

    pub fn lists(&self) -> Vec<List> {
        self.lists.borrow().clone()
    }

    /// The unhealthy ids of each list so far, comma-joined.
    pub fn history(&self) -> Vec<String> {
        self.lists().iter().map(|list| list.unhealthy().join(",")).collect()
    }

    /// Waits, without polling, until the latest list is as wanted.
    #[track_caller]
    pub fn wait_for_list(&self, is_wanted: impl Fn(&List) -> bool) -> List {
        let mut lists = self.lists.clone();
        let wanted = lists.wait_for(|lists| lists.last().is_some_and(&is_wanted));
        wait(&self.runtime, "a list", wanted).unwrap().last().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_unhealthy(&self, ids: &[&str]) {
        becomes(|| self.latest().unhealthy(), ids);
    }

    #[track_caller]
    pub fn options(&self) -> DevicePluginOptions {
        wait(&self.runtime, "the options", self.client.options()).unwrap()
    }

    #[track_caller]
    pub fn preferred(&self, available: &[&str], size: u16) -> Vec<String> {
        wait(&self.runtime, "a preference", self.client.preferred(available, &[], size)).unwrap()
    }

    #[track_caller]
    pub fn allocate(&self, ids: &[&str]) -> Result<ContainerAllocateResponse, String> {
        wait(&self.runtime, "Allocate", self.client.allocate(ids)).map_err(|error| error.to_string())
    }
}

#[track_caller]
fn wait<T>(runtime: &Handle, what: &str, work: impl Future<Output = T>) -> T {
    match runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }) {
        Ok(outcome) => outcome,
        Err(_) => panic!("waited in vain for {what}"),
    }
}
