//! Who may ask: the token, and the checks of Host and Origin that keep other sites' pages out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Form, Router,
    extract::{DefaultBodyLimit, Query, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use maud::html;
use serde::Deserialize;
use store::{Error, Result};
use subtle::ConstantTimeEq;

use crate::{Server, page};

const VARIABLE: &str = "CARTAGE_TOKEN";
const SHORTEST_TOKEN: usize = 16;
const MAX_BODY_BYTES: usize = 16 << 10;
/// For reading a request's body and beginning the reply.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Token(String);

impl Token {
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(text) = std::env::var(VARIABLE).ok().filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        if text.trim().len() < SHORTEST_TOKEN || !text.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = format!("{VARIABLE} needs at least {SHORTEST_TOKEN} letters, digits or signs, and no spaces");
            return Err(Error::usage(cause).hint("make one with `openssl rand -hex 24`"));
        }
        Ok(Some(Self(text.trim().into())))
    }

    pub fn generate() -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(|error| Error::failed(format!("cannot make a token: {error}")))?;
        Ok(Self(hex::encode(bytes)))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    fn is(&self, given: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(given).into()
    }
}

pub struct Guard {
    /// With none, everyone who may connect may ask.
    token: Option<Token>,
    /// The names that it goes by, beside addresses and `localhost`. `None` allows any.
    hosts: Option<Vec<String>>,
    /// Cookies are shared between ports, so each server has a name of its own for its cookie.
    cookie_name: String,
    has_tls: bool,
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
}

impl Guard {
    pub fn new(server: &Server, token: Option<Token>, hosts: Option<Vec<String>>) -> Self {
        Self { token, hosts, cookie_name: format!("cartage-{}", server.address.port()), has_tls: server.has_tls() }
    }

    /// Puts `private` behind the token, and adds what needs none: signing in, the page's assets and `/healthz`.
    pub fn protect(self, private: Router) -> Router {
        let guard = Arc::new(self);
        let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
        let public = Router::new()
            .route("/sign-in", post(sign_in).with_state(guard.clone()))
            .route("/style.css", asset("text/css; charset=utf-8", page::STYLE))
            .route("/live.js", asset("text/javascript; charset=utf-8", page::SCRIPT));
        private
            .layer(middleware::from_fn_with_state(guard.clone(), require_token))
            .merge(public)
            .layer(middleware::from_fn_with_state(guard, screen))
            .route("/healthz", get(async || "ok\n"))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
    }

    /// A name that anyone can point at this machine would let their page read ours.
    fn knows_host(&self, host: &str) -> bool {
        let Some(names) = &self.hosts else { return true };
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || names.iter().map(String::as_str).chain(["localhost"]).any(|known| known.eq_ignore_ascii_case(name))
        })
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.token else { return true };
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given.trim().into());
        let cookies = text(headers, header::COOKIE).into_iter().flat_map(|cookies| cookies.split(';'));
        let ours = cookies
            .filter_map(|cookie| hex::decode(cookie.trim().strip_prefix(&self.cookie_name)?.strip_prefix('=')?).ok());
        bearer.into_iter().chain(ours).any(|given: Vec<u8>| token.is(&given))
    }

    /// The reply leads away from any address that holds the token.
    fn sign_in(&self, given: &str) -> Response {
        if !self.token.as_ref().is_some_and(|token| token.is(given.as_bytes())) {
            return challenge(true);
        }
        let secure = if self.has_tls { "; Secure" } else { "" };
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name, hex::encode(given));
        ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

async fn screen(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let host = text(request.headers(), header::HOST).unwrap_or_default();
    let is_ours = |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
    let has_cookie = request.headers().contains_key(header::COOKIE);
    // A browser names the origin of whatever it posts, and a program has no cookie.
    let is_foreign = text(request.headers(), header::ORIGIN).map_or(has_cookie, |origin| !is_ours(origin));
    let mut response = if !guard.knows_host(host) {
        (StatusCode::FORBIDDEN, "This server does not go by that name. Start it with --allow-host.\n").into_response()
    } else if is_foreign && !request.method().is_safe() {
        (StatusCode::FORBIDDEN, "That request came from another site.\n").into_response()
    } else {
        let late = |_| (StatusCode::GATEWAY_TIMEOUT, "That took too long.\n").into_response();
        tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(late)
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn require_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match Query::<Credentials>::try_from_uri(request.uri()) {
        Ok(credentials) => guard.sign_in(&credentials.token),
        Err(_) if guard.admits(request.headers()) => next.run(request).await,
        Err(_) => challenge(false),
    }
}

async fn sign_in(State(guard): State<Arc<Guard>>, Form(credentials): Form<Credentials>) -> Response {
    guard.sign_in(credentials.token.trim())
}

fn challenge(was_wrong: bool) -> Response {
    let form = html! {
        section.card.narrow {
            h1 { "Sign in" }
            p { "Use the link that the server printed when it started, or the token in " code { (VARIABLE) } "." }
            @if was_wrong { p.alert role="alert" { "That is not the token." } }
            form.row method="post" action="/sign-in" {
                label.grow { "Token" input type="password" name="token" autocomplete="current-password" autofocus required; }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page("Sign in", false, form)).into_response()
}
