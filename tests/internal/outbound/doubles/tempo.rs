//! Tempo 3: protobuf's JSON mapping, TraceQL, no paging.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use regex::Regex;
use serde_json::{Value, json};
use wiremock::Request;

use super::otlp::{self, Span};
use super::query::{Condition, Scanner, all, any};
use super::recorded::Story;
use super::{Answer, TOKEN, Vendor, header, items, parameter, text};
use crate::telemetry::clock::Clock;

const LONGEST_SEARCH_SECONDS: i64 = 168 * 3600;
const MAX_SPANS_LISTED: i64 = 100;
const MAX_REPLY_BYTES: usize = 16 << 20;
/// Search leaves out this many of the latest seconds.
const CUTOFF_SECONDS: i64 = 30;

#[derive(Default)]
pub(crate) struct Tempo {
    spans: Vec<Span>,
    withheld: Vec<Span>,
    /// Search sees no span that ended after this. Fetching by id does.
    pub searchable_until: Option<DateTime<Utc>>,
    /// Given a clock, it treats the last 30 seconds as Tempo 3 does.
    pub clock: Option<Clock>,
    /// What comes before `/api` in every path.
    pub prefix: &'static str,
    /// Whether it predates the v2 API, and selecting a span's parent.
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

    fn search(&self, request: &Request) -> Result<Answer, String> {
        let number = |name| parameter(request, name)?.parse::<u32>().ok().map(i64::from);
        let (start, end) = number("start").zip(number("end")).ok_or("invalid start: value out of range")?;
        let [start, end] = self.searched_range(start, end)?.map(|seconds| seconds * 1_000_000_000);
        let spans_listed = Some(number("spss").unwrap_or(3)).filter(|spss| *spss <= MAX_SPANS_LISTED);
        let spans_listed = spans_listed.ok_or("spans per span set exceeds 100")? as usize;
        let query = Query::parse(&parameter(request, "q").unwrap_or_default());
        let query = query.filter(|query| !self.old || !query.selected.contains("span:parentID"));
        let query = query.ok_or("invalid TraceQL query")?;

        let horizon = self.searchable_until.and_then(|time| time.timestamp_nanos_opt()).unwrap_or(i64::MAX);
        let mut traces = BTreeMap::<&str, Vec<&Span>>::new();
        for span in self.spans.iter().filter(|span| span.end() <= horizon) {
            traces.entry(span.trace_id()).or_default().push(span);
        }
        let overlaps = |spans: &&Vec<&Span>| extent(spans)[0] <= end && extent(spans)[1] >= start;
        let listed = traces.values().filter(overlaps).filter_map(|spans| query.listing(spans, spans_listed));
        let listed = Vec::from_iter(listed.take(number("limit").unwrap_or(20) as usize));
        let body = format!(r#"{{"traces":[{}],"metrics":{{"completedJobs":1,"totalJobs":1}}}}"#, listed.join(","));
        if body.len() > MAX_REPLY_BYTES {
            return Ok(Answer::text(
                500,
                &format!("response larger than the max ({} vs {MAX_REPLY_BYTES})", body.len()),
            ));
        }
        Ok(Answer::text(200, &body))
    }

    fn searched_range(&self, mut start: i64, mut end: i64) -> Result<[i64; 2], String> {
        if let Some(cutoff) = self.clock.as_ref().map(|clock| clock.now().timestamp() - CUTOFF_SECONDS) {
            end = end.min(cutoff);
            start = if start > cutoff { cutoff - 15 * 60 } else { start };
        }
        if start >= end {
            return Err(format!("http parameter start must be before end. received start={start} end={end}"));
        }
        if end - start > LONGEST_SEARCH_SECONDS {
            return Err("range specified by start and end exceeds 168h0m0s".into());
        }
        Ok([start, end])
    }

    fn services(&self) -> Answer {
        let names = BTreeSet::from_iter(self.spans.iter().filter_map(|span| span.field("resource.service.name")));
        let values: Value = names.into_iter().map(|name| json!({"type": "string", "value": name})).collect();
        Answer::json(200, json!({"tagValues": values, "metrics": {}}))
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
            ["", "api", "search"] => self.search(request).unwrap_or_else(|error| Answer::text(400, &error)),
            ["", "api", "v2", "search", "tag", "resource.service.name", "values"] => self.services(),
            _ => Answer::text(404, "404 page not found"),
        }
    }
}

fn extent(spans: &[&Span]) -> [i64; 2] {
    [spans.iter().map(|span| span.start()).min(), spans.iter().map(|span| span.end()).max()]
        .map(Option::unwrap_or_default)
}

struct Query {
    matches: Condition<Span>,
    /// What it compares or selects, all of which is listed.
    selected: BTreeSet<String>,
}

impl Query {
    fn parse(query: &str) -> Option<Self> {
        static COMPARED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|([\w.]+) [=!]"#).unwrap());
        let compared = COMPARED.captures_iter(query).filter_map(|parts| Some(parts.get(1)?.as_str().to_owned()));
        let mut selected = BTreeSet::from_iter(compared);

        let mut query = Scanner(query);
        query.eat("{")?;
        let matches = alternatives(&mut query)?;
        query.eat("}")?;
        if query.eat("| select(").is_some() {
            selected
                .extend(std::mem::take(&mut query.0).strip_suffix(')')?.split(',').map(|name| name.trim().to_owned()));
        }
        query.at_end().then_some(Self { matches, selected })
    }

    fn listing(&self, spans: &[&Span], spans_listed: usize) -> Option<String> {
        let matching = Vec::from_iter(spans.iter().filter(|span| (self.matches)(span)));
        let ([start, end], id) = (extent(spans), matching.first()?.trace_id().trim_start_matches('0'));
        let listed = Vec::from_iter(matching.iter().take(spans_listed).map(|span| self.listed(span).to_string()));
        let set = format!(r#"{{"spans":[{}],"matched":{}}}"#, listed.join(","), matching.len());
        let times = format!(r#""startTimeUnixNano":"{start}","durationMs":{}"#, (end - start) / 1_000_000);
        Some(format!(r#"{{"traceID":"{id}",{times},"spanSet":{set},"spanSets":[{set}]}}"#))
    }

    fn listed(&self, span: &Span) -> Value {
        let status = ["unset", "ok", "error"][span.json["status"]["code"].as_u64().unwrap_or(0) as usize];
        let intrinsics = [
            ("status", status),
            ("statusMessage", text(&span.json["status"]["message"])),
            ("span:parentID", text(&span.json["parentSpanId"])),
        ];
        let intrinsics = intrinsics.into_iter().filter(|(key, _)| self.selected.contains(*key));
        let mut attributes =
            Vec::from_iter(intrinsics.map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})));
        for (scope, holder) in [("span", &span.json), ("resource", &span.resource)] {
            let is_listed = |it: &&Value| {
                it["value"].get("kvlistValue").is_none()
                    && self.selected.contains(&format!("{scope}.{}", text(&it["key"])))
            };
            attributes.extend(items(&holder["attributes"]).filter(is_listed).cloned());
        }
        let mut listed = json!({
            "spanID": span.json["spanId"],
            "startTimeUnixNano": span.start().to_string(),
            "durationNanos": (span.end() - span.start()).to_string(),
        });
        listed["attributes"] = attributes.into();
        if self.selected.contains("name") {
            listed["name"] = span.json["name"].clone();
        }
        listed
    }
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
    let is_negated = query.eat("!").is_some();
    query.eat("=")?;
    let wanted: String = query.json()?;
    Some(Box::new(move |span| span.field(&name).is_some_and(|value| (value == wanted) != is_negated)))
}
