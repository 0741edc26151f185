//! What the pages' buttons do.

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::redirect;
use crate::service::store::InvestigationId;
use crate::service::web::access::{Reviewer, Visitor, Writer};
use crate::service::web::reviews::{self, Decided};
use crate::service::web::{Problem, State, body, parameters};

/// A form that is known to come from one of our own pages.
pub async fn read<T: DeserializeOwned>(
    visitor: &Visitor,
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, Problem> {
    #[derive(Deserialize)]
    struct Signed {
        #[serde(default)]
        form_token: String,
    }
    let body = body::read(request, payload).await?;
    visitor.check_form(&parameters::form::<Signed>(&body)?.form_token)?;
    parameters::form(&body)
}

pub async fn decide(
    Reviewer(visitor): Reviewer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let verdict = read(&visitor, &request, payload).await?;
    let Decided { investigation_id, finding_id, .. } = reviews::decide(&state.store, &visitor, verdict).await?;
    let part = finding_id.map_or("requests".into(), |id| format!("review-{id}"));
    let section = match InvestigationId::parse(&investigation_id) {
        Some(InvestigationId::Summary(_)) => "summaries",
        _ => "investigations",
    };
    Ok(redirect(&format!("{section}/{investigation_id}#{part}")).finish())
}

pub async fn retry(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    #[derive(Deserialize)]
    struct Fields {
        id: String,
        next: String,
    }
    let Fields { id, next } = read(&visitor, &request, payload).await?;
    if !state.store.is_within(&id, &visitor.services).await? {
        return Err(Problem::NotFound("no investigation or delivery has this id"));
    }
    state.store.requeue(Some(&id), &visitor.name(None)).await?;
    Ok(redirect(&next).finish())
}
