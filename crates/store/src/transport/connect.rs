use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Uri, uri::Scheme};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::{
        legacy::connect::{Connected, Connection, HttpConnector, dns::Name, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::{Reach, Settings, address};
use crate::{Error, Result};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The proxy to use, if any. A metadata service can only be reached directly.
pub(super) fn proxy_for(proxies: &Matcher, uri: &Uri) -> Option<Intercept> {
    proxies.intercept(uri).filter(|_| !uri.host().and_then(address::literal).is_some_and(address::is_link_local))
}

#[derive(Clone)]
pub(super) struct Connector(Arc<Shared>);

struct Shared {
    tcp: HttpConnector<Resolver>,
    proxies: Arc<Matcher>,
    settings: Settings,
    reach: Reach,
    /// Built on first use, since reading the system's certificates would slow every command down.
    tls: OnceLock<Result<TlsConnector>>,
}

impl Connector {
    pub fn new(settings: &Settings, reach: Reach, proxies: Arc<Matcher>) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(Resolver(reach));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Self(Arc::new(Shared { tcp, proxies, settings: settings.clone(), reach, tls: OnceLock::new() }))
    }
}

impl Shared {
    async fn connect(&self, uri: Uri) -> Result<Link, BoxError> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        if self.reach == Reach::NoLinkLocal {
            address::refuse_link_local(address::literal(&host))?;
        }
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let proxy = proxy_for(&self.proxies, &uri);
        let mut tcp = self.tcp.clone();
        let stream = match &proxy {
            None => tcp.call(uri).await?,
            Some(proxy) if proxy.uri().scheme() != Some(&Scheme::HTTP) => {
                return Err(Error::usage("only http:// proxies are supported").hint("check HTTPS_PROXY").into());
            }
            Some(proxy) if !secure => tcp.call(proxy.uri().clone()).await?,
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(auth) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(auth.clone());
                }
                tunnel.call(uri).await?
            }
        };
        if !secure {
            return Ok(Link { io: Box::new(stream), proxied: proxy.is_some() });
        }
        let tls = self.tls.get_or_init(|| tls_connector(&self.settings)).clone()?;
        let stream = tls.connect(ServerName::try_from(host)?, stream.into_inner()).await.map_err(handshake_error)?;
        Ok(Link { io: Box::new(TokioIo::new(stream)), proxied: false })
    }
}

pub fn handshake_error(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            Error::failed(format!("TLS: {error}")).hint("if the server uses a private authority, pass --ca-file")
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            Error::failed(format!("TLS: {error}")).hint("if the server speaks plain HTTP, write http://")
        }
        _ => Error::transient(format!("TLS: {error}")),
    }
}

/// The authorities in these PEM files, and if wanted the system's.
pub fn trusted_certificates(files: &[PathBuf], with_system: bool) -> Result<Vec<CertificateDer<'static>>> {
    let is_usable = |root: &CertificateDer<'_>| RootCertStore::empty().add(root.clone()).is_ok();
    let mut roots = if with_system { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
    for path in files {
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let certificates = certificates.map_err(|error| Error::usage(error.to_string()).at(path.display()))?;
        if !certificates.iter().any(is_usable) {
            return Err(Error::usage("holds no PEM certificate").at(path.display()));
        }
        roots.extend(certificates);
    }
    roots.retain(is_usable);
    Ok(roots)
}

pub fn trusted_roots(files: &[PathBuf], with_system: bool) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted_certificates(files, with_system)?);
    Ok(roots)
}

fn tls_connector(settings: &Settings) -> Result<TlsConnector> {
    let roots = trusted_roots(&settings.ca_files, true)?;
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::failed(error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

impl Service<Uri> for Connector {
    type Response = Link;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Link, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move {
            let limit = shared.settings.connect_timeout;
            tokio::time::timeout(limit, shared.connect(uri)).await.map_err(|_| {
                Error::transient(format!("no connection within {} s", limit.as_secs_f64()))
                    .hint("see --connect-timeout")
            })?
        })
    }
}

/// Checks the very addresses that will be connected to, so that a name cannot change its answer in between.
#[derive(Clone)]
struct Resolver(Reach);

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let reach = self.0;
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if reach == Reach::NoLinkLocal {
                address::refuse_link_local(addresses.iter().map(SocketAddr::ip))?;
            }
            Ok(addresses.into_iter())
        })
    }
}

trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

/// A connection, plain or encrypted.
pub(super) struct Link {
    io: Box<dyn Io>,
    proxied: bool,
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.proxied)
    }
}

impl Read for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
