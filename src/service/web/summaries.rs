//! `/v1/summaries`: ask for one, list them, read one.

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::access::{Reader, Writer};
use super::investigations::InvestigationDetail;
use super::parameters::{self, Paging};
use super::{Problem, State, body};
use crate::analysis::anomaly::Summary;
use crate::analysis::report::markup::markdown_text;
use crate::service::jobs::{self, SummaryRequest};
use crate::service::store::{InvestigationId, Services, Store};

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Markdown,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FormatQuery {
    format: Format,
}

#[derive(Deserialize)]
pub struct ServiceQuery {
    pub service: Option<String>,
}

pub async fn start(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let mut request: SummaryRequest = body::json(&request, payload).await?;
    request.complete(state.clock.now()).map_err(Problem::BadRequest)?;
    if !visitor.services.allows(&request.service) {
        return Err(Problem::BeyondServices("this is not one of them"));
    }
    let id = jobs::request_summary(&state.store, "api", &Uuid::now_v7().to_string(), &request).await?;
    Ok(HttpResponse::Accepted().insert_header((LOCATION, format!("/v1/summaries/{id}"))).json(json!({ "id": id })))
}

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<Json<Value>, Problem> {
    parameters::allow_only(&request, &[&["service"], &Paging::KEYS])?;
    latest(&state.store, &visitor.services, &request).await.map(Json)
}

pub async fn latest(store: &Store, services: &Services, request: &HttpRequest) -> Result<Value, Problem> {
    let (paging, ServiceQuery { service }) = (Paging::of(request)?, parameters::query(request)?);
    let found = store.summaries(service.as_deref(), services, paging.before, paging.to_fetch()).await?;
    let page =
        paging.page(found, |it| InvestigationId::parse(&it.id).map(|id| id.uuid().to_string()).unwrap_or_default());
    Ok(json!({ "summaries": page.items, "next": page.next }))
}

pub async fn load(store: &Store, services: &Services, id: &str) -> Result<InvestigationDetail, Problem> {
    let detail = match InvestigationId::parse(id) {
        Some(id @ InvestigationId::Summary(_)) => InvestigationDetail::find(store, services, id).await?,
        _ => None,
    };
    detail.ok_or(Problem::NotFound("no summary has this id"))
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let InvestigationDetail { investigation, documents, deliveries, reviews, decisions } =
        load(&state.store, &visitor.services, &id).await?;
    if let FormatQuery { format: Format::Markdown } = parameters::query(&request)? {
        let summary: Summary =
            documents.report.ok_or(Problem::NotFound("this summary is not ready, or was erased"))?.parse()?;
        let decided =
            String::from_iter(decisions.values().map(|it| format!("**{}**\n\n", markdown_text(&it.sentence()))));
        return Ok(HttpResponse::Ok().content_type("text/markdown; charset=utf-8").body(decided + &summary.markdown()));
    }
    let mut reply = json!(investigation);
    reply["request"] = json!(documents.trigger);
    reply["summary"] = json!(documents.report);
    reply["sessions"] = json!(documents.evidence);
    reply["deliveries"] = json!(deliveries);
    reply["reviews"] = json!(reviews);
    reply["decisions"] = json!(decisions);
    Ok(HttpResponse::Ok().json(reply))
}
