//! Grafana Tempo: direct, through Grafana's data source proxy, or in Grafana Cloud.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::conventions::{ARGUMENT_KEYS, SESSION_KEYS, TOOL_MARKS, TOOL_SPAN_NAMES, otel_trace_id};
use super::search::{any_of, quoted};
use super::{
    Connect, Connection, Found, Hit, LinkTemplate, Lookup, Profile, Search, Service, Target, Trace, TraceStoreApi,
    Window,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Request, Secret};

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
        Profile::new("Tempo", 3000, Duration::from_secs(30), access)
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

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Trace, Failure>> {
        async move {
            // No time range is sent: one that misses part of the trace loses that part silently.
            let request = self.get(&["api", "v2", "traces", lookup.trace_id]).query("span_pruning", false);
            let reply = match request.send().await {
                Err(failure) if failure.reason == Reason::NotFound => return self.trace_v1(lookup.trace_id).await,
                reply => reply?,
            };
            let Envelope { trace, status } = reply.json()?;
            let pages = if trace.resource_spans.is_empty() { Vec::new() } else { vec![reply.body] };
            Ok(Trace { pages, cut: status.as_deref() == Some("PARTIAL"), service: None })
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        async move {
            let request = self.get(&["api", "search"]).query("q", self.traceql(search)).query("limit", search.limit);
            let Results { traces, metrics } = during(search.window, request).send().await?.json()?;
            if traces.is_none() && metrics.is_none() {
                return Err(self.api.fail(Reason::BadReply, "answered a search with neither traces nor metrics"));
            }
            let traces = traces.unwrap_or_default();
            // There is no paging: a full result is the only sign of more.
            let more = traces.len() >= search.limit;
            let hits = traces.iter().filter_map(|trace| {
                let when = trace.window().unwrap_or(search.window);
                Some(Hit { trace_id: self.trace_id(&trace.id)?, when, excerpt: None })
            });
            Ok(Found { hits: hits.collect(), more })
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
    async fn trace_v1(&self, trace_id: &str) -> Result<Trace, Failure> {
        match self.get(&["api", "traces", trace_id]).send().await {
            Ok(reply) => Ok(Trace { pages: vec![reply.body], ..Trace::default() }),
            Err(failure) if failure.reason == Reason::NotFound => Ok(Trace::default()),
            Err(failure) if failure.status == Some(422) => Err(failure.reclassified(Reason::TooLarge)),
            Err(failure) => Err(failure),
        }
    }

    fn traceql(&self, search: &Search) -> String {
        let marks = TOOL_MARKS.map(|(key, value)| format!("span.{key} = {}", quoted(value)));
        let is_tool_call = any(marks.into_iter().chain(TOOL_SPAN_NAMES.map(|name| format!("name = {}", quoted(name)))));
        let conditions = match &search.target {
            Target::Session(id) => any(SESSION_KEYS.map(|key| format!("span.{key} = {}", quoted(id)))),
            Target::Value(value) => {
                let pattern = quoted(&format!("(?s).*{}.*", regex::escape(value)));
                format!("{is_tool_call} && {}", any(ARGUMENT_KEYS.map(|key| format!("span.{key} =~ {pattern}"))))
            }
            Target::ToolCalls if search.services.is_empty() => is_tool_call,
            Target::ToolCalls => {
                let names = search.services.iter().map(|name| format!("resource.service.name = {}", quoted(name)));
                format!("{} && {is_tool_call}", any(names))
            }
        };
        format!("{{ {conditions} }}")
    }
}

fn any(conditions: impl IntoIterator<Item = String>) -> String {
    any_of(conditions, "||")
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

#[derive(Deserialize)]
struct Results {
    traces: Option<Vec<Summary>>,
    metrics: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    #[serde(rename = "traceID")]
    id: String,
    start_time_unix_nano: Option<String>,
    #[serde(default)]
    duration_ms: u32,
}

impl Summary {
    /// The whole trace's time, since only a few of its matching spans are listed.
    fn window(&self) -> Option<Window> {
        let from = DateTime::<Utc>::from_timestamp_nanos(self.start_time_unix_nano.as_ref()?.parse().ok()?);
        Some(Window { from, to: from + TimeDelta::milliseconds(i64::from(self.duration_ms) + 1) })
    }
}
