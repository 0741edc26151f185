//! `/v1/investigations`: list them, read one, start one by hand.

use std::collections::BTreeMap;

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::access::{Reader, Writer};
use super::parameters::{self, Page, Paging};
use super::{Problem, State, body};
use crate::analysis::report::{KeptCalls, Review};
use crate::service::jobs;
use crate::service::store::{
    self, DeliveryStatus, Documents, Filter, Investigation, InvestigationId, Services, Store, StoredRequest,
};
use crate::vendors::webhooks;
use crate::vendors::webhooks::Trigger;

/// All that is known of one investigation.
#[derive(Serialize)]
pub struct InvestigationDetail {
    #[serde(flatten)]
    pub investigation: Investigation,
    #[serde(flatten)]
    pub documents: Documents,
    pub deliveries: Vec<DeliveryStatus>,
    pub reviews: Vec<StoredRequest>,
    /// The latest on each finding, and on each request that is about none.
    pub decisions: BTreeMap<String, Review>,
}

impl InvestigationDetail {
    pub async fn load(store: &Store, services: &Services, id: &str) -> Result<Self, Problem> {
        let detail = match InvestigationId::parse(id) {
            Some(id @ InvestigationId::Incident(_)) => Self::find(store, services, id).await?,
            _ => None,
        };
        detail.ok_or(Problem::NotFound("no investigation has this id"))
    }

    /// Another service's is not found, so that nothing shows that it exists.
    pub async fn find(store: &Store, services: &Services, id: InvestigationId) -> Result<Option<Self>, Problem> {
        let id = &id.to_string();
        let Some(investigation) = store.investigation(id).await? else { return Ok(None) };
        let detail = Self {
            investigation,
            documents: store.documents(id).await?,
            deliveries: store.deliveries_of(id).await?,
            reviews: store.reviews_of(id).await?,
            decisions: store.decisions_in(id).await?,
        };
        // Last, since a report that arrived meanwhile may hold more services.
        Ok(store.is_within(id, services).await?.then_some(detail))
    }
}

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<Json<Value>, Problem> {
    parameters::allow_only(&request, &[&Filter::KEYS, &Paging::KEYS])?;
    let (_, page) = search(&state.store, &visitor.services, &request).await?;
    Ok(Json(json!({ "investigations": page.items, "next": page.next })))
}

pub async fn search(
    store: &Store,
    services: &Services,
    request: &HttpRequest,
) -> Result<(Filter, Page<Investigation>), Problem> {
    let (paging, filter): (_, Filter) = (Paging::of(request)?, parameters::query(request)?);
    if filter.verdict.as_deref().is_some_and(|verdict| !Filter::VERDICTS.contains(&verdict)) {
        return Err(Problem::BadRequest(format!("`verdict` is one of {}", Filter::VERDICTS.join(", "))));
    }
    let found = store.investigations(&filter, services, paging.before, paging.to_fetch()).await?;
    Ok((filter, paging.page(found, |investigation| investigation.id.clone())))
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<InvestigationDetail>, Problem> {
    let mut detail = InvestigationDetail::load(&state.store, &visitor.services, &id).await?;
    if let Documents { report: Some(report), evidence: Some(evidence), .. } = &mut detail.documents {
        *evidence = store::Json::of(&evidence.parse::<KeptCalls>()?.by_finding(&report.parse()?))?;
    }
    Ok(Json(detail))
}

pub async fn start(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let (body, request_id) = (body::read(&request, payload).await?, Uuid::now_v7().to_string());
    let mut trigger = webhooks::read_manual_request(&body, &request_id).map_err(Problem::BadRequest)?;
    if !visitor.services.is_all() {
        check_is_confined(&trigger, &request_id, &visitor.services)?;
        // A record is searched for in every service.
        trigger.clues.words.clear();
    }
    if let Some(unknown) = trigger.incident_by_sink.keys().find(|name| !state.sink_names.contains(name)) {
        let known = &state.sink_names;
        return Err(Problem::BadRequest(format!("`incident` names the sink {unknown:?}, but the sinks are {known:?}")));
    }
    let id = jobs::submit(&state.store, "api", &request_id, &trigger).await?;
    Ok(HttpResponse::Accepted().insert_header((LOCATION, format!("/v1/investigations/{id}"))).json(json!({ "id": id })))
}

/// An id could be any service's, and would bring that service's traces here or put a note on its incident.
fn check_is_confined(trigger: &Trigger, request_id: &str, services: &Services) -> Result<(), Problem> {
    let clues = &trigger.clues;
    let names_an_incident = trigger.incident.id != request_id || !trigger.incident_by_sink.is_empty();
    if names_an_incident || clues.names_traces() || !clues.resources.is_empty() {
        return Err(Problem::BeyondServices("so cannot give an `id`, an incident, a trace, a session or a resource"));
    }
    if !clues.services.iter().all(|service| services.allows(service)) {
        return Err(Problem::BeyondServices("this is not one of them"));
    }
    Ok(())
}
