//! How a backend reads a board's identity and counters, in a child process.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::{DeviceId, DeviceInfo};
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{
    Host,
    child::{Request, Worker},
    view::Counts,
};

/// The names of the two facts that tell one board from another.
pub const SERIAL: &str = "serial";
pub const DIE_ID: &str = "die_id";

/// Without persistence mode, a driver first has to start every device.
const READ_WITHIN: Duration = Duration::from_secs(20);

/// What a vendor's report has, in its order. Each row is a name, which is public and stored, and a label.
#[derive(Default)]
pub struct Sheet {
    pub facts: &'static [(&'static str, &'static str)],
    pub counters: &'static [(&'static str, &'static str)],
    /// A board that meets any of these qualifies for an RMA.
    pub criteria: &'static [Criterion],
    /// Who has the last word on the criteria.
    pub confirmation: &'static str,
}

/// It is met once the counter of this name has been above zero.
pub struct Criterion {
    pub flag: &'static str,
    pub rule: &'static str,
}

/// What the driver did not give is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BoardReading {
    pub facts: BTreeMap<String, String>,
    pub counters: Counts,
}

impl BoardReading {
    pub fn fact(&mut self, name: &str, value: Option<impl ToString>) {
        self.facts.extend(value.map(|it| (name.to_owned(), it.to_string())).filter(|it| !it.1.is_empty()));
    }

    pub fn count(&mut self, name: &str, value: Option<impl TryInto<u64>>) {
        self.counters.extend(value.and_then(|it| Some((name.to_owned(), it.try_into().ok()?))));
    }
}

pub type BoardReadings = BTreeMap<DeviceId, Result<BoardReading, String>>;

/// What a backend needs to read its boards. It lists `ReadBoards<Self>` in `Backend::handlers`.
pub trait BoardReader: Clone + Serialize + DeserializeOwned + 'static {
    /// Runs in the child. A device that it leaves out counts as one that did not answer.
    fn read_boards(request: &ReadBoards<Self>, host: &Host) -> anyhow::Result<BoardReadings>;
}

#[derive(Serialize, Deserialize)]
pub struct ReadBoards<S> {
    pub settings: S,
    pub devices: Vec<DeviceInfo>,
    /// The probe's latest description of the hardware.
    pub description: Option<String>,
}

impl<S: BoardReader> Request for ReadBoards<S> {
    type Reply = Result<BoardReadings, String>;

    fn serve(self, host: &Host) -> Self::Reply {
        S::read_boards(&self, host).map_err(|cause| format!("{cause:#}"))
    }
}

/// A [`BoardReader`] without its type, so that all of them fit in one list.
pub(super) trait AnyReader {
    fn read<'a>(
        &self,
        worker: &'a mut Worker,
        devices: Vec<DeviceInfo>,
        stop: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<BoardReadings, String>>;
}

impl<S: BoardReader> AnyReader for (S, watch::Receiver<Option<String>>) {
    fn read<'a>(
        &self,
        worker: &'a mut Worker,
        devices: Vec<DeviceInfo>,
        stop: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<BoardReadings, String>> {
        let request = ReadBoards { settings: self.0.clone(), devices, description: self.1.borrow().clone() };
        Box::pin(async move {
            worker.call_until(&request, READ_WITHIN, stop).await.map_err(|cause| cause.to_string())?
        })
    }
}
