//! `POST /v1/changes`

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::access::Writer;
use super::{Problem, State, body};
use crate::analysis::trace::Recording;
use crate::service::jobs;

const MAX_CHANGES: usize = 5000;

pub async fn post(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    if !visitor.services.is_all() {
        return Err(Problem::BeyondServices("a change counts in every service's findings"));
    }
    let body = body::read(&request, payload).await?;
    // The reader also takes gzip, whose size says nothing of what it holds.
    if !body.trim_ascii_start().starts_with(b"{")
        && !body.trim_ascii_start().starts_with(b"[")
        && !body.starts_with("\u{FEFF}".as_bytes())
    {
        return Err(Problem::BadRequest("expected a change as JSON, a list of them, or one on each line".into()));
    }
    let changes = Recording::read_changes(&body).map_err(|error| Problem::BadRequest(error.to_string()))?;
    // Once a change is stored, no report could name the doubt.
    if let Some(doubt) = changes.doubt_beside_traces() {
        return Err(Problem::BadRequest(doubt.to_owned()));
    }
    let changes = changes.into_history();
    let received = changes.calls.len();
    if received > MAX_CHANGES {
        return Err(Problem::BadRequest(format!("a batch may hold at most {MAX_CHANGES} changes")));
    }
    let (stored, investigations) = jobs::record_changes(&state.store, &changes).await?;
    Ok(HttpResponse::Accepted()
        .json(json!({ "received": received, "stored": stored, "investigations": investigations })))
}
