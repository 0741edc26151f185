//! Grafana Tempo: direct, through Grafana's data source proxy, or in Grafana Cloud.

mod results;
mod traceql;

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use self::results::{ListedTrace, Results};
use super::search::otel_trace_id;
use super::{
    Connect, Connection, Documents, Extent, Found, LinkTemplate, Lookup, Profile, Search, Service, TraceStoreApi,
    Window,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Request, Secret};

/// The most that Tempo allows by default.
const MAX_SPANS_LISTED: usize = 100;

/// Grafana Tempo.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
#[schemars(inline)]
pub(super) struct Settings(Keys);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Keys {
    /// Tempo's address or, with `datasource`, Grafana's.
    #[schemars(extend("examples" = ["http://localhost:3200"]))]
    url: BaseUrl,
    /// A Bearer token or, with `user`, a password.
    token: Option<Secret>,
    /// For Basic authentication. In Grafana Cloud, the Traces instance's id.
    user: Option<String>,
    /// Sent as `X-Scope-OrgID`, where Tempo has several tenants.
    tenant: Option<String>,
    /// The data source's uid, when `url` is Grafana's.
    datasource: Option<String>,
}

impl TryFrom<Keys> for Settings {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        if keys.user.is_some() && keys.token.is_none() {
            return Err("`user` needs a `token`, which is its password");
        }
        Ok(Self(keys))
    }
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        let access = "Check `token`, and `tenant` if Tempo has several. In Grafana Cloud `user` is the Traces \
            instance's id, the token needs traces:read, and `url` must be your own stack's region.";
        // Tempo has no index, so a search reads every block of its window.
        Profile { reach: Duration::from_hours(24), ..Profile::new("Tempo", 3000, Duration::from_secs(30), access) }
    }

    fn usual_link(&self) -> Option<LinkTemplate> {
        let uid = self.0.datasource.as_ref()?;
        let query = json!({ "refId": "A", "queryType": "traceql", "query": "{trace_id}" });
        let pane =
            json!({ "datasource": uid, "queries": [query], "panelsState": { "trace": { "spanId": "{span_id}" } } });
        let panes: String = url::form_urlencoded::byte_serialize(json!({ "a": pane }).to_string().as_bytes()).collect();
        let panes = panes.replace("%7Btrace_id%7D", "{trace_id}").replace("%7Bspan_id%7D", "{span_id}");
        LinkTemplate::below(&self.0.url, &format!("explore?schemaVersion=1&panes={panes}"))
    }

    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi> {
        let Keys { url, token, user, tenant, datasource } = self.0.clone();
        let mut api = link.api(&url);
        if let Some(token) = token {
            api = api.auth(user.map_or(Auth::Bearer(token.clone()), |user| Auth::Basic(user, token)));
        }
        if let Some(tenant) = tenant {
            api = api.header("x-scope-orgid", &tenant);
        }
        Box::new(Tempo { api, datasource })
    }
}

struct Tempo {
    api: Api,
    datasource: Option<String>,
}

impl TraceStoreApi for Tempo {
    fn trace_id(&self, text: &str) -> Option<String> {
        otel_trace_id(text)
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>> {
        async move {
            // No time range is sent: one that misses part of the trace loses that part silently.
            let request = self.get(&["api", "v2", "traces", lookup.trace_id]).query("span_pruning", false);
            let reply = match request.send().await {
                Err(failure) if failure.reason == Reason::NotFound => return self.trace_v1(lookup.trace_id).await,
                reply => reply?,
            };
            let Envelope { trace, status } = reply.json()?;
            let extent = if status.as_deref() == Some("PARTIAL") { Extent::Cut } else { Extent::Whole };
            Ok((!trace.resource_spans.is_empty()).then(|| Documents::of(reply.body, extent)))
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>> {
        async move {
            let mut traces = match self.matches(search).await {
                Err(failure) if failure.message.contains("larger than") => {
                    return Ok(Found { more: true, ..Found::default() });
                }
                traces => traces?,
            };
            // There is no paging: a full result is the only sign of more.
            let more = traces.len() >= search.limit;
            if !more && search.target.extent() == Some(Extent::ToolCalls) {
                self.add_sessions(&mut traces, search).await?;
            }
            let hits = traces.into_iter().filter_map(|trace| trace.into_hit(search)).collect();
            Ok(Found { hits, more, skipped_projects: false })
        }
        .boxed()
    }

    fn services(&self, window: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        async move {
            let request = self.get(&["api", "v2", "search", "tag", "resource.service.name", "values"]);
            let Tags { tag_values } = during(window, request).send().await?.json()?;
            Ok(Some(tag_values.into_iter().map(|tag| Service { name: tag.value, id: None }).collect()))
        }
        .boxed()
    }
}

impl Tempo {
    fn get(&self, path: &[&str]) -> Request<'_> {
        match &self.datasource {
            Some(uid) => self.api.get(&[&["api", "datasources", "proxy", "uid", uid], path].concat()),
            None => self.api.get(path),
        }
    }

    /// For servers older than the v2 API. Here a 404 means that the trace is unknown.
    async fn trace_v1(&self, trace_id: &str) -> Result<Option<Documents>, Failure> {
        match self.get(&["api", "traces", trace_id]).send().await {
            Ok(reply) => Ok(Some(Documents::of(reply.body, Extent::Whole))),
            Err(failure) if failure.reason == Reason::NotFound => Ok(None),
            Err(failure) if failure.status == Some(422) => Err(failure.reclassified(Reason::TooLarge)),
            Err(failure) => Err(failure),
        }
    }

    async fn matches(&self, search: &Search) -> Result<Vec<ListedTrace>, Failure> {
        let query = traceql::matching(search);
        if search.target.extent().is_some() {
            match self.list(&traceql::with_tool_calls(&query), search, MAX_SPANS_LISTED).await {
                // An older server cannot select all of that, and a stricter one lists fewer spans. Ids will do.
                Err(failure) if failure.status == Some(400) => {}
                traces => return traces,
            }
        }
        let mut traces = self.list(&query, search, 1).await?;
        traces.iter_mut().for_each(ListedTrace::forget_spans);
        Ok(traces)
    }

    /// Many instrumentations put the session only on the spans around a tool call.
    async fn add_sessions(&self, traces: &mut [ListedTrace], search: &Search) -> Result<(), Failure> {
        if !traces.iter().any(ListedTrace::lacks_session) {
            return Ok(());
        }
        // Traces with no tool call match too.
        let search = Search { limit: search.limit * 4, ..search.clone() };
        let with_sessions = self.list(&traceql::with_any_session(&search), &search, 1).await?;
        let by_id: HashMap<&str, &ListedTrace> = with_sessions.iter().map(|trace| (trace.id.as_str(), trace)).collect();
        for trace in traces.iter_mut().filter(|trace| trace.lacks_session()) {
            if let Some(other) = by_id.get(trace.id.as_str()) {
                trace.take_session_from(other);
            }
        }
        Ok(())
    }

    async fn list(&self, query: &str, search: &Search, spans_listed: usize) -> Result<Vec<ListedTrace>, Failure> {
        let request = self.get(&["api", "search"]).query("q", query).query("limit", search.limit);
        match during(search.window, request.query("spss", spans_listed)).send().await?.json()? {
            Results { traces: None, metrics: None } => {
                Err(self.api.fail(Reason::BadReply, "answered a search with neither traces nor metrics"))
            }
            Results { traces, .. } => Ok(traces.unwrap_or_default()),
        }
    }
}

/// Tempo takes whole seconds, and refuses a range that is empty.
fn during(window: Window, request: Request<'_>) -> Request<'_> {
    let start = window.from.timestamp().max(1);
    request.query("start", start).query("end", (window.to.timestamp() + 1).max(start + 1))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tags {
    #[serde(default)]
    tag_values: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    value: String,
}

#[derive(Deserialize)]
struct Envelope {
    trace: Spans,
    status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spans {
    #[serde(default, alias = "batches")]
    resource_spans: Vec<IgnoredAny>,
}
