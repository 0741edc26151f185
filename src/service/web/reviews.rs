//! `/v1/reviews`: what waits for a person, and what they decide. The pages' forms end here too.

use actix_web::web::{Data, Json, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::{Reader, Reviewer, Visitor, tidy_name};
use super::parameters::{self, Paging};
use super::{Problem, State, body};
use crate::analysis::report::{Decision, KeptCalls, Prevention, Report, Review, Words};
use crate::analysis::trace::text::one_line;
use crate::service::store::{NewDecision, Services, Store, Subject};

const MAX_WORDS_CHARS: usize = 2000;

/// A decision, as it is sent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `decision`")]
pub struct Verdict {
    /// A request for review.
    id: Option<String>,
    finding_id: Option<String>,
    /// Of those that found it, the one whose audit trail gets the decision. By default, the latest.
    investigation_id: Option<String>,
    decision: Decision,
    reviewer: Option<String>,
    comment: Option<String>,
    summary: Option<String>,
    recommendation: Option<String>,
    /// Only a page's form has it, and the page's handler has checked it.
    #[serde(rename = "form_token")]
    _form_token: Option<String>,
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
    Ok(HttpResponse::Created().json(decide(&state.store, &visitor, body::json(&request, payload).await?).await?))
}

pub async fn decide(store: &Store, visitor: &Visitor, verdict: Verdict) -> Result<Decided, Problem> {
    let (words, decision) = (verdict.words()?, verdict.decision);
    let (investigation_id, finding_id) = verdict.subject(store, &visitor.services).await?;
    let prevention = match &finding_id {
        Some(id) if decision == Decision::Reject => prevention(store, &investigation_id, id, &words).await?,
        _ => None,
    };
    let subject =
        finding_id.as_deref().map_or(Subject::Request(verdict.id.as_deref().unwrap_or_default()), Subject::Finding);
    let reviewer = &visitor.name(verdict.reviewer.as_deref().and_then(tidy_name).as_deref());
    let credential = &visitor.credential;
    let new = NewDecision { investigation_id: &investigation_id, subject, decision, reviewer, credential, words };
    Ok(Decided { review: store.decide(new).await?, investigation_id, finding_id, prevention })
}

async fn prevention(
    store: &Store,
    investigation: &str,
    id: &str,
    words: &Words,
) -> Result<Option<Prevention>, Problem> {
    let documents = store.documents(investigation).await?;
    let Some((report, calls)) = documents.report.zip(documents.evidence) else { return Ok(None) };
    let (report, calls): (Report, KeptCalls) = (report.parse()?, calls.parse()?);
    let finding = report.findings.iter().find(|finding| finding.finding_id == id);
    let reason = words.comment.as_deref().map(|comment| store.redacted(comment));
    Ok(finding.map(|finding| Prevention::of(finding, &calls, reason.as_deref())))
}

impl Verdict {
    fn words(&self) -> Result<Words, Problem> {
        let tidy = |name: &str, text: &Option<String>| match text.as_deref().map(|text| one_line(text, usize::MAX)) {
            Some(text) if text.chars().count() > MAX_WORDS_CHARS => {
                Err(Problem::BadRequest(format!("`{name}` is over the limit of {MAX_WORDS_CHARS} characters")))
            }
            text => Ok(text.filter(|text| !text.is_empty())),
        };
        let (summary, recommendation) =
            (tidy("summary", &self.summary)?, tidy("recommendation", &self.recommendation)?);
        if (self.decision == Decision::Edit) != (summary.is_some() || recommendation.is_some()) {
            let rule = "an `edit` needs a `summary` or a `recommendation`, and no other decision takes one";
            return Err(Problem::BadRequest(rule.into()));
        }
        Ok(Words { comment: tidy("comment", &self.comment)?, summary, recommendation })
    }

    /// The investigation, and the finding if it is about one.
    async fn subject(&self, store: &Store, services: &Services) -> Result<(String, Option<String>), Problem> {
        match (&self.id, &self.finding_id) {
            (Some(id), None) => {
                let request = store.review_request(&store.redacted(id)).await?;
                match request {
                    Some(request) if store.is_within(&request.investigation_id, services).await? => {
                        Ok((request.investigation_id, request.finding_id))
                    }
                    _ => Err(Problem::NotFound("no request for review has this id")),
                }
            }
            (None, Some(id)) => {
                let mut seen_in = store.sightings(&id.replace('\0', " ")).await?;
                seen_in.retain(|seen| self.investigation_id.as_ref().is_none_or(|wanted| wanted == seen));
                for investigation in seen_in.into_iter().rev() {
                    if store.is_within(&investigation, services).await? {
                        return Ok((investigation, Some(id.clone())));
                    }
                }
                Err(Problem::NotFound("no finding has this id"))
            }
            _ => Err(Problem::BadRequest("give either `id`, a request's, or `finding_id`".into())),
        }
    }
}
