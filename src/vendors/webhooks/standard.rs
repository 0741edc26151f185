//! Any system that can sign by the Standard Webhooks scheme.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;

use super::anomaly::Anomaly;
use super::trigger::check_id;
use super::{Occurrence, Request, Sender, WebhookEvent, proof, read_json};
use crate::vendors::signing::{Keys, StandardKey};

/// Your own monitors, signing by the Standard Webhooks scheme.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Standard {
    /// Each is `whsec_` and the base64 of at least 16 bytes.
    secrets: Keys<StandardKey>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `type` and `data`")]
struct AnyMessage {
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct AnomalyMessage {
    timestamp: Option<DateTime<Utc>>,
    data: Anomaly,
}

impl Sender for Standard {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
        proof::standard(&self.secrets, request, now)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        let AnyMessage { kind } = read_json(request.body)?;
        if kind.as_deref() != Some("anomaly.detected") {
            return Ok(WebhookEvent::Ignored("only the type anomaly.detected starts an investigation"));
        }
        let id = proof::standard_header(request, "id")?;
        check_id("webhook-id", id)?;
        let AnomalyMessage { timestamp, data } = read_json(request.body)?;
        let trigger = data.into_trigger(&format!("webhooks.{}", request.webhook), id, timestamp)?;
        Ok(Occurrence { id: id.to_owned(), trigger }.into())
    }
}
