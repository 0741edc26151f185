//! `[access]`: who may use the API and the pages.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{Fault, is_bare};
use crate::vendors::http::Secret;

/// Sign-ins are not throttled, so a token must be too long to guess.
const SHORTEST_SAFE_TOKEN: usize = 16;

/// The `[access]` table.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `token`, `tokens` or a `proxy`")]
pub struct Access {
    /// One token with every scope, for a small team to share.
    token: Option<Secret>,
    /// Tokens with names and scopes of their own.
    #[serde(default)]
    tokens: BTreeMap<String, Token>,
    /// A proxy that signs people in, and says who they are.
    pub proxy: Option<Proxy>,
}

/// What a visitor may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Permission {
    /// See investigations, summaries and the audit log.
    Read,
    /// Read, and decide on findings.
    Review,
    /// Start investigations and summaries, post changes, and retry what failed.
    Write,
    /// Send spans to the built-in trace store.
    Ingest,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `token` and `scopes`")]
struct Token {
    /// Sent as a Bearer, or typed at sign-in.
    token: Secret,
    /// What it allows.
    scopes: Vec<Permission>,
    /// The only services whose data it can see or change. The default is all of them.
    services: Option<Vec<String>>,
}

/// The `[access.proxy]` table.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `header` and `from`")]
pub struct Proxy {
    /// The header in which it names the user, such as `X-Forwarded-Email`.
    pub header: String,
    /// Its addresses or networks. From any other, the header is ignored.
    #[schemars(with = "Vec<String>")]
    from: Vec<Network>,
    /// What its users may do. The default is to read and review.
    #[serde(default = "read_and_review")]
    pub scopes: Vec<Permission>,
    /// The services that each user can see, or `["*"]` for all. If it is set, a user who is not in it sees none.
    services: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

/// A token of the configuration.
#[derive(Clone, Copy)]
pub struct Credential<'a> {
    /// `None` for the shared one.
    pub name: Option<&'a str>,
    pub secret: &'a str,
    pub scopes: &'a [Permission],
    /// `None` if it is not limited.
    pub services: Option<&'a [String]>,
}

/// `None` if the list allows every service.
fn limit(services: &[String]) -> Option<&[String]> {
    Some(services).filter(|names| !names.iter().any(|name| name == "*"))
}

fn read_and_review() -> Vec<Permission> {
    vec![Permission::Read, Permission::Review]
}

impl Access {
    pub fn credentials(&self) -> impl Iterator<Item = Credential<'_>> {
        let all = &[Permission::Read, Permission::Review, Permission::Write, Permission::Ingest];
        let shared = self.token.iter().map(|token| Credential {
            name: None,
            secret: token.expose().trim(),
            scopes: all,
            services: None,
        });
        shared.chain(self.tokens.iter().map(|(name, Token { token, scopes, services })| Credential {
            name: Some(name),
            secret: token.expose().trim(),
            scopes,
            services: services.as_deref().and_then(limit),
        }))
    }

    /// Whether anybody is kept from some service's data.
    pub fn limits_services(&self) -> bool {
        self.credentials().any(|credential| credential.services.is_some() && !credential.only_ingests())
            || self.proxy.as_ref().is_some_and(|proxy| proxy.services.is_some())
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let short = self.credentials().filter(|credential| credential.secret.len() < SHORTEST_SAFE_TOKEN);
        short.map(|credential| format!("access.{credential} is short enough to guess; use `openssl rand -hex 32`"))
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        if self.credentials().next().is_none() && self.proxy.is_none() {
            return Err(Fault::new(&["access"], "nobody could get in; give it a `token`, `tokens` or a `proxy`"));
        }
        for (name, Token { token, scopes, services }) in &self.tokens {
            let fault = match () {
                () if !is_bare(name) => "this name goes in the audit log; keep to letters, digits, `-` and `_`",
                () if scopes.is_empty() => "give it at least one of the scopes read, review, write and ingest",
                () if services.as_ref().is_some_and(Vec::is_empty) => "list a service in `services`, or leave it out",
                () if self.credentials().filter(|it| it.secret == token.expose().trim()).count() > 1 => {
                    "another token has the same value, so the two could not be told apart"
                }
                () => continue,
            };
            return Err(Fault::new(&["access", "tokens", name], fault));
        }
        match &self.proxy {
            Some(proxy) if !is_bare(&proxy.header) => {
                Err(Fault::new(&["access", "proxy", "header"], "expected a header's name, as in \"X-Forwarded-Email\""))
            }
            Some(proxy) if proxy.from.is_empty() || proxy.from.iter().any(|network| network.0.prefix_len() == 0) => {
                Err(Fault::new(&["access", "proxy", "from"], "list the proxy's own addresses, since it is believed"))
            }
            _ => Ok(()),
        }
    }
}

impl Credential<'_> {
    /// Every agent holds such a token, so it opens nothing else.
    pub fn only_ingests(&self) -> bool {
        self.scopes.iter().all(|scope| *scope == Permission::Ingest)
    }
}

impl Proxy {
    /// `None` if the user is not limited.
    pub fn services_of(&self, user: &str) -> Option<&[String]> {
        limit(self.services.as_ref()?.get(user).map_or(&[], Vec::as_slice))
    }

    pub fn is_at(&self, address: IpAddr) -> bool {
        self.from.iter().any(|network| network.0.contains(&address.to_canonical()))
    }
}

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or("expected an address or a network, as in \"10.0.4.0/24\"")
    }
}

/// Its key under `[access]`.
impl fmt::Display for Credential<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => write!(f, "tokens.{name}"),
            None => f.write_str("token"),
        }
    }
}
