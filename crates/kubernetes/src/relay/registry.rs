//! Takes the plugin's registrations, and follows each of its resources for as long as it answers.

use std::{collections::BTreeMap, fs, future::pending, path::Path, sync::Arc, time::Duration};

use chipmedic_core::printable;
use futures_util::StreamExt;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_stream::StreamMap;
use tonic::Status;
use tracing::{info, warn};

use super::{Plugin, Sockets, plugin::Updates};
use crate::{
    Error, HANDOVER, ResourceName,
    grpc::{self, Server},
    retry::FailureLog,
    wire::plugin as wire,
};

/// A node in mixed MIG mode has a resource for each profile, which makes fewer than 20.
const RESOURCES_MAX: usize = 64;
/// While no plugin answers, a kubelet that starts may delete the name at which the next would register.
const RECHECK: Duration = Duration::from_secs(1);

pub type Plugins = BTreeMap<ResourceName, Arc<Plugin>>;
type Registration = (wire::RegisterRequest, oneshot::Sender<Result<(), String>>);

pub struct Registry<'a> {
    sockets: &'a Sockets,
    is_resource: fn(&str) -> bool,
    plugins: &'a watch::Sender<Plugins>,
    updates: StreamMap<ResourceName, Updates>,
}

impl<'a> Registry<'a> {
    pub fn new(
        sockets: &'a Sockets,
        is_resource: fn(&str) -> bool,
        plugins: &'a watch::Sender<Plugins>,
    ) -> Self {
        Self { sockets, is_resource, plugins, updates: StreamMap::new() }
    }

    /// Keeps `plugins` current, and never ends.
    pub async fn follow(mut self) {
        for resource in self.sockets.linked() {
            self.reconnect(&resource).await;
        }
        let (sender, mut registrations) = mpsc::channel(1);
        let (mut server, mut failures) = (None, FailureLog::default());
        // A plugin that found nobody here waits half a minute before it tries again, unless we call it.
        let mut must_announce = self.updates.is_empty();
        loop {
            must_announce |= self.updates.is_empty() && !self.sockets.announced().is_symlink();
            let mut prepare = || {
                if server.is_none() || !self.sockets.listener().exists() {
                    server = Some(listen(self.sockets, sender.clone())?);
                }
                if must_announce {
                    let failed = |cause| Error::Listen { socket: self.sockets.announced(), cause };
                    self.sockets.announce().map_err(failed)?;
                    must_announce = false;
                }
                Ok::<_, Error>(())
            };
            match prepare() {
                Ok(()) => failures.end("the relay takes registrations"),
                Err(error) => failures.report(format!("the relay takes no registration: {error}")),
            }
            tokio::select! {
                Some((request, reply)) = registrations.recv() => drop(reply.send(self.register(request).await)),
                Some((resource, update)) = self.updates.next() => match update {
                    Some(plugin) => self.publish(resource, plugin),
                    None => {
                        for resource in self.drop_ended(resource).await {
                            self.reconnect(&resource).await;
                        }
                    }
                },
                () = sleep(RECHECK), if self.updates.is_empty() || server.is_none() => {}
            }
        }
    }

    async fn register(&mut self, request: wire::RegisterRequest) -> Result<(), String> {
        let resource = ResourceName(request.resource_name.clone());
        let attempt = async {
            self.check(&request, &resource)?;
            let linked = self.sockets.keep_link(&resource, &request.endpoint);
            linked.map_err(|cause| format!("cannot link to its socket {}: {cause}", request.endpoint))?;
            self.connect(&resource).await.map_err(|error| error.to_string())
        };
        let outcome = attempt.await.map_err(|cause| printable(&format!("cannot relay {resource}: {cause}")));
        outcome.inspect_err(|refusal| warn!("{refusal}"))
    }

    fn check(&self, request: &wire::RegisterRequest, resource: &ResourceName) -> Result<(), &'static str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let name =
            resource.0.split_once('/').filter(|(_, name)| !name.is_empty() && name.chars().all(is_plain));
        if request.version != wire::VERSION {
            Err("it speaks another version of the device plugin API than v1beta1")
        } else if name.is_none() || !(self.is_resource)(&resource.0) {
            Err("it is no resource of the devices that the relay is for")
        } else if Path::new(&request.endpoint).file_name() != Some(request.endpoint.as_ref()) {
            Err("its socket is not in the kubelet's folder")
        } else if request.options.is_some_and(|options| options.pre_start_required) {
            Err("it needs PreStartContainer, which the relay does not pass on")
        } else if self.updates.len() >= RESOURCES_MAX && !self.updates.contains_key(resource) {
            Err("the relay has 64 resources already")
        } else {
            Ok(())
        }
    }

    async fn connect(&mut self, resource: &ResourceName) -> Result<(), Error> {
        let (plugin, updates) = Plugin::open(&self.sockets.link(resource)).await?;
        info!("relaying {} devices of {resource}", plugin.devices.len());
        self.updates.insert(resource.clone(), updates);
        self.publish(resource.clone(), plugin);
        Ok(())
    }

    /// Drops `first` at once, since pods would fail on the list of a plugin that has gone, and likewise each
    /// resource that ends after it. Returns them when the kubelet has had time to notice the last.
    async fn drop_ended(&mut self, first: ResourceName) -> Vec<ResourceName> {
        let (mut ended, mut next) = (Vec::new(), Some(first));
        while let Some(resource) = next {
            self.updates.remove(&resource);
            self.plugins.send_modify(|plugins| _ = plugins.remove(&resource));
            ended.push(resource);
            next = timeout(HANDOVER, self.next_to_end()).await.ok();
        }
        ended
    }

    /// Publishes the lists that come meanwhile.
    async fn next_to_end(&mut self) -> ResourceName {
        loop {
            match self.updates.next().await {
                Some((resource, Some(plugin))) => self.publish(resource, plugin),
                Some((resource, None)) => return resource,
                None => pending().await,
            }
        }
    }

    async fn reconnect(&mut self, resource: &ResourceName) {
        if let Err(error) = self.connect(resource).await {
            info!("the device plugin no longer serves {resource}: {error}");
            let _ = fs::remove_file(self.sockets.link(resource));
        }
    }

    fn publish(&self, resource: ResourceName, plugin: Plugin) {
        self.plugins.send_modify(|plugins| _ = plugins.insert(resource, Arc::new(plugin)));
    }
}

fn listen(sockets: &Sockets, registrations: mpsc::Sender<Registration>) -> Result<Server, Error> {
    sockets.make_subfolder().map_err(|cause| Error::Listen { socket: sockets.listener(), cause })?;
    Server::start(&sockets.listener(), move |request: grpc::Request| {
        let registrations = registrations.clone();
        async move {
            match request.uri().path() {
                wire::REGISTER => grpc::answer(request, |it| pass_on(&registrations, it)).await,
                _ => grpc::no_such_method(),
            }
        }
    })
}

async fn pass_on(queue: &mpsc::Sender<Registration>, request: wire::RegisterRequest) -> Result<(), Status> {
    let (reply, answer) = oneshot::channel();
    // If the queue has closed, so has `reply`.
    let _ = queue.send((request, reply)).await;
    answer
        .await
        .map_err(|_| Status::unavailable("the relay is stopping"))?
        .map_err(Status::failed_precondition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::FakeDevicePlugin;

    #[tokio::test]
    async fn every_resource_of_a_dead_plugin_is_dropped_before_any_is_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let (sockets, plugins) = (Sockets(folder.path().to_owned()), watch::Sender::default());
        let mut relayed = plugins.subscribe();
        let offered = || Some(["x/a", "x/b", "x/c"].map(|name| (name.to_owned(), vec![])).into());
        let links_when_dropped = async {
            let plugin = FakeDevicePlugin::start(sockets.announced(), offered).unwrap();
            relayed.wait_for(|it: &Plugins| it.len() == 3).await.unwrap();
            drop(plugin);
            relayed.wait_for(Plugins::is_empty).await.unwrap();
            sockets.linked().len()
        };
        tokio::select! {
            biased;
            () = Registry::new(&sockets, |_| true, &plugins).follow() => unreachable!(),
            links = links_when_dropped => assert_eq!(links, 3),
        }
    }
}
