//! The list of investigations, and the queue for review.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::{other_parameters, render};
use crate::analysis::report::Kind;
use crate::service::store::{CauseFilter, CauseState, Filter};
use crate::service::web::access::Reader;
use crate::service::web::parameters::Paging;
use crate::service::web::{Problem, State, investigations, reviews};

const MAX_CAUSES: u32 = 5;
const MAX_SENDERS: usize = 20;

pub async fn investigations(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let (filter, page) = investigations::search(&state.store, &visitor.services, &request).await?;
    let mut services = state.store.services().await?;
    services.retain(|service| visitor.services.allows(service));
    let paging = Paging::of(&request)?;
    let is_whole_list = json!(filter) == json!(Filter::default()) && paging.before.is_none();
    let newer = match paging.before {
        Some(before) => {
            Some(state.store.newer_page(&filter, &visitor.services, before, paging.limit()).await?.unwrap_or_default())
        }
        None => None,
    };
    let (wanted, mut causes) = (CauseFilter::default(), Vec::new());
    if is_whole_list {
        causes = state.store.causes(&wanted, &visitor.services, 0..MAX_CAUSES).await?;
        causes.retain(|cause| cause.state != CauseState::Resolved);
    }
    let (mut arrivals, mut unknown_tools) = (None, 0);
    if is_whole_list && state.receiver.is_some() {
        let all = state.store.arrivals().await?.into_iter();
        arrivals = Some(Vec::from_iter(all.filter(|it| visitor.services.allows(&it.service)).take(MAX_SENDERS)));
        let tools = state.store.tools(|service| visitor.services.allows(service)).await?;
        unknown_tools = tools.iter().filter(|tool| tool.meaning.certainty.is_none()).count();
    }
    let context = json!({
        "arrivals": arrivals,
        "unknown_tools": unknown_tools,
        "page": page,
        "newer": newer,
        "filter": filter,
        "query": other_parameters(&request, "before"),
        "is_whole_list": is_whole_list,
        "services": services,
        "kinds": Vec::from_iter(Kind::ALL.iter().map(|kind| [kind.name(), kind.label()])),
        "causes": causes,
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
