//! The fleet's brake: a few slot Leases, and one more that counts disruptions and holds the switch.
//!
//! There is no controller. Each write carries the version that was read, so of two nodes one loses.

mod board;
mod leases;

use std::{num::NonZeroU8, time::Duration};

use chipmedic_core::{Clearance, Wish};
use kube::Client;

use self::{board::Move, leases::Leases};
use crate::Error;

/// How often a lost race is run again at once.
const ROUNDS: usize = 6;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The client's own, if none.
    pub namespace: Option<String>,
    pub slots: NonZeroU8,
    pub per_hour: u16,
    pub cool_down: Duration,
    /// For how long a node that has gone silent keeps its slot.
    pub hold: Duration,
}

pub struct Brake {
    leases: Leases,
    settings: Settings,
    node: String,
}

impl Brake {
    pub fn new(client: Client, settings: Settings, node: String) -> Self {
        let namespace = settings.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Self { leases: Leases::new(client, namespace), settings, node }
    }

    /// Takes or keeps a slot if that is the wish, and otherwise gives it back.
    pub async fn ask(&self, wish: Option<Wish>) -> Result<Clearance, Error> {
        let mut board = self.leases.read().await?;
        for _ in 0..ROUNDS {
            let lease = match board.next_move(&self.node, wish, &self.settings) {
                Move::Answer(clearance) => return Ok(clearance),
                Move::Write(lease) => lease,
            };
            match self.leases.write(&lease).await? {
                Some(written) => board.put(written),
                None => board = self.leases.read().await?,
            }
        }
        Err(Error::Api("its Leases change too often".to_owned()))
    }
}
