//! The pod watch, against an API server that is a script.
#![cfg(test)]

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use chipmedic_kubernetes::{
    fake::FakeApi,
    pods::{self, ContainerKind, Phase},
};
use serde_json::{Value, json};

fn pod(name: &str, phase: &str) -> Value {
    let container = |count: &str| json!({"resources": {"limits": {"cpu": "2", "example.com/chip": count}}});
    let mut sidecar = container("1");
    sidecar["restartPolicy"] = "Always".into();
    json!({
        "metadata": {"namespace": "team", "name": name, "uid": name, "resourceVersion": "2"},
        "spec": {"initContainers": [sidecar, container("1k")], "containers": [container("2"), {}]},
        "status": {"phase": phase},
    })
}

#[tokio::test]
async fn the_watch_outlasts_an_outage_and_follows_this_nodes_pods() {
    let calls = AtomicUsize::new(0);
    let api = FakeApi::new(move |_| match calls.fetch_add(1, Ordering::SeqCst) {
        0 => Some((500, "down".into())),
        1 => {
            let items = [pod("stays", "Running"), pod("ends", "Running"), pod("goes", "Running")];
            Some((200, json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string()))
        }
        2 => {
            let modified = json!({"type": "MODIFIED", "object": pod("ends", "Failed")});
            let deleted = json!({"type": "DELETED", "object": pod("goes", "Running")});
            Some((200, format!("{modified}\n{deleted}\n")))
        }
        _ => None,
    });
    let (mut pods, task) = pods::watch(api.client.clone(), "node-1", pods::Start::Fresh);
    assert!(!pods.borrow().is_listed());
    tokio::spawn(task);
    let two = pods.wait_for(|pods| pods.iter().count() == 2);
    let pods = tokio::time::timeout(Duration::from_secs(10), two).await.unwrap().unwrap().clone();

    let phases: Vec<_> = pods.iter().map(|pod| (pod.name.as_str(), pod.phase)).collect();
    assert_eq!(phases, [("ends", Phase::Ended), ("stays", Phase::Running)]);
    let (pod, chip) = (pods.iter().next().unwrap(), "example.com/chip".into());
    let requests: Vec<_> = pod.requests(&chip).collect();
    assert_eq!(
        requests,
        [(ContainerKind::Sidecar, 1), (ContainerKind::Init, 1000), (ContainerKind::Main, 2)]
    );
    assert_eq!((pod.lasting_request(&chip), pod.peak_request(&chip)), (3, 1001));
    assert!(api.requests.borrow().iter().all(|it| it.path.contains("fieldSelector=spec.nodeName%3Dnode-1")));
    assert!(
        api.requests.borrow().iter().all(|it| !it.path.contains("limit=")),
        "a second page would be costly"
    );
}
