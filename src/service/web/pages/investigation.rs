//! An investigation's page, where a note's link leads.

use std::collections::BTreeMap;

use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{render, trail};
use crate::analysis::report::html::{ReportView, Shown};
use crate::analysis::report::{Evidence, Finding, KeptCalls, Report};
use crate::service::store::{Json, Services, StoredSuppression};
use crate::service::web::access::Reader;
use crate::service::web::investigations::InvestigationDetail;
use crate::service::web::prevention::{ManifestFile, Prevention, narrowest_suppression};
use crate::service::web::{Problem, State, parameters};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    finding: Option<String>,
    cause: Option<String>,
    offset: usize,
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let (store, query) = (&state.store, parameters::query::<Query>(&request)?);
    let InvestigationDetail { investigation, documents, deliveries, mut reviews, decisions } =
        InvestigationDetail::load(store, &visitor.services, &id).await?;
    let calls: KeptCalls = documents.evidence.as_ref().map(Json::parse).transpose()?.unwrap_or_default();
    let report = match &documents.report {
        Some(report) => Some(store.as_reviewed(&investigation.id, report).await?),
        None => None,
    };
    let service = investigation.service.as_deref();
    let shown = match (&query.finding, &query.cause) {
        (Some(id), _) => Shown::Finding(id),
        (None, Some(fingerprint)) => Shown::Cause { fingerprint, offset: query.offset },
        (None, None) => Shown::Overview,
    };
    let view = report
        .as_ref()
        .map(|report| ReportView::new(report, &calls, shown, &|call| state.span_links.to(call, report, service)));

    let mut advice = BTreeMap::new();
    if let Some((report, view)) = report.as_ref().zip(view.as_ref()) {
        let (file, stored) = (state.manifests.of(service), store.suppressions().await?);
        let adviser =
            Adviser { state: &state, services: &visitor.services, report, calls: &calls, file, stored: &stored };
        for finding in view.findings_in_full() {
            advice.insert(&finding.finding_id, adviser.on(finding).await?);
        }
    }
    reviews.retain(|request| request.finding_id.is_none() || request.cause == "model_doubt");
    let titles = BTreeMap::from_iter(report.iter().flat_map(|it| &it.findings).map(|it| (it.finding_id.as_str(), it)));
    let trigger: Value = documents.trigger.parse()?;
    let audience: Option<Value> = documents.audience.as_ref().map(Json::parse).transpose()?;
    let context = json!({
        "report": view,
        "is_partial": !matches!(shown, Shown::Overview),
        "advice": advice,
        "incident": audience.as_ref().unwrap_or(&trigger)["incident"],
        "incident_url": trigger["url"].as_str().filter(|url| url.starts_with("https://") || url.starts_with("http://")),
        "decisions": decisions.iter().map(|(id, it)| (id, (&it.id, it.sentence()))).collect::<BTreeMap<_, _>>(),
        "requests": reviews,
        "deliveries": trail::deliveries(deliveries, &state.sink_names),
        "next_look": trail::next_look(&request),
        "trail": trail::trail(store, &investigation.id, |id| titles.get(id).map(|finding| finding.title())).await?,
        "investigation": investigation,
    });
    Ok(render(&request, Some(&visitor), "investigation.html", context))
}

/// Says what keeps a finding from coming back, or what would.
struct Adviser<'a> {
    state: &'a State,
    services: &'a Services,
    report: &'a Report,
    calls: &'a KeptCalls,
    file: &'a ManifestFile,
    stored: &'a [StoredSuppression],
}

impl Adviser<'_> {
    async fn on(&self, finding: &Finding) -> Result<Value, Problem> {
        let Self { state, services, report, calls, file, stored } = *self;
        let today = state.clock.now().date_naive();
        if let Some(StoredSuppression { entry, made_by, .. }) =
            stored.iter().find(|it| finding.is_hidden_by(&it.entry, today))
        {
            return Ok(json!({ "stored": entry, "made_by": made_by }));
        }
        if let Some(suppressed) = finding.suppression(&file.manifest, today) {
            return Ok(json!({ "in_manifest": suppressed, "file": file.name }));
        }
        let Some(review) = report.review_of(finding).filter(|_| report.is_rejected(finding)) else {
            return Ok(json!({}));
        };
        let entry = narrowest_suppression(finding, review.words.comment.as_deref(), today);
        let cause = state.store.cause(&finding.fingerprint, services).await?.map(|stored| stored.cause);
        let spares_proven = finding.evidence == Evidence::Possible;
        Ok(json!({
            "prevention": Prevention::of(finding, calls, &file.manifest, &entry),
            "entry": entry,
            "file": file.name,
            "other_records": cause.map(|cause| cause.records),
            "spares_proven": spares_proven,
        }))
    }
}
