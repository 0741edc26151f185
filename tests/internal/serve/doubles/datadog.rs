//! Datadog's incidents and events.

use chrono::DateTime;
use serde_json::{Value, json};
use wiremock::Request;

use super::timeline::Timeline;
use super::{Inbox, json_body, path, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header, parameter};
use crate::serve::app::INCIDENT;
use crate::serve::senders::RAISED_AT;

pub const APPLICATION_KEY: &str = "application-s3cret-key";
const PAGE_SIZE: usize = 50;

#[derive(Default)]
pub struct Datadog {
    /// The status with which this account's unpublished timeline route answers.
    pub timeline_refusal: Option<u16>,
    /// Lists a cell's text under the name that Datadog's unreleased client has for it.
    pub calls_text_message: bool,
    /// Added to the incident's attributes.
    pub attributes: serde_json::Map<String, Value>,
    /// The application key lacks `incident_read`.
    pub cannot_read_incidents: bool,
    pub timeline: Timeline,
    pub attachments: Vec<Value>,
    pub events: Vec<Value>,
}

impl Datadog {
    pub fn with_visibility(visibility: Value) -> Self {
        Self { attributes: [("visibility".to_owned(), visibility)].into_iter().collect(), ..Self::default() }
    }

    pub fn without_timeline(status: u16) -> Self {
        Self { timeline_refusal: Some(status), ..Self::default() }
    }
}

impl Vendor for Datadog {
    fn settings(&self, url: &str) -> String {
        format!("type = 'datadog'\nurl = '{url}'\napi_key = '{TOKEN}'\napplication_key = '{APPLICATION_KEY}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let has_application_key = header(request, "dd-application-key") == Some(APPLICATION_KEY);
        match (request.method.as_str(), path(request).as_slice()) {
            _ if header(request, "dd-api-key") != Some(TOKEN) => error(403, "Forbidden"),
            ("GET", ["api", "v1", "validate"]) => Answer::json(200, json!({ "valid": true })),
            ("POST", ["api", "v1", "events"]) => self.add_event(json_body(request)),
            _ if !has_application_key => error(403, "Forbidden"),
            ("GET", ["api", "v1", "events"]) => self.list_events(request),
            (_, ["api", "v2", "incidents", ..]) if self.cannot_read_incidents => error(403, "Forbidden"),
            ("GET", ["api", "v2", "incidents"]) => Answer::json(200, json!({ "data": [] })),
            (_, ["api", "v2", "incidents", INCIDENT, rest @ ..]) => self.incident(request, rest),
            _ => error(404, "Not found"),
        }
    }
}

impl Inbox for Datadog {
    fn messages(&self) -> Vec<String> {
        let event = |event: &Value| {
            let markdown = string(&event["text"]).strip_prefix("%%% \n").and_then(|text| text.strip_suffix("\n %%%"));
            format!("{}\n{}", markdown.expect("the text is marked as Markdown"), event["tags"])
        };
        self.timeline.ours.iter().cloned().chain(self.events.iter().map(event)).collect()
    }

    fn add_chatter(&mut self) {
        self.timeline.add_chatter();
    }
}

impl Datadog {
    fn incident(&mut self, request: &Request, path: &[&str]) -> Answer {
        let data = json_body(request)["data"].take();
        let attributes = &data["attributes"];
        match (request.method.as_str(), path, self.timeline_refusal) {
            ("GET", [], _) => {
                let mut attributes = self.attributes.clone();
                attributes.entry("visibility").or_insert("organization".into());
                attributes.extend([("title".into(), "Oversold".into()), ("created".into(), RAISED_AT.into())]);
                Answer::json(200, json!({ "data": { "id": INCIDENT, "type": "incidents", "attributes": attributes } }))
            }
            (_, ["timeline"], Some(status)) => error(status, "This route is closed"),
            ("GET", ["timeline"], _) => self.list_cells(request),
            ("POST", ["timeline"], _) => match attributes["content"]["content"].as_str() {
                Some(text) if data["type"] == "incident_timeline_cells" && attributes["cell_type"] == "markdown" => {
                    Answer::json(201, json!({ "data": { "id": self.timeline.add(text), "type": data["type"] } }))
                }
                _ => error(400, "Invalid cell"),
            },
            ("GET", ["attachments"], _) => Answer::json(200, json!({ "data": self.attachments })),
            ("POST", ["attachments"], _) if attributes["attachment"]["documentUrl"].is_string() => {
                let stored = json!({ "id": "A1", "type": data["type"], "attributes": attributes, "relationships": {} });
                self.attachments.push(stored.clone());
                Answer::json(201, json!({ "data": stored }))
            }
            _ => error(400, "Bad request"),
        }
    }

    /// There is a next offset even on the last page.
    fn list_cells(&self, request: &Request) -> Answer {
        let offset = parameter(request, "page[offset]").map_or(0, |offset| offset.parse().unwrap());
        let name = if self.calls_text_message { "message" } else { "content" };
        let cell =
            |(id, text)| json!({ "id": id, "attributes": { "cell_type": "markdown", "content": { name: text } } });
        let cells: Value = self.timeline.all().into_iter().skip(offset).take(PAGE_SIZE).map(cell).collect();
        Answer::json(200, json!({ "data": cells, "meta": { "pagination": { "next_offset": offset + PAGE_SIZE } } }))
    }

    fn add_event(&mut self, mut event: Value) -> Answer {
        let fits = |name: &str, limit| (1..=limit).contains(&string(&event[name]).chars().count());
        let is_tag = |tag: &Value| string(tag).chars().count() <= 200 && !string(tag).contains([',', ' ']);
        let tags_fit = event["tags"].as_array().is_some_and(|tags| tags.iter().all(is_tag));
        if !(fits("title", 100) && fits("text", 4000) && fits("aggregation_key", 100) && tags_fit) {
            return error(400, "Invalid event");
        }
        event["id_str"] = (8_279_412_650_318_842_117 + self.events.len()).to_string().into();
        self.events.push(event.clone());
        Answer::json(202, json!({ "status": "ok", "event": event }))
    }

    fn list_events(&self, request: &Request) -> Answer {
        let seconds = |name| parameter(request, name)?.parse::<i64>().ok().filter(|time| *time < 1 << 32);
        let Some((start, end)) = seconds("start").zip(seconds("end")) else { return error(400, "Bad time range") };
        let is_in_range = (start..=end).contains(&DateTime::parse_from_rfc3339(RAISED_AT).unwrap().timestamp());
        let tag = json!(parameter(request, "tags"));
        let found = self.events.iter().filter(|event| is_in_range && event["tags"].as_array().unwrap().contains(&tag));
        Answer::json(200, json!({ "events": found.collect::<Vec<_>>() }))
    }
}

fn error(status: u16, message: &str) -> Answer {
    Answer::json(status, json!({ "errors": [message] }))
}
