//! The list of investigations, and the queue for review.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;
use url::form_urlencoded;

use super::render;
use crate::analysis::report::Kind;
use crate::service::web::access::Reader;
use crate::service::web::{Problem, State, investigations, reviews};

pub async fn investigations(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let (filter, page) = investigations::search(&state.store, &visitor.services, &request).await?;
    let chosen = form_urlencoded::parse(request.query_string().as_bytes());
    let chosen = chosen.filter(|(name, value)| name != "before" && !value.is_empty());
    let mut services = state.store.services().await?;
    services.retain(|service| visitor.services.allows(service));
    // A fault is counted over every service that has it.
    let recurring = if visitor.services.is_all() { state.store.recurring().await? } else { Vec::new() };
    let context = json!({
        "page": page,
        "filter": filter,
        "query": form_urlencoded::Serializer::new(String::new()).extend_pairs(chosen).finish(),
        "is_whole_list": request.query_string().is_empty(),
        "services": services,
        "kinds": Vec::from_iter(Kind::ALL.iter().map(|kind| [kind.name(), kind.label()])),
        "recurring": recurring,
        "webhooks": Vec::from_iter(state.webhooks.keys()),
        "address": state.public_url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/')),
    });
    Ok(render(&request, Some(&visitor), "investigations.html", context))
}

pub async fn reviews(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let context = reviews::queue(&state.store, &visitor.services, &request).await?;
    Ok(render(&request, Some(&visitor), "reviews.html", context))
}
