//! `GET /metrics`, and the count of webhooks. It holds nothing from a trace but a service's name.

use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{Error, FromRequest, HttpRequest, HttpResponse};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::time::timeout;

use super::access::Reader;
use super::{Problem, State};
use crate::service::config::Access;
use crate::service::store::{Lane, Services};
use crate::telemetry::{self, WebhookOutcome};

/// Well under Prometheus's ten seconds: a scrape matters most when the database is down.
pub const LONGEST_WAIT_FOR_DATABASE: Duration = Duration::from_secs(4);

/// Marks a 202 that stored nothing.
pub struct Ignored;

pub async fn show(state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    // If it stayed open, somebody who is limited could read everything by leaving their token out.
    let is_open = !state.access.as_ref().is_some_and(Access::limits_services);
    let services = if is_open { Services::All } else { Reader::extract(&request).await?.0.services };
    let text = if services.is_all() { everything(&state).await } else { agents_of(&services, &state).await? };
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(text))
}

/// racemark's own counters add up all services, so they are left out.
async fn agents_of(services: &Services, state: &State) -> Result<String, Problem> {
    let (mut sequencing, mut registry) = (state.store.sequencing().await?, telemetry::registry());
    sequencing.retain(|service| services.allows(service));
    sequencing.register(&mut registry, state.clock.now());
    Ok(telemetry::exposition(&registry))
}

async fn everything(state: &State) -> String {
    let lanes = state.sink_names.iter().map(|name| Lane::of_sink(name)).chain([
        Lane::investigations(),
        Lane::checks(),
        Lane::models(),
        Lane::models_for_sweeps(),
        Lane::note_updates(),
        Lane::sweeps(),
        Lane::summaries(),
    ]);
    let stored = async { tokio::try_join!(state.store.queues(lanes), state.store.sequencing()) };
    let stored = timeout(LONGEST_WAIT_FOR_DATABASE, stored).await.ok().and_then(Result::ok);

    let mut registry = telemetry::registry();
    telemetry::register_queues(&mut registry, stored.as_ref().map(|(queues, _)| queues.as_slice()));
    if let Some((_, sequencing)) = stored {
        sequencing.register(&mut registry, state.clock.now());
    }
    state.metrics.exposition() + &telemetry::exposition(&registry)
}

/// Counts each webhook by its answer. A name that is not configured could be anything, so it is no label.
pub async fn count_webhook(
    state: Data<State>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    let response = next.call(request).await?;
    let is_ignored = response.response().extensions().contains::<Ignored>();
    let outcome = if is_ignored { WebhookOutcome::Ignored } else { outcome_of(response.status()) };
    if let Some(name) = response.request().match_info().get("name").filter(|name| state.webhooks.contains_key(*name)) {
        state.metrics.webhook_answered(name, outcome);
    }
    Ok(response)
}

pub fn outcome_of(status: StatusCode) -> WebhookOutcome {
    match status {
        StatusCode::OK | StatusCode::ACCEPTED => WebhookOutcome::Accepted,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => WebhookOutcome::Unauthentic,
        StatusCode::PAYLOAD_TOO_LARGE => WebhookOutcome::TooLarge,
        status if status.is_server_error() => WebhookOutcome::Unavailable,
        _ => WebhookOutcome::Malformed,
    }
}
