//! `GET /v1/audit`

use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, Responder};
use serde_json::json;

use super::access::Reader;
use super::{Problem, State, parameters};

pub async fn list(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
) -> Result<impl Responder, Problem> {
    let events = state.store.audit_page_within(&visitor.services, &parameters::query(&request)?).await?;
    Ok(Json(json!({ "next": events.last().map(|last| last.sequence), "events": events })))
}
