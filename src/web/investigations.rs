//! `/v1/investigations`: list them, read one, start one by hand.

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::access::ApiClient;
use super::{Problem, State, body};
use crate::store::{DeliveryStatus, Documents, Investigation, Review, Store};
use crate::{pipeline, webhooks};

const DEFAULT_LIMIT: u16 = 50;
const MAX_LIMIT: u16 = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    limit: Option<u16>,
    before: Option<Uuid>,
}

#[derive(Serialize)]
pub struct Page {
    investigations: Vec<Investigation>,
    /// The `before` of the next page, if there is one.
    next: Option<String>,
}

/// All that is known of one investigation.
#[derive(Serialize)]
pub struct Dossier {
    #[serde(flatten)]
    pub investigation: Investigation,
    #[serde(flatten)]
    pub documents: Documents,
    pub deliveries: Vec<DeliveryStatus>,
    pub reviews: Vec<Review>,
}

impl Dossier {
    pub async fn load(store: &Store, id: &str) -> Result<Self, Problem> {
        let unknown = || Problem::NotFound("no investigation has this id");
        let id = &Uuid::parse_str(id).map_err(|_| unknown())?.to_string();
        Ok(Self {
            investigation: store.investigation(id).await?.ok_or_else(unknown)?,
            documents: store.documents(id).await?,
            deliveries: store.deliveries_of(id).await?,
            reviews: store.reviews_of(id).await?,
        })
    }
}

pub async fn list(_: ApiClient, state: Data<State>, request: HttpRequest) -> Result<Json<Page>, Problem> {
    let paging = Query::<Paging>::from_query(request.query_string()).ok();
    let paging = paging.filter(|paging| paging.limit.is_none_or(|limit| (1..=MAX_LIMIT).contains(&limit)));
    let paging = paging.ok_or_else(|| {
        Problem::BadRequest(format!("the parameters are `limit`, from 1 to {MAX_LIMIT}, and `before`, a page's `next`"))
    })?;

    let limit = paging.limit.unwrap_or(DEFAULT_LIMIT);
    let mut investigations = state.store.investigations(paging.before, limit + 1).await?;
    let has_more = investigations.len() > usize::from(limit);
    investigations.truncate(limit.into());
    let next = investigations.last().filter(|_| has_more).map(|last| last.id.clone());
    Ok(Json(Page { investigations, next }))
}

pub async fn show(_: ApiClient, state: Data<State>, id: Path<String>) -> Result<Json<Dossier>, Problem> {
    Dossier::load(&state.store, &id).await.map(Json)
}

pub async fn start(
    _: ApiClient,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let (body, request_id) = (body::read(&request, payload).await?, Uuid::now_v7().to_string());
    let trigger = webhooks::read_manual_request(&body, &request_id).map_err(Problem::BadRequest)?;
    if let Some(unknown) = trigger.incident_by_sink.keys().find(|name| !state.sink_names.contains(name)) {
        let known = &state.sink_names;
        return Err(Problem::BadRequest(format!("`incident` names the sink {unknown:?}, but the sinks are {known:?}")));
    }
    let id = pipeline::submit(&state.store, "api", &request_id, &trigger).await?;
    Ok(HttpResponse::Accepted().insert_header((LOCATION, format!("/v1/investigations/{id}"))).json(json!({ "id": id })))
}
