//! The list of summaries, and a summary's page.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::{other_parameters, render, trail};
use crate::analysis::anomaly::{Cluster, Summary};
use crate::service::store::Json;
use crate::service::web::access::Reader;
use crate::service::web::investigations::InvestigationDetail;
use crate::service::web::summaries::ServiceQuery;
use crate::service::web::{Problem, State, parameters, summaries};

/// The rest of a cluster's are listed by their ids, and are whole in the API.
const MAX_SESSIONS_OPENED: usize = 20;

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let mut context = summaries::latest(&state.store, &visitor.services, &request).await?;
    context["service"] = json!(parameters::query::<ServiceQuery>(&request)?.service);
    context["query"] = other_parameters(&request, "before").into();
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
    let opened = clusters
        .clone()
        .chain(model_clusters.clone())
        .flat_map(|it| it.related_trace_ids.iter().take(MAX_SESSIONS_OPENED));
    let opened = BTreeSet::from_iter(opened.map(String::as_str));
    let mut sessions = BTreeMap::new();
    for mut session in documents.evidence.as_ref().map(Json::parse::<Vec<Value>>).transpose()?.unwrap_or_default() {
        if let Some(&id) = session["trace_id"].as_str().and_then(|id| opened.get(id)) {
            session["link"] = json!(state.span_links.to_session(&session, investigation.service.as_deref()));
            sessions.insert(id, session);
        }
    }
    let context = json!({
        "sessions": sessions,
        "next_look": trail::next_look(&request),
        "courses": clusters.map(Cluster::course).collect::<Value>(),
        "model_courses": model_clusters.map(Cluster::course).collect::<Value>(),
        "author": summary.as_ref().map(Summary::author),
        "summary": summary,
        "decisions": decisions.iter().map(|(id, review)| (id, (&review.id, review.sentence()))).collect::<BTreeMap<_, _>>(),
        "requests": reviews,
        "deliveries": trail::deliveries(deliveries, &state.sink_names),
        "trail": trail::trail(&state.store, &investigation.id, |_| Some("the summary".to_owned())).await?,
        "work": investigation,
    });
    Ok(render(&request, Some(&visitor), "summary.html", context))
}
