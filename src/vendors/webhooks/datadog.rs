//! Datadog's Webhooks integration. It has no body of its own: these are the templates in `docs/integrations.md`.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, proof, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker;
use crate::vendors::marker::digest;
use crate::vendors::signing::Keys;

/// A webhook of Datadog, for monitors or for incidents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Datadog {
    /// Tokens, of which the webhook's custom headers send one.
    secrets: Keys<Secret>,
    /// Says that it is never sent a private incident. Without it, an incident needs a `datadog` sink to ask.
    #[serde(default)]
    assume_public: bool,
}

/// A variable that does not apply may be empty, `null`, or left as it was written.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Body {
    #[serde(deserialize_with = "loose::text")]
    kind: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    title: Option<String>,
    #[serde(deserialize_with = "loose::time")]
    date_ms: Option<DateTime<Utc>>,
    #[serde(deserialize_with = "loose::text")]
    event_id: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    org_id: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    monitor_id: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    cycle_key: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    transition: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    incident_uuid: Option<String>,
    #[serde(deserialize_with = "loose::text")]
    status: Option<String>,
    url: Value,
    /// Tags, fields, and whatever a user has added to the template.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Sender for Datadog {
    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        proof::token(&self.secrets, request)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        let body: Body = read_json(request.body)?;
        if body.title.as_deref().is_some_and(|title| title.contains("[TEST]")) {
            return Ok(WebhookEvent::Ignored("the notification is a test"));
        }
        // An event monitor puts its own words before the title of the event that it matched.
        let tags = body.rest.get("tags").and_then(Value::as_str).unwrap_or_default();
        if body.title.as_deref().is_some_and(marker::quotes_us)
            || tags.split(',').any(|t| t.trim() == "source:racemark")
        {
            return Ok(WebhookEvent::Ignored("racemark's own event set this off"));
        }
        match body.kind.as_deref() {
            Some("monitor") => body.monitor_alert(),
            Some("incident") => body.incident(self.assume_public),
            _ => Err("`kind` must be \"monitor\" or \"incident\": Datadog's default payload says too little; \
                      paste a template from racemark's docs/integrations.md"
                .into()),
        }
    }
}

impl Body {
    fn monitor_alert(self) -> Result<WebhookEvent, String> {
        if !matches!(self.transition.as_deref(), Some("Triggered" | "Warn")) {
            return Ok(WebhookEvent::Ignored("only the transitions Triggered and Warn start an investigation"));
        }
        let cycle = self.cycle_key.as_ref().or(self.event_id.as_ref()).ok_or("`cycle_key` and `event_id` are empty")?;
        let id = [self.org_id.as_ref(), self.monitor_id.as_ref(), Some(cycle)];
        let id = digest(id.into_iter().flatten().map(String::as_str));
        // A monitor's alert is no incident, and has no timeline.
        Ok(self.into_occurrence(Incident::new("datadog_monitor", id)).into())
    }

    fn incident(mut self, is_assumed_public: bool) -> Result<WebhookEvent, String> {
        let status = self.status.take().unwrap_or_default().to_ascii_lowercase();
        if matches!(status.as_str(), "resolved" | "completed") {
            return Ok(WebhookEvent::Ignored("the incident is resolved"));
        }
        let id = self.incident_uuid.take().unwrap_or_default();
        check_id("incident_uuid", &id)?;
        let mut occurrence = self.into_occurrence(Incident::new(Incident::DATADOG, id));
        occurrence.trigger.is_assumed_public = is_assumed_public;
        Ok(occurrence.into())
    }

    fn into_occurrence(self, incident: Incident) -> Occurrence {
        let mut clues = Clues::default();
        clues.scan(&self.rest.into());
        Occurrence::by_clues(Trigger::new(incident, self.title.as_deref(), self.date_ms, clues).shown_at(&self.url))
    }
}
