//! The pages. Every link in them is relative, so they work under any prefix that a proxy gives them.

mod causes;
mod decide;
mod forms;
mod investigation;
mod lists;
mod sign_in;
mod summaries;
mod tools;
mod trail;

use std::sync::LazyLock;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{ACCEPT, CONTENT_SECURITY_POLICY, ContentType, LOCATION, REFERER, RETRY_AFTER};
use actix_web::middleware::Next;
use actix_web::{Error, HttpRequest, HttpResponse, HttpResponseBuilder, ResponseError};
use minijinja::Environment;
use minijinja::value::Serde;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::access::Visitor;
use super::{Methods, Problem};
use crate::analysis::report::html;
use crate::service::config::Permission;

pub const ROUTES: &[(&str, Methods)] = &[
    ("/", |path| path.get(lists::investigations)),
    ("/causes", |path| path.get(causes::list).post(causes::change)),
    ("/causes/{fingerprint}", |path| path.get(causes::show).post(sign_in::forward)),
    ("/investigations/{id}", |path| path.get(investigation::show).post(sign_in::forward)),
    ("/reviews", |path| path.get(lists::reviews).post(decide::decide)),
    ("/summaries", |path| path.get(summaries::list)),
    ("/summaries/{id}", |path| path.get(summaries::show).post(sign_in::forward)),
    ("/tools", |path| path.get(tools::list)),
    ("/again", |path| path.post(forms::investigate_again)),
    ("/suppress", |path| path.post(forms::suppress)),
    ("/retry", |path| path.post(forms::retry)),
    ("/sign-in", |path| path.get(sign_in::show).post(sign_in::submit)),
    ("/sign-out", |path| path.post(sign_in::sign_out)),
];

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    html::templates(&[
        ("arrivals.html", include_str!("arrivals.html")),
        ("cause-parts.html", include_str!("cause-parts.html")),
        ("cause.html", include_str!("cause.html")),
        ("causes.html", include_str!("causes.html")),
        ("controls.html", include_str!("controls.html")),
        ("investigation.html", include_str!("investigation.html")),
        ("investigations.html", include_str!("investigations.html")),
        ("page.html", include_str!("page.html")),
        ("problem.html", include_str!("problem.html")),
        ("reviews.html", include_str!("reviews.html")),
        ("sign-in.html", include_str!("sign-in.html")),
        ("summaries.html", include_str!("summaries.html")),
        ("summary.html", include_str!("summary.html")),
        ("tools.html", include_str!("tools.html")),
        ("unsaved.html", include_str!("unsaved.html")),
    ])
});

fn render(request: &HttpRequest, visitor: Option<&Visitor>, template: &str, mut context: Value) -> HttpResponse {
    context["root"] = format!("./{}", "../".repeat(request.path().matches('/').count().saturating_sub(1))).into();
    context["visitor"] = visitor.map_or(Value::Null, |visitor| {
        json!({
            "name": visitor.name(None),
            "form_token": visitor.form_token.as_deref().unwrap_or_default(),
            "can_sign_out": visitor.can_sign_out(),
            "may_review": visitor.may(Permission::Review),
            "may_write": visitor.may(Permission::Write),
        })
    });
    match TEMPLATES.get_template(template).and_then(|template| template.render(Serde(context))) {
        Ok(page) => HttpResponse::Ok()
            .content_type(ContentType::html())
            .insert_header((CONTENT_SECURITY_POLICY, format!("{}; frame-ancestors 'none'", *html::CONTENT_POLICY)))
            .body(page),
        Err(error) => {
            tracing::error!(%error, "a page could not be drawn");
            HttpResponse::InternalServerError().body("racemark has a bug, which its log describes; please report it")
        }
    }
}

/// The request's query without one parameter, for a link to add its own value of that.
fn other_parameters(request: &HttpRequest, name: &str) -> String {
    let others = form_urlencoded::parse(request.query_string().as_bytes());
    let others = others.filter(|(other, value)| other != name && !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    if query.is_empty() { query } else { query + "&" }
}

/// From a route at the top level. It cannot lead to another site, whatever `page` holds.
fn redirect(page: &str) -> HttpResponseBuilder {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
    let path = page.split(['?', '#']).next().unwrap_or_default();
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_%.".contains(&byte));
    let page = if is_plain { page.trim_start_matches(['/', '.']) } else { "" };
    let mut response = HttpResponse::SeeOther();
    response.insert_header((LOCATION, format!("./{}", utf8_percent_encode(page, UNSAFE))));
    response
}

/// A trailing slash is forgiven, and a browser is told in a page.
pub async fn no_such_route(request: HttpRequest) -> Result<HttpResponse, Problem> {
    let problem = Problem::NotFound("there is no such route");
    let last_part = request.path().strip_suffix('/').and_then(|path| path.rsplit('/').next());
    if let Some(last_part) = last_part.filter(|part| !part.is_empty() && request.method() == Method::GET) {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        return Ok(HttpResponse::PermanentRedirect()
            .insert_header((LOCATION, format!("../{last_part}{query}")))
            .finish());
    }
    if request.headers().get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html")) {
        return Ok(problem_page(&request, &Problem::NotFound("there is no page at this address")).await);
    }
    Err(problem)
}

/// The API's words, where they would not do for somebody at a page.
fn for_a_person(problem: &Problem) -> String {
    match problem {
        Problem::Forged => {
            "that page was out of date, so nothing was changed. Go back, reload it, and try again".into()
        }
        problem => problem.to_string(),
    }
}

async fn problem_page(request: &HttpRequest, problem: &Problem) -> HttpResponse {
    let is_from_here = request.headers().get("sec-fetch-site").is_some_and(|site| site == "same-origin");
    let back = request.headers().get(REFERER).and_then(|page| page.to_str().ok());
    let back = back.filter(|page| is_from_here && page.starts_with("http"));
    let context =
        json!({ "status": problem.status_code().canonical_reason(), "cause": for_a_person(problem), "back": back });
    let mut page = render(request, Visitor::of(request).await.ok().as_ref(), "problem.html", context);
    *page.status_mut() = problem.status_code();
    page
}

/// Shows a refusal as a page. Somebody who is not signed in can do so on the spot, and is then brought back.
pub async fn explain_problems(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    let response = next.call(request).await?;
    let (request, problem) = (response.request(), response.response().error().and_then(Error::as_error::<Problem>));
    let mut page = match problem {
        None => return Ok(response.map_into_boxed_body()),
        Some(Problem::NotSignedIn) => {
            let here = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
            sign_in::form(request, here.map_or("", |here| here.as_str()))
        }
        Some(problem) => problem_page(request, problem).await,
    };
    *page.status_mut() = response.status();
    if let Some(wait) = response.headers().get(RETRY_AFTER) {
        page.headers_mut().insert(RETRY_AFTER, wait.clone());
    }
    Ok(response.into_response(page))
}
