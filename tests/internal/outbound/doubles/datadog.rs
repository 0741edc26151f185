//! Datadog LLM Observability's export API, and what APM's double has in common with it.

use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use regex::Regex;
use serde_json::{Value, json};
use wiremock::Request;

use super::otlp::Span;
use super::query::{Condition, Scanner, all, any};
use super::recorded::Story;
use super::{Answer, TOKEN, Vendor, header, items, page, text};

const APPLICATION_KEY: &str = "double-s3cret-application";

pub(crate) struct Datadog {
    spans: Vec<Value>,
    /// Pages are no longer than this, whatever is asked.
    pub max_page: usize,
    /// Whether `start_ns` is in milliseconds, as in Datadog's own example.
    pub milliseconds: bool,
}

impl Datadog {
    pub(crate) fn holding(story: Story) -> Self {
        let sent: Value = serde_json::from_str(story.json).expect("the story is JSON");
        Self::serving(items(&sent).flat_map(|event| items(&event["spans"])).map(as_served).collect())
    }

    /// OpenInference's spans, as Datadog's own tracer would have recorded them.
    pub(crate) fn with(spans: &[Span]) -> Self {
        Self::serving(spans.iter().map(|span| as_served(&as_sent(span))).collect())
    }

    fn serving(mut spans: Vec<Value>) -> Self {
        spans.sort_by_key(|span| span["start_ns"].as_i64());
        Self { spans, max_page: 5000, milliseconds: false }
    }

    fn search(&self, data: &Value) -> Result<Value, &'static str> {
        let (filter, paging) = (&data["attributes"]["filter"], &data["attributes"]["page"]);
        let size = paging["limit"].as_u64().unwrap_or(10) as usize;
        if data["type"] != "spans" || size > 5000 {
            return Err("invalid type or page limit");
        }
        let range = range(filter)?;
        let matches: Condition<Value> = match filter["query"].as_str() {
            Some(query) => parse_query(query, field)?,
            None => {
                let trace_id = filter["trace_id"].clone();
                Box::new(move |span| trace_id.is_null() || span["trace_id"] == trace_id)
            }
        };
        let wanted = |span: &&Value| span["start_ns"].as_i64().is_some_and(|at| range.contains(&at)) && matches(span);
        let spans: Vec<_> = self.spans.iter().filter(wanted).collect();
        let (spans, next) = page(&spans, paging["cursor"].as_str(), size.min(self.max_page));
        let next = next.map(|after| json!({"after": after}));
        Ok(json!({
            "data": spans.into_iter().map(|span| self.event(span.clone())).collect::<Value>(),
            "meta": {"elapsed": 4, "request_id": "request-1", "status": "done", "page": next},
        }))
    }

    fn event(&self, mut span: Value) -> Value {
        if self.milliseconds {
            span["start_ns"] = json!(span["start_ns"].as_i64().map(|nanos| nanos / 1_000_000));
        }
        json!({"id": span["span_id"], "type": "span", "attributes": span})
    }
}

impl Vendor for Datadog {
    fn settings(&self, url: &str) -> String {
        settings("datadog_llm", url)
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if !has_keys(request) {
            return forbidden();
        }
        if request.method != "POST" || request.url.path() != "/api/v2/llm-obs/v1/spans/events/search" {
            return Answer::json(404, json!({"errors": ["Not found"]}));
        }
        answer(request, |data| self.search(data))
    }
}

pub(super) fn settings(kind: &str, url: &str) -> String {
    let keys = format!("api_key = '{TOKEN}'\napplication_key = '{APPLICATION_KEY}'");
    format!("type = '{kind}'\nurl = '{url}'\n{keys}\nrequests_per_minute = 600000\n")
}

pub(super) fn has_keys(request: &Request) -> bool {
    [header(request, "dd-api-key"), header(request, "dd-application-key")] == [Some(TOKEN), Some(APPLICATION_KEY)]
}

pub(super) fn forbidden() -> Answer {
    Answer::json(403, json!({"errors": ["Forbidden"]}))
}

pub(super) fn answer(request: &Request, search: impl Fn(&Value) -> Result<Value, &'static str>) -> Answer {
    match search(&request.body_json::<Value>().unwrap_or_default()["data"]) {
        Ok(body) => Answer::json(200, body),
        Err(error) => Answer::json(400, json!({"errors": [{"title": "Bad Request", "detail": error}]})),
    }
}

/// In nanoseconds. Left out, it is the last 15 minutes, which is after anything recorded here.
pub(super) fn range(filter: &Value) -> Result<RangeInclusive<i64>, &'static str> {
    let nanos = |key: &str| text(&filter[key]).parse::<DateTime<Utc>>().ok().and_then(|t| t.timestamp_nanos_opt());
    let range = nanos("from").unwrap_or(i64::MAX)..=nanos("to").unwrap_or(i64::MAX);
    if range.is_empty() { Err("from is after to") } else { Ok(range) }
}

fn as_sent(span: &Span) -> Value {
    let request = |number: usize| {
        let part = |name| format!("span.llm.output_messages.0.message.tool_calls.{number}.tool_call.{name}");
        let (name, id) = (span.field(&part("function.name"))?, span.field(&part("id")));
        Some(json!({"name": name, "tool_id": id, "arguments": span.parsed(&part("function.arguments"))}))
    };
    let output = match span.kind("workflow") {
        "llm" => json!({"messages": [{"role": "assistant", "tool_calls": Vec::from_iter((0..).map_while(request))}]}),
        _ => json!({"value": span.field("span.output.value")}),
    };
    let (service, session) = (span.service(), span.field("span.session.id").unwrap_or_default());
    json!({
        "trace_id": span.trace_id(),
        "span_id": span.json["spanId"],
        "parent_id": if span.is_root() { "undefined" } else { text(&span.json["parentSpanId"]) },
        "name": span.json["name"],
        "status": if span.error().is_some() { "error" } else { "ok" },
        "start_ns": span.start(),
        "duration": span.end() - span.start(),
        "tags": [format!("ml_app:{service}"), format!("service:{service}"), format!("session_id:{session}")],
        "meta": {
            "span": {"kind": span.kind("workflow")},
            "input": {"value": span.field("span.input.value")},
            "output": output,
            "metadata": {"description": span.field("span.tool.description")},
        },
    })
}

/// A span as the SDK sent it, in the shape that the export API serves.
fn as_served(sent: &Value) -> Value {
    let own = ["trace_id", "span_id", "parent_id", "name", "status", "start_ns", "duration", "tags"];
    let from_meta = ["input", "output", "metadata", "tool_definitions"];
    let fields = own.map(|key| (key, &sent[key])).into_iter().chain(from_meta.map(|key| (key, &sent["meta"][key])));
    let mut span: Value =
        fields.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, value.clone())).collect();
    span["span_kind"] = sent["meta"]["span"]["kind"].clone();
    span["ml_app"] = json!(field(sent, "ml_app"));
    span
}

fn field<'a>(span: &'a Value, name: &str) -> Option<&'a str> {
    match name {
        "@meta.span.kind" => span["span_kind"].as_str(),
        "@meta.input.value" => span["input"]["value"].as_str(),
        "@session_id" => field(span, "session_id"),
        tag => items(&span["tags"]).find_map(|pair| text(pair).strip_prefix(tag)?.strip_prefix(':')),
    }
}

/// Finds a tag or attribute of a span by its name in a query.
type Field = for<'a> fn(&'a Value, &str) -> Option<&'a str>;

pub(super) fn parse_query(query: &str, field: Field) -> Result<Condition<Value>, &'static str> {
    let mut query = Scanner(query);
    alternatives(&mut query, field).filter(|_| query.at_end()).ok_or("invalid query")
}

fn alternatives(query: &mut Scanner, field: Field) -> Option<Condition<Value>> {
    let goes_on =
        |query: &mut Scanner| !query.at_end() && ["OR ", ")"].iter().all(|end| Scanner(query.0).eat(end).is_none());
    let conjunction = |query: &mut Scanner| query.list(goes_on, |query| term(query, field)).map(all);
    query.list(|query| query.eat("OR ").is_some(), conjunction).map(any)
}

fn term(query: &mut Scanner, field: Field) -> Option<Condition<Value>> {
    if query.eat("-").is_some() {
        let holds = term(query, field)?;
        return Some(Box::new(move |span| !holds(span)));
    }
    if query.eat("(").is_some() {
        let inner = alternatives(query, field)?;
        return query.eat(")").map(|()| inner);
    }
    let name = query.word().to_owned();
    query.eat(":")?;
    let pattern = if query.0.starts_with('"') { regex::escape(&query.json::<String>()?) } else { wildcards(query)? };
    let pattern = Regex::new(&format!("(?s)^{pattern}$")).ok()?;
    Some(Box::new(move |span| field(span, &name).is_some_and(|value| pattern.is_match(value))))
}

fn wildcards(query: &mut Scanner) -> Option<String> {
    let (mut pattern, mut chars) = (String::new(), query.0.chars());
    while !chars.as_str().is_empty() && !chars.as_str().starts_with([' ', ')']) {
        pattern += &match chars.next()? {
            '*' => ".*".into(),
            '?' => ".".into(),
            '\\' => regex::escape(&chars.next()?.to_string()),
            '"' | '(' | ':' => return None,
            plain => regex::escape(&plain.to_string()),
        };
    }
    query.0 = chars.as_str();
    Some(pattern)
}
