//! Datadog APM. A trace comes whole by its id, but a search sees only the spans that were indexed.

use std::num::NonZeroU32;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Events, SpanEvent, any_equal, escaped, first_site, page_request, parse_trace_id};
use crate::analysis::trace::search_keys::{self, TOOL_MARKS, TOOL_SPAN_NAMES};
use crate::vendors::http::{Api, BaseUrl, Budget, Failure, Reason, Secret};
use crate::vendors::sources::paging::{Listing, Page, Span};
use crate::vendors::sources::search::{any_of, quoted};
use crate::vendors::sources::{
    Connect, Connection, Documents, Extent, Found, LinkTemplate, Lookup, Profile, Search, Target, TraceStoreApi, Window,
};

/// The most that Datadog allows. Every page counts against the hourly limit.
const PAGE_SIZE: usize = 1000;

/// Datadog APM.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(in crate::vendors::sources) struct Settings {
    /// The API of your site. The default is US1's, `https://api.datadoghq.com`.
    #[serde(default = "first_site")]
    url: BaseUrl,
    /// The organisation's API key.
    api_key: Secret,
    /// An application key with the `apm_read` scope.
    application_key: Secret,
    /// racemark's share of the organisation's limit on span searches. Each page counts, so lower it if other tools
    /// search too.
    #[serde(default = "usual_searches")]
    searches_per_hour: NonZeroU32,
}

fn usual_searches() -> NonZeroU32 {
    const { NonZeroU32::new(300).expect("it is not zero") }
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        Profile { sampled: true, ..super::profile("Datadog APM") }
    }

    fn usual_link(&self) -> Option<LinkTemplate> {
        super::in_app(&self.url, "apm/trace/{trace_id}?spanID={span_id}")
    }

    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi> {
        let traces = super::api(link, &self.url, &self.api_key, &self.application_key);
        Box::new(Apm { searches: traces.clone().budget(Budget::per_hour(self.searches_per_hour)), traces })
    }
}

/// The two endpoints have a rate limit each.
struct Apm {
    traces: Api,
    searches: Api,
}

impl TraceStoreApi for Apm {
    fn trace_id(&self, text: &str) -> Option<String> {
        in_hex(text)
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>> {
        async move {
            let reply = match self.traces.get(&["api", "v2", "trace", lookup.trace_id]).send().await {
                // The endpoint is a preview that an organisation may lack, and it refuses a large trace.
                Err(failure) if matches!(failure.status, Some(403 | 404 | 413)) => return self.indexed(lookup).await,
                reply => reply?,
            };
            let Whole { spans, is_truncated } = reply.json::<Envelope>()?.data.attributes;
            let extent = if is_truncated { Extent::Cut } else { Extent::Whole };
            Ok((!spans.is_empty()).then(|| Documents::of(reply.body, extent)))
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>> {
        async move {
            let query = query(search);
            let listing = Listing::collect(search.limit, |cursor| self.page(&query, search.window, cursor)).await?;
            let mut found = listing.into_found(search, "data");
            // A short id may be half of the one that the whole trace goes by, and its calls would then count twice.
            for hit in found.hits.iter_mut().filter(|hit| hit.trace_id.starts_with("0000000000000000")) {
                hit.excerpt = None;
            }
            Ok(found)
        }
        .boxed()
    }
}

impl Apm {
    /// What a search finds of a trace, which is never known to be all of it.
    async fn indexed(&self, lookup: Lookup<'_>) -> Result<Option<Documents>, Failure> {
        let id = parse_trace_id(lookup.trace_id);
        let id = id.ok_or_else(|| self.searches.fail(Reason::BadRequest, "cannot be asked for that id"))?;
        // It is not documented which of the two spellings a 128-bit id is indexed under.
        let query = format!("trace_id:{id:032x} OR trace_id:{}", id & u128::from(u64::MAX));
        let listing = Listing::collect(usize::MAX, |cursor| self.page(&query, lookup.window, cursor)).await?;
        Ok(listing.into_trace("data").map(|trace| Documents { extent: Extent::Cut, ..trace }))
    }

    async fn page(&self, query: &str, window: Window, cursor: Option<String>) -> Result<Page, Failure> {
        let body = page_request("search_request", json!({"query": query}), window, PAGE_SIZE, cursor);
        let request = self.searches.post(&["api", "v2", "spans", "events", "search"]).json(&body);
        Ok(Events::get(request).await?.into_page(|json| {
            let SpanLocation { trace_id, start_timestamp } =
                serde_json::from_str::<SpanEvent<SpanLocation>>(json.get()).unwrap_or_default().attributes;
            Span { json, trace_id: trace_id.as_deref().and_then(in_hex), start: start_timestamp, project: None }
        }))
    }
}

fn in_hex(trace_id: &str) -> Option<String> {
    parse_trace_id(trace_id).map(|id| format!("{id:032x}"))
}

fn query(search: &Search) -> String {
    let marks = TOOL_MARKS.map(|(key, value)| format!("@{key}:{}", quoted(value)));
    let names = TOOL_SPAN_NAMES.map(|name| format!("resource_name:{}", quoted(name)));
    let is_tool_call = any_of(marks.into_iter().chain(names), "OR");
    match &search.target {
        Target::Sessions(ids) => any_of(search_keys::sessions().map(|key| any_equal(&[&format!("@{key}")], ids)), "OR"),
        Target::Values(values) => {
            let holds = |key| values.iter().map(move |value| format!("@{key}:*{}*", escaped(value)));
            format!("{is_tool_call} {}", any_of(search_keys::arguments().flat_map(holds), "OR"))
        }
        _ if search.services.is_empty() => is_tool_call,
        Target::ToolCalls => format!("{} {is_tool_call}", any_equal(&["service"], &search.services)),
        Target::OtherServices => format!("-{} {is_tool_call}", any_equal(&["service"], &search.services)),
    }
}

#[derive(Deserialize)]
struct Envelope {
    data: SpanEvent<Whole>,
}

#[derive(Deserialize)]
struct Whole {
    spans: Vec<IgnoredAny>,
    #[serde(default)]
    is_truncated: bool,
}

#[derive(Default, Deserialize)]
struct SpanLocation {
    trace_id: Option<String>,
    start_timestamp: Option<DateTime<Utc>>,
}
