//! Percents of a chip, and their files.

use std::{fs, ops::Range, path::PathBuf};

use chipmedic_ascend::hardware::DieSerial;
use chipmedic_kubernetes::wire::plugin::ContainerAllocateResponse;

use super::*;
use crate::{HotReset, Slicing, plugin::view::PREDICATE_TIME};

const QUOTA: &str = "huawei.com/scheduler.softShareDev.";

fn node(mut hardware: Hardware) -> Node {
    hardware.hbm_mb = Some(1000);
    for chip in &mut hardware.chips {
        chip.die_serial = Some(DieSerial([0xA, 0, 0, 0, chip.physical.0]));
    }
    let mut node = Node::new(hardware);
    (node.options.volcano, node.options.publish, node.options.hot_reset) = (true, true, HotReset::Idle);
    node.options.slicing = Slicing::SoftShares { config_dir: "/share".into() };
    node
}

/// A pod of the job `serve`, with 100 MB.
fn sharer(name: &str, chip: u32, cores: usize) -> Pod {
    let annotations = [
        (RESOURCE.to_owned(), format!("Ascend910-{chip}")),
        (PREDICATE_TIME.to_owned(), "1".to_owned()),
        (format!("{QUOTA}aicoreQuota"), cores.to_string()),
        (format!("{QUOTA}hbmQuota"), "100".to_owned()),
        (format!("{QUOTA}policy"), "elastic".to_owned()),
    ];
    let labels = [("volcano.sh/job-name".to_owned(), "serve".to_owned())].into();
    Pod { labels, annotations: annotations.into(), ..pod(name, RESOURCE, &[cores]) }
}

fn with(mut pod: Pod, key: &str, value: &str) -> Pod {
    pod.annotations.insert(key.to_owned(), value.to_owned());
    pod
}

/// Ids that are named after chip 0.
fn ids(shares: Range<usize>) -> Vec<String> {
    shares.map(|share| format!("Ascend910-0-{share}")).collect()
}

fn refs(ids: &[String]) -> Vec<&str> {
    ids.iter().map(String::as_str).collect()
}

impl Node {
    async fn admit(&self, plugin: &PluginClient, pod: &Pod, ids: &[String]) -> ContainerAllocateResponse {
        self.show(pod);
        let response = soon(plugin.allocate(&refs(ids))).await.unwrap();
        self.list(pod, &refs(ids));
        self.show(&Pod { admitted: Some(jiff::Timestamp::UNIX_EPOCH), ..pod.clone() });
        response
    }

    fn file(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    /// As `team.serve/5_0`.
    fn quota_folders(&self) -> Vec<String> {
        let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().map(|it| it.unwrap().path());
        let folders = entries(self.file("etc/enpu")).flat_map(entries);
        let name = |path: PathBuf| path.strip_prefix(self.file("etc/enpu")).unwrap().display().to_string();
        Vec::from_iter(folders.map(name).collect::<BTreeSet<_>>())
    }

    async fn folders_become(&self, expected: &[&str]) {
        soon(async {
            while self.quota_folders() != expected {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
        .await;
    }

    async fn full_chips_become(&self, names: &[&str]) {
        let is_expected = |it: &Option<InUse>| it.as_ref().is_some_and(|it| it.devices.iter().eq(names));
        soon(self.in_use.subscribe().wait_for(is_expected)).await.unwrap();
    }
}

#[tokio::test]
async fn as_many_percents_as_chips_are_no_whole_node_and_the_shared_file_is_never_emptied() {
    let mut node = node(a2());
    let plugin = node.start(RESOURCE).await;
    let first = node.admit(&plugin, &sharer("first", 5, 8), &ids(0..8)).await;
    assert_eq!(first.envs["ASCEND_VISIBLE_DEVICES"], "5");
    let die = "0000000A-00000000-00000000-00000000-00000005";
    let (shared, folder) = (node.file(&format!("share/5/{die}")), node.file("etc/enpu/team.serve/5_0"));
    let mounts: Vec<_> = first
        .mounts
        .iter()
        .map(|it| (PathBuf::from(&it.host_path), it.container_path.clone(), it.read_only))
        .collect();
    let quota_mount = (folder.clone(), "/etc/enpu/vcann-rt/".to_owned(), true);
    assert_eq!(mounts, [(shared.clone(), format!("/dev/shm/{die}"), false), quota_mount]);
    assert_eq!(
        fs::read_to_string(folder.join("npu_info.config")).unwrap(),
        format!(
            "physical-npu-id=5\nvirtual-npu-id=0\naicore-quota=8\nmemory-quota=100\nshm-id={die}\nscheduling-policy=2"
        )
    );
    assert_eq!(node.patch(1).await[PREDICATE_TIME], u64::MAX.to_string());

    fs::write(&shared, "in use").unwrap();
    node.admit(&plugin, &Pod { labels: BTreeMap::new(), ..sharer("second", 5, 2) }, &ids(8..10)).await;
    assert_eq!(fs::read_to_string(&shared).unwrap(), "in use");
    assert_eq!(node.quota_folders(), ["team.serve/5_0", "team.uid-second/5_1"]);
}

#[tokio::test]
async fn a_pods_containers_share_one_quota_and_an_a5_goes_by_logic_id() {
    const NPU: &str = "huawei.com/npu";
    let mut node = node(a5());
    let containers = pod("pair", NPU, &[1, 2]).containers;
    node.show(&with(Pod { containers, ..sharer("pair", 0, 3) }, NPU, "npu-1"));
    let plugin = node.start(NPU).await;
    let one = soon(plugin.allocate(&["npu-4-0"])).await.unwrap();
    assert_eq!(one, soon(plugin.allocate(&["npu-4-1", "npu-6-99"])).await.unwrap());
    assert_eq!(node.quota_folders(), ["team.serve/1_0"]);
    assert!(node.file("share/1/0000000A-00000000-00000000-00000000-00000005").is_file());
}

#[tokio::test]
async fn a_chip_is_free_until_its_cores_or_its_memory_are_gone_and_is_held_from_the_first_percent() {
    let mut node = node(a2());
    let plugin = node.start(RESOURCE).await;
    node.admit(&plugin, &sharer("most", 5, 90), &ids(0..90)).await;
    node.chips_in_use_become(&[5]).await;
    node.full_chips_become(&[]).await;
    node.show(&sharer("promised", 2, 7));
    let held = |it: &Allocations| {
        let chips = it.holders.iter().flat_map(|holder| &holder.devices).map(ToString::to_string);
        it.is_complete && chips.eq(["5", "2"])
    };
    soon(node.allocations.subscribe().wait_for(held)).await.unwrap();

    let greedy = with(sharer("greedy", 6, 1), &format!("{QUOTA}hbmQuota"), "1000");
    node.admit(&plugin, &greedy, &ids(90..91)).await;
    node.full_chips_become(&["Ascend910-6"]).await;
    let rest: Vec<_> = (0..10).map(|share| format!("Ascend910-5-{share}")).collect();
    node.admit(&plugin, &sharer("rest", 5, 10), &rest).await;
    node.full_chips_become(&["Ascend910-5", "Ascend910-6"]).await;
}

#[tokio::test]
async fn after_a_restart_a_bad_chip_takes_a_hundred_ids_away_and_its_pods_first() {
    let mut node = node(a2());
    let running = |pod: Pod, real: &str| with(Pod { phase: Phase::Running, ..pod }, view::REAL_DEVICES, real);
    let sharing = running(sharer("sharing", 5, 30), "Ascend910-5");
    node.show(&sharing);
    node.list(&sharing, &refs(&ids(0..30)));
    // It was started before the node shared its chips.
    let whole = running(pod("whole", RESOURCE, &[1]), "Ascend910-7");
    node.show(&whole);
    node.list(&whole, &["Ascend910-1"]);
    node.set(5, ChipCondition::Withdrawn);
    let plugin = node.start(RESOURCE).await;
    let mut lists = plugin.list_and_watch().await.unwrap();
    let own = (0..70).map(|share| format!("Ascend910-5-{share}"));
    assert_eq!(next_unhealthy(&mut lists).await, Vec::from_iter(ids(0..30).into_iter().chain(own)));
    node.full_chips_become(&["Ascend910-7"]).await;
}

#[tokio::test]
async fn a_pod_that_cannot_have_its_share_is_told_why_and_leaves_no_files() {
    let mut node = node(a2());
    node.set(3, ChipCondition::Withdrawn);
    node.change_inventory(|inventory| Arc::make_mut(&mut inventory.hardware).chips[4].die_serial = None);
    fs::create_dir(node.file("share")).unwrap();
    fs::write(node.file("share/6"), "").unwrap();
    let plugin = node.start(RESOURCE).await;
    let (cores, memory) = (format!("{QUOTA}aicoreQuota"), format!("{QUOTA}hbmQuota"));
    let cases = [
        (&*cores, "3", "asks for 2 percent of an NPU, but its annotation"),
        (&cores, "101", "from 1 to 100, not \"101\""),
        (&memory, "1\nshm-id=x", "hbmQuota of pod team/2 must be a whole number of MB"),
        (&format!("{QUOTA}policy"), "fair", "fixed-share, elastic or best-effort, not \"fair\""),
        (RESOURCE, "Ascend910-1,Ascend910-2", "a share of one NPU"),
        (RESOURCE, "Ascend910-3", "Ascend910-3 is withdrawn"),
        (RESOURCE, "Ascend910-4", "the die id of Ascend910-4"),
        (RESOURCE, "Ascend910-6", "share/6/0000000A"),
    ];
    for (number, (key, value, message)) in cases.into_iter().enumerate() {
        node.show(&with(sharer(&number.to_string(), 5, 2), key, value));
        let refusal = refusal(&plugin, &refs(&ids(0..2))).await;
        assert!(refusal.contains(message), "{refusal}");
    }
    let mut plain = sharer("plain", 5, 2);
    plain.annotations.remove(&memory);
    node.show(&plain);
    assert!(refusal(&plugin, &refs(&ids(0..2))).await.contains(&format!("needs the annotation {memory}")));
    assert!(!node.file("etc").exists() && !node.file("share/5").exists());
}

#[tokio::test]
async fn folders_from_before_a_crash_go_only_once_their_pods_are_known_to_be_gone() {
    let mut node = node(a2());
    let folders = [
        ("other.forced/1_0", Some("uid-forced")),
        ("team.gone/2_0", None),
        ("team.serve/5_0", Some("uid-dead")),
        ("team.serve/5_1", Some("uid-unwatched")),
        ("team.serve/5_2", None),
        ("team.serve/notes", None),
    ];
    for (folder, owner) in folders {
        let folder = node.file("etc/enpu").join(folder);
        fs::create_dir_all(&folder).unwrap();
        owner.inspect(|uid| fs::write(folder.join(".pod"), uid).unwrap());
    }
    let labels = json!({"volcano.sh/job-name": "serve"});
    let metadata =
        json!({"namespace": "team", "name": "unwatched", "uid": "uid-unwatched", "labels": labels});
    node.api_pods.send_replace(vec![json!({"metadata": metadata})]);
    node.list(&Pod { namespace: "other".into(), ..sharer("forced", 1, 1) }, &["Ascend910-1-0"]);
    node.api_is_down.store(true, Ordering::SeqCst);
    node.pods.send_replace(Arc::new(Pods::listed([])));
    node.start(RESOURCE).await;
    soon(node.api.requests.clone().wait_for(|all| all.len() >= 2)).await.unwrap();
    assert_eq!(node.quota_folders(), folders.map(|(folder, _)| folder));

    node.api_is_down.store(false, Ordering::SeqCst);
    node.pods.send_modify(|_| {});
    node.folders_become(&["other.forced/1_0", "team.serve/5_1", "team.serve/5_2", "team.serve/notes"]).await;
    assert!(!node.file("etc/enpu/team.gone").exists());

    node.api_pods.send_replace(Vec::new());
    node.pod_resources.change(|listing| listing.clear());
    node.pods.send_modify(|_| {});
    node.folders_become(&["team.serve/notes"]).await;
}
