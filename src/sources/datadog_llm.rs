//! Datadog LLM Observability's export API. Its trace ids are its own, not those of APM.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::paging::{Listing, Page, Span};
use super::search::quoted;
use super::{Connect, Found, Lookup, MAX_REPLY_BYTES, Profile, REQUEST_TIMEOUT, Search, Store, Target, Trace, Window};
use crate::http::{Api, Auth, BaseUrl, Budget, Client, Failure, Secret};

/// Datadog allows 5,000, but is slow with large pages and caps them at 50 MB.
const PAGE_SIZE: usize = 500;

/// `start_ns` is documented both in nanoseconds and in milliseconds. Below this it can only be the latter.
const LEAST_NANOSECONDS: i64 = 100_000_000_000_000;

/// The keys of `type = "datadog_llm"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Settings {
    /// The API of the organisation's site, as in `https://api.datadoghq.eu`.
    #[serde(default = "first_site")]
    url: BaseUrl,
    /// The organisation's API key.
    api_key: Secret,
    /// An application key that may read spans.
    application_key: Secret,
}

fn first_site() -> BaseUrl {
    BaseUrl::literal("https://api.datadoghq.com")
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        Profile { name: "Datadog", requests_per_minute: 60, search_lag: Duration::from_secs(30) }
    }

    fn connect(&self, client: &Client, budget: Budget) -> Box<dyn Store> {
        let api = client
            .api("Datadog", &self.url)
            .auth(Auth::Header("dd-api-key", self.api_key.clone()))
            .auth(Auth::Header("dd-application-key", self.application_key.clone()));
        Box::new(Datadog { api: api.budget(budget).timeout(REQUEST_TIMEOUT).max_reply_bytes(MAX_REPLY_BYTES) })
    }
}

struct Datadog {
    api: Api,
}

impl Store for Datadog {
    /// Tracers write an id as 32 hex digits, or in decimal if it fits 64 bits.
    fn trace_id(&self, text: &str) -> Option<String> {
        let id = match text.len() {
            16 if text.contains(|c: char| c.is_ascii_alphabetic()) => u128::from_str_radix(text, 16).ok()?,
            32 => u128::from_str_radix(text, 16).ok()?,
            _ => text.parse().ok()?,
        };
        Some(if id > u128::from(u64::MAX) { format!("{id:032x}") } else { id.to_string() })
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Trace, Failure>> {
        async move {
            let filter = json!({"trace_id": lookup.trace_id});
            let listing = Listing::collect(usize::MAX, |cursor| self.page(filter.clone(), lookup.window, cursor));
            Ok(listing.await?.into_trace("data"))
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        async move {
            // Everything goes in the query, because a query makes Datadog ignore the structured filters.
            let filter = json!({"query": query(search)});
            let listing = Listing::collect(search.limit, |cursor| self.page(filter.clone(), search.window, cursor));
            Ok(listing.await?.into_found(search, "data"))
        }
        .boxed()
    }
}

impl Datadog {
    async fn page(&self, mut filter: Value, window: Window, cursor: Option<String>) -> Result<Page, Failure> {
        // Without these Datadog looks at the last 15 minutes, even for a trace id.
        [filter["from"], filter["to"]] = window.rfc3339().map(Value::from);
        let mut attributes = json!({"filter": filter, "page": {"limit": PAGE_SIZE}, "sort": "timestamp"});
        if let Some(cursor) = cursor {
            attributes["page"]["cursor"] = json!(cursor);
        }
        let body = json!({"data": {"type": "spans", "attributes": attributes}}).to_string();
        let request = self.api.post(&["api", "v2", "llm-obs", "v1", "spans", "events", "search"]);
        let Events { data, meta } = request.body("application/vnd.api+json", body).send().await?.json()?;

        let spans = data.into_iter().map(|json| {
            let Event { attributes } = serde_json::from_str(json.get()).unwrap_or_default();
            Span { json, trace_id: attributes.trace_id, start: attributes.start_ns.and_then(start_time) }
        });
        Ok(Page {
            spans: spans.collect(),
            next: meta["page"]["after"].as_str().map(String::from),
            partial: meta["status"] == "timeout" || meta["warnings"].as_array().is_some_and(|all| !all.is_empty()),
        })
    }
}

fn query(search: &Search) -> String {
    const IS_TOOL_CALL: &str = "@meta.span.kind:tool";
    match &search.target {
        Target::Session(id) => format!("@session_id:{}", quoted(id)),
        Target::Value(value) => format!("{IS_TOOL_CALL} @meta.input.value:*{}*", escaped(value)),
        Target::ToolCalls if search.services.is_empty() => IS_TOOL_CALL.to_owned(),
        Target::ToolCalls => {
            let names = search.services.iter().map(|name| format!("ml_app:{0} OR service:{0}", quoted(name)));
            format!("{IS_TOOL_CALL} ({})", names.collect::<Vec<_>>().join(" OR "))
        }
    }
}

/// `text` for use between wildcards, where quotes cannot go.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || c == '_' => c.to_string(),
        // The wildcard for one character, as no escape is documented for these.
        _ if c.is_whitespace() || c.is_control() => "?".to_owned(),
        _ => format!("\\{c}"),
    };
    text.chars().map(escape).collect()
}

fn start_time(start: i64) -> Option<DateTime<Utc>> {
    if start < LEAST_NANOSECONDS {
        DateTime::from_timestamp_millis(start)
    } else {
        Some(DateTime::from_timestamp_nanos(start))
    }
}

#[derive(Deserialize)]
struct Events {
    data: Vec<Box<RawValue>>,
    /// The last page may have no `meta`, a null `page`, or no `after`.
    #[serde(default)]
    meta: Value,
}

#[derive(Default, Deserialize)]
struct Event {
    attributes: Place,
}

#[derive(Default, Deserialize)]
struct Place {
    trace_id: Option<String>,
    start_ns: Option<i64>,
}
