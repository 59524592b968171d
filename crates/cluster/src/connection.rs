//! Reaching Temporal, and submitting a job to it.

use std::{fmt, str::FromStr, time::Duration};

use store::{Error, ErrorKind, Result};
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, GrpcCompression, TlsOptions,
    WorkflowIdReusePolicy, WorkflowStartOptions,
    errors::{WorkflowInteractionError, WorkflowStartError},
    grpc::WorkflowService,
    tonic::{Code, Request, Status},
};
use temporalio_common::protos::temporal::api::{
    failure::v1::{Failure, failure::FailureInfo},
    workflowservice::v1::DescribeNamespaceRequest,
};
use tokio::time::{Instant, sleep};
use url::{Host, Url};

use crate::{
    JOBS_QUEUE,
    workflows::{Header, JobWorkflow},
};

const DEFAULT_PORT: u16 = 7233;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait for a server that may have been started a moment ago.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// A workflow's task takes milliseconds, so after this its worker is dead.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(5);

/// `temporal://HOST:PORT/NAMESPACE`, or `temporals://` for TLS.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    wants_tls: bool,
    host: Host,
    port: u16,
    namespace: String,
}

impl FromStr for Address {
    type Err = Error;

    /// No error repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let misspelt = || Error::usage("write temporal://HOST:PORT/NAMESPACE, or temporals:// for TLS");
        let url = Url::parse(text.trim()).map_err(|_| misspelt())?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(
                Error::usage("a cluster's address takes no user, password or options").hint("set TEMPORAL_API_KEY")
            );
        }
        let namespace = Some(url.path().trim_matches('/')).filter(|name| !name.is_empty()).unwrap_or("default");
        if !matches!(url.scheme(), "temporal" | "temporals") || namespace.contains('/') {
            return Err(misspelt());
        }
        Ok(Self {
            wants_tls: url.scheme() == "temporals",
            host: url.host_str().and_then(|host| Host::parse(host).ok()).ok_or_else(misspelt)?,
            port: url.port().unwrap_or(DEFAULT_PORT),
            namespace: namespace.into(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "temporal{}://{}:{}/{}", if self.wants_tls { "s" } else { "" }, self.host, self.port, self.namespace)
    }
}

impl Address {
    fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        }
    }

    /// `variable` looks one up, under the names that Temporal's own tools use.
    fn options(&self, variable: impl Fn(&str) -> Option<String>) -> Result<ConnectionOptions> {
        let pem = |name: &str| {
            let read =
                |path: String| std::fs::read(&path).map_err(|error| Error::from(error).at(format!("{name}: {path}")));
            variable(name).map(read).transpose()
        };
        let identity = match (pem("TEMPORAL_TLS_CLIENT_CERT_PATH")?, pem("TEMPORAL_TLS_CLIENT_KEY_PATH")?) {
            (Some(certificate), Some(key)) => {
                Some(ClientTlsOptions::builder().client_cert(certificate).client_private_key(key).build())
            }
            (None, None) => None,
            _ => {
                return Err(Error::usage(
                    "set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH, or neither",
                ));
            }
        };
        let (authority, name) = (pem("TEMPORAL_TLS_SERVER_CA_CERT_PATH")?, variable("TEMPORAL_TLS_SERVER_NAME"));
        let has_tls = self.wants_tls || identity.is_some() || authority.is_some() || name.is_some();
        let api_key = variable("TEMPORAL_API_KEY");
        if api_key.is_some() && !has_tls && !self.is_loopback() {
            return Err(Error::usage("TEMPORAL_API_KEY would be sent in the clear").hint("write temporals:// for TLS"));
        }
        let tls = TlsOptions::builder()
            .maybe_server_root_ca_cert(authority)
            .maybe_domain(name)
            .maybe_client_tls_options(identity);
        let target = format!("{}://{}:{}", if has_tls { "https" } else { "http" }, self.host, self.port);
        let options = ConnectionOptions::new(Url::parse(&target).map_err(|error| Error::usage(error.to_string()))?)
            .identity(job::worker_name())
            .maybe_tls_options(has_tls.then(|| tls.build()))
            .maybe_api_key(api_key)
            .connect_timeout(CONNECT_TIMEOUT)
            // Messages are small and many, so compressing them would cost more than all the rest of their handling.
            .grpc_compression(GrpcCompression::None);
        Ok(options.build())
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) address: Address,
}

/// What Temporal knows of a submission.
#[derive(Debug, PartialEq)]
pub enum Progress {
    Unknown,
    /// With why the last worker that was asked gave it back, if one did.
    Open(Option<String>),
    Closed,
}

impl Cluster {
    pub async fn connect(address: &Address) -> Result<Self> {
        let options = address.options(|name| {
            std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        })?;
        let give_up = Instant::now() + START_PATIENCE;
        loop {
            let opened =
                tokio::time::timeout(2 * CONNECT_TIMEOUT, Self::open(options.clone(), &address.namespace)).await;
            match opened.unwrap_or_else(|_| Err(Error::failed("it does not answer"))) {
                Ok(client) => return Ok(Self { client, address: address.clone() }),
                Err(error) if error.is(ErrorKind::NotFound) && Instant::now() < give_up => {
                    sleep(START_PATIENCE / 20).await
                }
                Err(error) => {
                    let hint = "check the address, and the TEMPORAL_… variables for TLS and keys";
                    return Err(error.at(format!("cannot reach {address}")).hint(hint));
                }
            }
        }
    }

    async fn open(options: ConnectionOptions, namespace: &str) -> Result<Client> {
        let connection = Connection::connect(options).await.map_err(|error| describe(&error))?;
        let mut client =
            Client::new(connection, ClientOptions::new(namespace).build()).map_err(|error| describe(&error))?;
        let request = Request::new(DescribeNamespaceRequest { namespace: namespace.into(), ..Default::default() });
        match WorkflowService::describe_namespace(&mut client, request).await {
            // Some keys may use a namespace, and not describe it.
            Err(status) if status.code() != Code::PermissionDenied => Err(describe(&status)),
            _ => Ok(client),
        }
    }

    /// Has some worker coordinate `job`. Doing it again with the same `id` changes nothing.
    /// `patience` is how long a worker may be silent before its work goes to another.
    pub async fn submit(&self, id: &str, job: String, patience: Duration) -> Result<()> {
        let started = self
            .client
            .start_workflow(JobWorkflow::run, Header::new(job, patience), start_options(&workflow_id(id)))
            .await;
        accept_duplicate(started)
            .map_err(|error| describe(&error).at(format!("cannot submit the job to {}", self.address)))
    }

    pub async fn progress(&self, id: &str) -> Result<Progress> {
        let handle = self.client.get_workflow_handle::<JobWorkflow>(workflow_id(id));
        match handle.describe(Default::default()).await {
            Ok(found) if found.close_time().is_some() => Ok(Progress::Closed),
            Ok(found) => {
                let failure = found.into_raw().pending_activities.pop().and_then(|activity| activity.last_failure);
                let is_refusal =
                    |failure: &Failure| matches!(failure.failure_info, Some(FailureInfo::ApplicationFailureInfo(_)));
                Ok(Progress::Open(failure.filter(is_refusal).map(|failure| failure.message)))
            }
            Err(WorkflowInteractionError::NotFound(_)) => Ok(Progress::Unknown),
            Err(error) => Err(describe(&error).at(format!("cannot reach {}", self.address))),
        }
    }
}

fn workflow_id(id: &str) -> String {
    format!("cartage-job-{id}")
}

pub(crate) fn start_options(id: &str) -> WorkflowStartOptions {
    WorkflowStartOptions::new(JOBS_QUEUE, id)
        .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
        .task_timeout(WORKFLOW_TASK_TIMEOUT)
        .build()
}

/// A start whose reply was lost is tried again under the same id.
pub(crate) fn accept_duplicate<T>(started: Result<T, WorkflowStartError>) -> Result<(), WorkflowStartError> {
    match started {
        Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The innermost cause says the most, and of a gRPC status its message. It is `NotFound` if nothing listens there, or there is
/// no such namespace.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let (status, io) = (cause.downcast_ref::<Status>(), cause.downcast_ref::<std::io::Error>());
    let is_absent = status.is_some_and(|status| status.code() == Code::NotFound)
        || io.is_some_and(|io| io.kind() == std::io::ErrorKind::ConnectionRefused);
    let text = status.map_or_else(|| cause.to_string(), |status| format!("{} ({:?})", status.message(), status.code()));
    Error::new(if is_absent { ErrorKind::NotFound } else { ErrorKind::Failed }, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_defaults_and_holds_no_secret() {
        let shown =
            |text: &str| text.parse::<Address>().map(|address| address.to_string()).map_err(|error| error.to_string());
        assert_eq!(shown("temporal://Host").as_deref(), Ok("temporal://host:7233/default"));
        assert_eq!(shown(" TEMPORALS://[::1]:1/a.b/").as_deref(), Ok("temporals://[::1]:1/a.b"));
        for text in [
            "host:7233",
            "http://host",
            "temporal://me:hunter2@host",
            "temporal://host?key=hunter2",
            "temporal://host/a/b",
        ] {
            assert!(shown(text).is_err_and(|error| !error.contains("hunter2")), "{text}");
        }
    }

    #[test]
    fn a_key_leaves_the_machine_only_under_tls() {
        let with_key = |text: &str| {
            let options =
                text.parse::<Address>().unwrap().options(|name| (name == "TEMPORAL_API_KEY").then(|| "key".into()));
            options.map(|options| options.tls_options.is_some()).ok()
        };
        let found = ["temporal://cluster.invalid", "temporals://cluster.invalid", "temporal://127.0.0.1"].map(with_key);
        assert_eq!(found, [None, Some(true), Some(false)]);
    }
}
