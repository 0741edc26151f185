//! Splunk's HTTP Event Collector, with a token that has indexer acknowledgement.

use serde_json::{Value, json};
use wiremock::Request;

use super::{Inbox, json_body, path};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header};

/// Past this, Splunk's default settings cut an event.
const MAX_EVENT_BYTES: usize = 10_000;

#[derive(Default)]
pub struct Splunk {
    pub envelopes: Vec<Value>,
}

impl Vendor for Splunk {
    fn settings(&self, url: &str) -> String {
        format!("type = 'splunk'\nurl = '{url}/services/collector/event'\ntoken = '{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let envelope = json_body(request);
        let channel = header(request, "x-splunk-request-channel").and_then(|id| id.parse::<uuid::Uuid>().ok());
        let (status, code, text) = match () {
            () if request.method != "POST" || path(request) != ["services", "collector", "event"] => {
                (404, 404, "The requested URL was not found on this server.")
            }
            () if header(request, "authorization") != Some(&format!("Splunk {TOKEN}")) => (403, 4, "Invalid token"),
            () if channel.is_none() => (400, 10, "Data channel is missing"),
            () if request.body.is_empty() => (400, 5, "No data"),
            () if !envelope["time"].is_number() => (400, 6, "Invalid data format"),
            () if !envelope["event"].is_object() => (400, 12, "Event field is required"),
            () if envelope.get("index").is_some_and(|index| index != "security") => (400, 7, "Incorrect index"),
            () => {
                self.envelopes.push(envelope);
                (200, 0, "Success")
            }
        };
        Answer::json(status, json!({ "text": text, "code": code }))
    }
}

impl Inbox for Splunk {
    fn messages(&self) -> Vec<String> {
        let indexed = |mut event: String| {
            event.truncate(event.floor_char_boundary(MAX_EVENT_BYTES));
            event
        };
        self.envelopes.iter().map(|envelope| indexed(envelope["event"].to_string())).collect()
    }
}
