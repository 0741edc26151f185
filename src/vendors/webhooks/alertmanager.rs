//! Prometheus Alertmanager's webhook, whose body Grafana Alerting also sends.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, proof, read_json};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker::digest;
use crate::vendors::signing::Keys;

/// Alerts about the monitoring itself: a heartbeat, Grafana's Test button, and its broken queries.
const NO_INCIDENTS: [&str; 5] = ["Watchdog", "InfoInhibitor", "TestAlert", "DatasourceNoData", "DatasourceError"];

const MAX_LABELS: usize = 30;
const MAX_LABEL_CHARS: usize = 60;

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
    truncated_alerts: Option<usize>,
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
    #[serde(default, rename = "generatorURL")]
    generator_url: Value,
}

/// The firing alerts of one service in one group.
#[derive(Debug)]
pub struct Storm {
    /// The same in every post about them, and again when they fire tomorrow.
    pub key: String,
    /// When the latest began, and the earliest that may be of one storm with it.
    pub starts: RangeInclusive<DateTime<Utc>>,
    trigger: Trigger,
}

impl Storm {
    /// An alert that begins later than this after its storm did is investigated anew.
    pub const LONGEST: TimeDelta = TimeDelta::minutes(30);

    /// Fifty pods that begin to alert one after another ask one question. Only a new clue asks another.
    pub fn since(self, began_at: DateTime<Utc>) -> Occurrence {
        let mut trigger = self.trigger;
        trigger.incident.id = digest([self.key.as_str(), &began_at.to_rfc3339()]);
        trigger.clues.began_by(began_at);
        // Each alert may have words of its own, such as a request's id.
        let words = std::mem::take(&mut trigger.clues.words);
        let mut occurrence = Occurrence::by_clues(trigger);
        occurrence.trigger.clues.words = words;
        occurrence
    }
}

impl Sender for Alertmanager {
    fn may_be_batch(&self, request: &Request<'_>) -> bool {
        proof::token(&self.secrets, request).is_ok()
    }

    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        proof::token(&self.secrets, request)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        read_group("alertmanager", self.service_label.as_deref(), request.body)
    }
}

/// Every post lists its whole group, whose alerts come and go.
pub(super) fn read_group(system: &str, service_label: Option<&str>, body: &[u8]) -> Result<WebhookEvent, String> {
    let Group { group_key, truncated_alerts, alerts } = read_json(body)?;
    // What the same receiver gives PagerDuty as `dedup_key`, and Opsgenie as `alias`.
    let alert_key = group_key.map(|key| hex::encode(Sha256::digest(key)));

    let mut by_place = BTreeMap::<String, Vec<&Alert>>::new();
    for alert in alerts.iter().filter(|alert| alert.status == "firing" && !NO_INCIDENTS.contains(&alert.name())) {
        let mut clues = Clues::default();
        alert.add_clues(service_label, &mut clues);
        let place = clues.services.first().into_iter().chain(&clues.environment).map(String::as_str);
        let key = digest([system, alert_key.as_deref().unwrap_or(alert.name())].into_iter().chain(place));
        by_place.entry(key).or_default().push(alert);
    }

    let storm = |(key, mut alerts): (String, Vec<&Alert>)| {
        alerts.sort_by_key(|alert| alert.starts_at);
        let last = alerts.last()?.starts_at;
        alerts.retain(|alert| last - alert.starts_at <= Storm::LONGEST);
        let (first, mut clues) = (alerts.first()?, Clues::default());
        alerts.iter().for_each(|alert| alert.add_clues(service_label, &mut clues));
        let title = first.annotations["summary"].as_str().unwrap_or(first.name());
        let trigger = Trigger {
            alert_key: alert_key.clone(),
            alerts_cut: truncated_alerts.unwrap_or_default(),
            labels: first.label_names(),
            ..Trigger::new(Incident::new(system, &key), Some(title), None, clues).shown_at(&first.generator_url)
        };
        Some(Storm { key, starts: first.starts_at..=last, trigger })
    };
    let storms = Vec::from_iter(by_place.into_iter().filter_map(storm));
    if storms.is_empty() {
        return Ok(WebhookEvent::Ignored("no alert is firing, other than tests, heartbeats and broken queries"));
    }
    Ok(WebhookEvent::Storms(storms))
}

impl Alert {
    fn name(&self) -> &str {
        self.labels["alertname"].as_str().unwrap_or_default()
    }

    fn label_names(&self) -> Vec<String> {
        let names = self.labels.as_object().into_iter().flatten().map(|(name, _)| one_line(name, MAX_LABEL_CHARS));
        names.take(MAX_LABELS).collect()
    }

    fn add_clues(&self, service_label: Option<&str>, clues: &mut Clues) {
        clues.scan_field("service", service_label.map_or(&Value::Null, |label| &self.labels[label]));
        clues.scan(&self.labels);
        clues.scan(&self.annotations);
    }
}
