//! PagerDuty's REST API and its Events API, on one port.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wiremock::Request;

use super::{Inbox, json_body, path, reply_or_lose, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header, parameter};
use crate::serve::app::INCIDENT;

pub const ROUTING_KEY: &str = "pd-routing-key-s3cret-0123456789";
const USER: &str = "bot@example.com";

#[derive(Default)]
pub struct PagerDuty {
    pub accept_next_but_answer: Option<Answer>,
    pub incidents: BTreeMap<String, Incident>,
    /// The events that opened an alert, and so woke somebody.
    pub pages: Vec<Value>,
}

#[derive(Default)]
pub struct Incident {
    pub alerts: Vec<Value>,
    pub notes: Vec<String>,
    pub merged_into: Option<String>,
}

pub fn alert(key: &str, created_at: &str, details: Value) -> Value {
    json!({
        "id": "PALERT1", "type": "alert", "status": "triggered", "summary": "Oversold", "alert_key": key,
        "created_at": created_at, "body": { "type": "alert_body", "contexts": [], "details": details },
    })
}

impl Vendor for PagerDuty {
    fn settings(&self, url: &str) -> String {
        format!("type = 'pagerduty'\nurl = '{url}'\ntoken = '{TOKEN}'\nfrom = '{USER}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let reply = self.route(request, &path(request));
        reply_or_lose(request, reply, &mut self.accept_next_but_answer)
    }
}

impl Inbox for PagerDuty {
    fn messages(&self) -> Vec<String> {
        self.incidents[INCIDENT].notes.iter().filter(|note| note.starts_with('[')).cloned().collect()
    }

    fn add_chatter(&mut self) {
        let notes = &mut self.incidents.get_mut(INCIDENT).unwrap().notes;
        *notes = notes.iter().map(|note| format!("Is this right? {note}")).chain(notes.clone()).collect();
    }
}

/// The Events API alone.
#[derive(Default)]
pub struct Pager(PagerDuty);

impl Vendor for Pager {
    fn settings(&self, url: &str) -> String {
        format!("type = 'pagerduty_page'\nurl = '{url}'\ntoken = '{ROUTING_KEY}'\non = ['findings']\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        self.0.answer(request)
    }
}

impl Inbox for Pager {
    fn messages(&self) -> Vec<String> {
        self.0.pages.iter().map(|page| string(&page["payload"]["custom_details"]["note"]).into()).collect()
    }
}

impl PagerDuty {
    pub fn with_incident() -> Self {
        Self { incidents: [(INCIDENT.into(), Incident::default())].into(), ..Self::default() }
    }

    fn route(&mut self, request: &Request, path: &[&str]) -> (u16, Value) {
        if path == ["v2", "enqueue"] && request.method == "POST" {
            return self.enqueue(json_body(request));
        }
        let authorization = header(request, "authorization").unwrap_or_default();
        if authorization != format!("Token token={TOKEN}") {
            // Echoed, as some proxies do, to show that it gets no further.
            return error(401, 2006, &format!("Authentication failed for {authorization}"));
        }
        if header(request, "accept") != Some("application/vnd.pagerduty+json;version=2") {
            return error(400, 2001, "Unsupported API version");
        }
        match path {
            ["users"] => {
                let is_found = USER.contains(&parameter(request, "query").unwrap_or_default());
                (200, json!({ "users": Vec::from_iter(is_found.then(|| json!({ "id": "PUSER1", "email": USER }))) }))
            }
            ["incidents"] => (200, self.list(parameter(request, "incident_key"))),
            ["incidents", id, rest @ ..] if self.incidents.contains_key(*id) => {
                self.incidents.get_mut(*id).unwrap().answer(id, request, rest)
            }
            _ => error(404, 2100, "Not Found"),
        }
    }

    fn list(&self, key: Option<String>) -> Value {
        let has_key = |incident: &Incident| incident.alerts.iter().any(|alert| alert["alert_key"] == json!(key));
        let found = self.incidents.iter().filter(|(_, incident)| key.is_none() || has_key(incident));
        let found: Value = found.take(1).map(|(id, _)| json!({ "id": id, "type": "incident" })).collect();
        json!({ "incidents": found, "limit": 1, "offset": 0, "more": false })
    }

    fn enqueue(&mut self, event: Value) -> (u16, Value) {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let is_valid = text("/routing_key") == ROUTING_KEY
            && text("/event_action") == "trigger"
            && text("/dedup_key").len() <= 255
            && (1..=1024).contains(&text("/payload/summary").chars().count())
            && !text("/payload/source").is_empty()
            && ["critical", "error", "warning", "info"].contains(&text("/payload/severity"));
        if !is_valid {
            return (400, json!({ "status": "invalid event", "message": "Event object is invalid", "errors": [] }));
        }
        let reply = json!({ "status": "success", "message": "Event processed", "dedup_key": event["dedup_key"] });
        if !self.pages.iter().any(|open| open["dedup_key"] == event["dedup_key"]) {
            self.pages.push(event);
        }
        (202, reply)
    }
}

impl Incident {
    fn answer(&mut self, id: &str, request: &Request, path: &[&str]) -> (u16, Value) {
        let note = |index: usize, content: &str| json!({ "id": format!("N{index}"), "content": content });
        match (request.method.as_str(), path) {
            ("GET", []) => {
                let mut incident = json!({ "id": id, "type": "incident" });
                if let Some(survivor) = &self.merged_into {
                    let survivor = json!({ "id": survivor, "type": "incident_reference" });
                    incident["resolve_reason"] = json!({ "type": "merge_resolve_reason", "incident": survivor });
                }
                (200, json!({ "incident": incident }))
            }
            ("GET", ["alerts"]) => (200, json!({ "alerts": self.alerts, "limit": 100, "offset": 0, "more": false })),
            ("GET", ["notes"]) => {
                let notes = self.notes.iter().enumerate().map(|(index, content)| note(index, content));
                (200, json!({ "notes": notes.collect::<Value>() }))
            }
            (method @ ("POST" | "PUT"), ["notes", note_id @ ..]) => {
                let body = json_body(request);
                let Some(content) = body["note"]["content"].as_str().filter(|_| header(request, "from") == Some(USER))
                else {
                    return error(400, 2001, "Invalid Input Provided");
                };
                let existing = (0..self.notes.len()).find(|index| note_id == [format!("N{index}")]);
                match (method, note_id, existing) {
                    ("POST", [], _) => self.notes.push(content.into()),
                    ("PUT", _, Some(index)) => self.notes[index] = content.into(),
                    _ => return error(404, 2100, "Not Found"),
                }
                (200, json!({ "note": note(existing.unwrap_or(self.notes.len() - 1), content) }))
            }
            _ => error(404, 2100, "Not Found"),
        }
    }
}

fn error(status: u16, code: u16, message: &str) -> (u16, Value) {
    (status, json!({ "error": { "message": message, "code": code } }))
}
