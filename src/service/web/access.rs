//! Who is asking, and what they may do. A handler asks for proof by taking a [`Reader`] or one of its like.

use actix_web::dev::Payload;
use actix_web::http::header::AUTHORIZATION;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;

use super::session::{Pass, PassPurpose, Session, is_same};
use super::{Problem, State};
use crate::analysis::trace::text::one_line;
use crate::service::config::{Access, Credential, Permission};
use crate::service::store::Services;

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
    pub services: Services,
    /// Set if they came with our cookie.
    pub session: Option<Session>,
    /// Set if a browser sent the proof by itself, as it would on any site's behalf.
    pub form_token: Option<String>,
}

impl Visitor {
    pub async fn of(request: &HttpRequest) -> Result<Self, Problem> {
        let state = request.app_data::<Data<State>>().ok_or(Problem::Unavailable)?;
        let access = state.access()?;
        if let Some(credential) = bearer(request).and_then(|token| credential(access, token)) {
            return Ok(Self::with(credential, state));
        }
        match Self::from_proxy(request, access, state) {
            Some(visitor) => Ok(visitor),
            None => Self::from_cookie(request, access, state).await,
        }
    }

    fn with(credential: Credential<'_>, state: &State) -> Self {
        Self {
            person: None,
            token_name: credential.name.map(str::to_owned),
            credential: credential.to_string(),
            scopes: credential.scopes.into(),
            services: with_agents(credential.services, state),
            session: None,
            form_token: None,
        }
    }

    fn from_proxy(request: &HttpRequest, access: &Access, state: &State) -> Option<Self> {
        let proxy =
            access.proxy.as_ref().filter(|proxy| request.peer_addr().is_some_and(|peer| proxy.is_at(peer.ip())))?;
        // A proxy that adds its header to the client's own, in place of replacing it, proves nothing.
        let [name] = request.headers().get_all(&proxy.header).collect::<Vec<_>>()[..] else { return None };
        let name = tidy_name(&String::from_utf8_lossy(name.as_bytes()))?;
        Some(Self {
            token_name: None,
            credential: "proxy".into(),
            scopes: proxy.scopes.clone(),
            services: with_agents(proxy.services_of(&name), state),
            session: None,
            form_token: Some(state.signer.form_token("proxy", &name)),
            person: Some(name),
        })
    }

    async fn from_cookie(request: &HttpRequest, access: &Access, state: &State) -> Result<Self, Problem> {
        // Another racemark, higher up on the same host, sets a cookie of the same name.
        let pass = request.cookies().ok().and_then(|cookies| {
            let mut ours = cookies.iter().filter(|cookie| cookie.name() == COOKIE_NAME);
            ours.find_map(|cookie| state.signer.check(PassPurpose::Cookie, cookie.value(), access, state.clock.now()))
        });
        let Pass { credential, name, session } = pass.ok_or(Problem::NotSignedIn)?;
        if state.store.is_session_revoked(&session.id).await? {
            return Err(Problem::NotSignedIn);
        }
        let form_token = Some(state.signer.form_token("cookie", &session.id));
        Ok(Self { person: tidy_name(&name), session: Some(session), form_token, ..Self::with(credential, state) })
    }

    pub fn may(&self, permission: Permission) -> bool {
        self.scopes.contains(&permission) || permission == Permission::Read && self.may(Permission::Review)
    }

    pub fn can_sign_out(&self) -> bool {
        self.session.is_some()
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

    async fn admit(request: &HttpRequest, permission: Permission) -> Result<Self, Problem> {
        let visitor = Self::of(request).await?;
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
            type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                let request = request.clone();
                Box::pin(async move { Visitor::admit(&request, Permission::$permission).await.map(Self) })
            }
        }
    )+};
}

visitors! {
    Reader: Read,
    Reviewer: Review,
    Writer: Write,
    Exporter: Ingest,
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

/// Adds the names that `[services]` gives to each service's agents.
fn with_agents(services: Option<&[String]>, state: &State) -> Services {
    let Some(services) = services else { return Services::All };
    let agents = services.iter().filter_map(|service| state.agent_names.get(service)).flatten();
    Services::Only(services.iter().chain(agents).cloned().collect())
}

fn bearer(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then_some(token)
}
