//! Arize Phoenix. A service is a project.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::conventions::{ARGUMENT_KEYS, otel_trace_id};
use super::paging::{Listing, MAX_PAGES, Page, Span};
use super::search::quoted;
use super::{
    Connect, Connection, Found, LinkTemplate, Lookup, Profile, Search, Service, Target, Trace, TraceStoreApi, Window,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Secret};

const PAGE_SIZE: usize = 1000;
/// Short, because a project comes into being with its first trace.
const PROJECT_MEMORY: Duration = Duration::from_secs(10);
/// Each costs a request, so a server with more must be told which hold agents.
const MAX_UNLISTED_PROJECTS: usize = 20;

/// Phoenix copies the session id of other conventions here.
const SESSION_KEY: &str = "session.id";

/// Arize Phoenix.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Settings {
    /// Phoenix's address. In Phoenix Cloud it ends in `/s/SPACE`.
    #[schemars(extend("examples" = ["http://localhost:6006"]))]
    url: BaseUrl,
    /// An API key, if authentication is on.
    token: Option<Secret>,
    /// Where to look for a trace, session or value, besides the projects named like the incident's services. By
    /// default every project, if there are no more than 20.
    #[serde(default)]
    projects: Vec<String>,
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        let access = "Set `token` to an API key from Phoenix's Settings page, and check that `url` is the server \
            that made it; in Phoenix Cloud it ends in /s/SPACE.";
        Profile {
            projects: Some(self.projects.clone()),
            ..Profile::new("Phoenix", 3000, Duration::from_secs(5), access)
        }
    }

    fn usual_link(&self) -> Option<LinkTemplate> {
        LinkTemplate::below(&self.url.without_suffix("/v1"), "redirects/spans/{span_id}")
    }

    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi> {
        // What people have to hand is the address that their exporter sends to.
        let api = link.api(&self.url.without_suffix("/v1/traces"));
        let api = self.token.iter().fold(api, |api, token| api.auth(Auth::Bearer(token.clone())));
        Box::new(Phoenix { api, usual_projects: self.projects.clone(), known_projects: Mutex::default() })
    }
}

struct Phoenix {
    api: Api,
    usual_projects: Vec<String>,
    known_projects: Mutex<Option<(Instant, Vec<Service>)>>,
}

impl TraceStoreApi for Phoenix {
    fn trace_id(&self, text: &str) -> Option<String> {
        otel_trace_id(text)
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Trace, Failure>> {
        async move {
            let filter = [("trace_id", lookup.trace_id.to_owned())];
            for project in self.projects_to_ask(lookup.services, true).await? {
                let mut listing = Listing::collect(usize::MAX, |cursor| self.page(&project, &filter, cursor)).await?;
                // A server too old for a filter ignores it.
                listing.retain(|span| span.trace_id.as_deref() == Some(lookup.trace_id));
                let trace = listing.into_trace("data");
                if !trace.pages.is_empty() {
                    return Ok(Trace { service: Some(project.name), ..trace });
                }
            }
            Ok(Trace::default())
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        async move {
            // The end is exclusive.
            let [from, to] = Window { to: search.window.to + TimeDelta::milliseconds(1), ..search.window }.rfc3339();
            let kind = match &search.target {
                Target::Session(id) => ("attribute", format!("{SESSION_KEY}:{}", quoted(id))),
                Target::Value(_) | Target::ToolCalls => ("span_kind", "TOOL".to_owned()),
            };
            let filter = [("start_time", from), ("end_time", to), kind];
            let elsewhere = search.target != Target::ToolCalls || search.services.is_empty();

            let mut all = Listing::default();
            for project in self.projects_to_ask(&search.services, elsewhere).await? {
                let mut listing = Listing::collect(search.limit, |cursor| self.page(&project, &filter, cursor)).await?;
                listing.retain(|span| is_wanted(span, &search.target));
                if all.absorb(listing).is_break() {
                    break;
                }
            }
            Ok(all.into_found(search, "data"))
        }
        .boxed()
    }

    fn services(&self, _: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        async { self.projects().await.map(Some) }.boxed()
    }
}

impl Phoenix {
    /// Those of `services` that exist and then, if asked to look `elsewhere`, the usual ones.
    async fn projects_to_ask(&self, services: &[String], elsewhere: bool) -> Result<Vec<Service>, Failure> {
        let projects = self.projects().await?;
        let all_are_usual = self.usual_projects.is_empty() && projects.len() <= MAX_UNLISTED_PROJECTS;
        let among = |names: &[String], project: &Service| names.iter().any(|name| project.has_name_or_id(name));
        let (mut named, mut others): (Vec<_>, Vec<_>) = projects.into_iter().partition(|it| among(services, it));
        others.retain(|project| elsewhere && (all_are_usual || among(&self.usual_projects, project)));
        named.append(&mut others);
        Ok(named)
    }

    async fn projects(&self) -> Result<Vec<Service>, Failure> {
        let mut known = self.known_projects.lock().await;
        if let Some((_, projects)) = known.as_ref().filter(|(learnt, _)| learnt.elapsed() < PROJECT_MEMORY) {
            return Ok(projects.clone());
        }
        let (mut projects, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let request = self.api.get(&["v1", "projects"]).query_if_some("cursor", cursor);
            let List { data, next_cursor } = request.send().await?.json::<List<Service>>()?;
            projects.extend(data);
            cursor = next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        *known = Some((Instant::now(), projects.clone()));
        Ok(projects)
    }

    async fn page(
        &self,
        project: &Service,
        filter: &[(&str, String)],
        cursor: Option<String>,
    ) -> Result<Page, Failure> {
        // By id, because a name with `/`, `?` or `#` in it cannot be routed.
        let request = self.api.get(&["v1", "projects", project.id.as_ref().unwrap_or(&project.name), "spans"]);
        let request = filter.iter().fold(request, |request, (name, value)| request.query(name, value));
        let request = request.query("limit", PAGE_SIZE).query_if_some("cursor", cursor);
        let List { data, next_cursor } = request.send().await?.json::<List<Box<RawValue>>>()?;
        let spans = data.into_iter().map(|json| {
            let SpanLocation { context, start_time } = serde_json::from_str(json.get()).unwrap_or_default();
            Span { json, trace_id: context.trace_id.as_deref().and_then(otel_trace_id), start: start_time }
        });
        Ok(Page { spans: spans.collect(), next: next_cursor, partial: false })
    }
}

/// No server can search inside an attribute, and an old one ignores the filters that it does not know.
fn is_wanted(span: &Span, target: &Target) -> bool {
    let span: Value = serde_json::from_str(span.json.get()).unwrap_or_default();
    let attribute = |key: &str| span["attributes"][key].as_str();
    let is_tool_call = span["span_kind"] == "TOOL";
    match target {
        Target::Session(id) => attribute(SESSION_KEY) == Some(id),
        Target::Value(value) => {
            is_tool_call && ARGUMENT_KEYS.into_iter().filter_map(attribute).any(|text| text.contains(value))
        }
        Target::ToolCalls => is_tool_call,
    }
}

#[derive(Deserialize)]
struct List<T> {
    data: Vec<T>,
    next_cursor: Option<String>,
}

#[derive(Default, Deserialize)]
struct SpanLocation {
    context: Context,
    start_time: Option<DateTime<Utc>>,
}

#[derive(Default, Deserialize)]
struct Context {
    trace_id: Option<String>,
}
