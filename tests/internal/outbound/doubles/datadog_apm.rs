//! Datadog APM: its span search, and its trace by id.

use std::borrow::Cow;

use chrono::{DateTime, SecondsFormat};
use serde_json::{Map, Value, json};
use wiremock::Request;

use super::datadog::{self, parse_query};
use super::otlp::{self, Span};
use super::recorded::Story;
use super::{Answer, Vendor, page, text};

pub(crate) struct DatadogApm {
    /// Each as it was sent, and as it is indexed.
    spans: Vec<(Span, Value)>,
    /// Pages are no longer than this, whatever is asked.
    pub max_page: usize,
    /// Whether search knows a trace only by the low 64 bits of its id, in decimal.
    pub short_ids: bool,
    /// Whether the organisation has the preview that serves a trace by id.
    pub preview: bool,
}

impl DatadogApm {
    pub(crate) fn holding(story: Story) -> Self {
        Self::with(otlp::spans_of(story))
    }

    pub(crate) fn with(spans: Vec<Span>) -> Self {
        let indexed = Vec::from_iter(spans.iter().map(as_indexed));
        Self { spans: spans.into_iter().zip(indexed).collect(), max_page: 1000, short_ids: false, preview: true }
    }

    fn trace(&self, id: &str) -> Answer {
        let has_id = |span: &&Span| span.trace_id() == id || span.trace_id().ends_with(id.trim_start_matches('0'));
        let spans: Vec<_> = self.spans.iter().map(|(span, _)| span).filter(has_id).map(as_traced).collect();
        if spans.is_empty() {
            return refusal(404, "Not found");
        }
        let attributes = json!({"is_truncated": false, "spans": spans});
        Answer::json(200, json!({"data": {"id": id, "type": "trace", "attributes": attributes}}))
    }

    fn search(&self, data: &Value) -> Result<Value, &'static str> {
        let (filter, paging) = (&data["attributes"]["filter"], &data["attributes"]["page"]);
        let size = paging["limit"].as_u64().unwrap_or(10) as usize;
        if data["type"] != "search_request" || size > 1000 {
            return Err("invalid type or page limit");
        }
        let (range, matches) = (datadog::range(filter)?, parse_query(text(&filter["query"]), field)?);
        let in_range = self.spans.iter().filter(|(span, _)| range.contains(&span.start()));
        let spans: Vec<_> =
            in_range.map(|(span, indexed)| self.under_its_id(span, indexed)).filter(|span| matches(span)).collect();
        let (spans, next) = page(&spans, paging["cursor"].as_str(), size.min(self.max_page));
        let data: Value =
            spans.iter().map(|span| json!({"id": "event", "type": "spans", "attributes": span})).collect();
        Ok(match next {
            Some(after) => json!({"data": data, "meta": {"status": "done", "page": {"after": after}}}),
            None => json!({"data": data}),
        })
    }

    fn under_its_id<'a>(&self, span: &Span, indexed: &'a Value) -> Cow<'a, Value> {
        let mut indexed = Cow::Borrowed(indexed);
        if self.short_ids {
            indexed.to_mut()["trace_id"] = low_bits(span.trace_id()).to_string().into();
        }
        indexed
    }
}

impl Vendor for DatadogApm {
    fn settings(&self, url: &str) -> String {
        datadog::settings("datadog_apm", url) + "searches_per_hour = 600000\n"
    }

    fn answer(&mut self, request: &Request) -> Answer {
        match (request.method.as_str(), &request.url.path().split('/').collect::<Vec<_>>()[..]) {
            _ if !datadog::has_keys(request) => datadog::forbidden(),
            ("GET", ["", "api", "v2", "trace", id]) if self.preview => self.trace(id),
            ("POST", ["", "api", "v2", "spans", "events", "search"]) => {
                datadog::answer(request, |data| self.search(data))
            }
            _ => refusal(403, "Forbidden"),
        }
    }
}

fn refusal(status: u16, title: &str) -> Answer {
    Answer::json(status, json!({"errors": [{"title": title}]}))
}

/// The Agent prefers this attribute to the span's name, and Vercel's SDK sets it to the function's id.
fn resource(span: &Span) -> &str {
    span.field("span.resource.name").unwrap_or(text(&span.json["name"]))
}

fn tags(span: &Span) -> Map<String, Value> {
    let mut tags = span.attributes();
    tags.extend(span.error().map(|message| ("error.message".into(), message.into())));
    tags
}

fn as_indexed(span: &Span) -> Value {
    let mut custom = json!({"duration": span.end() - span.start()});
    for (key, value) in tags(span) {
        *key.split('.').fold(&mut custom, |node, part| &mut node[part]) = value;
    }
    let millis = |nanos| DateTime::from_timestamp_nanos(nanos).to_rfc3339_opts(SecondsFormat::Millis, true);
    json!({
        "trace_id": span.trace_id(),
        "span_id": low_bits(text(&span.json["spanId"])).to_string(),
        "parent_id": low_bits(text(&span.json["parentSpanId"])).to_string(),
        "service": span.service(),
        "resource_name": resource(span),
        "start_timestamp": millis(span.start()),
        "end_timestamp": millis(span.end()),
        "custom": custom,
    })
}

fn as_traced(span: &Span) -> Value {
    json!({
        "traceIDFull": span.trace_id(),
        "traceID": low_bits(span.trace_id()),
        "spanID": low_bits(text(&span.json["spanId"])),
        "parentID": low_bits(text(&span.json["parentSpanId"])),
        "service": span.service(),
        "name": "internal",
        "resource": resource(span),
        "type": "custom",
        "error": u8::from(span.error().is_some()),
        "startTime": span.start(),
        "endTime": span.end(),
        "duration": span.end() - span.start(),
        "meta": tags(span),
        "metrics": {},
    })
}

fn low_bits(hex: &str) -> u64 {
    u128::from_str_radix(hex, 16).unwrap_or_default() as u64
}

fn field<'a>(span: &'a Value, name: &str) -> Option<&'a str> {
    match name.strip_prefix('@') {
        Some(path) => path.split('.').fold(&span["custom"], |node, part| &node[part]).as_str(),
        None => span[name].as_str(),
    }
}
