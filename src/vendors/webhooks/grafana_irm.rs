//! Grafana IRM's outgoing webhooks about incidents.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, proof, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::signing::Keys;

/// An outgoing webhook of Grafana IRM.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrafanaIrm {
    /// The webhook's signing secret or, where it signs nothing, its Bearer token.
    secrets: Keys<Secret>,
    /// The label that names the service, if it is not `service`, `service_name` or `ml_app`.
    service_label: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Body {
    incident: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an incident")]
struct IrmIncident {
    #[serde(rename = "incidentID")]
    id: String,
    title: Option<String>,
    summary: Option<String>,
    status: Option<String>,
    is_drill: Option<bool>,
    incident_type: Option<String>,
    labels: Option<Vec<Label>>,
    #[serde(default, deserialize_with = "loose::time")]
    created_time: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "loose::time")]
    incident_start: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a label")]
struct Label {
    key: Option<String>,
    #[serde(default)]
    label: Value,
}

impl Sender for GrafanaIrm {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
        let header = match (request.header)("gi-signature") {
            Some(header) => header,
            None if (request.header)("authorization").is_some() => return proof::token(&self.secrets, request),
            None => return Err("the GI-Signature header is missing".into()),
        };
        let entries = |prefix| header.split(',').filter_map(move |entry| entry.trim().strip_prefix(prefix));
        let timestamp = entries("t=").next().ok_or("the GI-Signature header has no time")?;
        let signed = format!("{}:{timestamp}:v1", BASE64_STANDARD.encode(Sha256::digest(request.body)));
        if !self.secrets.signed(&[signed.as_bytes()], entries("v1=").flat_map(hex::decode)) {
            return Err(proof::NO_MATCH.into());
        }
        proof::fresh("the `t` of GI-Signature", timestamp, now)
    }

    /// Every event holds the whole incident, and its service is often labelled only after it has been declared.
    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        let Body { incident: Some(mut incident) } = read_json(request.body)? else {
            return Ok(WebhookEvent::Ignored("the event is about no incident"));
        };
        // The unified webhooks may put the incident one level down.
        let fields = if incident["data"].is_object() { incident["data"].take() } else { incident };
        let incident: IrmIncident =
            read_json(fields.to_string().as_bytes()).map_err(|fault| format!("`incident`: {fault}"))?;
        if incident.is_drill == Some(true) || incident.status.as_deref() == Some("resolved") {
            return Ok(WebhookEvent::Ignored("the incident is a drill, or is resolved"));
        }
        if incident.incident_type.as_deref() == Some("private") {
            return Ok(WebhookEvent::Ignored("the incident is private"));
        }
        check_id("incident.incidentID", &incident.id)?;

        let mut clues = Clues::default();
        for Label { key, label } in incident.labels.unwrap_or_default() {
            let is_service = key.is_some() && key == self.service_label;
            clues.scan_field(if is_service { "service" } else { key.as_deref().unwrap_or_default() }, &label);
        }
        clues.scan_text(incident.summary.as_deref().unwrap_or_default());
        incident.incident_start.into_iter().for_each(|time| clues.began_by(time));
        let id = Incident::new(Incident::GRAFANA_IRM, incident.id);
        Ok(Occurrence::by_clues(Trigger::new(id, incident.title.as_deref(), incident.created_time, clues)).into())
    }
}
