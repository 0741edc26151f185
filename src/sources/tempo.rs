//! Grafana Tempo: direct, through Grafana's data source proxy, or in Grafana Cloud.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::search::quoted;
use super::{
    Connect, Found, Hit, Lookup, MAX_REPLY_BYTES, Profile, REQUEST_TIMEOUT, Search, Store, Target, Trace, Window,
};
use crate::http::{Api, Auth, BaseUrl, Budget, Client, Failure, Reason, Request, Secret};

/// How each tracing convention marks a tool call.
const IS_TOOL_CALL: [&str; 7] = [
    r#"span.gen_ai.operation.name = "execute_tool""#,
    r#"span.openinference.span.kind = "TOOL""#,
    r#"span.traceloop.span.kind = "tool""#,
    r#"span.mcp.method.name = "tools/call""#,
    r#"span.langfuse.observation.type = "tool""#,
    r#"name = "ai.toolCall""#,
    r#"name = "running tool""#,
];

const ARGUMENT_KEYS: [&str; 6] = [
    "gen_ai.tool.call.arguments",
    "input.value",
    "traceloop.entity.input",
    "ai.toolCall.args",
    "langfuse.observation.input",
    "tool_arguments",
];

const SESSION_KEYS: [&str; 13] = [
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.conversation_id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.session_id",
    "ai.telemetry.metadata.threadId",
    "ai.telemetry.metadata.thread_id",
    "ai.telemetry.metadata.conversationId",
    "ai.telemetry.metadata.conversation_id",
    "ai.telemetry.metadata.chatId",
];

/// The keys of `type = "tempo"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
#[schemars(inline)]
pub(super) struct Settings(Keys);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Keys {
    /// Tempo's address or, with `datasource`, Grafana's.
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
        Profile { name: "Tempo", requests_per_minute: 3000, search_lag: Duration::from_secs(30) }
    }

    fn connect(&self, client: &Client, budget: Budget) -> Box<dyn Store> {
        let Keys { url, token, user, tenant, datasource } = self.0.clone();
        let mut api =
            client.api("Tempo", &url).budget(budget).timeout(REQUEST_TIMEOUT).max_reply_bytes(MAX_REPLY_BYTES);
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

impl Store for Tempo {
    /// Search results drop leading zeros, and some senders write ids as UUIDs.
    fn trace_id(&self, text: &str) -> Option<String> {
        let hex = uuid::Uuid::try_parse(text).map_or_else(|_| text.to_ascii_lowercase(), |id| id.simple().to_string());
        let valid = (1..=32).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| format!("{hex:0>32}"))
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
            let start = search.window.from.timestamp().max(1);
            let end = (search.window.to.timestamp() + 1).max(start + 1);
            let request = self.get(&["api", "search"]).query("q", self.traceql(search)).query("limit", search.limit);
            let Results { traces, metrics } = request.query("start", start).query("end", end).send().await?.json()?;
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
        let is_tool_call = any(IS_TOOL_CALL.map(String::from));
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
    format!("({})", Vec::from_iter(conditions).join(" || "))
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
