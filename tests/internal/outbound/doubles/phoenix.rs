//! Phoenix 20's REST API, with the agents' project and the empty one that every server has.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use wiremock::Request;

use super::otlp::{self, Span};
use super::recorded::{SERVICE, Story};
use super::{Answer, TOKEN, Vendor, header, page, parameter, text};

const PROJECT_ID: &str = "UHJvamVjdDoy";
const DEFAULT_PROJECT_ID: &str = "UHJvamVjdDox";

pub(crate) struct Phoenix {
    spans: Vec<Value>,
    pub project: &'static str,
    /// Pages are no longer than this, whatever is asked.
    pub max_page: usize,
    /// Whether it predates the filters on trace, kind and attribute, and so ignores them.
    pub old: bool,
}

impl Phoenix {
    pub(crate) fn holding(story: Story) -> Self {
        let spans = otlp::spans_of(story).iter().rev().map(as_served).collect();
        Self { spans, project: SERVICE, max_page: 1000, old: false }
    }

    fn spans(&self, held: &[Value], request: &Request) -> Option<Answer> {
        let size = parameter(request, "limit").map_or(Some(100), |size| size.parse().ok().filter(|n| *n <= 1000))?;
        let mut spans: Vec<_> = held.iter().collect();
        let time = |text: &str| text.parse::<DateTime<Utc>>().ok();
        for (name, value) in request.url.query_pairs() {
            match &*name {
                "start_time" => spans.retain(|span| time(text(&span["start_time"])) >= time(&value)),
                "end_time" => spans.retain(|span| time(text(&span["start_time"])) < time(&value)),
                _ if self.old => {}
                "trace_id" => spans.retain(|span| span["context"]["trace_id"] == *value),
                "span_kind" => spans.retain(|span| span["span_kind"] == *value),
                "attribute" => {
                    let (key, wanted) = value.split_once(':')?;
                    let wanted: Value = serde_json::from_str(wanted).ok()?;
                    spans.retain(|span| span["attributes"][key] == wanted);
                }
                _ => {}
            }
        }
        let (data, next) = page(&spans, parameter(request, "cursor").as_deref(), self.max_page.min(size));
        Some(Answer::json(200, json!({"data": data, "next_cursor": next})))
    }
}

impl Vendor for Phoenix {
    fn settings(&self, url: &str) -> String {
        format!("type = 'phoenix'\nurl = '{url}'\ntoken = '{TOKEN}'\nrequests_per_minute = 600000\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if header(request, "authorization") != Some(&format!("Bearer {TOKEN}")) {
            return Answer::text(401, "Invalid token");
        }
        let answer = match request.url.path().split('/').collect::<Vec<_>>()[..] {
            ["", "v1", "projects"] => {
                let all = [
                    json!({"name": "default", "id": DEFAULT_PROJECT_ID}),
                    json!({"name": self.project, "id": PROJECT_ID}),
                ];
                let (data, next) = page(&all, parameter(request, "cursor").as_deref(), 1);
                Some(Answer::json(200, json!({"data": data, "next_cursor": next})))
            }
            ["", "v1", "projects", PROJECT_ID, "spans"] => self.spans(&self.spans, request),
            ["", "v1", "projects", DEFAULT_PROJECT_ID, "spans"] => self.spans(&[], request),
            _ => Some(Answer::text(404, "Not Found")),
        };
        answer.unwrap_or_else(|| Answer::text(422, "invalid parameter"))
    }
}

fn as_served(span: &Span) -> Value {
    let mut attributes = span.attributes();
    let kind = attributes.remove("openinference.span.kind").unwrap_or(json!("UNKNOWN"));
    json!({
        "name": span.json["name"],
        "context": {"trace_id": span.trace_id(), "span_id": span.json["spanId"]},
        "span_kind": kind,
        "parent_id": if span.is_root() { &Value::Null } else { &span.json["parentSpanId"] },
        "start_time": DateTime::from_timestamp_nanos(span.start()).to_rfc3339(),
        "end_time": DateTime::from_timestamp_nanos(span.end()).to_rfc3339(),
        "status_code": "UNSET",
        "attributes": attributes,
    })
}
