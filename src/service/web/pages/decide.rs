//! A reviewer's form. Whatever goes wrong, what they typed is shown to them again.

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use serde::Deserialize;
use serde_json::json;
use url::form_urlencoded;

use super::{for_a_person, redirect, render, sign_in};
use crate::service::store::InvestigationId;
use crate::service::web::access::{Reviewer, Visitor, is_cross_site};
use crate::service::web::reviews::{self, Decided, Verdict, Wording};
use crate::service::web::{Problem, State, body, parameters};

/// The fields that are the form's own, and no part of the verdict.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    form_token: String,
    /// Present if the form has the finding's wording.
    has_wording: Option<String>,
    /// Present if the form is in the queue, which then goes on.
    queue: Option<String>,
    /// The form as it was first sent, if a sign-in came between.
    draft: Option<String>,
}

pub async fn decide(
    reviewer: Result<Reviewer, Problem>,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let body = body::read(&request, payload).await?;
    let Envelope { form_token, draft, .. } = parameters::form(&body).unwrap_or_default();
    let form = draft.as_ref().map_or(&*body, |draft| draft.as_bytes());
    let (verdict, Envelope { has_wording, queue, .. }) = (verdict_in(form), parameters::form(form).unwrap_or_default());
    let visitor = match reviewer {
        Ok(Reviewer(visitor)) => visitor,
        Err(Problem::NotSignedIn) if verdict.is_ok() && !is_cross_site(&request) => {
            return Ok(sign_in::form_with_draft(&request, &String::from_utf8_lossy(form)));
        }
        Err(problem) => return Err(problem),
    };
    let (verdict, wording) = (verdict?, if has_wording.is_some() { Wording::Whole } else { Wording::Edits });
    let decided = match visitor.check_form(&form_token) {
        Ok(()) => reviews::decide(&state.store, &visitor, verdict.clone(), wording).await,
        Err(problem) => Err(problem),
    };
    Ok(match decided {
        Ok(_) if queue.is_some() => redirect("reviews").finish(),
        Ok(decided) => redirect(&page_of(&decided)).finish(),
        Err(problem) => unsaved(&request, &visitor, &problem, &verdict, wording),
    })
}

fn verdict_in(form: &[u8]) -> Result<Verdict, Problem> {
    let fields =
        form_urlencoded::parse(form).filter(|(name, _)| !["form_token", "has_wording", "queue"].contains(&&**name));
    parameters::form(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().as_bytes())
}

fn page_of(Decided { investigation_id, finding_id, .. }: &Decided) -> String {
    match (InvestigationId::parse(investigation_id), finding_id) {
        (Some(InvestigationId::Summary(_)), _) => format!("summaries/{investigation_id}#requests"),
        (_, Some(finding)) => format!("investigations/{investigation_id}?finding={finding}#review-{finding}"),
        (_, None) => format!("investigations/{investigation_id}#requests"),
    }
}

/// The form again, with the reason. It names no earlier decision, so sending it overrules whatever stands.
fn unsaved(
    request: &HttpRequest,
    visitor: &Visitor,
    problem: &Problem,
    verdict: &Verdict,
    wording: Wording,
) -> HttpResponse {
    let cause = match problem {
        Problem::Forged => {
            "you have signed in since that page was drawn. Check your decision, and send it again".into()
        }
        problem => for_a_person(problem),
    };
    let context = json!({ "cause": cause, "verdict": verdict, "has_wording": wording == Wording::Whole });
    let mut page = render(request, Some(visitor), "unsaved.html", context);
    *page.status_mut() = problem.status_code();
    page
}
