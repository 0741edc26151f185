//! `/v1/reviews`: what waits for a person, and what they decide. The pages' forms end here too.

use actix_web::web::{Data, Json, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::{Reader, Reviewer, Visitor, tidy_name};
use super::parameters::{self, Paging};
use super::prevention::{Prevention, narrowest_suppression};
use super::{Problem, State, body};
use crate::analysis::report::{Decision, KeptCalls, Report, Review, Words};
use crate::analysis::trace::text::one_line;
use crate::service::store::{Author, InvestigationId, NewDecision, Services, Store, Subject};

const MAX_WORDS_CHARS: usize = 2000;

/// A decision, as it is sent.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `decision`")]
pub struct Verdict {
    /// A request for review.
    id: Option<String>,
    finding_id: Option<String>,
    /// Of those that found it, the one whose audit trail gets the decision. By default, the latest. Or else a summary.
    investigation_id: Option<String>,
    decision: Decision,
    reviewer: Option<String>,
    comment: Option<String>,
    summary: Option<String>,
    recommendation: Option<String>,
    /// The id of the decision that the reviewer saw, or `none`.
    replaces: Option<String>,
}

/// What a verdict's `summary` and `recommendation` are.
#[derive(Clone, Copy, PartialEq)]
pub enum Wording {
    /// Present only in an `edit`.
    Edits,
    /// As a form showed them, changed or not.
    Whole,
}

#[derive(Serialize)]
pub struct Decided {
    #[serde(flatten)]
    review: Review,
    pub investigation_id: String,
    pub finding_id: Option<String>,
    /// Only for a finding that was rejected.
    prevention: Option<Prevention>,
}

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<Json<Value>, Problem> {
    parameters::allow_only(&request, &[&Paging::KEYS])?;
    queue(&state.store, &visitor.services, &request).await.map(Json)
}

pub async fn queue(store: &Store, services: &Services, request: &HttpRequest) -> Result<Value, Problem> {
    let paging = Paging::of(request)?;
    let found = store.review_queue(services, paging.before, paging.to_fetch()).await?;
    let page = paging.page(found, |it| it.request.id.clone());
    let rules = store.rule_records(services).await?.into_iter().map(|rule| {
        let share = rule.accepted as f64 / rule.reviewed as f64;
        json!({ "kind": rule.kind, "reviewed": rule.reviewed, "accepted": rule.accepted, "accepted_share": share })
    });
    Ok(json!({ "reviews": page.items, "next": page.next, "rules": rules.collect::<Value>() }))
}

pub async fn post(
    Reviewer(visitor): Reviewer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let mut decided = decide(&state.store, &visitor, body::json(&request, payload).await?, Wording::Edits).await?;
    decided.prevention = prevention(&state, &decided).await?;
    Ok(HttpResponse::Created().json(decided))
}

pub async fn decide(store: &Store, visitor: &Visitor, verdict: Verdict, wording: Wording) -> Result<Decided, Problem> {
    let (mut words, mut decision) = (verdict.words(wording)?, verdict.decision);
    let (investigation_id, request_id, finding_id) = verdict.subject(store, &visitor.services).await?;
    if let Some(id) = finding_id.as_ref().filter(|_| wording == Wording::Whole) {
        let report = store.documents(&investigation_id).await?.report.ok_or(Problem::NotFound("it has been erased"))?;
        let report = store.as_reviewed(&investigation_id, &report).await?;
        let finding = report.finding(id).ok_or(Problem::NotFound("the latest report no longer has this finding"))?;
        let is = |own: &str, typed: &String| one_line(own, usize::MAX) == *typed;
        words.summary.take_if(|typed| is(&finding.summary, typed));
        words.recommendation.take_if(|typed| is(&finding.recommendation, typed));
        let earlier = report.review_of(finding).map(|review| review.words.clone()).unwrap_or_default();
        let is_edited = words.summary.is_some() || words.recommendation.is_some();
        let is_new = (&words.summary, &words.recommendation) != (&earlier.summary, &earlier.recommendation);
        if decision == Decision::Accept && is_edited && is_new {
            decision = Decision::Edit;
        }
    }
    let name = visitor.name(verdict.reviewer.as_deref().and_then(tidy_name).as_deref());
    let new = NewDecision {
        investigation_id: &investigation_id,
        subject: finding_id.as_deref().map_or(Subject::Request(&request_id), Subject::Finding),
        decision,
        author: Author { name: &name, credential: &visitor.credential },
        words,
        keeps_wording: wording == Wording::Edits && decision != Decision::Edit,
        replaces: verdict.replaces.as_deref(),
    };
    Ok(Decided { review: store.decide(new).await?, investigation_id, finding_id, prevention: None })
}

async fn prevention(state: &State, decided: &Decided) -> Result<Option<Prevention>, Problem> {
    let Decided { review, investigation_id, finding_id, .. } = decided;
    let Some(id) = finding_id.as_ref().filter(|_| review.decision == Decision::Reject) else { return Ok(None) };
    let documents = state.store.documents(investigation_id).await?;
    let Some((report, calls)) = documents.report.zip(documents.evidence) else { return Ok(None) };
    let (report, calls): (Report, KeptCalls) = (report.parse()?, calls.parse()?);
    let service = state.store.investigation(investigation_id).await?.and_then(|it| it.service);
    Ok(report.finding(id).map(|finding| {
        let entry = narrowest_suppression(finding, review.words.comment.as_deref(), state.clock.now().date_naive());
        Prevention::of(finding, &calls, &state.manifests.of(service.as_deref()).manifest, &entry)
    }))
}

impl Verdict {
    fn words(&self, wording: Wording) -> Result<Words, Problem> {
        let tidy = |name: &str, text: &Option<String>| match text.as_deref().map(|text| one_line(text, usize::MAX)) {
            Some(text) if text.chars().count() > MAX_WORDS_CHARS => {
                Err(Problem::BadRequest(format!("the {name} is over the limit of {MAX_WORDS_CHARS} characters")))
            }
            text => Ok(text.filter(|text| !text.is_empty())),
        };
        let (summary, recommendation) =
            (tidy("summary", &self.summary)?, tidy("recommendation", &self.recommendation)?);
        let has_wording = summary.is_some() || recommendation.is_some();
        if wording == Wording::Edits && (self.decision == Decision::Edit) != has_wording {
            let rule = "an `edit` needs a `summary` or a `recommendation`, and no other decision takes one";
            return Err(Problem::BadRequest(rule.into()));
        }
        Ok(Words { comment: tidy("comment", &self.comment)?, summary, recommendation })
    }

    /// The investigation, the request if one is named, and the finding if it is about one.
    async fn subject(&self, store: &Store, services: &Services) -> Result<(String, String, Option<String>), Problem> {
        match (&self.id, &self.finding_id, self.investigation_id.as_deref().and_then(InvestigationId::parse)) {
            (Some(id), None, _) => {
                let request = store.review_request(&store.redacted(id)).await?;
                match request {
                    Some(request) if store.is_within(&request.investigation_id, services).await? => {
                        Ok((request.investigation_id, request.id, request.finding_id))
                    }
                    _ => Err(Problem::NotFound("no request for review has this id")),
                }
            }
            (None, Some(id), _) => {
                let mut seen_in = store.sightings(&id.replace('\0', " ")).await?;
                seen_in.retain(|seen| self.investigation_id.as_ref().is_none_or(|wanted| wanted == seen));
                for investigation in seen_in.into_iter().rev() {
                    if store.is_within(&investigation, services).await? {
                        return Ok((investigation, String::new(), Some(id.clone())));
                    }
                }
                Err(Problem::NotFound("no finding has this id"))
            }
            (None, None, Some(summary @ InvestigationId::Summary(_))) => {
                let is_theirs = store.is_within(&summary.to_string(), services).await?;
                let request = if is_theirs { store.request_for_summary(summary).await? } else { None };
                Ok((summary.to_string(), request.ok_or(Problem::NotFound("no finished summary has this id"))?, None))
            }
            _ => Err(Problem::BadRequest(
                "give either `id`, a request's, or `finding_id`, or a summary's id as `investigation_id`".into(),
            )),
        }
    }
}
