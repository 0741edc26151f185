//! LangSmith's v2 API. A service is a project, a span a run, and a session a thread.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::paging::{Listing, MAX_PAGES, Page, Span};
use super::search::quoted;
use super::{
    Connect, Connection, Found, LinkTemplate, Lookup, Profile, Search, Service, Target, Trace, TraceStoreApi, Window,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Reply, Request, Secret};

/// A run has only the fields that are asked for.
const WHOLE_RUN: &[&str] = &[
    "ID",
    "TRACE_ID",
    "START_TIME",
    "END_TIME",
    "NAME",
    "RUN_TYPE",
    "STATUS",
    "ERROR",
    "INPUTS",
    "OUTPUTS",
    "EXTRA",
    "METADATA",
    "MANIFEST",
    "PARENT_RUN_IDS",
    "DOTTED_ORDER",
    "THREAD_ID",
    "PROJECT_ID",
];
const PLACE_OF_RUN: &[&str] = &["ID", "TRACE_ID", "START_TIME"];

const PAGE_SIZE: usize = 1000;
const PROJECTS_PER_PAGE: usize = 100;
/// What LangSmith's own client assumes of a 429 that names no wait.
const USUAL_PAUSE: Duration = Duration::from_secs(30);
/// Short, because projects come into being with their first trace, and can be deleted and made again.
const PROJECT_MEMORY: Duration = Duration::from_secs(60);

/// LangSmith.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Settings {
    /// The default is `https://api.smith.langchain.com`. Give another region's API, or a self-hosted server.
    #[serde(default = "cloud")]
    url: BaseUrl,
    /// An API key.
    token: Secret,
    /// Needed by a key that belongs to a whole organisation.
    workspace_id: Option<String>,
    /// Where to look for a trace, thread or value, besides the projects named like the incident's services.
    #[serde(default)]
    projects: Vec<String>,
}

fn cloud() -> BaseUrl {
    BaseUrl::literal("https://api.smith.langchain.com")
}

impl Connect for Settings {
    fn profile(&self) -> Profile {
        let access = "Check `token`, and that `url` is your account's region, such as \
            https://eu.api.smith.langchain.com: any other region refuses a valid key.";
        Profile {
            projects: Some(self.projects.clone()),
            ..Profile::new("LangSmith", 40, Duration::from_secs(15), access)
        }
    }

    fn usual_link(&self) -> Option<LinkTemplate> {
        let run = format!("o/{}/projects/p/{{project_id}}/r/{{span_id}}", self.workspace_id.as_deref().unwrap_or("-"));
        match self.url.host().strip_suffix("api.smith.langchain.com") {
            Some(region) => Some(LinkTemplate::at(&format!("{region}smith.langchain.com"), &run)),
            None => LinkTemplate::below(&self.url.without_suffix("/api/v1").without_suffix("/api"), &run),
        }
    }

    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi> {
        let url = self.url.without_suffix("/api/v1").without_suffix("/api");
        let mut api = link.api(&url).auth(Auth::Header("x-api-key", self.token.clone()));
        if let Some(workspace) = &self.workspace_id {
            api = api.header("x-tenant-id", workspace);
        }
        Box::new(LangSmith {
            runs: api.clone(),
            directory: api.without_budget(),
            usual_projects: self.projects.clone(),
            project_ids: Mutex::default(),
        })
    }
}

struct LangSmith {
    runs: Api,
    /// Looking a project up does not count against the tight limit on queries.
    directory: Api,
    usual_projects: Vec<String>,
    project_ids: Mutex<HashMap<String, (Instant, Option<Uuid>)>>,
}

impl TraceStoreApi for LangSmith {
    fn trace_id(&self, text: &str) -> Option<String> {
        Uuid::try_parse(text).ok().map(|id| id.to_string())
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Trace, Failure>> {
        async move {
            for project in self.projects(&[lookup.services, &self.usual_projects].concat()).await? {
                let listing = Listing::collect(usize::MAX, |cursor| self.trace_page(lookup.trace_id, project, cursor));
                match listing.await.map(|listing| listing.into_trace("items")) {
                    Ok(trace) if trace.pages.is_empty() => {}
                    Ok(trace) => return Ok(Trace { service: Some(project.to_string()), ..trace }),
                    Err(failure) if failure.reason == Reason::NotFound => {}
                    Err(failure) => return Err(failure),
                }
            }
            Ok(Trace::default())
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        async move {
            let only_services = search.target == Target::ToolCalls && !search.services.is_empty();
            let others = if only_services { &[][..] } else { &self.usual_projects };
            let projects = self.projects(&[&search.services, others].concat()).await?;
            if projects.is_empty() {
                return Ok(Found::default());
            }
            let listing = Listing::collect(search.limit, |cursor| self.search_page(search, &projects, cursor)).await?;
            Ok(listing.into_found(search, "items"))
        }
        .boxed()
    }

    fn services(&self, _: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        async move {
            let mut projects = Vec::new();
            for pages in 1..=MAX_PAGES {
                let request = self.directory.get(&["api", "v1", "sessions"]).query("limit", PROJECTS_PER_PAGE);
                projects.extend(send(request.query("offset", projects.len())).await?.json::<Vec<Service>>()?);
                if projects.len() < pages * PROJECTS_PER_PAGE {
                    break;
                }
            }
            Ok(Some(projects))
        }
        .boxed()
    }
}

impl LangSmith {
    /// The ids of those projects that exist. Each may be given by name or by id.
    async fn projects(&self, names: &[String]) -> Result<Vec<Uuid>, Failure> {
        let mut known = self.project_ids.lock().await;
        known.retain(|_, (learnt, _)| learnt.elapsed() < PROJECT_MEMORY);
        let mut ids = Vec::new();
        for name in names {
            if !known.contains_key(name) {
                known.insert(name.clone(), (Instant::now(), self.look_up_project(name).await?));
            }
            ids.extend(known.get(name).and_then(|(_, id)| *id).filter(|id| !ids.contains(id)));
        }
        Ok(ids)
    }

    async fn look_up_project(&self, name: &str) -> Result<Option<Uuid>, Failure> {
        if let Ok(id) = Uuid::try_parse(name) {
            return Ok(Some(id));
        }
        let request = self.directory.get(&["api", "v1", "sessions"]).query("name", name).query("limit", 1);
        let projects: Vec<Service> = send(request).await?.json()?;
        Ok(projects.first().and_then(|project| project.id.as_ref()?.parse().ok()))
    }

    /// No times are sent, which on this endpoint means no limit.
    async fn trace_page(&self, trace_id: &str, project: Uuid, cursor: Option<String>) -> Result<Page, Failure> {
        let request = self.runs.get(&["api", "v2", "traces", trace_id, "runs"]).query("project_id", project);
        let request = WHOLE_RUN.iter().fold(request, |request, field| request.query("selects", field));
        read_page(&send(request.query_if_some("cursor", cursor)).await?)
    }

    async fn search_page(&self, search: &Search, projects: &[Uuid], cursor: Option<String>) -> Result<Page, Failure> {
        let [from, to] = search.window.rfc3339();
        let mut query = json!({
            "project_ids": projects.iter().map(Uuid::to_string).collect::<Vec<_>>(),
            "min_start_time": from,
            "max_start_time": to,
            "page_size": PAGE_SIZE,
            "selects": if search.target == Target::ToolCalls { WHOLE_RUN } else { PLACE_OF_RUN },
        });
        match &search.target {
            Target::Session(id) => query["filter"] = json!(in_thread(id)),
            Target::Value(value) => {
                query["run_type"] = json!("TOOL");
                query["filter"] = json!(format!("search({})", quoted(value)));
            }
            Target::ToolCalls => query["run_type"] = json!("TOOL"),
        }
        if let Some(cursor) = cursor {
            query["cursor"] = json!(cursor);
        }
        read_page(&send(self.runs.post(&["api", "v2", "runs", "query"]).json(&query)).await?)
    }
}

/// In the function style, since servers with the older backend refuse the newer one.
fn in_thread(id: &str) -> String {
    let (id, keys) = (quoted(id), r#"["session_id","conversation_id","thread_id"]"#);
    format!("and(in(metadata_key, {keys}), eq(metadata_value, {id}))")
}

async fn send(request: Request<'_>) -> Result<Reply, Failure> {
    request.send().await.map_err(|mut failure| {
        match failure.status {
            Some(429) => failure.retry_after = failure.retry_after.or(Some(USUAL_PAUSE)),
            Some(403) => failure.message += " (an organisation's key also needs `workspace_id`)",
            _ => {}
        }
        failure
    })
}

fn read_page(reply: &Reply) -> Result<Page, Failure> {
    let Runs { items, next_cursor } = reply.json()?;
    let spans = items.into_iter().map(|json| {
        let SpanLocation { trace_id, start_time } = serde_json::from_str(json.get()).unwrap_or_default();
        let start = start_time.and_then(|time| {
            let assumed_utc = || time.parse::<NaiveDateTime>().map(|time| time.and_utc());
            DateTime::parse_from_rfc3339(&time).map(|time| time.to_utc()).or_else(|_| assumed_utc()).ok()
        });
        Span { json, trace_id, start }
    });
    Ok(Page { spans: spans.collect(), next: next_cursor, partial: false })
}

#[derive(Deserialize)]
struct Runs {
    items: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
}

#[derive(Default, Deserialize)]
struct SpanLocation {
    trace_id: Option<String>,
    start_time: Option<String>,
}
