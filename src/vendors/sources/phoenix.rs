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

use super::paging::{Listing, MAX_PAGES, Page, Span};
use super::search::{Projects, otel_trace_id, quoted};
use super::{
    Connect, Connection, Documents, Found, LinkTemplate, Lookup, MAX_UNLISTED_PROJECTS, Profile, Search, Service,
    Target, TraceStoreApi, Window,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Secret};

const PAGE_SIZE: usize = 1000;
/// Short, because a project comes into being with its first trace.
const PROJECT_MEMORY: Duration = Duration::from_secs(10);
/// It gets the spans that name no project. Phoenix does not keep their `service.name`.
const DEFAULT_PROJECT: &str = "default";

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
    /// The projects that hold agents, besides those named like the incident's services. By default every project, if
    /// there are no more than 20.
    #[serde(default)]
    projects: Vec<String>,
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        let access = "Set `token` to an API key from Phoenix's Settings page, and check that `url` is the server \
            that made it; in Phoenix Cloud it ends in /s/SPACE.";
        Profile {
            projects: Some(self.projects.clone()),
            // A search by value lists every tool call.
            reach: Duration::from_hours(6),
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

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>> {
        async move {
            let filter = [("trace_id", lookup.trace_id.to_owned())];
            for project in self.projects_of(lookup.services).await?.all() {
                let mut listing = Listing::collect(usize::MAX, |cursor| self.page(&project, &filter, cursor)).await?;
                // A server too old for a filter ignores it.
                listing.retain(|span| span.trace_id.as_deref() == Some(lookup.trace_id));
                if let Some(trace) = listing.into_trace("data") {
                    return Ok(Some(trace));
                }
            }
            Ok(None)
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>> {
        async move {
            // The end is exclusive.
            let [from, to] = Window { to: search.window.to + TimeDelta::milliseconds(1), ..search.window }.rfc3339();
            let kinds = match &search.target {
                Target::Sessions(ids) => {
                    ids.iter().map(|id| ("attribute", format!("{SESSION_KEY}:{}", quoted(id)))).collect()
                }
                _ => vec![("span_kind", "TOOL".to_owned())],
            };
            let (projects, skipped_projects) = self.projects_of(&search.services).await?.of(search);

            let mut all = Listing::default();
            'projects: for project in &projects {
                for kind in &kinds {
                    let filter = [("start_time", from.clone()), ("end_time", to.clone()), kind.clone()];
                    let mut listing =
                        Listing::collect(search.limit, |cursor| self.page(project, &filter, cursor)).await?;
                    listing.retain(|span| is_wanted(span, &search.target));
                    if all.absorb(listing).is_break() {
                        break 'projects;
                    }
                }
            }
            Ok(Found { skipped_projects, ..all.into_found(search, "data") })
        }
        .boxed()
    }

    fn services(&self, _: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        async { self.projects().await.map(Some) }.boxed()
    }
}

impl Phoenix {
    /// Services with no project are in the default one.
    async fn projects_of(&self, services: &[String]) -> Result<Projects<Service>, Failure> {
        let projects = self.projects().await?;
        let is_unlisted = self.usual_projects.is_empty();
        let all_are_usual = is_unlisted && projects.len() <= MAX_UNLISTED_PROJECTS;
        let among = |names: &[String], project: &Service| names.iter().any(|name| project.has_name_or_id(name));
        let (mut own, mut others): (Vec<_>, Vec<_>) = projects.into_iter().partition(|it| among(services, it));
        if own.is_empty() {
            let is_default =
                |it: &mut Service| it.name == DEFAULT_PROJECT && (is_unlisted || among(&self.usual_projects, it));
            own.extend(others.extract_if(.., is_default));
        }
        others.retain(|project| all_are_usual || among(&self.usual_projects, project));
        Ok(Projects { own, others, are_too_many: is_unlisted && !all_are_usual })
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
            let trace_id = context.trace_id.as_deref().and_then(otel_trace_id);
            Span { json, trace_id, start: start_time, project: Some(project.name.clone()) }
        });
        Ok(Page { spans: spans.collect(), next: next_cursor, partial: false })
    }
}

/// No server can search inside an attribute, and an old one ignores the filters that it does not know.
fn is_wanted(span: &Span, target: &Target) -> bool {
    let json = span.json.get();
    let SpanContent { span_kind, attributes } = serde_json::from_str(json).unwrap_or_default();
    match target {
        Target::Sessions(ids) => ids.iter().any(|id| attributes.session == *id),
        Target::Values(values) => span_kind == "TOOL" && values.iter().any(|value| json.contains(value)),
        Target::ToolCalls | Target::OtherServices => span_kind == "TOOL",
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpanContent {
    span_kind: Value,
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    #[serde(default, rename = "session.id")]
    session: Value,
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
