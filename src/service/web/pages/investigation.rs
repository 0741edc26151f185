//! An investigation's page, where a note's link leads.

use std::collections::BTreeMap;

use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::render;
use crate::analysis::report::html::ReportView;
use crate::analysis::report::{KeptCalls, Prevention, Report};
use crate::service::store::Json;
use crate::service::web::access::Reader;
use crate::service::web::investigations::InvestigationDetail;
use crate::service::web::{Problem, State};

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let InvestigationDetail { investigation, documents, deliveries, reviews, decisions } =
        InvestigationDetail::load(&state.store, &visitor.services, &id).await?;
    let calls: KeptCalls = documents.evidence.as_ref().map(Json::parse).transpose()?.unwrap_or_default();
    let report: Option<Report> = documents.report.as_ref().map(Json::parse).transpose()?;
    let report = report.map(|report| report.with_reviews(decisions.clone()));

    let rejected = report.iter().flat_map(|report| report.findings.iter().filter(|it| report.is_rejected(it)));
    let preventions = rejected.map(|finding| {
        let reason = decisions.get(&finding.finding_id).and_then(|review| review.words.comment.as_deref());
        (&finding.finding_id, Prevention::of(finding, &calls, reason))
    });
    let view = report.as_ref().map(|report| {
        ReportView::new(report, &calls, &|call| state.span_links.to(call, report, investigation.service.as_deref()))
    });
    let context = json!({
        "report": view,
        "preventions": preventions.collect::<BTreeMap<_, _>>(),
        "decisions": decisions.iter().map(|(id, review)| (id, review.sentence())).collect::<BTreeMap<_, _>>(),
        "requests": reviews,
        "deliveries": deliveries,
        "trail": state.store.audit_trail(&investigation.id).await?,
        "investigation": investigation,
    });
    Ok(render(&request, Some(&visitor), "investigation.html", context))
}
