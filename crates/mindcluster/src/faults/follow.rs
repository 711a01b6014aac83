//! Keeps the catalog in step with the fault tables' files and ConfigMap.

use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
    time::Duration,
};

use chipmedic_agent::{config::recovery::Grace, engine::EngineHandle, update};
use chipmedic_ascend::backend::Hints;
use chipmedic_core::Catalog;
use futures_util::{StreamExt, stream};
use tokio::{sync::watch, time::MissedTickBehavior};

use super::{CONFIG_MAP, SwitchTable, settings::Settings};
use crate::{NAMESPACE, config_map};

const POLL_PERIOD: Duration = Duration::from_secs(1);

/// The catalog to start with. `last` holds the ConfigMap's last good keys, which replace their files.
fn from_files(config_dir: &Path, base: &Catalog, last: &BTreeMap<String, String>) -> Catalog {
    let mut settings = Settings::open(config_dir, last);
    log(&mut settings);
    settings.catalog(base)
}

pub(crate) struct Senders {
    /// Starts with the result of [`from_files`].
    pub catalogs: watch::Sender<Catalog>,
    pub grace: watch::Sender<Grace>,
    pub switch_table: watch::Sender<SwitchTable>,
    /// The ConfigMap's last good keys, to be stored for the next start.
    pub remember: watch::Sender<BTreeMap<String, String>>,
    /// True once the others reflect the ConfigMap, or its absence.
    pub listed: watch::Sender<bool>,
}

pub struct Catalogs {
    /// Without MindCluster's fault configuration.
    pub base: Catalog,
    /// With that configuration, as it was at the start.
    pub in_force: Catalog,
}

/// Puts MindCluster's fault tables into the catalog. `keys` are its ConfigMap's last good ones.
pub fn apply_tables(config_dir: &Path, keys: &BTreeMap<String, String>, catalog: &mut Catalog) -> Catalogs {
    // The outputs get none of the operator's grades, which a reload may change.
    let own_grades = catalog.replace_own_grades(Default::default());
    let in_force = from_files(config_dir, catalog, keys);
    let base = std::mem::replace(catalog, in_force.clone());
    catalog.replace_own_grades(own_grades);
    Catalogs { base, in_force }
}

/// Keeps the agent grading by the files, where no device plugin does. It never ends.
pub async fn follow_files(engine: EngineHandle, config_dir: PathBuf, catalogs: Catalogs, hints: Hints) {
    let (sender, mut in_force) = watch::channel(catalogs.in_force);
    let senders = Senders {
        catalogs: sender,
        grace: hints.grace,
        switch_table: watch::Sender::default(),
        remember: watch::Sender::default(),
        listed: watch::Sender::default(),
    };
    let apply = async {
        while in_force.changed().await.is_ok() {
            let catalog = in_force.borrow_and_update().clone();
            engine.regrade(catalog).await;
        }
    };
    tokio::join!(follow(config_dir, None, catalogs.base, BTreeMap::new(), senders), apply);
}

/// Sends every change of the tables. It never ends.
pub(crate) async fn follow(
    config_dir: PathBuf,
    client: Option<kube::Client>,
    base: Catalog,
    last: BTreeMap<String, String>,
    Senders { catalogs, grace, switch_table, remember, listed }: Senders,
) {
    let mut settings = Settings::open(&config_dir, &last);
    // `from_files` has already logged these.
    settings.messages.clear();
    let mut answered = client.is_none();
    let mut answers = client
        .map_or_else(|| stream::empty().boxed(), |client| config_map::watch(client, NAMESPACE, CONFIG_MAP))
        .fuse();
    let mut polls = tokio::time::interval(POLL_PERIOD);
    polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut named = Vec::new();
    loop {
        log(&mut settings);
        let catalog = settings.catalog(&base);
        let named_before = mem::replace(&mut named, settings.overrides().into_keys().collect());
        let mut codes = base.codes().chain(named_before).chain(named.iter().cloned());
        if codes.any(|code| catalog.grade(&code, None) != catalogs.borrow().grade(&code, None)) {
            tracing::info!("the fault configuration has changed");
            catalogs.send_replace(catalog);
        }
        drop(codes);
        update(&grace, settings.grace());
        update(&switch_table, settings.switch_table());
        update(&remember, settings.good_keys());
        update(&listed, answered);
        loop {
            tokio::select! {
                Some(answer) = answers.next() => {
                    settings.set_keys(&answer.map(config_map::values).unwrap_or_default());
                    answered = true;
                    break;
                }
                _ = polls.tick() => if settings.poll_files() {
                    break;
                },
            }
        }
    }
}

fn log(settings: &mut Settings) {
    for message in settings.messages.drain(..) {
        tracing::warn!("{message}");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use chipmedic_core::Level;
    use serde_json::{Value, json};
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
        time::timeout,
    };

    use super::*;
    use crate::faults::settings::tests::{base, grade, listing};

    const PATIENCE: Duration = Duration::from_secs(60);

    struct Follower {
        catalogs: watch::Receiver<Catalog>,
        remembered: watch::Receiver<BTreeMap<String, String>>,
        listed: watch::Receiver<bool>,
    }

    impl Follower {
        fn start(dir: &Path, client: Option<kube::Client>, last: BTreeMap<String, String>) -> Follower {
            let (catalog_sender, catalogs) = watch::channel(from_files(dir, &base(), &last));
            let (remember, remembered) = watch::channel(last.clone());
            let (list, listed) = watch::channel(false);
            let senders = Senders {
                catalogs: catalog_sender,
                grace: watch::Sender::default(),
                switch_table: watch::Sender::default(),
                remember,
                listed: list,
            };
            tokio::spawn(follow(dir.to_owned(), client, base(), last, senders));
            Follower { catalogs, remembered, listed }
        }

        async fn listed(&mut self) {
            timeout(PATIENCE, self.listed.wait_for(|&listed| listed)).await.unwrap().unwrap();
        }

        async fn next_level(&mut self) -> Level {
            timeout(PATIENCE, self.catalogs.changed()).await.unwrap().unwrap();
            grade(&self.catalogs.borrow()).level
        }
    }

    /// Answers the client's next request, and gives its first line.
    async fn answer(api: &TcpListener, status: u16, body: Value) -> String {
        let mut stream = BufReader::new(timeout(PATIENCE, api.accept()).await.unwrap().unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        let response = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}\n");
        stream.write_all(response.as_bytes()).await.unwrap();
        head.lines().next().unwrap().to_owned()
    }

    #[tokio::test]
    async fn without_an_api_server_the_files_are_followed() {
        let dir = tempfile::tempdir().unwrap();
        let mut follower = Follower::start(dir.path(), None, BTreeMap::new());
        follower.listed().await;
        assert!(!follower.catalogs.has_changed().unwrap());
        fs::write(dir.path().join("faultCode.json"), listing("RestartNPUCodes")).unwrap();
        assert_eq!(follower.next_level().await, Level::Reset);
    }

    #[tokio::test]
    async fn an_api_error_keeps_the_last_good_configuration() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("faultCode.json"), listing("RestartNPUCodes")).unwrap();
        let api = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", api.local_addr().unwrap()).parse().unwrap());
        let keys = |text: String| BTreeMap::from([("faultCode.json".to_owned(), text)]);
        let object =
            |text| json!({"metadata": {"name": CONFIG_MAP, "resourceVersion": "7"}, "data": keys(text)});
        let failure = json!({"kind": "Status", "status": "Failure", "code": 500});
        let last = keys(listing("SeparateNPUCodes"));
        let mut follower = Follower::start(dir.path(), Some(config.try_into().unwrap()), last);
        assert_eq!(grade(&follower.catalogs.borrow()).level, Level::Isolate);

        let request = answer(&api, 500, failure.clone()).await;
        assert!(request.contains("/namespaces/kube-system/configmaps?"), "{request}");
        assert!(request.contains("metadata.name%3Dmindx-dl-fault-config"), "{request}");
        answer(&api, 500, failure.clone()).await;
        assert!(!*follower.listed.borrow());

        let respelled = listing("SeparateNPUCodes").to_lowercase();
        answer(
            &api,
            200,
            json!({"metadata": {"resourceVersion": "7"}, "items": [object(respelled.clone())]}),
        )
        .await;
        follower.listed().await;
        assert_eq!(*follower.remembered.borrow(), keys(respelled));
        answer(&api, 500, failure).await;
        assert!(!follower.catalogs.has_changed().unwrap());

        answer(&api, 200, json!({"type": "MODIFIED", "object": object(listing("SubHealthFaultCodes"))}))
            .await;
        assert_eq!(follower.next_level().await, Level::Degrade);
        answer(&api, 200, json!({"type": "DELETED", "object": object(String::new())})).await;
        assert_eq!(follower.next_level().await, Level::Reset);
        assert!(follower.remembered.borrow().is_empty());
    }
}
