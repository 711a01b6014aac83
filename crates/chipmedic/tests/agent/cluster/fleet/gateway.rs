//! Stands in for the API server and the kubelets: it serves Node objects, and runs each exec as a local process.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::{Message, WebSocket, handshake::derive_accept_key, protocol::Role};

use crate::support::{Node, binary, chipmedic};

#[derive(Default)]
pub struct Fleet {
    pub nodes: Vec<Value>,
    /// What runs in place of `chipmedic` in each pod.
    pub programs: BTreeMap<String, Vec<OsString>>,
    /// What each exec takes before its process starts.
    pub latency: Duration,
}

pub struct Gateway {
    folder: TempDir,
}

/// A Node object whose agent's summary has this `home`.
pub fn node_object(name: &str, home: &Value) -> Value {
    let summary = json!({"schema": 1, "version": "1", "mode": "observe", "state": "healthy", "home": home});
    let metadata = json!({"name": name, "annotations": {"chipmedic/status": summary.to_string()}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
}

pub fn in_pod(name: &str) -> Value {
    json!({"pod": {"namespace": "chipmedic", "name": name}})
}

impl Fleet {
    /// The pod has its node's name.
    pub fn add(&mut self, name: &str, program: Vec<OsString>) {
        self.nodes.push(node_object(name, &in_pod(name)));
        self.programs.insert(name.to_owned(), program);
    }

    pub fn add_agent(&mut self, name: &str, node: &Node) {
        self.add(name, vec![binary().into(), "--sim".into(), node.dir().into()]);
    }

    /// It listens on loopback until this process ends.
    pub fn serve(self) -> Gateway {
        let (listener, fleet) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(self));
        let config = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "it", "user": {}}],
        });
        let gateway = Gateway { folder: tempfile::tempdir().unwrap() };
        std::fs::write(gateway.kubeconfig(), config.to_string()).unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let fleet = fleet.clone();
                thread::spawn(move || fleet.answer(stream));
            }
        });
        gateway
    }

    fn answer(&self, mut stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let (mut head, mut buffer) = (String::new(), [0; 4096]);
        while !head.ends_with("\r\n\r\n") {
            let length = stream.read(&mut buffer)?;
            anyhow::ensure!(length > 0);
            head += str::from_utf8(&buffer[..length])?;
        }
        let target = head.split(' ').nth(1).unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let found = match path.split('/').skip(3).collect::<Vec<_>>()[..] {
            ["nodes"] => Some(json!({"metadata": {}, "items": self.nodes})),
            ["nodes", name] => self.nodes.iter().find(|it| it["metadata"]["name"] == name).cloned(),
            ["namespaces", _, "pods", pod, "exec"] if self.programs.contains_key(pod) => {
                let words = query.split('&').filter_map(|it| it.strip_prefix("command=")).skip(1);
                let mut command = Command::new(&self.programs[pod][0]);
                command.env_clear().args(&self.programs[pod][1..]).args(words);
                return self.exec(stream, &head, command);
            }
            _ => None,
        };
        let (code, body) = found.map_or((404, json!({"status": "Failure", "code": 404})), |it| (200, it));
        Ok(stream.write_all(format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}").as_bytes())?)
    }

    /// A message's first byte is its channel: input, output, errors, and then the exit status.
    fn exec(&self, mut stream: TcpStream, head: &str, mut command: Command) -> anyhow::Result<()> {
        let key = head.lines().find_map(|line| line.strip_prefix("sec-websocket-key: ")).unwrap();
        let accept = format!(
            "HTTP/1.1 101 -\r\nconnection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {}\r\n\
             sec-websocket-protocol: v5.channel.k8s.io\r\n\r\n",
            derive_accept_key(key.as_bytes())
        );
        stream.write_all(accept.as_bytes())?;
        thread::sleep(self.latency);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let mut incoming = WebSocket::from_raw_socket(stream.try_clone()?, Role::Server, None);
        thread::spawn(move || {
            while let Ok(Message::Binary(bytes)) = incoming.read() {
                let _ = stdin.write_all(&bytes[1..]);
            }
        });
        let mut outgoing = WebSocket::from_raw_socket(stream, Role::Server, None);
        let mut send = |channel: u8, bytes: &[u8]| _ = outgoing.send([&[channel], bytes].concat().into());
        let mut buffer = vec![0; 32 << 10];
        while let length @ 1.. = stdout.read(&mut buffer)? {
            send(1, &buffer[..length]);
        }
        send(2, io::read_to_string(child.stderr.take().unwrap())?.as_bytes());
        let causes =
            json!([{"reason": "ExitCode", "message": child.wait()?.code().unwrap_or(-1).to_string()}]);
        send(3, json!({"details": {"causes": causes}}).to_string().as_bytes());
        Ok(())
    }
}

impl Gateway {
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = chipmedic();
        command.args(words.split(' ')).env("KUBECONFIG", self.kubeconfig());
        command
    }
}
