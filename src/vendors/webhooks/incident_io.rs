//! incident.io's webhooks, which Svix signs.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, proof, read_json};
use crate::vendors::incident::Incident;
use crate::vendors::marker;
use crate::vendors::signing::{Keys, StandardKey};

/// A webhook endpoint of incident.io.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IncidentIo {
    /// The endpoint's signing secret, which starts with `whsec_`.
    secrets: Keys<StandardKey>,
    /// The custom field that names the service. By default, any whose name ends in "service" or "services".
    service_field: Option<String>,
}

/// The data is under a key that equals the event's type. Private incidents are kept from models, chat and SIEMs.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Body {
    #[serde(rename = "public_incident.incident_created_v2", alias = "public_incident.incident_updated_v2")]
    incident: Option<PublicIncident>,
    #[serde(rename = "public_incident.incident_status_updated_v2")]
    status_update: Option<StatusUpdate>,
}

#[derive(Deserialize)]
#[serde(expecting = "a status update")]
struct StatusUpdate {
    incident: PublicIncident,
}

#[derive(Deserialize)]
#[serde(expecting = "an incident")]
struct PublicIncident {
    id: String,
    name: Option<String>,
    #[serde(default)]
    permalink: serde_json::Value,
    summary: Option<String>,
    mode: Option<String>,
    #[serde(default, deserialize_with = "loose::time")]
    created_at: Option<DateTime<Utc>>,
    #[serde(default)]
    incident_status: Value,
    custom_field_entries: Option<Vec<Value>>,
    incident_timestamp_values: Option<Vec<Value>>,
}

impl Sender for IncidentIo {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
        proof::standard(&self.secrets, request, now)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        let Body { incident, status_update } = read_json(request.body)?;
        let Some(incident) = incident.or(status_update.map(|update| update.incident)) else {
            return Ok(WebhookEvent::Ignored("only events about public incidents start an investigation"));
        };
        let is_open = matches!(incident.incident_status["category"].as_str(), None | Some("triage" | "live"));
        if !is_open || incident.mode.as_deref().is_some_and(|mode| mode != "standard") {
            return Ok(WebhookEvent::Ignored("the incident is a test, a tutorial or a retrospective, or is not live"));
        }
        if incident.name.as_deref().is_some_and(marker::is_our_own) {
            return Ok(WebhookEvent::Ignored("racemark's own page opened this incident"));
        }
        check_id("id", &incident.id)?;
        let clues = self.clues(&incident);
        let id = Incident::new(Incident::INCIDENT_IO, incident.id);
        Ok(Occurrence::by_clues(
            Trigger::new(id, incident.name.as_deref(), incident.created_at, clues).shown_at(&incident.permalink),
        )
        .into())
    }
}

impl IncidentIo {
    fn clues(&self, incident: &PublicIncident) -> Clues {
        let mut clues = Clues::default();
        for entry in incident.custom_field_entries.iter().flatten() {
            let name = entry["custom_field"]["name"].as_str().unwrap_or_default();
            let values = entry["values"].as_array().into_iter().flatten().map(|value| {
                let (option, catalog_entry) = (&value["value_option"]["value"], &value["value_catalog_entry"]["name"]);
                json!([value["value_text"], option, catalog_entry, value["value_link"]])
            });
            clues.scan_field(if self.names_service(name) { "service" } else { name }, &values.collect());
        }
        clues.scan_text(incident.summary.as_deref().unwrap_or_default());
        // Customers name their own timestamps. The earliest is the start of the impact, if any is.
        let times = incident.incident_timestamp_values.iter().flatten();
        times.flat_map(|time| loose::time(&time["value"]["value"])).flatten().for_each(|time| clues.began_by(time));
        clues
    }

    fn names_service(&self, field: &str) -> bool {
        match &self.service_field {
            Some(name) => name.eq_ignore_ascii_case(field),
            None => field.to_ascii_lowercase().trim_end_matches('s').ends_with("service"),
        }
    }
}
