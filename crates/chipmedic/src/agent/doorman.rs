//! Bounds a listener's connections, so that clients that say nothing cannot use up our file descriptors.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
};

use axum::serve::Listener;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::oneshot::{self, error::TryRecvError},
};

/// Two listeners stay well below the usual limit of 1024 descriptors.
const CONNECTIONS_MAX: usize = 256;

/// The oldest connection makes room, since turning the newest away would fail the kubelet's probe.
pub struct Doorman {
    listener: TcpListener,
    /// Dropping one ends its connection.
    leashes: VecDeque<oneshot::Receiver<()>>,
}

pub struct Guest {
    stream: TcpStream,
    leash: oneshot::Sender<()>,
}

impl Doorman {
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, leashes: VecDeque::new() }
    }
}

impl Listener for Doorman {
    type Io = Guest;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Guest, SocketAddr) {
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        self.leashes.retain_mut(|leash| leash.try_recv() == Err(TryRecvError::Empty));
        self.leashes.drain(..self.leashes.len().saturating_sub(CONNECTIONS_MAX - 1));
        let (leash, our_end) = oneshot::channel();
        self.leashes.push_back(our_end);
        (Guest { stream, leash }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Guest {
    fn stream(&mut self, cx: &mut Context) -> io::Result<Pin<&mut TcpStream>> {
        match self.leash.poll_closed(cx) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl AsyncRead for Guest {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.get_mut().stream(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Guest {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().stream(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().stream(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().stream(cx)?.poll_shutdown(cx)
    }
}
