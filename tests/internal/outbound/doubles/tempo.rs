//! Tempo 3: protobuf's JSON mapping, TraceQL, no paging.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use regex::Regex;
use serde_json::{Value, json};
use wiremock::Request;

use super::otlp::{self, Span};
use super::query::{Condition, Scanner, all, any};
use super::recorded::Story;
use super::{Answer, TOKEN, Vendor, header, parameter, text};

const LONGEST_SEARCH_SECONDS: u32 = 168 * 3600;

#[derive(Default)]
pub(crate) struct Tempo {
    spans: Vec<Span>,
    withheld: Vec<Span>,
    /// Search sees no span that ended after this. Fetching by id does.
    pub searchable_until: Option<DateTime<Utc>>,
    /// What comes before `/api` in every path.
    pub prefix: &'static str,
    /// Whether it predates the v2 API.
    pub old: bool,
    /// A longer trace comes back `PARTIAL`.
    pub max_spans: Option<usize>,
}

impl Span {
    fn as_stored(&self) -> Value {
        let mut span = self.json.clone();
        for key in ["traceId", "spanId", "parentSpanId"] {
            if let Some(id) = span.get_mut(key) {
                *id = json!(BASE64_STANDARD.encode(hex::decode(text(id)).expect("ids are hex")));
            }
        }
        span["kind"] = json!("SPAN_KIND_INTERNAL");
        span["status"] = match span["status"]["code"].as_u64() {
            Some(1) => json!({"code": "STATUS_CODE_OK"}),
            Some(2) => json!({"code": "STATUS_CODE_ERROR", "message": text(&span["status"]["message"])}),
            _ => json!({}),
        };
        json!({"resource": self.resource, "scopeSpans": [{"scope": {}, "spans": [span]}]})
    }
}

impl Tempo {
    pub(crate) fn holding(story: Story) -> Self {
        Self { spans: otlp::spans_of(story), ..Self::default() }
    }

    /// Takes an OTLP/JSON document.
    pub(crate) fn push(&mut self, document: &Value) {
        self.spans.extend(otlp::spans_in(document));
    }

    /// Makes spans late: they are nowhere until [`Self::release`].
    pub(crate) fn withhold(&mut self, is_late: impl Fn(&Span) -> bool) {
        self.withheld.extend(self.spans.extract_if(.., |span| is_late(span)));
    }

    pub(crate) fn release(&mut self) {
        self.spans.append(&mut self.withheld);
    }

    fn trace(&self, id: &str, v2: bool) -> Answer {
        if id.len() > 32 || !id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Answer::text(400, "trace IDs can only contain hex characters");
        }
        let id = format!("{id:0>32}");
        let batches: Vec<_> = self.spans.iter().filter(|span| span.trace_id() == id).map(Span::as_stored).collect();
        let allowed = self.max_spans.filter(|max| batches.len() > *max);
        match (v2, batches.is_empty(), allowed) {
            (true, true, _) => Answer::json(200, json!({"trace": {}, "metrics": {}})),
            (true, _, None) => Answer::json(200, json!({"trace": {"resourceSpans": batches}, "metrics": {}})),
            (true, _, Some(max)) => {
                Answer::json(200, json!({"trace": {"resourceSpans": batches[..max]}, "status": "PARTIAL"}))
            }
            (false, true, _) => Answer::text(404, ""),
            (false, _, None) => Answer::json(200, json!({"batches": batches})),
            (false, _, Some(_)) => Answer::text(422, "trace exceeds max size"),
        }
    }

    fn search(&self, request: &Request) -> Result<Answer, &'static str> {
        let number = |name| parameter(request, name)?.parse::<u32>().ok();
        let (start, end) = number("start").zip(number("end")).ok_or("invalid start: value out of range")?;
        if start >= end || end - start > LONGEST_SEARCH_SECONDS {
            return Err("range specified by start and end is empty or exceeds 168h0m0s");
        }
        let matches = traceql(&parameter(request, "q").unwrap_or_default()).ok_or("invalid TraceQL query")?;
        let horizon = self.searchable_until.and_then(|time| time.timestamp_nanos_opt()).unwrap_or(i64::MAX);
        let [start, end] = [start, end].map(|seconds| i64::from(seconds) * 1_000_000_000);

        let mut ids = Vec::new();
        for span in &self.spans {
            let (from, to) = (span.start(), span.end());
            if from <= end && to >= start && to <= horizon && matches(span) && !ids.contains(&span.trace_id()) {
                ids.push(span.trace_id());
            }
        }
        ids.truncate(number("limit").unwrap_or(20) as usize);
        let mut results = json!({"metrics": {"completedJobs": 1, "totalJobs": 1}});
        if !ids.is_empty() {
            results["traces"] = ids.into_iter().map(|id| self.summary(id)).collect();
        }
        Ok(Answer::json(200, results))
    }

    fn services(&self) -> Answer {
        let names = BTreeSet::from_iter(self.spans.iter().filter_map(|span| span.field("resource.service.name")));
        let values: Value = names.into_iter().map(|name| json!({"type": "string", "value": name})).collect();
        Answer::json(200, json!({"tagValues": values, "metrics": {}}))
    }

    fn summary(&self, id: &str) -> Value {
        let spans = || self.spans.iter().filter(|span| span.trace_id() == id);
        let start = spans().map(Span::start).min().unwrap_or_default();
        let end = spans().map(Span::end).max().unwrap_or_default();
        json!({
            "traceID": id.trim_start_matches('0'),
            "startTimeUnixNano": start.to_string(),
            "durationMs": (end - start) / 1_000_000,
        })
    }
}

impl Vendor for Tempo {
    fn settings(&self, url: &str) -> String {
        format!("type = 'tempo'\nurl = '{url}'\ntoken = '{TOKEN}'\nrequests_per_minute = 600000\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let accepted = [format!("Bearer {TOKEN}"), format!("Basic {}", BASE64_STANDARD.encode(format!("42:{TOKEN}")))];
        if !accepted.iter().any(|value| header(request, "authorization") == Some(value)) {
            return Answer::text(401, "authentication error: invalid token");
        }
        let path = request.url.path().strip_prefix(self.prefix).unwrap_or_default();
        match path.split('/').collect::<Vec<_>>()[..] {
            ["", "api", "v2", "traces", id] if !self.old => self.trace(id, true),
            ["", "api", "traces", id] => self.trace(id, false),
            ["", "api", "search"] => self.search(request).unwrap_or_else(|error| Answer::text(400, error)),
            ["", "api", "v2", "search", "tag", "resource.service.name", "values"] => self.services(),
            _ => Answer::text(404, "404 page not found"),
        }
    }
}

fn traceql(query: &str) -> Option<Condition<Span>> {
    let mut query = Scanner(query);
    query.eat("{")?;
    let condition = alternatives(&mut query)?;
    query.eat("}")?;
    query.at_end().then_some(condition)
}

fn alternatives(query: &mut Scanner) -> Option<Condition<Span>> {
    let conjunction = |query: &mut Scanner| query.list(|query| query.eat("&&").is_some(), comparison).map(all);
    query.list(|query| query.eat("||").is_some(), conjunction).map(any)
}

fn comparison(query: &mut Scanner) -> Option<Condition<Span>> {
    if query.eat("(").is_some() {
        let inner = alternatives(query)?;
        return query.eat(")").map(|()| inner);
    }
    let mut name = query.word().to_owned();
    if name.ends_with('.') {
        name += &query.json::<String>()?;
    }
    if query.eat("=~").is_some() {
        let pattern = Regex::new(&format!("^(?:{})$", query.json::<String>()?)).ok()?;
        return Some(Box::new(move |span| span.field(&name).is_some_and(|value| pattern.is_match(value))));
    }
    query.eat("=")?;
    let wanted: String = query.json()?;
    Some(Box::new(move |span| span.field(&name) == Some(&wanted)))
}
