//! From a socket to a session: TLS, the password, and the settings that make text mean the same on every server.

use std::{sync::Arc, time::Duration};

use postgres_protocol::authentication::{
    md5_hash,
    sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use store::{Error, ErrorKind, Result, transport};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

use super::wire::{Fields, Socket, Wire, broken, complaint};
use crate::{
    Sql,
    address::{Login, Tls},
    sql::Connection,
};

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const PROTOCOL_3: [u8; 4] = [0, 3, 0, 0];
const KEEPALIVE: Duration = Duration::from_secs(20);

/// Row security must fail a read rather than hide rows from it. A worker that froze must not hold its locks for ever.
const SETTINGS: &str = "set datestyle = iso; set intervalstyle = postgres; set timezone = utc; set extra_float_digits = 3;
    set bytea_output = hex; set lc_monetary = 'C'; set standard_conforming_strings = on; set row_security = off; set jit = off;
    set default_transaction_isolation = 'read committed'; set statement_timeout = 0; set lock_timeout = 0;
    set idle_in_transaction_session_timeout = '10min'; set client_min_messages = error; set cartage.writing = 'on';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

pub(crate) async fn connect(sql: &Sql, is_replication: bool) -> Result<Wire> {
    let Login { user, database, .. } = &sql.login;
    let mut wire = Wire::new(open(sql).await?);
    let replication = if is_replication { "replication\0database\0" } else { "" };
    let parameters = format!(
        "user\0{user}\0database\0{database}\0client_encoding\0UTF8\0application_name\0cartage\0{replication}\0"
    );
    wire.write(&[&(parameters.len() as u32 + 8).to_be_bytes(), &PROTOCOL_3, parameters.as_bytes()].concat()).await?;
    authenticate(&mut wire, &sql.login).await?;
    wire.answer(b'Z').await?;
    wire.query(SETTINGS).await?;
    // It keeps triggers from firing. Where that matters and is not allowed, the preflight says so.
    match wire.query("set session_replication_role = replica").await {
        Err(error) if !error.is(ErrorKind::Denied) => Err(error),
        _ => Ok(wire),
    }
}

async fn open(sql: &Sql) -> Result<Box<dyn Socket>> {
    let Login { host, port, tls, .. } = &sql.login;
    let unreachable =
        |error| Error::transient(format!("cannot connect: {error}")).hint("check the address and the network");
    if host.starts_with('/') {
        return Ok(Box::new(UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await.map_err(unreachable)?));
    }
    let mut socket = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
    socket.set_nodelay(true)?;
    socket2::SockRef::from(&socket)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    if *tls == Tls::Off {
        return Ok(Box::new(socket));
    }
    socket.write_all(&TLS_REQUEST).await.map_err(broken)?;
    match socket.read_u8().await.map_err(broken)? {
        b'S' => {}
        _ if *tls == Tls::Preferred => return Ok(Box::new(socket)),
        _ => {
            return Err(
                Error::failed("the server offers no TLS").hint("to do without, add ?sslmode=disable to its URL")
            );
        }
    }
    let name = ServerName::try_from(host.clone()).map_err(|_| Error::usage("the host's name is not valid"))?;
    let secured = tokio_rustls::TlsConnector::from(Arc::new(tls_config(sql)?)).connect(name, socket).await;
    Ok(Box::new(secured.map_err(transport::handshake_error)?))
}

fn tls_config(sql: &Sql) -> Result<ClientConfig> {
    let (provider, login) = (Arc::new(crypto::aws_lc_rs::default_provider()), &sql.login);
    let faulty = |error: &dyn std::fmt::Display| Error::usage(format!("TLS: {error}"));
    let trusted = match login.tls >= Tls::Authority {
        true => {
            let files = Vec::from_iter(sql.settings.ca_files.iter().chain(&login.authority).cloned());
            let roots = transport::trusted_roots(&files, login.authority.is_none())?;
            Some(
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .map_err(|it| faulty(&it))?,
            )
        }
        false => None,
    };
    let verifier = Verifier { trusted, tls: login.tls, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|it| faulty(&it))?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = &login.identity else { return Ok(config.with_no_client_auth()) };
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .map_err(|it| faulty(&it).at(chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|it| faulty(&it).at(key.display()))?;
    config.with_client_auth_cert(certificates, key).map_err(|it| faulty(&it))
}

/// Checks as much as the URL's `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Arc<WebPkiServerVerifier>>,
    tls: Tls,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match self.trusted.as_ref().map(|trusted| trusted.verify_server_cert(certificate, chain, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })))
                if self.tls == Tls::Authority =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, by, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, by, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

async fn authenticate(wire: &mut Wire, login: &Login) -> Result<()> {
    const HINT: &str = "give the password in PGPASSWORD, or in ~/.pgpass with mode 600";
    let denied = |cause: &dyn std::fmt::Display| Error::new(ErrorKind::Denied, cause.to_string());
    let password = || {
        login.password.as_deref().map(str::as_bytes).ok_or_else(|| denied(&"the server wants a password").hint(HINT))
    };
    let mut scram: Option<ScramSha256> = None;
    loop {
        let (step, data) = match wire.receive().await? {
            (b'R', body) => (Fields(body).integer::<4>()?, body[4..].to_vec()),
            (b'E', body) => return Err(complaint(body)),
            _ => return Err(Error::failed("the server does not speak PostgreSQL's protocol")),
        };
        match (step, &mut scram) {
            (0, None) => return Ok(()),
            (3, _) => wire.send(b'p', &[password()?, b"\0"]).await?,
            (5, _) => {
                let hash =
                    md5_hash(login.user.as_bytes(), password()?, data.first_chunk().copied().unwrap_or_default());
                wire.send(b'p', &[hash.as_bytes(), b"\0"]).await?
            }
            (10, _) => {
                let first = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported())).message();
                wire.send(b'p', &[SCRAM_SHA_256.as_bytes(), b"\0", &(first.len() as u32).to_be_bytes(), first]).await?
            }
            (11, Some(exchange)) => {
                exchange.update(&data).map_err(|error| denied(&error))?;
                wire.send(b'p', &[exchange.message()]).await?
            }
            (12, Some(exchange)) => scram = exchange.finish(&data).map(|()| None).map_err(|error| denied(&error))?,
            _ => {
                return Err(denied(&"the server wants a kind of login that cartage lacks")
                    .hint("use a password or a certificate"));
            }
        }
    }
}
