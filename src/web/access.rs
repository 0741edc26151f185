//! Who is asking, and what they may do. A handler asks for proof by taking a [`Reader`], [`Reviewer`] or [`Writer`].

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header::{AUTHORIZATION, COOKIE};
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};

use super::session::{Purpose, is_same};
use super::{Problem, State};
use crate::config::{Access, Credential, Permission};
use crate::trace::text::one_line;

pub const COOKIE_NAME: &str = "racemark_session";
pub const MAX_NAME_CHARS: usize = 100;

/// Somebody who has shown who they are.
pub struct Visitor {
    /// As the proxy or the sign-in gave it.
    person: Option<String>,
    token_name: Option<String>,
    /// The key under `[access]` that let them in.
    pub credential: String,
    scopes: Vec<Permission>,
    /// Set if a browser sent the proof by itself, as it would on any site's behalf.
    pub form_token: Option<String>,
}

impl Visitor {
    pub fn of(request: &HttpRequest) -> Result<Self, Problem> {
        let state = request.app_data::<Data<State>>().ok_or(Problem::Unavailable)?;
        let access = state.access()?;
        let bearer = bearer(request).and_then(|token| credential(access, token));
        let visitor = bearer.map(|credential| Self::with(credential, None, None));
        let visitor = visitor.or_else(|| Self::from_proxy(request, access, state));
        visitor.or_else(|| Self::from_cookie(request, access, state)).ok_or(Problem::NotSignedIn)
    }

    fn with(credential: Credential<'_>, person: Option<String>, form_token: Option<String>) -> Self {
        let (token_name, scopes) = (credential.name.map(str::to_owned), credential.scopes.into());
        Self { person, token_name, credential: credential.to_string(), scopes, form_token }
    }

    fn from_proxy(request: &HttpRequest, access: &Access, state: &State) -> Option<Self> {
        let proxy =
            access.proxy.as_ref().filter(|proxy| request.peer_addr().is_some_and(|peer| proxy.is_at(peer.ip())))?;
        // A proxy that adds its header to the client's own, in place of replacing it, proves nothing.
        let [name] = request.headers().get_all(&proxy.header).collect::<Vec<_>>()[..] else { return None };
        let name = tidy_name(&String::from_utf8_lossy(name.as_bytes()))?;
        let form_token = Some(state.notary.form_token("proxy", &name));
        let (credential, scopes) = ("proxy".into(), proxy.scopes.clone());
        Some(Self { person: Some(name), token_name: None, credential, scopes, form_token })
    }

    fn from_cookie(request: &HttpRequest, access: &Access, state: &State) -> Option<Self> {
        let cookies =
            request.headers().get_all(COOKIE).flat_map(|header| header.as_bytes().split(|byte| *byte == b';'));
        let mut passes = cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='));
        passes.find_map(|pass| {
            let (credential, name) = state.notary.check(Purpose::Cookie, pass, access, state.clock.now())?;
            Some(Self::with(credential, tidy_name(&name), Some(state.notary.form_token("cookie", pass))))
        })
    }

    pub fn may(&self, permission: Permission) -> bool {
        self.scopes.contains(&permission) || permission == Permission::Read && self.may(Permission::Review)
    }

    pub fn can_sign_out(&self) -> bool {
        self.form_token.is_some() && self.credential != "proxy"
    }

    /// Their name for the audit log. A program may say on whose behalf it acts, and a token's own name is never lost.
    pub fn name(&self, on_behalf_of: Option<&str>) -> String {
        match (self.person.as_deref().or(on_behalf_of), self.token_name.as_deref()) {
            (Some(person), Some(token)) if person != token => format!("{person} (via {token})"),
            (person, token) => person.or(token).unwrap_or("the shared token").to_owned(),
        }
    }

    /// Refuses a form that another site could have written.
    pub fn check_form(&self, token: &str) -> Result<(), Problem> {
        self.form_token.as_ref().is_none_or(|ours| is_same(ours, token)).then_some(()).ok_or(Problem::Forged)
    }

    fn admit(request: &HttpRequest, permission: Permission) -> Result<Self, Problem> {
        let visitor = Self::of(request)?;
        if !visitor.may(permission) {
            return Err(Problem::NotAllowed(permission));
        }
        // No other site can have a browser send JSON without asking us first. A page's form carries a token instead.
        let is_unasked_for = request.match_pattern().is_some_and(|route| route.starts_with("/v1/"))
            && !request.content_type().eq_ignore_ascii_case("application/json");
        if visitor.form_token.is_some() && !request.method().is_safe() && (is_unasked_for || is_cross_site(request)) {
            return Err(Problem::Forged);
        }
        Ok(visitor)
    }
}

macro_rules! visitors {
    ($($name:ident: $permission:ident,)+) => {$(
        pub struct $name(pub Visitor);

        impl FromRequest for $name {
            type Error = Problem;
            type Future = Ready<Result<Self, Problem>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                ready(Visitor::admit(request, Permission::$permission).map(Self))
            }
        }
    )+};
}

visitors! {
    Reader: Read,
    Reviewer: Review,
    Writer: Write,
}

pub fn credential<'a>(access: &'a Access, token: &str) -> Option<Credential<'a>> {
    access.credentials().find(|credential| is_same(credential.secret, token.trim()))
}

/// Whether the browser says that another origin had it send this.
pub fn is_cross_site(request: &HttpRequest) -> bool {
    request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

pub fn tidy_name(name: &str) -> Option<String> {
    Some(one_line(name, MAX_NAME_CHARS)).filter(|name| !name.is_empty())
}

fn bearer(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then_some(token)
}
