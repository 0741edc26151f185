//! `POST /webhooks/{name}`: verify, store, and only then acknowledge.

use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::metrics::Ignored;
use super::{Problem, State, body};
use crate::service::jobs;
use crate::service::store::Store;
use crate::vendors::webhooks::{Occurrence, Refusal, Request, Storm, WebhookEvent};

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

    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    let body = match settings.may_be_batch(&Request { webhook: &name, header: &header, body: &[] }) {
        true => body::read_batch(&request, payload).await,
        false => body::read(&request, payload).await,
    };
    let body = body.inspect_err(|problem| tracing::warn!("refused: {problem}"))?;
    let event = settings.receive(&Request { webhook: &name, header: &header, body: &body }, state.clock.now());

    let mut response = HttpResponse::Accepted();
    let reply = match event.map_err(refuse)? {
        WebhookEvent::Incidents(occurrences) => submit(&state.store, &name, occurrences).await?,
        WebhookEvent::Storms(storms) => {
            let mut occurrences = Vec::new();
            for storm in storms {
                let began_at = state.store.join_storm(&storm.key, storm.starts.clone(), Storm::LONGEST).await?;
                occurrences.push(storm.since(began_at));
            }
            submit(&state.store, &name, occurrences).await?
        }
        WebhookEvent::Ignored(reason) => {
            tracing::debug!("ignored: {reason}");
            response.extensions_mut().insert(Ignored);
            json!({ "ignored": reason })
        }
    };
    Ok(response.json(reply))
}

/// If one cannot be stored the sender posts them all again, and those before it are then repeats.
async fn submit(store: &Store, webhook: &str, occurrences: Vec<Occurrence>) -> Result<Value, Problem> {
    let (sender, mut ids) = (format!("webhooks.{webhook}"), Vec::new());
    for Occurrence { id, trigger } in occurrences {
        ids.push(jobs::submit(store, &sender, &id, &trigger).await?);
    }
    Ok(match ids.as_slice() {
        [id] => json!({ "id": id }),
        several => json!({ "id": several.first(), "ids": several }),
    })
}

/// Always worth a warning: PagerDuty stops sending for a day after three refusals.
fn refuse(refusal: Refusal) -> Problem {
    tracing::warn!(reason = ?refusal.to_string(), "refused");
    match refusal {
        Refusal::Unauthentic(why) => Problem::BadSignature(why),
        Refusal::Malformed(why) => Problem::BadRequest(why),
    }
}
