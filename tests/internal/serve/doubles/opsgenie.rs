//! The alerts of Opsgenie, and of Jira Service Management's two APIs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wiremock::Request;

use super::timeline::Timeline;
use super::{Inbox, json_body, path};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header, parameter};
use crate::serve::app::INCIDENT;

const USER: &str = "bot@example.com";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Product {
    #[default]
    Opsgenie,
    JsmIntegration,
    JsmRest,
}

/// It has one alert, [`INCIDENT`].
#[derive(Default)]
pub struct Opsgenie {
    pub product: Product,
    pub alias: String,
    pub is_closed: bool,
    pub timeline: Timeline,
}

impl Opsgenie {
    pub fn new(product: Product) -> Self {
        Self { product, ..Self::default() }
    }
}

impl Vendor for Opsgenie {
    fn settings(&self, url: &str) -> String {
        let user = if self.product == Product::JsmRest { format!("user = '{USER}'\n") } else { String::new() };
        format!("type = 'opsgenie'\nurl = '{url}/{}'\ntoken = '{TOKEN}'\n{user}", self.base().join("/"))
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let credentials = match self.product {
            Product::JsmRest => format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{TOKEN}"))),
            _ => format!("GenieKey {TOKEN}"),
        };
        if header(request, "authorization") != Some(&credentials) {
            return error(401, "Could not authenticate");
        }
        let path = path(request);
        let Some(["alerts", path @ ..]) = path.strip_prefix(self.base()) else { return error(404, "No handler found") };
        let is_by_alias = parameter(request, "identifierType").as_deref() == Some("alias");
        let alert = json!({ "id": INCIDENT, "status": if self.is_closed { "closed" } else { "open" } });
        match (request.method.as_str(), path) {
            ("POST", [alert, "notes"]) => self.add_note(alert, &json_body(request)),
            ("GET", ["requests", id]) => {
                let status = if *id == "dropped" { "Alert does not exist" } else { "Added note" };
                Answer::json(200, json!({ "data": { "isSuccess": *id != "dropped", "status": status } }))
            }
            _ if self.product == Product::JsmIntegration => error(404, "No handler found"),
            ("GET", []) => Answer::json(200, json!({ self.list_name(): [] })),
            ("GET", [INCIDENT, "notes"]) => self.list_notes(request),
            ("GET", ["alias"]) if self.product == Product::JsmRest => match parameter(request, "alias") {
                Some(alias) if alias == self.alias => Answer::json(200, alert),
                _ => error(404, "Alert does not exist"),
            },
            ("GET", [alias]) if self.product == Product::Opsgenie && is_by_alias && *alias == self.alias => {
                Answer::json(200, json!({ "data": alert }))
            }
            _ => error(404, "Alert does not exist"),
        }
    }
}

impl Inbox for Opsgenie {
    fn messages(&self) -> Vec<String> {
        self.timeline.ours.clone()
    }

    fn add_chatter(&mut self) {
        self.timeline.add_chatter();
    }
}

impl Opsgenie {
    fn base(&self) -> &'static [&'static str] {
        match self.product {
            Product::Opsgenie => &["v2"],
            Product::JsmIntegration => &["jsm", "ops", "integration", "v2"],
            Product::JsmRest => &["jsm", "ops", "api", "cloud-1", "v1"],
        }
    }

    fn list_name(&self) -> &'static str {
        if self.product == Product::JsmRest { "values" } else { "data" }
    }

    /// A note for a missing alert is queued like any other, and fails later.
    fn add_note(&mut self, alert: &str, body: &Value) -> Answer {
        let Some(note) = body["note"].as_str().filter(|note| (1..=25_000).contains(&note.chars().count())) else {
            return error(422, "Request body is not processable");
        };
        let id = if alert == INCIDENT { self.timeline.add(note) } else { "dropped".into() };
        match self.product {
            Product::JsmRest => Answer::json(200, json!({ "id": id, "note": note })),
            _ => Answer::json(202, json!({ "result": "Request will be processed", "took": 0.1, "requestId": id })),
        }
    }

    fn list_notes(&self, request: &Request) -> Answer {
        let (links, cursor) = if self.product == Product::JsmRest { ("links", "after") } else { ("paging", "offset") };
        let limit = parameter(request, "limit").map_or(20, |limit| limit.parse().unwrap());
        if limit > 100 {
            return error(422, "The limit is at most 100");
        }
        let (notes, next) = self.timeline.page(parameter(request, cursor).as_deref(), limit);
        let notes: Value = notes.into_iter().map(|(_, note)| json!({ "note": note, "owner": "System" })).collect();
        // Only the cursor in this link leads anywhere.
        let next = next.map(|next| format!("{}/elsewhere?{cursor}={}", request.url.path(), next.replace(' ', "%20")));
        Answer::json(200, json!({ self.list_name(): notes, links: { "next": next } }))
    }
}

fn error(status: u16, message: &str) -> Answer {
    Answer::json(status, json!({ "message": message, "took": 0.0, "requestId": "R1" }))
}
