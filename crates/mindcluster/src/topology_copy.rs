//! Keeps a copy of an A5's topology file in the cluster's shared folder for network diagnosis.

use std::{path::Path, time::Duration};

use chipmedic_ascend::hardware::{CardType, Hardware};
use serde::de::IgnoredAny;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::{Options, context::Context, mirror};

const EVERY: Duration = Duration::from_secs(30);
const MIB_MAX: u64 = 50;

pub(crate) async fn keep(cx: &Context) {
    let Some(root) = &cx.options.ras_root else { return };
    let (mut health_feed, mut last) = (cx.health_feed.clone(), Ok(()));
    loop {
        let (hardware, options, root) = (health_feed.take().await.hardware, cx.options.clone(), root.clone());
        // The folder is on a network file system, which may hang.
        let copied = spawn_blocking(move || copy(&options, &hardware, &root)).await;
        let outcome = copied.unwrap_or_else(|cause| Err(cause.to_string()));
        if let Some(cause) = outcome.as_ref().err().filter(|_| outcome != last) {
            warn!("the topology file is not copied below RAS_NET_ROOT_PATH: {cause}");
        }
        last = outcome;
        tokio::time::sleep(EVERY).await;
    }
}

fn copy(options: &Options, hardware: &Hardware, root: &Path) -> Result<(), String> {
    if hardware.card != CardType::A5 {
        return Err("only an A5 has one".to_owned());
    }
    if !root.is_dir() {
        return Err(format!("{} is not a folder", root.display()));
    }
    let (source, pod) =
        hardware.topology_file().zip(hardware.super_pod).ok_or("the driver names no product that we know")?;
    // ClusterD makes this folder when diagnosis is turned on.
    let folder = root.join(format!("cluster/super-pod-{}", pod.id));
    if !folder.exists() {
        return Ok(());
    }
    let source = options.on_node(source);
    let read = |path| chipmedic_agent::files::bytes(path, MIB_MAX);
    let bytes = read(&source).map_err(|cause| format!("{}: {cause}", source.display()))?;
    serde_json::from_slice::<IgnoredAny>(&bytes).map_err(|cause| format!("{}: {cause}", source.display()))?;
    let (rack, name) = (format!("rack-{}", pod.rack), format!("topo_{}.json", pod.server_index));
    let target = folder.join(&rack).join(&name);
    if read(&target).is_ok_and(|existing| existing == bytes) {
        return Ok(());
    }
    mirror::write_file(&folder, &rack, &name, &bytes)
        .map_err(|cause| format!("{}: {cause}", target.display()))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{MetadataExt, symlink},
    };

    use serde_json::json;

    use super::*;

    #[test]
    fn the_copy_waits_for_its_folder_follows_good_versions_and_no_symlink() {
        let dir = tempfile::tempdir().unwrap();
        let options = Options { root: dir.path().to_owned(), ..crate::names::tests::options() };
        let pod = json!({"id": 5, "size": 64, "kind": 2, "server_index": 2, "rack": 3});
        let hardware =
            json!({"card": "A5", "chip_name": "", "ai_cores": "Unknown", "chips": [], "super_pod": pod});
        let hardware = serde_json::from_value(hardware).unwrap();
        let source = dir.path().join("usr/local/Ascend/driver/topo/950/atlas_950_2.json");
        fs::create_dir_all(source.parent().unwrap()).unwrap();
        let offer = |text: &str| {
            fs::write(&source, text).unwrap();
            copy(&options, &hardware, dir.path())
        };
        let rack = dir.path().join("cluster/super-pod-5/rack-3");
        let target = rack.join("topo_2.json");

        assert_eq!((offer("[1]"), dir.path().join("cluster").exists()), (Ok(()), false));
        fs::create_dir_all(rack.parent().unwrap()).unwrap();
        symlink(dir.path(), &rack).unwrap();
        assert!(offer("[1]").is_err() && !target.exists());
        fs::remove_file(&rack).unwrap();

        offer("[1]").unwrap();
        let first = fs::metadata(&target).unwrap();
        offer("[1]").unwrap();
        assert_eq!((fs::metadata(&target).unwrap().ino(), first.mode() & 0o777), (first.ino(), 0o644));
        assert!(offer("[\n2").unwrap_err().contains("atlas_950_2.json: EOF while parsing a list at line 2"));
        assert_eq!(fs::read_to_string(&target).unwrap(), "[1]");
        offer("[2]").unwrap();
        assert_eq!(fs::read_to_string(&target).unwrap(), "[2]");
    }
}
