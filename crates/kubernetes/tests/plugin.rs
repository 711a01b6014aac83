//! The device plugin server, over real sockets.
#![cfg(test)]

use std::{os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use chipmedic_kubernetes::{
    GroupId, KubeletId, NumaNode, ResourceName,
    fake::{DeviceLists, FakeKubelet},
    plugin::{self, Allocator, Device, Health, Placement, Resource},
    wire::plugin::ContainerAllocateResponse,
};
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

const CHIP: &str = "example.com/chip";

struct Echo;

impl Allocator for Echo {
    type Refusal = &'static str;

    async fn allocate(
        &self,
        _: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, &'static str> {
        if ids[0].0 == "3" {
            return Err("3 is withdrawn");
        }
        Ok(ContainerAllocateResponse {
            envs: [("FIRST".into(), ids[0].to_string())].into(),
            ..Default::default()
        })
    }
}

fn resource(name: &str) -> Resource {
    let device = |n: u32| Device {
        id: KubeletId(n.to_string()),
        health: Health::Healthy,
        group: GroupId(n / 2),
        numa_node: Some(NumaNode(1)),
    };
    Resource {
        name: ResourceName(format!("example.com/{name}")),
        socket: format!("{name}.sock"),
        placement: Placement::Grouped,
        devices: (0..4).map(device).collect(),
    }
}

struct Plugin {
    resources: watch::Sender<Vec<Resource>>,
    reregister: Arc<Notify>,
    task: JoinHandle<()>,
}

fn start(folder: &Path) -> Plugin {
    let (resources, receiver) = watch::channel(vec![resource("chip")]);
    let reregister = Arc::new(Notify::new());
    let task = tokio::spawn(plugin::serve(folder.to_owned(), receiver, Arc::new(Echo), reregister.clone()));
    Plugin { resources, reregister, task }
}

/// Shorter than the fallback for inotify, so that the fallback cannot pass a test.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(4), future).await.expect("it did not happen in time")
}

async fn watch_nth(kubelet: &FakeKubelet, nth: usize) -> DeviceLists {
    let mut lists = soon(kubelet.plugin(CHIP, nth)).await.unwrap().list_and_watch().await.unwrap();
    assert_eq!(soon(lists.next()).await.unwrap().unwrap().len(), 4);
    lists
}

#[tokio::test]
async fn the_whole_list_is_sent_at_once_and_on_every_change() {
    let folder = tempfile::tempdir().unwrap();
    let kubelet = FakeKubelet::start(folder.path()).unwrap();
    let plugin = start(folder.path());
    let mut lists = watch_nth(&kubelet, 1).await;
    let mode = folder.path().join("chip.sock").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    // Another resource's coming is no change to this one.
    plugin.resources.send_modify(|all| all.push(resource("other")));
    soon(kubelet.plugin("example.com/other", 1)).await.unwrap();
    plugin.resources.send_modify(|all| all[0].devices[2].health = Health::Unhealthy);
    let list = soon(lists.next()).await.unwrap().unwrap();
    let health: Vec<_> = list.iter().map(|it| it.health.as_str()).collect();
    assert_eq!(health, ["Healthy", "Healthy", "Unhealthy", "Healthy"]);
    assert_eq!(list[0].topology.as_ref().unwrap().nodes[0].id, 1);

    plugin.resources.send_modify(|all| drop(all.remove(0)));
    assert_eq!(soon(lists.next()).await.unwrap(), None);
    assert!(!folder.path().join("chip.sock").exists());
    plugin.task.abort();
    plugin.task.await.unwrap_err();
    assert!(!folder.path().join("other.sock").exists());
}

#[tokio::test]
async fn a_bad_allocate_is_a_clear_error_and_affects_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let kubelet = FakeKubelet::start(folder.path()).unwrap();
    let _plugin = start(folder.path());
    let client = soon(kubelet.plugin(CHIP, 1)).await.unwrap();
    for (ids, why) in [
        (&["0", "9"][..], "InvalidArgument: example.com/chip has no device \"9\""),
        (&["0", "0"], "InvalidArgument: 0 was asked for twice"),
        (&[], "InvalidArgument: no device was asked for"),
        (&["3"], "FailedPrecondition: 3 is withdrawn"),
    ] {
        assert_eq!(client.allocate(ids).await.unwrap_err().to_string(), why);
    }
    assert_eq!(client.allocate(&["1"]).await.unwrap().envs["FIRST"], "1");
    assert!(client.options().await.unwrap().get_preferred_allocation_available);
    assert_eq!(client.preferred(&["1", "2", "3"], &[], 2).await.unwrap(), ["2", "3"]);
}

#[tokio::test]
async fn each_new_kubelet_gets_a_registration_and_the_true_list() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = start(folder.path());
    soon(async {
        while !folder.path().join("chip.sock").exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    let mut kubelet = FakeKubelet::start(folder.path()).unwrap();
    let _first = watch_nth(&kubelet, 1).await;

    kubelet.stop();
    plugin.resources.send_modify(|all| all[0].devices[0].health = Health::Unhealthy);
    kubelet.restart().unwrap();
    let mut lists = soon(kubelet.plugin(CHIP, 2)).await.unwrap().list_and_watch().await.unwrap();
    assert_eq!(soon(lists.next()).await.unwrap().unwrap()[0].health, "Unhealthy");
}

#[tokio::test]
async fn it_registers_again_when_its_stream_ends_and_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let kubelet = FakeKubelet::start(folder.path()).unwrap();
    let plugin = start(folder.path());
    drop(watch_nth(&kubelet, 1).await);
    let mut second = watch_nth(&kubelet, 2).await;
    plugin.reregister.notify_one();
    assert_eq!(soon(second.next()).await.unwrap(), None);
    watch_nth(&kubelet, 3).await;
}

#[tokio::test]
async fn a_plugin_that_was_replaced_leaves_its_successors_socket_alone() {
    let folder = tempfile::tempdir().unwrap();
    let kubelet = FakeKubelet::start(folder.path()).unwrap();
    let old = start(folder.path());
    let mut old_lists = watch_nth(&kubelet, 1).await;
    let _new = start(folder.path());
    assert_eq!(soon(old_lists.next()).await.unwrap(), None);
    let _lists = watch_nth(&kubelet, 2).await;
    assert!(tokio::time::timeout(Duration::from_millis(500), kubelet.plugin(CHIP, 3)).await.is_err());
    old.task.abort();
    old.task.await.unwrap_err();
    assert!(folder.path().join("chip.sock").exists());
}
