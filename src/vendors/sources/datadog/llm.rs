//! Datadog LLM Observability's export API. Its trace ids are its own, not those of APM.

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Events, SpanEvent, any_equal, escaped, first_site, page_request, parse_trace_id};
use crate::vendors::http::{Api, BaseUrl, Failure, Secret};
use crate::vendors::sources::paging::{Listing, Page, Span};
use crate::vendors::sources::search::any_of;
use crate::vendors::sources::{
    Connect, Connection, Documents, Found, LinkTemplate, Lookup, Profile, Search, Target, TraceStoreApi, Window,
};

/// Datadog allows 5,000, but is slow with large pages and caps them at 50 MB.
const PAGE_SIZE: usize = 500;

/// `start_ns` is documented both in nanoseconds and in milliseconds. Below this it can only be the latter.
const LEAST_NANOSECONDS: i64 = 100_000_000_000_000;

/// Datadog LLM Observability.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(in crate::vendors::sources) struct Settings {
    /// The API of your site. The default is US1's, `https://api.datadoghq.com`.
    #[serde(default = "first_site")]
    url: BaseUrl,
    /// The organisation's API key.
    api_key: Secret,
    /// An application key that may read spans.
    application_key: Secret,
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        super::profile("Datadog")
    }

    fn usual_link(&self) -> Option<LinkTemplate> {
        super::in_app(&self.url, "llm/traces/trace/{trace_id}?spanId={span_id}")
    }

    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi> {
        Box::new(Datadog { api: super::api(link, &self.url, &self.api_key, &self.application_key) })
    }
}

struct Datadog {
    api: Api,
}

impl TraceStoreApi for Datadog {
    fn trace_id(&self, text: &str) -> Option<String> {
        let id = parse_trace_id(text)?;
        Some(if id > u128::from(u64::MAX) { format!("{id:032x}") } else { id.to_string() })
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>> {
        async move {
            let filter = json!({"trace_id": lookup.trace_id});
            let listing = Listing::collect(usize::MAX, |cursor| self.page(filter.clone(), lookup.window, cursor));
            Ok(listing.await?.into_trace("data"))
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>> {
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
    async fn page(&self, filter: Value, window: Window, cursor: Option<String>) -> Result<Page, Failure> {
        let body = page_request("spans", filter, window, PAGE_SIZE, cursor).to_string();
        let request = self.api.post(&["api", "v2", "llm-obs", "v1", "spans", "events", "search"]);
        let events = Events::get(request.body("application/vnd.api+json", body)).await?;
        Ok(events.into_page(|json| {
            let place = serde_json::from_str::<SpanEvent<SpanLocation>>(json.get()).unwrap_or_default().attributes;
            Span { json, trace_id: place.trace_id, start: place.start_ns.and_then(start_time), project: None }
        }))
    }
}

fn query(search: &Search) -> String {
    const IS_TOOL_CALL: &str = "@meta.span.kind:tool";
    let of_services = || any_equal(&["ml_app", "service"], &search.services);
    match &search.target {
        Target::Sessions(ids) => {
            // Tags are put in lower case, and the export has a span's session only as a tag.
            let as_tags = Vec::from_iter(ids.iter().map(|id| id.to_lowercase()));
            format!("{} OR {}", any_equal(&["@session_id"], ids), any_equal(&["session_id"], &as_tags))
        }
        Target::Values(values) => {
            let holds = values.iter().map(|value| format!("@meta.input.value:*{}*", escaped(value)));
            format!("{IS_TOOL_CALL} {}", any_of(holds, "OR"))
        }
        _ if search.services.is_empty() => IS_TOOL_CALL.to_owned(),
        Target::ToolCalls => format!("{IS_TOOL_CALL} {}", of_services()),
        Target::OtherServices => format!("{IS_TOOL_CALL} -{}", of_services()),
    }
}

fn start_time(start: i64) -> Option<DateTime<Utc>> {
    if start < LEAST_NANOSECONDS {
        DateTime::from_timestamp_millis(start)
    } else {
        Some(DateTime::from_timestamp_nanos(start))
    }
}

#[derive(Default, Deserialize)]
struct SpanLocation {
    trace_id: Option<String>,
    start_ns: Option<i64>,
}
