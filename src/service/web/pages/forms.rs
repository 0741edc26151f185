//! What the buttons of an investigation's page do, but for a review.

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::redirect;
use crate::analysis::meaning::Suppression;
use crate::service::jobs;
use crate::service::store::Author;
use crate::service::web::access::{Reviewer, Visitor, Writer};
use crate::service::web::investigations::InvestigationDetail;
use crate::service::web::prevention::narrowest_suppression;
use crate::service::web::{Problem, State, body, parameters};
use crate::vendors::webhooks::Trigger;

/// A form that is known to come from one of our own pages.
pub async fn read<T: DeserializeOwned>(
    visitor: &Visitor,
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, Problem> {
    #[derive(Deserialize)]
    struct Signed {
        #[serde(default)]
        form_token: String,
    }
    let body = body::read(request, payload).await?;
    visitor.check_form(&parameters::form::<Signed>(&body)?.form_token)?;
    parameters::form(&body)
}

pub async fn retry(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    #[derive(Deserialize)]
    struct Fields {
        id: String,
        next: String,
    }
    let Fields { id, next } = read(&visitor, &request, payload).await?;
    if !state.store.is_within(&id, &visitor.services).await? {
        return Err(Problem::NotFound("no investigation or delivery has this id"));
    }
    state.store.requeue(Some(&id), &visitor.name(None)).await?;
    Ok(redirect(&next).finish())
}

/// Starts another investigation of the same incident, and of the same window.
pub async fn investigate_again(
    Writer(visitor): Writer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    #[derive(Deserialize)]
    struct Fields {
        id: String,
    }
    let Fields { id } = read(&visitor, &request, payload).await?;
    let id = InvestigationDetail::load(&state.store, &visitor.services, &id).await?.investigation.id;
    let (trigger, received_at) = state.store.trigger(&id).await?;
    let trigger = trigger.parse::<Option<Trigger>>()?.filter(|trigger| !trigger.incident.is_sweep());
    let mut trigger = trigger.ok_or(Problem::NotFound("its incident has been erased, or it was a sweep"))?;
    trigger.raised_at.get_or_insert(received_at);
    // A second press within the minute is the same request.
    let event_id = format!("{id} {}", state.clock.now().format("%F %R"));
    let new = jobs::submit(&state.store, "page", &event_id, &trigger).await?;
    Ok(redirect(&format!("investigations/{new}")).finish())
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reach {
    ThisRecord,
    EveryRecord,
    /// Lifts each stored suppression that hides the finding.
    Nowhere,
}

pub async fn suppress(
    Reviewer(visitor): Reviewer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    #[derive(Deserialize)]
    struct Fields {
        investigation_id: String,
        finding_id: String,
        reach: Reach,
    }
    let (store, Fields { investigation_id: id, finding_id, reach }) =
        (&state.store, read(&visitor, &request, payload).await?);
    let report = InvestigationDetail::load(store, &visitor.services, &id).await?.documents.report;
    let report = store.as_reviewed(&id, &report.ok_or(Problem::NotFound("its report has been erased"))?).await?;
    let finding = report.finding(&finding_id).ok_or(Problem::NotFound("no finding has this id"))?;
    let (today, name) = (state.clock.now().date_naive(), visitor.name(None));
    let author = Author { name: &name, credential: &visitor.credential };
    let reason = report.review_of(finding).and_then(|review| review.words.comment.as_deref());
    let entry = narrowest_suppression(finding, reason, today);
    if entry.service.is_none() && !visitor.services.is_all() {
        let cause = "its calls name no service, so only a token for all services can suppress it or lift that";
        return Err(Problem::BadRequest(cause.into()));
    }
    match reach {
        Reach::ThisRecord => store.suppress(&entry, &id, author).await?,
        Reach::EveryRecord => store.suppress(&Suppression { resource: None, ..entry }, &id, author).await?,
        Reach::Nowhere => {
            let is_theirs = |entry: &Suppression| entry.service.is_some() || visitor.services.is_all();
            let all = store.suppressions().await?;
            for stored in all.iter().filter(|it| is_theirs(&it.entry) && finding.is_hidden_by(&it.entry, today)) {
                store.lift(stored, author).await?;
            }
        }
    }
    Ok(redirect(&format!("investigations/{id}?finding={finding_id}#review-{finding_id}")).finish())
}
