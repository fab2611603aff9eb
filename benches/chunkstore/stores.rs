//! Each store on loopback in a directory of its own, and a client that checks what it reads.

use std::{process::Command, time::Duration};

use bytes::Bytes;
use haulyard::client::chunkstore::{Chunks, WriteOptions, Writer};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::support::{
    PATIENCE, Process, RunExt, Sandbox, Server, free_port, tool, wait_for_port, wait_until,
};

const BUCKET: &str = "bench";

#[derive(Clone, Copy)]
pub enum Kind {
    Haulyard,
    Minio,
    Seaweed,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Haulyard, Self::Minio, Self::Seaweed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Haulyard => "Haulyard",
            Self::Minio => "MinIO",
            Self::Seaweed => "SeaweedFS",
        }
    }
}

pub struct Store {
    running: Running,
    _sandbox: Sandbox,
}

enum Running {
    Haulyard {
        _server: Box<Server>,
        connections: Vec<Chunks>,
    },
    Http {
        _process: Process,
        port: u16,
    },
}

impl Store {
    pub async fn start(kind: Kind) -> Self {
        // What the store before it left unwritten must not slow this one.
        rustix::fs::sync();
        let (sandbox, port) = (Sandbox::new(), free_port());
        let http = |_process| Running::Http { _process, port };
        let running = match kind {
            Kind::Haulyard => {
                let server = Box::new(sandbox.serve(["chunkstore"]));
                let connections = Vec::from([(); 2].map(|()| Chunks::new(server.connection())));
                Running::Haulyard {
                    _server: server,
                    connections,
                }
            }
            Kind::Minio => http(minio(&sandbox, port)),
            Kind::Seaweed => http(seaweed(&sandbox, port)),
        };
        let store = Self {
            running,
            _sandbox: sandbox,
        };
        // SeaweedFS listens before it has a volume to write to.
        let mut client = store.client(0).await;
        let writable = async {
            while !client.try_put("first", vec![1; 1 << 20].into()).await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(PATIENCE, writable).await.unwrap();
        store
    }

    /// For one call at a time. Haulyard's share two HTTP/2 connections; the others have one each.
    pub async fn client(&self, number: usize) -> Client {
        match &self.running {
            Running::Haulyard { connections, .. } => {
                Client::Haulyard(connections[number % connections.len()].clone())
            }
            Running::Http { port, .. } => {
                let socket = TcpStream::connect(("127.0.0.1", *port)).await.unwrap();
                socket.set_nodelay(true).unwrap();
                let (sender, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
                tokio::spawn(connection);
                Client::Http(sender)
            }
        }
    }
}

fn peer(name: &str, sandbox: &Sandbox) -> Command {
    let mut command = tool(name);
    command
        .env_clear()
        .env("HOME", sandbox.path(""))
        .current_dir(sandbox.path(""));
    // Trades memory for less garbage collection.
    command.env("GOGC", "400");
    command
}

/// At its fastest: no MD5 for entity tags, and a public bucket, so that nothing is signed.
fn minio(sandbox: &Sandbox, port: u16) -> Process {
    let (address, login) = (format!("127.0.0.1:{port}"), "benchmark");
    let process = peer("minio", sandbox)
        .args([
            "--no-compat",
            "server",
            "--quiet",
            "--address",
            &address,
            "drive",
        ])
        .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")))
        .envs(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"].map(|name| (name, login)))
        .start();
    let signed_put = |query: &str, body: &str| {
        let mut curl = peer("curl", sandbox);
        curl.args(["--fail", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args([
                "-H",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                "--data-binary",
                body,
            ])
            .args([
                "-u",
                &format!("{login}:{login}"),
                &format!("http://{address}/{BUCKET}{query}"),
            ])
            .run()
    };
    wait_until("MinIO to make a bucket", || {
        signed_put("", "").code == Some(0)
    });
    let policy = serde_json::json!({
        "Version": "2012-10-17",
        "Statement": [{
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:PutObject"],
            "Resource": format!("arn:aws:s3:::{BUCKET}/*"),
        }],
    });
    signed_put("?policy=", &policy.to_string()).ok();
    process
}

/// At its fastest: through the filer, with no sync, and with 4 KiB objects in the filer's own table.
fn seaweed(sandbox: &Sandbox, port: u16) -> Process {
    let others = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port.grpc",
    ];
    let process = peer("weed", sandbox)
        .args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"])
        .args([
            "-master.telemetry=false",
            "-master.peers=none",
            "-volume.max=32",
        ])
        .args([
            "-filer",
            "-filer.localSocket=filer.sock",
            "-filer.saveToFilerLimit=8192",
        ])
        .arg(format!("-filer.port={port}"))
        .args(others.map(|name| format!("-{name}={}", free_port())))
        .start();
    wait_for_port(port);
    process
}

pub enum Client {
    Haulyard(Chunks),
    Http(http1::SendRequest<Full<Bytes>>),
}

impl Client {
    pub async fn put(&mut self, key: &str, data: Bytes) {
        // SeaweedFS fails a few when its filer reconnects to its master.
        let tries = if let Self::Http(_) = self { 10 } else { 1 };
        for _ in 0..tries {
            if self.try_put(key, data.clone()).await {
                return;
            }
        }
        panic!("the put of {key} failed");
    }

    async fn try_put(&mut self, key: &str, data: Bytes) -> bool {
        match self {
            Self::Haulyard(chunks) if data.len() as u64 <= Writer::SMALL => {
                chunks.put(key, data, WriteOptions::default()).await.is_ok()
            }
            Self::Haulyard(chunks) => {
                let mut writer = chunks.writer(key, WriteOptions::default());
                writer.send(data).await.is_ok() && writer.finish().await.is_ok()
            }
            Self::Http(sender) => {
                let response = send(sender, "PUT", key, data).await;
                response.status().is_success() & response.collect().await.is_ok()
            }
        }
    }

    /// Reads an object, which must hold `expected`.
    pub async fn check(&mut self, key: &str, mut expected: &[u8]) {
        let is_small = expected.len() as u64 <= Writer::SMALL;
        let mut take = |piece: Bytes| {
            expected = expected.strip_prefix(&piece[..]).expect("the right bytes");
        };
        match self {
            Self::Haulyard(chunks) if is_small => take(chunks.get(key).await.unwrap().1),
            Self::Haulyard(chunks) => {
                let mut reader = chunks.read(key, 0, None).await.unwrap();
                while let Some(piece) = reader.next().await.unwrap() {
                    take(piece);
                }
            }
            Self::Http(sender) => {
                let mut body = send(sender, "GET", key, Bytes::new()).await.into_body();
                while let Some(frame) = body.frame().await {
                    take(frame.unwrap().into_data().unwrap_or_default());
                }
            }
        }
        assert!(expected.is_empty(), "{key} is short");
    }
}

async fn send(
    sender: &mut http1::SendRequest<Full<Bytes>>,
    method: &str,
    key: &str,
    body: Bytes,
) -> Response<Incoming> {
    let request = Request::builder()
        .method(method)
        .uri(format!("/{BUCKET}/{key}"))
        .header("host", "127.0.0.1")
        // SeaweedFS neither sniffs nor compresses this type.
        .header("content-type", "image/jpeg");
    sender.ready().await.unwrap();
    sender
        .send_request(request.body(Full::new(body)).unwrap())
        .await
        .unwrap()
}
