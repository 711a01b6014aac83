//! An operator's way to an agent's control socket: one fixed command, run in the agent's pod.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use chipmedic_agent::control::questions::COMMAND;
use chipmedic_core::printable;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{AttachParams, AttachedProcess, ListParams},
    client::Body,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, SimplexStream},
    time::timeout,
};
use tonic::codegen::http::{HeaderValue, Request};

use crate::{Error, PodName, error::within, names::READER_PREFIX, retry::DEADLINE};

/// The chart's label of an agent's pod, and its name for the container.
const SELECTOR: &str = "app.kubernetes.io/name=chipmedic";
const CONTAINER: &str = "chipmedic";
const BUFFER_BYTES: usize = 128 << 10;
const COMPLAINT_BYTES_MAX: usize = 4 << 10;
/// Several times the largest report.
const REPLY_BYTES_MAX: usize = 256 << 20;
/// What the command exits with if asking again would not help.
const USAGE_EXIT: &str = "2";

pub struct Caller {
    client: Client,
    /// The namespaces in which we have got in only as the chart's reader.
    as_reader: RefCell<BTreeSet<String>>,
}

/// The command while it runs. Dropping it closes the command's input, which ends it.
pub struct Exec {
    process: AttachedProcess,
    replies: BufReader<ReadHalf<SimplexStream>>,
}

/// Why no further reply comes.
pub enum End {
    Silence(Duration),
    TooLong {
        bytes_max: usize,
    },
    /// The command has refused the question, or the pod's `chipmedic` has no such command.
    Refused(String),
    /// The agent or the connection has stopped, perhaps with a word on why.
    Stopped(Option<String>),
}

impl Caller {
    pub fn new(client: Client) -> Self {
        Self { client, as_reader: RefCell::default() }
    }

    /// Anyone can give a pod our label, so the namespace must be one that the operator or the node has named.
    pub async fn find(&self, namespace: &str, node: &str) -> Result<Option<PodName>, Error> {
        let fields = format!("spec.nodeName={node},status.phase=Running");
        // The API server's cache answers this, where etcd would read every pod of the namespace.
        let params = ListParams::default().labels(SELECTOR).fields(&fields).match_any();
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let pods = within(DEADLINE, api.list(&params)).await?;
        // The state folder takes one agent, so a second pod on the node only crashes.
        let is_up = |pod: &Pod| {
            let mut containers = pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
            containers.any(|it| it.name == CONTAINER && it.started == Some(true))
        };
        let name = pods.into_iter().max_by_key(is_up).and_then(|pod| pod.metadata.name);
        Ok(name.map(|name| PodName { namespace: namespace.to_owned(), name }))
    }

    /// Starts the command under the operator's own name, or else as the user whom the chart confines to it.
    pub async fn start(&self, pod: &PodName, input: &str) -> Result<Exec, Error> {
        let is_reader = self.as_reader.borrow().contains(&pod.namespace);
        if !is_reader {
            match Exec::start(self.client.clone(), pod, input).await {
                Err(refusal) if refusal.status() == Some(403) => {}
                other => return other,
            }
        }
        let exec = Exec::start(self.reader(&pod.namespace)?, pod, input).await?;
        self.as_reader.borrow_mut().insert(pod.namespace.clone());
        Ok(exec)
    }

    fn reader(&self, namespace: &str) -> Result<Client, Error> {
        let user = HeaderValue::try_from(format!("{READER_PREFIX}{namespace}"))
            .map_err(|cause| Error::Api(cause.to_string()))?;
        let client = self.client.clone();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            request.headers_mut().insert("impersonate-user", user.clone());
            let client = client.clone();
            async move { client.send(request).await }
        });
        Ok(Client::new(service, namespace))
    }
}

impl Exec {
    async fn start(client: Client, pod: &PodName, input: &str) -> Result<Self, Error> {
        // The whole input fits the buffer, so that writing it never waits for a command that has ended.
        let params = AttachParams::default()
            .container(CONTAINER)
            .stdin(true)
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES)
            .max_stderr_buf_size(COMPLAINT_BYTES_MAX);
        let mut process =
            Api::<Pod>::namespaced(client, &pod.namespace).exec(&pod.name, COMMAND, &params).await?;
        let broken = || Error::Api("the connection to the pod has closed".to_owned());
        let (mut stdin, stdout) = process.stdin().zip(process.stdout()).ok_or_else(broken)?;
        stdin.write_all(input.as_bytes()).await.map_err(|_| broken())?;
        Ok(Self { process, replies: BufReader::with_capacity(BUFFER_BYTES, stdout) })
    }

    /// The next line. `patience` bounds each silence, so that a long reply may take its time.
    pub async fn reply(&mut self, patience: Duration) -> Result<Vec<u8>, End> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let more =
                timeout(patience, self.replies.fill_buf()).await.map_err(|_| End::Silence(patience))?;
            let Some(part) = more.unwrap_or_default().split_inclusive(|byte| *byte == b'\n').next() else {
                return Err(self.end().await);
            };
            let length = part.len();
            if line.len() + length > REPLY_BYTES_MAX {
                return Err(End::TooLong { bytes_max: REPLY_BYTES_MAX });
            }
            line.extend_from_slice(part);
            self.replies.consume(length);
        }
        Ok(line)
    }

    /// Call it once the output has ended, when neither of its reads can wait.
    async fn end(&mut self) -> End {
        let mut complaint = Vec::new();
        if let Some(mut stderr) = self.process.stderr() {
            let _ = stderr.read_to_end(&mut complaint).await;
        }
        let status = match self.process.take_status() {
            Some(status) => status.await.unwrap_or_default(),
            None => Default::default(),
        };
        let complaint = String::from_utf8_lossy(&complaint);
        let text = complaint.lines().next().or(status.message.as_deref());
        let text = text.map(|it| printable(it.trim_start_matches("error: ")));
        let mut causes = status.details.iter().flat_map(|it| it.causes.iter().flatten());
        if causes.any(|it| it.message.as_deref() == Some(USAGE_EXIT)) {
            return End::Refused(text.unwrap_or_default());
        }
        End::Stopped(text)
    }
}
