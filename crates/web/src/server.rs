use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use store::{Error, Result};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a handshake, for a request's head, and for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// `HOST:PORT`. A port alone is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port_alone = text.trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    port_alone.or_else(|| text.to_socket_addrs().ok()?.next()).ok_or("write an address like 127.0.0.1:8470".into())
}

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    pub address: SocketAddr,
}

impl Server {
    /// `tls` are the PEM files of a certificate chain and its key.
    pub async fn bind(address: SocketAddr, tls: Option<(&Path, &Path)>) -> Result<Self> {
        let tls = tls.map(|(chain, key)| acceptor(chain, key)).transpose()?;
        let refused = |error: std::io::Error| {
            Error::failed(format!("cannot listen on {address}: {error}")).hint("choose another address")
        };
        let listener = TcpListener::bind(address).await.map_err(refused)?;
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> String {
        let ip = Some(self.address.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        format!("http{}://{}", if self.has_tls() { "s" } else { "" }, SocketAddr::new(ip, self.address.port()))
    }

    /// Once `shutdown` is cancelled, requests that are under way get a moment to finish.
    pub async fn run(self, router: Router, shutdown: CancellationToken) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
                () = shutdown.cancelled() => break,
            };
            let Ok((socket, _)) = accepted else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (tls, router, shutdown) = (self.tls.clone(), router.clone(), shutdown.clone());
            let _ = socket.set_nodelay(true);
            connections.spawn(async move {
                let Some(tls) = tls else { return converse(socket, router, shutdown).await };
                if let Ok(Ok(socket)) = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(socket)).await {
                    converse(socket, router, shutdown).await
                }
            });
        }
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.join_all()).await;
    }
}

/// A client that breaks off is no fault of ours.
async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin, router: Router, shutdown: CancellationToken) {
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection =
        std::pin::pin!(settings.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)));
    if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unreadable = |path: &Path, error: &dyn std::fmt::Display| {
        Error::usage(error.to_string()).at(path.display()).hint("give a PEM file")
    };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(|error| unreadable(chain, &error))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, &error))?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, private));
    Ok(Arc::new(config.map_err(|error| unreadable(chain, &error))?).into())
}
