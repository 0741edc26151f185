//! Tells clients apart, so that one's read never counts for another's write.

use actix_web::HttpRequest;
use actix_web::cookie::Cookie;
use reqwest::header::{COOKIE, HeaderMap};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::analysis::trace::Name;

pub(super) const SESSION_HEADER: &str = "mcp-session-id";
/// Marks the session ids that the gate issues where the server issues none.
const ISSUED_PREFIX: &str = "racemark-gate-";
const COOKIE_NAME: &str = "racemark_gate";
/// A reverse proxy sends many clients' requests over one connection.
const PROXY_HEADERS: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Drawn for each connection.
pub(super) struct ConnectionId(pub String);

pub(super) struct Session {
    /// A hash, since a session id or a token is a credential.
    pub name: Name,
    /// Set if the client is known only by its connection. If it returns this, it keeps its session on the next.
    pub cookie: Option<Cookie<'static>>,
}

impl Session {
    pub fn of(request: &HttpRequest) -> Self {
        let mut query = url::form_urlencoded::parse(request.query_string().as_bytes());
        let named = query.find(|(key, _)| key == "session").map(|(_, name)| name).unwrap_or_default();
        let id = header(request, SESSION_HEADER);
        if !id.is_empty() || !named.is_empty() {
            return Self { name: hash(&[id, named.as_bytes()]), cookie: None };
        }

        let name_for =
            |id: &str| hash(&[id.as_bytes(), header(request, "authorization"), header(request, "user-agent")]);
        if let Some(cookie) = request.cookie(COOKIE_NAME) {
            return Self { name: name_for(cookie.value()), cookie: None };
        }
        let is_proxied = PROXY_HEADERS.iter().any(|name| request.headers().contains_key(*name));
        let id = match request.conn_data::<ConnectionId>() {
            Some(ConnectionId(id)) if !is_proxied => id.clone(),
            _ => random_id(),
        };
        Self { name: name_for(&id), cookie: Some(Cookie::build(COOKIE_NAME, id).http_only(true).finish()) }
    }
}

pub(super) fn random_id() -> String {
    Uuid::new_v4().simple().to_string()
}

pub(super) fn issue_id() -> String {
    format!("{ISSUED_PREFIX}{}", random_id())
}

pub(super) fn has_issued_id(request: &HttpRequest) -> bool {
    header(request, SESSION_HEADER).starts_with(ISSUED_PREFIX.as_bytes())
}

/// Removes what the gate gave the client, which the server would not know.
pub(super) fn strip_own(request: &HttpRequest, headers: &mut HeaderMap) {
    if has_issued_id(request) {
        headers.remove(SESSION_HEADER);
    }
    if request.cookie(COOKIE_NAME).is_none() {
        return;
    }
    let pairs = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok()).flat_map(|it| it.split(';'));
    let others: Vec<_> = pairs.map(str::trim).filter(|pair| pair.split('=').next() != Some(COOKIE_NAME)).collect();
    match others.join("; ").parse() {
        Ok(value) if !others.is_empty() => headers.insert(COOKIE, value),
        _ => headers.remove(COOKIE),
    };
}

fn header<'r>(request: &'r HttpRequest, name: &str) -> &'r [u8] {
    request.headers().get(name).map_or(&[], |value| value.as_bytes())
}

fn hash(parts: &[&[u8]]) -> Name {
    let digest = parts.iter().fold(Sha256::new(), |digest, part| digest.chain_update(part).chain_update([0]));
    hex::encode(&digest.finalize()[..16]).into()
}
