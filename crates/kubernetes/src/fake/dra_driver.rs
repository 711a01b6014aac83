//! The kubelet's side of a DRA driver: it registers, and prepares any claim.

use std::{collections::HashMap, future::ready, io, path::Path, sync::Arc};

use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use crate::{
    Error,
    grpc::{self, Request, Server},
};

/// It serves until it is dropped.
pub struct FakeDraDriver {
    _plugin: Server,
    _registrar: JoinSet<()>,
}

impl FakeDraDriver {
    /// `allocated` gives the pool and the name of each device of the claim with this namespace and name.
    pub fn start(
        kubelet_dir: &Path,
        driver: &str,
        allocated: impl Fn(&str, &str) -> Vec<(String, String)> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (endpoint, allocated) = (kubelet_dir.join("dra.sock"), Arc::new(allocated));
        let plugin = Server::start(&endpoint, move |request: Request| {
            let allocated = allocated.clone();
            async move {
                let is_prepare =
                    match request.uri().path().strip_prefix("/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/") {
                        Some(method) => method == "NodePrepareResources",
                        None => return grpc::no_such_method(),
                    };
                let outcome = |claim: Claim| {
                    let devices =
                        if is_prepare { allocated(&claim.namespace, &claim.name) } else { Vec::new() };
                    let devices = devices.into_iter().map(|(pool, name)| Device { pool, name }).collect();
                    (claim.uid, Outcome { devices })
                };
                let answer = |asked: Claims| {
                    ready(Ok(Outcomes { claims: asked.claims.into_iter().map(outcome).collect() }))
                };
                grpc::answer(request, answer).await
            }
        })?;
        let info = Info {
            kind: "DRAPlugin".to_owned(),
            name: driver.to_owned(),
            endpoint: endpoint.display().to_string(),
            versions: vec!["v1.DRAPlugin".to_owned()],
        };
        let socket = kubelet_dir.join(format!("plugins_registry/{driver}-reg.sock"));
        let listener = UnixListener::bind(&socket).map_err(|cause| Error::Listen { socket, cause })?;
        let mut registrar = JoinSet::new();
        registrar.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer_all_calls(stream, info.encode_to_vec()));
            }
        });
        Ok(Self { _plugin: plugin, _registrar: registrar })
    }
}

/// The kubelet registers with the socket's path as the authority, which our HTTP/2 library refuses. So this reads
/// no header, and gives every call the same answer. The second call expects an empty one, and ignores the fields.
async fn answer_all_calls(mut stream: UnixStream, message: Vec<u8>) -> io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_OR_ACK: u8 = 1;
    const END_HEADERS: u8 = 4;
    let size = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or_default().to_be_bytes();
    let frame =
        |kind, flags, id: &[u8], payload: &[u8]| [&size(payload)[1..], &[kind, flags], id, payload].concat();
    stream.read_exact(&mut [0; b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len()]).await?;
    stream.write_all(&frame(SETTINGS, 0, &[0; 4], &[])).await?;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await?;
        let [a, b, c, kind, flags, id @ ..] = head;
        stream.read_exact(&mut vec![0; u32::from_be_bytes([0, a, b, c]) as usize]).await?;
        let answer = match (kind, flags & END_OR_ACK) {
            (SETTINGS, 0) => frame(SETTINGS, END_OR_ACK, &id, &[]),
            (DATA, END_OR_ACK) => [
                frame(HEADERS, END_HEADERS, &id, b"\x88\0\x0ccontent-type\x10application/grpc"),
                frame(DATA, 0, &id, &[&[0][..], &size(&message), &message].concat()),
                frame(HEADERS, END_HEADERS | END_OR_ACK, &id, b"\0\x0bgrpc-status\x010"),
            ]
            .concat(),
            _ => continue,
        };
        stream.write_all(&answer).await?;
    }
}

#[derive(Clone, PartialEq, Message)]
struct Info {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    versions: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct Claims {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(Clone, PartialEq, Message)]
struct Claim {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Clone, PartialEq, Message)]
struct Outcomes {
    #[prost(map = "string, message", tag = "1")]
    claims: HashMap<String, Outcome>,
}

#[derive(Clone, PartialEq, Message)]
struct Outcome {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

#[derive(Clone, PartialEq, Message)]
struct Device {
    #[prost(string, tag = "2")]
    pool: String,
    #[prost(string, tag = "3")]
    name: String,
}
