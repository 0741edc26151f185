//! Prometheus Alertmanager's webhook, whose body Grafana Alerting also sends.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, proof, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker::digest;
use crate::vendors::signing::Keys;

/// Alerts about the monitoring itself: a heartbeat, Grafana's Test button, and its broken queries.
const NO_INCIDENTS: [&str; 5] = ["Watchdog", "InfoInhibitor", "TestAlert", "DatasourceNoData", "DatasourceError"];

/// A webhook receiver of Prometheus Alertmanager.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alertmanager {
    /// Tokens, of which the receiver's `http_config` sends one.
    secrets: Keys<Secret>,
    /// The label that names the service, if it is not `service`, `service_name` or `ml_app`.
    service_label: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `alerts`")]
struct Group {
    group_key: Option<String>,
    alerts: Vec<Alert>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an alert")]
struct Alert {
    status: String,
    starts_at: DateTime<Utc>,
    #[serde(default)]
    labels: Value,
    #[serde(default)]
    annotations: Value,
}

impl Sender for Alertmanager {
    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        proof::token(&self.secrets, request)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        read_group("alertmanager", self.service_label.as_deref(), request.body)
    }
}

/// Every post lists its whole group, so each alert is judged alone: its neighbours come and go.
pub(super) fn read_group(system: &str, service_label: Option<&str>, body: &[u8]) -> Result<WebhookEvent, String> {
    let Group { group_key, alerts } = read_json(body)?;
    // What the same receiver gives PagerDuty as `dedup_key`, and Opsgenie as `alias`.
    let alert_key = group_key.map(|key| hex::encode(Sha256::digest(key)));
    let firing = alerts.iter().filter(|alert| alert.status == "firing" && !NO_INCIDENTS.contains(&alert.name()));
    let triggers = firing.map(|alert| alert.trigger(system, service_label, alert_key.as_deref()));

    // Fifty pods that begin to alert together ask one question.
    let mut seen = HashSet::new();
    let distinct: Vec<_> = triggers.map(Occurrence::by_clues).filter(|new| seen.insert(new.id.clone())).collect();
    if distinct.is_empty() {
        return Ok(WebhookEvent::Ignored("no alert is firing, other than tests, heartbeats and broken queries"));
    }
    Ok(WebhookEvent::Incidents(distinct))
}

impl Alert {
    fn name(&self) -> &str {
        self.labels["alertname"].as_str().unwrap_or_default()
    }

    fn trigger(&self, system: &str, service_label: Option<&str>, alert_key: Option<&str>) -> Trigger {
        let mut clues = Clues::default();
        clues.scan_field("service", service_label.map_or(&Value::Null, |label| &self.labels[label]));
        clues.scan(&self.labels);
        clues.scan(&self.annotations);
        clues.began_by(self.starts_at);

        // The start tells this episode from tomorrow's, which will have the same group and labels.
        let service = clues.services.first().map_or("", String::as_str);
        let id = digest([alert_key.unwrap_or(self.name()), service, &self.starts_at.to_rfc3339()]);
        let title = self.annotations["summary"].as_str().unwrap_or(self.name());
        let trigger = Trigger::new(Incident::new(system, id), Some(title), None, clues);
        Trigger { alert_key: alert_key.map(str::to_owned), ..trigger }
    }
}
