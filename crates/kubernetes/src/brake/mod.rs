//! The fleet's brake: a few slot Leases, and one more that counts disruptions and holds the switch.
//!
//! There is no controller. Each write carries the version that was read, so of two nodes one loses.

mod follow;
mod lease_state;

mod leases;
mod overview;

use std::{num::NonZeroU8, time::Duration};

use chipmedic_core::{BrakeReply, Permit};
use kube::Client;

use self::{lease_state::Move, leases::Leases};
pub use self::{
    lease_state::resume_command,
    overview::{Overview, overviews},
};
use crate::Error;
pub(crate) use follow::follow;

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
    pub async fn ask(&self, permit: Option<Permit>) -> Result<BrakeReply, Error> {
        let mut lease_state = self.leases.read().await?;
        for _ in 0..ROUNDS {
            let lease = match lease_state.next_move(&self.node, permit, &self.settings) {
                Move::Answer(brake_reply) => return Ok(brake_reply),
                Move::Write(lease) => lease,
            };
            match self.leases.write(&lease).await? {
                Some(written) => lease_state.put(written),
                None => lease_state = self.leases.read().await?,
            }
        }
        Err(Error::Api("its Leases change too often".to_owned()))
    }

    /// For a node that has been refused, as in a storm nearly all are. Only the same refusal is taken from the
    /// API server's cache, so a cache that is behind can delay a repair, but allow none.
    pub async fn ask_again(&self, permit: Option<Permit>, refusal: &BrakeReply) -> Result<BrakeReply, Error> {
        match (self.leases.glance().await?.next_move(&self.node, permit, &self.settings), permit) {
            (Move::Answer(answer @ BrakeReply::Stopped(_)), _)
            | (Move::Answer(answer @ BrakeReply::NoSlot(_)), Some(Permit::Slot))
                if answer == *refusal =>
            {
                Ok(answer)
            }
            _ => self.ask(permit).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fake::FakeApi;

    #[tokio::test]
    async fn the_cache_may_repeat_a_refusal_but_never_allows_a_repair() {
        let outcome = async |cached: &'static str| {
            let api = FakeApi::new(move |request| {
                let paused = if request.path.contains("resourceVersion=0") { cached } else { "upgrade" };
                let metadata =
                    json!({"name": "chipmedic-brake", "annotations": {"chipmedic/paused": paused}});
                Some((200, json!({"metadata": {}, "items": [{"metadata": metadata}]}).to_string()))
            });
            let (slots, cool_down, hold) = (NonZeroU8::MIN, Duration::ZERO, Duration::MAX);
            let settings = Settings { namespace: None, slots, per_hour: 1, cool_down, hold };
            let brake = Brake::new(api.client.clone(), settings, "node".into());
            let refusal = brake.ask(Some(Permit::IdleReset)).await.unwrap();
            assert!(matches!(refusal, BrakeReply::Stopped(_)));
            assert_eq!(brake.ask_again(Some(Permit::IdleReset), &refusal).await.unwrap(), refusal);
            let requests = api.requests.borrow();
            requests.iter().skip(1).map(|it| it.path.contains("resourceVersion=0")).collect::<Vec<_>>()
        };
        assert_eq!(outcome("upgrade").await, [true]);
        assert_eq!(outcome("false").await, [true, false]);
    }
}
