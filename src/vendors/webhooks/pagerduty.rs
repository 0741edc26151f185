//! PagerDuty's V3 webhooks.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker;
use crate::vendors::signing::{Keys, hmac_sha256};

/// A V3 webhook subscription of PagerDuty.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PagerDuty {
    /// The subscription's signing secret, as PagerDuty shows it.
    secrets: Keys<Secret>,
}

/// The `X-PagerDuty-Signature` that PagerDuty would send with `body`.
pub fn sign(secret: &str, body: &[u8]) -> String {
    format!("v1={}", hex::encode(hmac_sha256(secret.as_bytes(), &[body])))
}

#[derive(Deserialize)]
#[serde(expecting = "an object with an `event`")]
struct Envelope<E> {
    event: E,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct AnyEvent {
    event_type: String,
}

#[derive(Deserialize)]
struct IncidentEvent {
    id: String,
    occurred_at: Option<DateTime<Utc>>,
    data: IncidentData,
}

#[derive(Deserialize)]
#[serde(expecting = "an incident")]
struct IncidentData {
    id: String,
    title: Option<String>,
    incident_key: Option<String>,
    #[serde(default)]
    html_url: serde_json::Value,
    created_at: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "loose::time")]
    reopened_at: Option<DateTime<Utc>>,
    service: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(expecting = "a reference")]
struct Reference {
    summary: Option<String>,
}

impl Sender for PagerDuty {
    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        let header = (request.header)("x-pagerduty-signature").ok_or("the X-PagerDuty-Signature header is missing")?;
        let signatures = header.split(',').filter_map(|entry| hex::decode(entry.trim().strip_prefix("v1=")?).ok());
        if self.secrets.signed(&[request.body], signatures) {
            return Ok(());
        }
        Err("the signature matches none of this webhook's `secrets`; \
             add the one that PagerDuty showed when the subscription was made"
            .into())
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        // Each type of event has its own `data`, so the type comes first. Our own notes end here.
        let Envelope { event: AnyEvent { event_type } } = read_json(request.body)?;
        if !matches!(event_type.as_str(), "incident.triggered" | "incident.reopened") {
            return Ok(WebhookEvent::Ignored("only incident.triggered and incident.reopened start an investigation"));
        }

        let Envelope { event: IncidentEvent { id, occurred_at, data } } = read_json(request.body)?;
        check_id("event.id", &id)?;
        check_id("event.data.id", &data.id)?;
        if [&data.title, &data.incident_key].into_iter().flatten().any(|text| marker::is_our_own(text)) {
            return Ok(WebhookEvent::Ignored("racemark's own page opened this incident"));
        }

        let incident = Incident::new(Incident::PAGERDUTY, data.id);
        let mut clues = Clues { reopened_at: data.reopened_at, ..Clues::default() };
        clues.scan(&json!({
            "service": data.service.and_then(|service| service.summary),
            "started_at": data.created_at,
        }));
        let trigger = Trigger::new(incident, data.title.as_deref(), occurred_at.or(data.created_at), clues);
        Ok(Occurrence { id, trigger: trigger.shown_at(&data.html_url) }.into())
    }
}
