//! `POST /webhooks/{name}`: verify, store, and only then acknowledge.

use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::metrics::Ignored;
use super::{Problem, State, body};
use crate::service::jobs;
use crate::vendors::webhooks::{Occurrence, Refusal, Request, WebhookEvent};

#[tracing::instrument(name = "webhook", skip_all, fields(webhook))]
pub async fn receive(
    state: Data<State>,
    name: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let settings = state.webhooks.get(name.as_str());
    let settings = settings.ok_or(Problem::NotFound("the configuration has no [webhooks.NAME] of this name"))?;
    tracing::Span::current().record("webhook", name.as_str());

    let body = body::read(&request, payload).await.inspect_err(|problem| tracing::warn!("refused: {problem}"))?;
    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    let event = settings.receive(&Request { webhook: &name, header: &header, body: &body }, state.clock.now());

    let mut response = HttpResponse::Accepted();
    let reply = match event.map_err(refuse)? {
        WebhookEvent::Incidents(occurrences) => {
            // If one cannot be stored the sender posts them all again, and those before it are then repeats.
            let (sender, mut ids) = (format!("webhooks.{name}"), Vec::new());
            for Occurrence { id, trigger } in occurrences {
                ids.push(jobs::submit(&state.store, &sender, &id, &trigger).await?);
            }
            match ids.as_slice() {
                [id] => json!({ "id": id }),
                several => json!({ "id": several.first(), "ids": several }),
            }
        }
        WebhookEvent::Ignored(reason) => {
            tracing::debug!("ignored: {reason}");
            response.extensions_mut().insert(Ignored);
            json!({ "ignored": reason })
        }
    };
    Ok(response.json(reply))
}

/// Always worth a warning: PagerDuty stops sending for a day after three refusals.
fn refuse(refusal: Refusal) -> Problem {
    tracing::warn!(reason = ?refusal.to_string(), "refused");
    match refusal {
        Refusal::Unauthentic(why) => Problem::BadSignature(why),
        Refusal::Malformed(why) => Problem::BadRequest(why),
    }
}
