//! The list of summaries, and a summary's page.

use std::collections::BTreeMap;

use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::render;
use crate::analysis::anomaly::{Cluster, Summary};
use crate::service::store::Json;
use crate::service::web::access::Reader;
use crate::service::web::investigations::InvestigationDetail;
use crate::service::web::{Problem, State, summaries};

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let context = summaries::latest(&state.store, &visitor.services, &request).await?;
    Ok(render(&request, Some(&visitor), "summaries.html", context))
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let InvestigationDetail { investigation, documents, deliveries, reviews, decisions } =
        summaries::load(&state.store, &visitor.services, &id).await?;
    let summary: Option<Summary> = documents.report.as_ref().map(Json::parse).transpose()?;
    let clusters = summary.iter().flat_map(|summary| &summary.anomaly_clusters);
    let model_clusters = summary.iter().flat_map(|summary| &summary.model_summary).flat_map(|it| &it.anomaly_clusters);
    let context = json!({
        "courses": clusters.map(Cluster::course).collect::<Value>(),
        "model_courses": model_clusters.map(Cluster::course).collect::<Value>(),
        "author": summary.as_ref().map(Summary::author),
        "summary": summary,
        "decisions": decisions.iter().map(|(id, review)| (id, review.sentence())).collect::<BTreeMap<_, _>>(),
        "requests": reviews,
        "deliveries": deliveries,
        "trail": state.store.audit_trail(&investigation.id).await?,
        "work": investigation,
    });
    Ok(render(&request, Some(&visitor), "summary.html", context))
}
