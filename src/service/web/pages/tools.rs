//! What each tool is taken to do, for a person to check.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::render;
use crate::service::web::access::Reader;
use crate::service::web::summaries::ServiceQuery;
use crate::service::web::{Problem, State, parameters, tools};

/// As many as one service can have.
const MAX_SHOWN: usize = 500;

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let ServiceQuery { service } = parameters::query(&request)?;
    let tools = tools::of_service(&state, &visitor.services, service.as_deref()).await?;
    let mut services = Vec::from_iter(tools.iter().map(|tool| &tool.service));
    services.dedup();
    let (shown, unshown) = tools.split_at(tools.len().min(MAX_SHOWN));
    let context = json!({ "service": service, "services": services, "tools": shown, "unshown": unshown.len() });
    Ok(render(&request, Some(&visitor), "tools.html", context))
}
