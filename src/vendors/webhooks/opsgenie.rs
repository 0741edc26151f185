//! The outgoing webhook of Opsgenie, and of Jira Service Management, which took its place.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, proof, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker;
use crate::vendors::signing::Keys;

/// A Webhook integration of Opsgenie or Jira Service Management.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Opsgenie {
    /// Tokens, of which the integration's custom headers send one.
    secrets: Keys<Secret>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with an `action`")]
struct AnyAction {
    action: String,
}

#[derive(Deserialize)]
struct Creation {
    alert: Alert,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an alert")]
struct Alert {
    alert_id: String,
    message: Option<String>,
    alias: Option<String>,
    #[serde(default, deserialize_with = "loose::time")]
    created_at: Option<DateTime<Utc>>,
    /// Its entity and tags and, if the integration sends them, its description and details.
    #[serde(flatten)]
    rest: Value,
}

impl Sender for Opsgenie {
    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        proof::token(&self.secrets, request)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        // Our own notes end here.
        if !read_json::<AnyAction>(request.body)?.action.eq_ignore_ascii_case("create") {
            return Ok(WebhookEvent::Ignored("only the action Create starts an investigation"));
        }
        let Creation { mut alert } = read_json(request.body)?;
        check_id("alert.alertId", &alert.alert_id)?;
        if [&alert.alias, &alert.message].into_iter().flatten().any(|text| marker::is_our_own(text)) {
            return Ok(WebhookEvent::Ignored("racemark's own page opened this alert"));
        }

        // These are Opsgenie's own ids, which would pass for records.
        if let Some(fields) = alert.rest.as_object_mut() {
            fields.retain(|name, _| !matches!(name.as_str(), "tinyId" | "userId" | "recipients" | "updatedAt"));
        }
        let mut clues = Clues::default();
        clues.scan(&alert.rest);
        // An entity may as well be a host, so it is the last resort.
        if clues.services.is_empty() {
            clues.scan(&json!({ "service": alert.rest["entity"] }));
        }
        let incident = Incident::new(Incident::OPSGENIE, &alert.alert_id);
        let trigger = Trigger::new(incident, alert.message.as_deref(), alert.created_at, clues);
        Ok(Occurrence { id: alert.alert_id, trigger }.into())
    }
}
