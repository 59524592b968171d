//! A real Temporal server, and a gateway that stands in front of it as a hosted one's does.

use std::{
    convert::Infallible,
    fs::File,
    process::{Child, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::{Either, Empty};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Authority, isolated, servers::free_ports};

/// Dropping it ends the server.
pub struct Temporal {
    ports: [u16; 8],
    folder: TempDir,
    child: Option<Child>,
}

impl Temporal {
    /// Its database is a file beneath `scratch`.
    pub fn start_in(scratch: &std::path::Path) -> Self {
        let mut server = Self { ports: free_ports(), folder: tempfile::tempdir_in(scratch).unwrap(), child: None };
        server.revive();
        server
    }

    pub fn start() -> Self {
        Self::start_in(&std::env::temp_dir())
    }

    pub fn url(&self) -> String {
        format!("temporal://127.0.0.1:{}/default", self.ports[0])
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }

    /// Everything that it has stored.
    pub fn database(&self) -> Vec<u8> {
        crate::read_tree(self.folder.path())
            .into_iter()
            .filter(|(name, _)| name.starts_with("db"))
            .flat_map(|(_, file)| file)
            .collect()
    }

    /// It must have been killed.
    pub fn lose_database(&self) {
        crate::read_tree(self.folder.path())
            .keys()
            .for_each(|name| std::fs::remove_file(self.folder.path().join(name)).unwrap());
    }

    pub fn revive(&mut self) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let [port, http, metrics, ..] = self.ports;
        let options = format!(
            "server start-dev --headless --ip 127.0.0.1 --port {port} --http-port {http} --metrics-port {metrics} --db-filename db \
             --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=NORMAL --log-level error \
             --dynamic-config-value frontend.enableServerVersionCheck=false"
        );
        let mut command = isolated("temporal", self.folder.path());
        command.current_dir(self.folder.path()).args(options.split_whitespace()).stdout(Stdio::null()).stderr(log);
        self.child = Some(command.spawn().expect("this test needs Temporal: run it through scripts/test"));
        let deadline = Instant::now() + Duration::from_secs(120);
        while std::net::TcpStream::connect(("127.0.0.1", port)).is_err()
            || self.try_ask(&["workflow", "count"]).is_none()
        {
            let log = || std::fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(Instant::now() < deadline, "Temporal did not start:\n{}", log());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Runs Temporal's own client, and returns its lines of JSON.
    pub fn ask(&self, arguments: &[&str]) -> Vec<Value> {
        self.try_ask(arguments).unwrap_or_else(|| panic!("temporal {arguments:?} failed"))
    }

    fn try_ask(&self, arguments: &[&str]) -> Option<Vec<Value>> {
        let mut command = isolated("temporal", self.folder.path());
        let address = format!("127.0.0.1:{}", self.ports[0]);
        let output = command.args(arguments).args(["--address", &address, "--output", "jsonl"]).output().unwrap();
        output
            .status
            .success()
            .then(|| serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect())
    }
}

impl Drop for Temporal {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Lets a call through only over TLS, from a client with a certificate of the same authority, and with the right key.
pub struct Gateway {
    pub port: u16,
    _runtime: tokio::runtime::Runtime,
}

impl Gateway {
    pub fn start(temporal: &Temporal, authority: &Authority, api_key: &str) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let certificate = |pem: &String| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(&authority.root_pem)).unwrap();
        let mut tls = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap(),
            )
            .with_single_cert(
                vec![certificate(&authority.certificate_pem)],
                PrivateKeyDer::from_pem_slice(authority.key_pem.as_bytes()).unwrap(),
            )
            .unwrap();
        tls.alpn_protocols = vec![b"h2".into()];
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, behind, expected) =
            (listener.local_addr().unwrap().port(), temporal.ports[0], format!("Bearer {api_key}"));
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http::<Incoming>();
        let pass = service_fn(move |mut request: http::Request<Incoming>| {
            let (client, has_key) =
                (client.clone(), request.headers().get("authorization").is_some_and(|key| *key == expected));
            *request.uri_mut() = format!("http://127.0.0.1:{behind}{}", request.uri().path()).parse().unwrap();
            async move {
                let passed = if has_key { client.request(request).await.ok() } else { None };
                let refusal =
                    http::Response::builder().header("content-type", "application/grpc").header("grpc-status", "16");
                let refusal = refusal
                    .header("grpc-message", "wrong key")
                    .body(Either::Right(Empty::<bytes::Bytes>::new()))
                    .unwrap();
                Ok::<_, Infallible>(passed.map_or(refusal, |response| response.map(Either::Left)))
            }
        });
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, pass) = (acceptor.clone(), pass.clone());
                tokio::spawn(async move {
                    let socket = TokioIo::new(acceptor.accept(socket).await.ok()?);
                    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                        .serve_connection(socket, pass)
                        .await
                        .ok()
                });
            }
        });
        Self { port, _runtime: runtime }
    }
}
