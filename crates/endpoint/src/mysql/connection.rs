use std::{ops::Range, time::Duration};

use async_trait::async_trait;
use mysql_async::{ClientIdentity, Conn, DriverError, IoError, OptsBuilder, SslOpts, prelude::Queryable};
use store::{Error, ErrorKind, Result, transport};

use super::values;
use crate::{
    Column, Engine, Rows, Sql, Table,
    address::{Login, Tls},
    sink::Sink,
    sql::{Answer, Connection},
};

const STATEMENT_BYTES: usize = 1 << 20;
const KEEPALIVE: Duration = Duration::from_secs(20);

/// Strict, so that nothing is cut to fit; in UTC, so that an instant is one on any server.
const SETTINGS: &str = "set names utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
    transaction_isolation = 'READ-COMMITTED', autocommit = 1, foreign_key_checks = 0, sql_quote_show_create = 1, sql_safe_updates = 0,
    sql_select_limit = 18446744073709551615, max_execution_time = 0, information_schema_stats_expiry = 0,
    wait_timeout = 600, innodb_lock_wait_timeout = 86400, net_write_timeout = 3600, @cartage_writing = 1";

pub(super) fn complaint(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) => {
            let kind = match error.code {
                1050 | 1061 | 1359 | 1826 | 3822 => ErrorKind::Changed,
                1265 | 1364 | 1366 | 1416 | 3819 => ErrorKind::Unsupported,
                _ if error.state.starts_with("22") || error.state.starts_with("23") => ErrorKind::Unsupported,
                1040 | 1203 | 1226 => ErrorKind::Throttled,
                1053 | 1205 | 1213 | 1317 | 1927 | 3169 | 4031 => ErrorKind::Transient,
                1044 | 1045 | 1142 | 1143 | 1227 | 1419 => ErrorKind::Denied,
                1021 | 1114 => ErrorKind::Halt,
                _ => ErrorKind::Failed,
            };
            // The number of a row in our statement means nothing to anyone.
            let refusal =
                Error::new(kind, format!("{:.300}", error.message.split(" at row ").next().unwrap_or_default()));
            if error.code == 1045 { refusal.hint("give the password in MYSQL_PWD, or in ~/.my.cnf") } else { refusal }
        }
        mysql_async::Error::Io(IoError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            transport::handshake_error(error)
        }
        mysql_async::Error::Io(IoError::Io(error)) => Error::transient(format!("the connection failed: {error}")),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::new(ErrorKind::Unsupported, "the server offers no TLS")
                .hint("to do without, add ?sslmode=disable to its URL")
        }
        mysql_async::Error::Driver(DriverError::ConnectionClosed) => {
            Error::transient("the server closed the connection")
        }
        error => Error::failed(format!("{:.300}", error.to_string())),
    }
}

/// The client library cannot check a certificate's authority without its name.
fn tls_options(sql: &Sql) -> Result<SslOpts> {
    let Login { tls, authority, identity, .. } = &sql.login;
    let files = Vec::from_iter(sql.settings.ca_files.iter().chain(authority).cloned());
    let roots =
        if *tls >= Tls::Authority { transport::trusted_certificates(&files, authority.is_none())? } else { Vec::new() };
    Ok(SslOpts::default()
        .with_disable_built_in_roots(!roots.is_empty())
        .with_root_certs(roots.into_iter().map(|root| root.to_vec().into()).collect())
        .with_danger_accept_invalid_certs(*tls < Tls::Authority)
        .with_client_identity(identity.clone().map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()))))
}

pub(crate) async fn connect(sql: &Sql) -> Result<Conn> {
    let Login { host, port, user, password, database, tls, .. } = &sql.login;
    let options = OptsBuilder::default()
        .ip_or_hostname(host)
        .socket(Some(host).filter(|host| host.starts_with('/')))
        .prefer_socket(false)
        .tcp_port(*port)
        .tcp_keepalive(Some(KEEPALIVE))
        .user(Some(user))
        .pass(password.as_ref())
        .db_name(Some(database))
        .stmt_cache_size(1)
        .max_allowed_packet(Some(1 << 30))
        .init(vec![SETTINGS]);
    let secure = (*tls != Tls::Off).then(|| tls_options(sql)).transpose()?;
    match Conn::new(options.clone().ssl_opts(secure)).await.map_err(complaint) {
        Err(error) if error.is(ErrorKind::Unsupported) && *tls == Tls::Preferred => {
            Conn::new(options).await.map_err(complaint)
        }
        connected => connected,
    }
}

#[async_trait]
impl Connection for Conn {
    async fn query(&mut self, statements: &str) -> Result<Answer> {
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
            _ => String::new(),
        };
        let (mut results, mut answer) = (self.query_iter(statements).await.map_err(complaint)?, Vec::new());
        while !results.is_empty() {
            answer.extend(results.map(|row| row.unwrap().into_iter().map(text).collect()).await.map_err(complaint)?);
        }
        Ok(answer)
    }

    /// As a prepared statement, whose floats are not rounded.
    async fn select(&mut self, query: &str, columns: &[Column], sink: &mut Sink) -> Result<()> {
        let mut rows = self.exec_iter(query, ()).await.map_err(complaint)?;
        while let Some(row) = rows.next().await.map_err(complaint)? {
            sink.rows.begin_row(columns.len());
            for (index, column) in columns.iter().enumerate() {
                let unreadable = || Error::failed(format!("{} holds a value of another type than it did", column.name));
                row.as_ref(index)
                    .and_then(|value| values::put(column, value, &mut sink.rows))
                    .ok_or_else(unreadable)?;
            }
            sink.rows.end_row();
            sink.pass_on().await?;
        }
        Ok(())
    }

    async fn load(&mut self, table: &Table, rows: &Rows, mut range: Range<usize>) -> Result<()> {
        let names = Engine::Mysql.quote_all(table.columns.iter().map(|column| &column.name));
        while !range.is_empty() {
            let mut statement = format!("insert into {} ({names}) values ", Engine::Mysql.path(table));
            while let Some(index) = (statement.len() < STATEMENT_BYTES).then(|| range.next()).flatten() {
                for (at, (column, cell)) in table.columns.iter().zip(rows.get(index).cells()).enumerate() {
                    statement.extend([if at == 0 { "(" } else { "," }, &Engine::Mysql.literal(column, cell)?]);
                }
                statement += "),";
            }
            self.query_drop(statement.trim_end_matches(',')).await.map_err(complaint)?;
        }
        Ok(())
    }
}
