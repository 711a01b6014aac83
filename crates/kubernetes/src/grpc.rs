//! gRPC over Unix sockets, without generated code.

use std::{convert::Infallible, fs, io, os::unix::fs::PermissionsExt, path::Path};

use futures_util::{FutureExt, Stream};
use prost::Message;
use tokio::{net::UnixListener, task::JoinSet};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Status, Streaming,
    body::Body,
    codegen::http::{self, uri::PathAndQuery},
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::{Error, error::root_cause};

/// What the kubelet's other clients allow. It lists each replica of a shared device apart.
const ANSWER_BYTES_MAX: usize = 16 << 20;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

#[derive(Clone)]
pub struct Connection(tonic::client::Grpc<Channel>);

impl Connection {
    pub async fn open(socket: &Path) -> Result<Self, Error> {
        let unreachable = |error| Error::Dial { socket: socket.to_owned(), cause: root_cause(&error) };
        let endpoint = Endpoint::try_from(format!("unix:{}", socket.display())).map_err(unreachable)?;
        let grpc = tonic::client::Grpc::new(endpoint.connect().await.map_err(unreachable)?);
        Ok(Self(grpc.max_decoding_message_size(ANSWER_BYTES_MAX)))
    }

    pub async fn call<Q, A>(&self, method: &'static str, question: Q) -> Result<A, Error>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (question, path) = (tonic::Request::new(question), PathAndQuery::from_static(method));
        Ok(self.ready().await?.unary(question, path, ProstCodec::default()).await?.into_inner())
    }

    pub async fn follow<A>(&self, method: &'static str) -> Result<Streaming<A>, Error>
    where
        A: Message + Default + 'static,
    {
        let (question, path) = (tonic::Request::new(()), PathAndQuery::from_static(method));
        Ok(self.ready().await?.server_streaming(question, path, ProstCodec::default()).await?.into_inner())
    }

    async fn ready(&self) -> Result<tonic::client::Grpc<Channel>, Status> {
        let mut grpc = self.0.clone();
        grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
        Ok(grpc)
    }
}

/// Dropping it stops the listening, and closes each connection once its calls have ended.
pub struct Server {
    _task: JoinSet<()>,
}

impl Server {
    /// It replaces whatever is at `socket`, which only our own user can open.
    pub fn start<F>(
        socket: &Path,
        route: impl Fn(Request) -> F + Clone + Send + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let listener = bind(socket).map_err(|cause| Error::Listen { socket: socket.to_owned(), cause })?;
        let service = tower::service_fn(move |request| route(request).map(Ok::<_, Infallible>));
        // Only a server with a shutdown signal tells its connections when it is dropped.
        let server = tonic::transport::Server::builder().serve_with_incoming_shutdown(
            service,
            UnixListenerStream::new(listener),
            std::future::pending(),
        );
        let mut task = JoinSet::new();
        task.spawn(async {
            if let Err(error) = server.await {
                tracing::error!("a gRPC server has stopped: {}", root_cause(&error));
            }
        });
        Ok(Self { _task: task })
    }
}

fn bind(socket: &Path) -> io::Result<UnixListener> {
    match fs::remove_file(socket) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn answer<Q, A, F>(request: Request, mut handle: impl FnMut(Q) -> F) -> Response
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = Result<A, Status>>,
{
    let service = tower::service_fn(move |question: tonic::Request<Q>| {
        handle(question.into_inner()).map(|answer| answer.map(tonic::Response::new))
    });
    tonic::server::Grpc::new(ProstCodec::<A, Q>::default()).unary(service, request).await
}

pub async fn answer_with_stream<A, S>(request: Request, mut open: impl FnMut() -> S) -> Response
where
    A: Message + 'static,
    S: Stream<Item = Result<A, Status>> + Send + 'static,
{
    let service =
        tower::service_fn(move |_: tonic::Request<()>| std::future::ready(Ok(tonic::Response::new(open()))));
    tonic::server::Grpc::new(ProstCodec::<A, ()>::default()).server_streaming(service, request).await
}

pub fn no_such_method() -> Response {
    Status::unimplemented("no such method").into_http()
}
