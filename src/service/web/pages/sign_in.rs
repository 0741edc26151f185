//! Exchanges a token for a cookie.

use actix_web::cookie::time::Duration;
use actix_web::cookie::{Cookie, SameSite};
use actix_web::http::StatusCode;
use actix_web::http::header::{LOCATION, ORIGIN};
use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::{forms, redirect, render};
use crate::service::config::Credential;
use crate::service::web::access::{self, COOKIE_NAME, Visitor, is_cross_site, tidy_name};
use crate::service::web::session::{LIFETIME, Pass, PassPurpose};
use crate::service::web::{Problem, State, body, parameters};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    name: String,
    token: String,
    pass: String,
    next: String,
    /// A reviewer's form, which was sent after their sign-in had ended.
    draft: String,
}

/// Where a visitor who has to sign in was going, and with what.
#[derive(Clone, Copy, Default)]
struct Destination<'a> {
    next: &'a str,
    draft: &'a str,
}

pub fn form(request: &HttpRequest, next: &str) -> HttpResponse {
    form_for(request, Destination { next, ..Destination::default() }, "", None)
}

pub fn form_with_draft(request: &HttpRequest, draft: &str) -> HttpResponse {
    let problem = "Your sign-in has ended, so your decision is not saved yet. What you typed is kept.";
    form_for(request, Destination { draft, ..Destination::default() }, "", Some(problem))
}

fn form_for(
    request: &HttpRequest,
    Destination { next, draft }: Destination,
    name: &str,
    problem: Option<&str>,
) -> HttpResponse {
    // A form with no action goes to the page's own address, fragment and all, which redirects then keep.
    let posts_here = request.path() == "/sign-in" || request.path().matches('/').count() > 1;
    let context = json!({ "next": next, "draft": draft, "name": name, "problem": problem, "posts_here": posts_here });
    let mut page = render(request, None, "sign-in.html", context);
    if problem.is_some() {
        *page.status_mut() = StatusCode::UNAUTHORIZED;
    }
    page
}

/// For a page one level down. The cookie has to be set from the top, or it would cover only that page's folder.
pub async fn forward() -> HttpResponse {
    HttpResponse::TemporaryRedirect().insert_header((LOCATION, "../sign-in")).finish()
}

pub async fn show(state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (access, Fields { pass, next, .. }) = (state.access()?, parameters::query(&request)?);
    let destination = Destination { next: &next, draft: "" };
    Ok(match state.signer.check(PassPurpose::Link, &pass, access, state.clock.now()) {
        Some(Pass { credential, name, .. }) => admit(&state, &request, credential, &name, destination),
        None => form_for(&request, destination, "", (!pass.is_empty()).then_some("That link is no longer good.")),
    })
}

pub async fn submit(state: Data<State>, request: HttpRequest, payload: Payload) -> Result<HttpResponse, Problem> {
    let access = state.access()?;
    if is_cross_site(&request) {
        return Err(Problem::Forged);
    }
    let Fields { name, token, next, draft, .. } = parameters::form(&body::read(&request, payload).await?)?;
    let (name, destination) = (tidy_name(&name).unwrap_or_default(), Destination { next: &next, draft: &draft });
    let problem = match access::credential(access, &token) {
        None => {
            tracing::warn!("a sign-in was refused");
            "That is not one of this racemark's tokens."
        }
        Some(credential) if credential.only_ingests() => "That token is for agents, and only sends spans.",
        Some(Credential { name: None, .. }) if name.is_empty() => "This token is shared, so give your name too.",
        Some(credential) => return Ok(admit(&state, &request, credential, &name, destination)),
    };
    Ok(form_for(&request, destination, &name, Some(problem)))
}

pub async fn sign_out(state: Data<State>, request: HttpRequest, payload: Payload) -> Result<HttpResponse, Problem> {
    let visitor = Visitor::of(&request).await?;
    forms::read::<Fields>(&visitor, &request, payload).await?;
    if let Some(session) = visitor.session {
        state.store.revoke_session(&session.id, session.expires_at).await?;
    }
    Ok(redirect("sign-in").cookie(cookie(&state, &request, "", 0)).finish())
}

fn admit(
    state: &State,
    request: &HttpRequest,
    credential: Credential<'_>,
    name: &str,
    to: Destination,
) -> HttpResponse {
    let pass = state.signer.issue(PassPurpose::Cookie, credential, name, state.clock.now());
    let mut response = redirect(if to.draft.is_empty() { to.next } else { "reviews" });
    if !to.draft.is_empty() {
        // The browser posts the same form there.
        response.status(StatusCode::TEMPORARY_REDIRECT);
    }
    response.cookie(cookie(state, request, &pass, LIFETIME.num_seconds())).finish()
}

/// Lax, so that a link in a note opens signed in. With no `Path`, it covers whatever prefix the pages are under.
fn cookie<'a>(state: &State, request: &HttpRequest, pass: &'a str, seconds: i64) -> Cookie<'a> {
    Cookie::build(COOKIE_NAME, pass)
        .max_age(Duration::seconds(seconds))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_https(state, request))
        .finish()
}

/// Anybody's word will do, since a lie only makes the liar's own cookie stricter.
fn is_https(state: &State, request: &HttpRequest) -> bool {
    let by_configuration = state.public_url.as_ref().is_some_and(|url| url.scheme() == "https");
    let by_proxy = request.connection_info().scheme().eq_ignore_ascii_case("https");
    let by_browser = request.headers().get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    by_configuration || by_proxy || by_browser
}
