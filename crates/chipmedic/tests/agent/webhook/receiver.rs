//! An HTTP server on loopback, with or without TLS, that can also play a proxy.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use serde_json::Value;
use tokio_rustls::rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::support::{becomes, eventually};

pub const OK: &str = "200 OK";
/// The connection stays open, and gets no answer.
pub const SILENCE: &str = "";

#[derive(Clone, Debug)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    pub answer: &'static str,
    pub time: Instant,
}

/// Gives the status and any headers.
type Policy = Box<dyn FnMut(&Request) -> &'static str + Send>;

#[derive(Clone)]
pub struct Receiver {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
    policy: Arc<Mutex<Policy>>,
    tls: Option<Arc<ServerConfig>>,
}

impl Receiver {
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// It takes plain connections too. Its certificate is for `localhost`, and `ca.pem` in the folder has signed it.
    pub fn with_tls(folder: &Path) -> Self {
        let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        for rest in [
            "-subj /CN=ca -keyout ca.key -out ca.pem",
            "-subj /CN=other -keyout other.key -out other.pem",
            "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        ] {
            let words = key.split(' ').chain(rest.split_whitespace());
            let output = Command::new("openssl").args(words).current_dir(folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        let chain = vec![CertificateDer::from_pem_file(folder.join("cert.pem")).unwrap()];
        #[allow(deprecated, reason = "it is the product's only provider")]
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(folder.join("key.pem")).unwrap());
        Self::listen(Some(config.unwrap().into()))
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let policy: Policy = Box::new(|_| OK);
        let (address, policy) = (listener.local_addr().unwrap(), Mutex::new(policy).into());
        let receiver = Self { address, requests: Arc::default(), policy, tls };
        let server = receiver.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.accept(stream));
            }
        });
        receiver
    }

    fn accept(&self, mut stream: TcpStream) -> io::Result<()> {
        const TLS_HANDSHAKE: u8 = 22;
        let mut first = [0];
        stream.peek(&mut first)?;
        if let Some(tls) = self.tls.clone().filter(|_| first == [TLS_HANDSHAKE]) {
            return self.serve(&mut StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)).map(drop);
        }
        // As a proxy, it is itself the far end of each tunnel.
        if self.serve(&mut stream)?.starts_with("CONNECT") { self.accept(stream) } else { Ok(()) }
    }

    /// Returns the request's head.
    fn serve(&self, stream: &mut (impl Read + Write)) -> io::Result<String> {
        let (mut reader, mut head) = (BufReader::new(&mut *stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let mut request = Request { head: head.clone(), body, answer: OK, time: Instant::now() };
        let answer = self.policy.lock().unwrap()(&request);
        request.answer = answer;
        self.requests.lock().unwrap().push(request);
        if answer == SILENCE {
            return stream.read(&mut [0]).map(|_| head);
        }
        stream.write_all(format!("HTTP/1.1 {answer}\r\n\r\n").as_bytes())?;
        stream.flush()?;
        // As an error page does, the body quotes the request. It has no end.
        while head.starts_with("POST") {
            stream.write_all(head.as_bytes())?;
        }
        Ok(head)
    }

    pub fn answer(&self, policy: impl FnMut(&Request) -> &'static str + Send + 'static) {
        *self.policy.lock().unwrap() = Box::new(policy);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        eventually(|| Some(self.requests()).filter(|it| it.len() >= count).ok_or(format!("{count} requests")))
    }

    pub fn accepted(&self) -> Vec<Value> {
        let accepted = self.requests().into_iter().filter(|it| it.answer == OK && !it.body.is_null());
        accepted.map(|it| it.body).collect()
    }

    /// Waits until just these are accepted, as `began gpu3`, and returns their bodies.
    #[track_caller]
    pub fn wait_for(&self, expected: &[&str]) -> Vec<Value> {
        becomes(|| self.accepted().iter().map(brief).collect::<Vec<_>>(), expected);
        self.accepted()
    }
}

pub fn brief(body: &Value) -> String {
    let subject = body["incident"]["device"].as_str().map_or(body["left_out"].to_string(), str::to_owned);
    format!("{} {subject}", body["event"].as_str().unwrap_or_default())
}
