//! Phoenix 20's REST API, with a project for each service and the one that every server has.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use wiremock::Request;

use super::otlp::{self, Span};
use super::recorded::Story;
use super::{Answer, TOKEN, Vendor, header, page, parameter, text};

pub(crate) struct Phoenix {
    /// The name and the spans of each.
    pub projects: Vec<(String, Vec<Value>)>,
    /// Pages are no longer than this, whatever is asked.
    pub max_page: usize,
    /// Whether it predates the filters on trace, kind and attribute, and so ignores them.
    pub old: bool,
}

impl Phoenix {
    pub(crate) fn holding(story: Story) -> Self {
        Self::with(&otlp::spans_of(story))
    }

    pub(crate) fn with(spans: &[Span]) -> Self {
        let mut by_service = BTreeMap::<String, Vec<Value>>::new();
        for span in spans.iter().rev() {
            by_service.entry(span.service().into()).or_default().push(as_served(span));
        }
        let projects = [("default".into(), Vec::new())].into_iter().chain(by_service).collect();
        Self { projects, max_page: 1000, old: false }
    }

    /// As if no span had named its project.
    pub(crate) fn in_default_project(mut self) -> Self {
        self.projects = vec![("default".into(), self.projects.into_iter().flat_map(|(_, spans)| spans).collect())];
        self
    }

    fn spans(&self, held: &[Value], request: &Request) -> Option<Answer> {
        let size = parameter(request, "limit").map_or(Some(100), |size| size.parse().ok().filter(|n| *n <= 1000))?;
        let mut spans: Vec<_> = held.iter().collect();
        let time = |text: &str| text.parse::<DateTime<Utc>>().ok();
        // The times are the dearest to compare, so they come last.
        for (name, value) in Vec::from_iter(request.url.query_pairs()).into_iter().rev() {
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
                let ids = (0..).map(|number| format!("project-{number}"));
                let all = Vec::from_iter(
                    self.projects.iter().zip(ids).map(|((name, _), id)| json!({"name": name, "id": id})),
                );
                let (data, next) = page(&all, parameter(request, "cursor").as_deref(), self.max_page.min(2));
                Some(Answer::json(200, json!({"data": data, "next_cursor": next})))
            }
            ["", "v1", "projects", id, "spans"] => {
                let project =
                    id.strip_prefix("project-").and_then(|number| self.projects.get(number.parse::<usize>().ok()?));
                project.map_or(Some(Answer::text(404, "Not Found")), |(_, spans)| self.spans(spans, request))
            }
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
        "status_code": if span.error().is_some() { "ERROR" } else { "UNSET" },
        "status_message": span.error().unwrap_or_default(),
        "attributes": attributes,
    })
}
