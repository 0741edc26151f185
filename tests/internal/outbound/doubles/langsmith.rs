//! LangSmith's v2 API, with a project for each service.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;
use wiremock::Request;

use super::otlp::Span;
use super::query::{Condition, Scanner, all, any};
use super::recorded::{SERVICE, Story};
use super::{Answer, TOKEN, Vendor, header, items, page, parameter, text};

pub(crate) const WORKSPACE_ID: &str = "5b0c1c1e-0000-4000-8000-0000000000aa";

pub(crate) struct LangSmith {
    runs: Vec<Value>,
    pub projects: BTreeSet<String>,
    /// Pages are no longer than this, whatever is asked.
    pub max_page: usize,
}

impl Default for LangSmith {
    fn default() -> Self {
        Self { runs: Vec::new(), projects: [SERVICE.into()].into(), max_page: 1000 }
    }
}

impl LangSmith {
    pub(crate) fn holding(story: Story) -> Self {
        let mut langsmith = Self::default();
        langsmith.push(story.json);
        langsmith
    }

    /// OpenInference's spans, as LangSmith's own SDK would have recorded them.
    pub(crate) fn with(spans: &[Span]) -> Self {
        let projects = spans.iter().map(|span| span.service().to_owned()).collect();
        Self { runs: spans.iter().map(as_run).collect(), projects, ..Self::default() }
    }

    /// Takes runs as the SDK sends them.
    pub(crate) fn push(&mut self, json: &str) {
        let sent: Value = serde_json::from_str(json).expect("the runs are JSON");
        self.runs.extend(items(&sent["runs"]).map(as_served));
        self.runs.sort_by_key(|run| time(&run["start_time"]));
    }

    /// Adds traces of one harmless call each, a second apart, after all that it holds. Gives the time they end by.
    pub(crate) fn add_later_readers(&mut self, count: u32) -> DateTime<Utc> {
        let last = self.runs.iter().filter_map(|run| time(&run["end_time"])).max().expect("it holds runs");
        self.runs.extend((1..=count).map(|n| {
            let (id, start) = (Uuid::from_u128(n.into()).to_string(), last + TimeDelta::seconds(n.into()));
            as_served(&json!({
                "id": id, "trace_id": id, "name": "get_inventory_count", "run_type": "tool", "extra": {},
                "start_time": start, "end_time": start, "inputs": {"sku": format!("B-{n}")}, "outputs": {"count": 1},
            }))
        }));
        last + TimeDelta::seconds(i64::from(count) + 1)
    }

    fn trace(&self, id: &str, request: &Request) -> Result<Value, &'static str> {
        let project = parameter(request, "project_id").ok_or("project_id is required")?;
        Uuid::try_parse(id).map_err(|_| "trace_id is not a UUID")?;
        let selects: Value = request.url.query_pairs().filter(|(key, _)| key == "selects").map(|(_, v)| v).collect();
        let runs: Vec<_> =
            self.runs.iter().filter(|run| run["trace_id"] == id && run["project_id"] == project).collect();
        Ok(selected_page(&runs, &selects, parameter(request, "cursor").as_deref(), self.max_page))
    }

    fn query(&self, query: &Value) -> Result<Value, &'static str> {
        let projects =
            query["project_ids"].as_array().filter(|ids| !ids.is_empty()).ok_or("project_ids is required")?;
        let size = query["page_size"].as_u64().unwrap_or(100) as usize;
        if !(1..=1000).contains(&size) {
            return Err("page_size must be from 1 to 1000");
        }
        let matches = match query["filter"].as_str().map(Scanner) {
            Some(mut filter) => function(&mut filter).filter(|_| filter.at_end()).ok_or("invalid filter")?,
            None => all(Vec::new()),
        };
        // Left out, the start is a day ago, which is after anything recorded here.
        let from = time(&query["min_start_time"]).unwrap_or(DateTime::<Utc>::MAX_UTC);
        let to = time(&query["max_start_time"]).unwrap_or(DateTime::<Utc>::MAX_UTC);
        let wanted = |run: &&Value| {
            projects.contains(&run["project_id"])
                && ["run_type", "trace_id"].iter().all(|key| query.get(key).is_none_or(|value| *value == run[key]))
                && matches(run)
                && time(&run["start_time"]).is_some_and(|start| (from..to).contains(&start))
        };
        let runs: Vec<_> = self.runs.iter().filter(wanted).collect();
        Ok(selected_page(&runs, &query["selects"], query["cursor"].as_str(), size.min(self.max_page)))
    }
}

impl Vendor for LangSmith {
    fn settings(&self, url: &str) -> String {
        format!("type = 'langsmith'\nurl = '{url}/api/v1'\ntoken = '{TOKEN}'\nrequests_per_minute = 600000\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if header(request, "x-api-key") != Some(TOKEN) {
            return Answer::json(403, json!({"detail": "Forbidden"}));
        }
        let result = match (request.method.as_str(), &request.url.path().split('/').collect::<Vec<_>>()[..]) {
            ("GET", ["", "api", "v1", "sessions"]) => {
                let names =
                    self.projects.iter().filter(|name| parameter(request, "name").is_none_or(|it| it == **name));
                Ok(names.map(|name| json!({"id": project_id(name), "tenant_id": WORKSPACE_ID, "name": name})).collect())
            }
            ("GET", ["", "api", "v2", "traces", id, "runs"]) => self.trace(id, request),
            ("POST", ["", "api", "v2", "runs", "query"]) => self.query(&request.body_json().unwrap_or_default()),
            _ => return Answer::json(404, json!({"detail": "Not Found"})),
        };
        result.map_or_else(|error| Answer::json(422, json!({"detail": error})), |body| Answer::json(200, body))
    }
}

fn project_id(name: &str) -> Uuid {
    Uuid::from_slice(&Sha256::digest(name)[..16]).unwrap()
}

fn as_run(span: &Span) -> Value {
    let id = |hex: &str| Uuid::from_u128(u128::from_str_radix(hex, 16).unwrap());
    let (input, output) = (span.parsed("span.input.value"), span.parsed("span.output.value"));
    json!({
        "id": id(text(&span.json["spanId"])),
        "trace_id": id(span.trace_id()),
        "parent_run_ids": Vec::from_iter((!span.is_root()).then(|| id(text(&span.json["parentSpanId"])))),
        "project_id": project_id(span.service()),
        "name": span.json["name"],
        "run_type": span.kind("chain").to_uppercase(),
        "status": if span.error().is_some() { "ERROR" } else { "SUCCESS" },
        "error": span.error(),
        "start_time": DateTime::from_timestamp_nanos(span.start()),
        "end_time": DateTime::from_timestamp_nanos(span.end()),
        "inputs": if input.is_object() { input } else { json!({"input": input}) },
        "outputs": if span.kind("chain") == "tool" { json!({"output": output}) } else { output },
        "thread_id": span.field("span.session.id"),
        "manifest": {"description": span.field("span.tool.description")},
    })
}

/// A run as the SDK sent it, in the shape that v2 serves.
fn as_served(sent: &Value) -> Value {
    let mut run = sent.clone();
    let mut ancestors: Vec<_> =
        text(&sent["dotted_order"]).split('.').filter_map(|part| part.split('Z').nth(1)).collect();
    ancestors.pop();
    run["parent_run_ids"] = json!(ancestors);
    run["run_type"] = json!(text(&sent["run_type"]).to_uppercase());
    run["status"] = json!(if sent["error"].is_string() { "ERROR" } else { "SUCCESS" });
    run["metadata"] = run["extra"].as_object_mut().and_then(|extra| extra.remove("metadata")).unwrap_or_default();
    run["thread_id"] = run["metadata"]["thread_id"].clone();
    run["manifest"] = sent["serialized"].clone();
    run["project_id"] = json!(project_id(SERVICE));
    run
}

fn selected_page(runs: &[&Value], selects: &Value, cursor: Option<&str>, size: usize) -> Value {
    let keys: Vec<_> = items(selects).map(|field| text(field).to_lowercase()).chain(["id".into()]).collect();
    let (runs, next) = page(runs, cursor, size);
    let runs = runs.into_iter().map(|run| keys.iter().map(|key| (key, run[key].clone())).collect::<Value>());
    json!({"items": runs.collect::<Value>(), "next_cursor": next})
}

fn time(value: &Value) -> Option<DateTime<Utc>> {
    value.as_str()?.parse().ok()
}

fn function(filter: &mut Scanner) -> Option<Condition<Value>> {
    let name = filter.word();
    filter.eat("(")?;
    let field =
        if matches!(name, "in" | "eq") { Some(filter.word()).filter(|_| filter.eat(",").is_some())? } else { "" };
    let metadata = |run: &Value| run["metadata"].as_object().cloned().unwrap_or_default();
    let condition: Condition<Value> = match (name, field) {
        ("and", _) => all(filter.list(|filter| filter.eat(",").is_some(), function)?),
        ("or", _) => any(filter.list(|filter| filter.eat(",").is_some(), function)?),
        ("eq", "thread_id") => {
            let wanted: String = filter.json()?;
            Box::new(move |run| run["thread_id"] == wanted)
        }
        ("search", _) => {
            let wanted: String = filter.json()?;
            Box::new(move |run| ["inputs", "outputs"].iter().any(|key| run[key].to_string().contains(&wanted)))
        }
        ("in", "metadata_key") => {
            let keys: Vec<String> = filter.json()?;
            Box::new(move |run| metadata(run).keys().any(|key| keys.contains(key)))
        }
        ("eq", "metadata_value") => {
            let wanted: String = filter.json()?;
            Box::new(move |run| metadata(run).values().any(|value| *value == wanted))
        }
        _ => return None,
    };
    filter.eat(")").map(|()| condition)
}
