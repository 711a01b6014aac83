//! All the engines on a node: the host engine, and one in each process that embeds its own.

use serde::{Deserialize, Serialize};

use super::{
    engine::{Engine, OnDisconnect, XidRoute},
    entity::ConnectionId,
    status::{Failure, Outcome},
    version::Version,
};
use crate::state::{Micros, nvidia::Device};

/// Whether DCGM's NVSwitch module is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SwitchModule {
    Loaded,
    Absent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engines {
    pub version: Version,
    pub switch_module: SwitchModule,
    host: Option<Engine>,
    embedded: Vec<Engine>,
    /// Never reused, so that a handle from before a restart matches nothing.
    last_connection: ConnectionId,
    last_xid_at: Micros,
}

impl Engines {
    pub fn new(version: Version, module: SwitchModule, devices: &[Device], now: Micros) -> Self {
        Self {
            version,
            switch_module: module,
            host: Some(Engine::start(devices, now)),
            embedded: Vec::new(),
            last_connection: 0,
            last_xid_at: 0,
        }
    }

    pub fn stop_all(&mut self) {
        self.host = None;
        self.embedded.clear();
    }

    pub fn restart_host(&mut self, devices: &[Device], now: Micros) {
        self.host = Some(Engine::start(devices, now));
    }

    /// Does what running engines would have done since the last change: finds new GPUs and drops dead clients.
    pub fn catch_up(&mut self, devices: &[Device], now: Micros, has_closed: impl Fn(ConnectionId) -> bool) {
        for engine in self.all_mut() {
            engine.adopt_gpus(devices, now);
            let connections: Vec<_> = engine.connections.keys().copied().collect();
            connections.into_iter().filter(|id| has_closed(*id)).for_each(|id| engine.close(id));
        }
        self.embedded.retain(|engine| !engine.connections.is_empty());
    }

    pub fn deliver_xid(&mut self, slot: usize, xid: u32, route: XidRoute, now: Micros) {
        // Every Xid of a burst gets a timestamp of its own, after any that a client has read up to.
        self.last_xid_at = self.last_xid_at.max(now) + 1;
        let (time, version) = (self.last_xid_at, self.version);
        self.all_mut().for_each(|engine| engine.take_xid(slot, xid, time, route, version));
    }

    pub fn connect(&mut self, on_disconnect: OnDisconnect) -> Outcome<ConnectionId> {
        let host = self.host.as_mut().ok_or(Failure::ConnectionNotValid)?;
        self.last_connection += 1;
        host.connections.insert(self.last_connection, on_disconnect);
        Ok(self.last_connection)
    }

    pub fn embed(&mut self, devices: &[Device], now: Micros) -> ConnectionId {
        let mut engine = Engine::start(devices, now);
        self.last_connection += 1;
        engine.connections.insert(self.last_connection, OnDisconnect::Freed);
        self.embedded.push(engine);
        self.last_connection
    }

    pub fn serving(&self, connection: ConnectionId) -> Outcome<&Engine> {
        let mut engines = self.host.iter().chain(&self.embedded);
        let engine = engines.find(|engine| engine.connections.contains_key(&connection));
        engine.ok_or(Failure::ConnectionNotValid)
    }

    pub fn serving_mut(&mut self, connection: ConnectionId) -> Outcome<&mut Engine> {
        let engine = self.all_mut().find(|engine| engine.connections.contains_key(&connection));
        engine.ok_or(Failure::ConnectionNotValid)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Engine> {
        self.host.iter_mut().chain(&mut self.embedded)
    }
}
