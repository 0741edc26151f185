//! incident.io's timeline items, and an incident's alerts.

use chrono::DateTime;
use serde_json::{Value, json};
use wiremock::Request;

use super::{Inbox, json_body, path, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header, parameter};
use crate::serve::app::INCIDENT;
use crate::serve::senders::RAISED_AT;

#[derive(Default)]
pub struct IncidentIo {
    pub is_private: bool,
    /// The key has the role `viewer` alone.
    pub is_read_only: bool,
    /// The description of the incident's one alert, if it has one.
    pub alert: Option<String>,
    /// Each with its idempotency key. An item's id is its place in the list.
    pub items: Vec<(Value, Value)>,
}

impl Vendor for IncidentIo {
    fn settings(&self, url: &str) -> String {
        format!("type = 'incident_io'\nurl = '{url}'\ntoken = '{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if header(request, "authorization") != Some(&format!("Bearer {TOKEN}")) {
            return error(401, "authentication_error", "Access token not found");
        }
        let answer = match (request.method.as_str(), path(request).as_slice()) {
            ("GET", ["v1", "identity"]) => Some(self.identity()),
            ("GET", ["v2", "incidents", INCIDENT]) => Some(self.incident()),
            ("POST" | "PATCH", _) if self.is_read_only => return error(403, "forbidden", "Missing a required scope"),
            ("GET", ["v2", "incident_alerts"]) => self.list_alerts(request),
            ("POST", ["v2", "incident_timeline_items"]) => self.add(&json_body(request)),
            ("PATCH", ["v2", "incident_timeline_items", id]) => self.edit(id, &json_body(request)),
            _ => return error(404, "not_found", "Not found"),
        };
        answer.unwrap_or_else(|| error(422, "validation_error", "A field is missing or wrong"))
    }
}

impl Inbox for IncidentIo {
    fn messages(&self) -> Vec<String> {
        let shown = |(_, item): &(_, Value)| format!("{}\n{}", string(&item["title"]), string(&item["description"]));
        self.items.iter().map(shown).collect()
    }
}

impl IncidentIo {
    fn identity(&self) -> Answer {
        let roles = if self.is_read_only { json!(["viewer"]) } else { json!(["viewer", "incident_editor"]) };
        Answer::json(200, json!({ "identity": { "name": "racemark", "roles": roles } }))
    }

    fn incident(&self) -> Answer {
        let status = json!({
            "id": "S1", "name": "Triage", "description": "", "rank": 1, "category": "triage",
            "created_at": RAISED_AT, "updated_at": RAISED_AT,
        });
        let incident = json!({
            "id": INCIDENT, "reference": "INC-312", "name": "Oversold", "mode": "standard", "incident_status": status,
            "visibility": if self.is_private { "private" } else { "public" },
            "creator": {}, "incident_role_assignments": [], "custom_field_entries": [],
            "slack_team_id": "T1", "slack_channel_id": "C1", "created_at": RAISED_AT, "updated_at": RAISED_AT,
        });
        Answer::json(200, json!({ "incident": incident }))
    }

    fn list_alerts(&self, request: &Request) -> Option<Answer> {
        let page_size = parameter(request, "page_size")?.parse::<u8>().ok().filter(|size| (1..=50).contains(size))?;
        let alerts = self.alert.iter().map(|description| {
            let alert = json!({
                "id": "A1", "alert_source_id": "S1", "deduplication_key": "oversold", "status": "firing",
                "title": "Oversold", "description": description, "created_at": RAISED_AT, "updated_at": RAISED_AT,
            });
            let incident = json!({
                "id": INCIDENT, "external_id": 312, "name": "Oversold", "reference": "INC-312",
                "status_category": "triage", "visibility": "public",
            });
            json!({ "id": "L1", "alert": alert, "incident": incident })
        });
        let meta = json!({ "page_size": page_size });
        Some(Answer::json(200, json!({ "incident_alerts": alerts.collect::<Value>(), "pagination_meta": meta })))
    }

    /// A repeated key gets the first item back, as it was.
    fn add(&mut self, new: &Value) -> Option<Answer> {
        DateTime::parse_from_rfc3339(new["timestamp"].as_str()?).ok()?;
        let key = &new["idempotency_key"];
        if new["incident_id"] != INCIDENT || string(key).is_empty() || string(&new["title"]).is_empty() {
            return None;
        }
        if !self.items.iter().any(|(other, _)| other == key) {
            let item = json!({
                "id": self.items.len().to_string(), "incident_id": INCIDENT, "title": new["title"],
                "description": new["description"], "timestamp": new["timestamp"],
                "created_at": RAISED_AT, "updated_at": RAISED_AT, "creator": {},
            });
            self.items.push((key.clone(), item));
        }
        let (_, item) = self.items.iter().find(|(other, _)| other == key)?;
        Some(Answer::json(201, json!({ "incident_timeline_item": item })))
    }

    fn edit(&mut self, id: &str, changes: &Value) -> Option<Answer> {
        let (_, item) = self.items.get_mut(id.parse::<usize>().ok()?)?;
        for (name, value) in changes.as_object()? {
            *item.get_mut(name)? = value.clone();
        }
        Some(Answer::json(200, json!({ "incident_timeline_item": item })))
    }
}

fn error(status: u16, kind: &str, message: &str) -> Answer {
    let errors = json!([{ "code": kind, "message": message }]);
    Answer::json(status, json!({ "type": kind, "status": status, "request_id": "R1", "errors": errors }))
}
