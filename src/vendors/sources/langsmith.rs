//! LangSmith's v2 API. A service is a project, a span a run, and a session a thread.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::paging::{Listing, MAX_PAGES, Page, Span};
use super::search::{Projects, quoted};
use super::{
    Connect, Connection, Documents, Found, LinkTemplate, Lookup, MAX_UNLISTED_PROJECTS, Profile, Search, Service,
    Target, TraceStoreApi, Window,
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
const PLACE_OF_RUN: &[&str] = &["ID", "TRACE_ID", "START_TIME", "PROJECT_ID"];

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
    /// The projects that hold agents, besides those named like the incident's services. By default every project, if
    /// there are no more than 20.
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
            // Half of the 300 queries in 10 s that a key may make.
            ..Profile::new("LangSmith", 900, Duration::from_secs(15), access)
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
            has_workspace: self.workspace_id.is_some(),
            known_projects: Mutex::default(),
        })
    }
}

struct LangSmith {
    runs: Api,
    /// Looking a project up does not count against the tight limit on queries.
    directory: Api,
    usual_projects: Vec<String>,
    has_workspace: bool,
    /// By the name that was asked for, or `None` for all.
    known_projects: Mutex<HashMap<Option<String>, KnownProjects>>,
}

struct KnownProjects {
    learnt: Instant,
    projects: Vec<Project>,
}

#[derive(Clone, Deserialize)]
struct Project {
    id: Uuid,
    name: String,
    tenant_id: Option<Uuid>,
}

impl TraceStoreApi for LangSmith {
    fn trace_id(&self, text: &str) -> Option<String> {
        Uuid::try_parse(text).ok().map(|id| id.to_string())
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>> {
        async move {
            for project in &self.projects_of(lookup.services).await?.all() {
                match Listing::collect(usize::MAX, |cursor| self.trace_page(lookup.trace_id, project, cursor)).await {
                    Ok(listing) if listing.is_empty() => {}
                    Ok(listing) => return Ok(listing.into_trace("items")),
                    Err(failure) if failure.reason == Reason::NotFound => {}
                    Err(failure) => return Err(failure),
                }
            }
            Ok(None)
        }
        .boxed()
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>> {
        async move {
            let (projects, skipped_projects) = self.projects_of(&search.services).await?.of(search);
            if projects.is_empty() {
                return Ok(Found { skipped_projects, ..Found::default() });
            }
            let listing = Listing::collect(search.limit, |cursor| self.search_page(search, &projects, cursor)).await?;
            Ok(Found { skipped_projects, ..listing.into_found(search, "items") })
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
    async fn projects_of(&self, services: &[String]) -> Result<Projects<Project>, Failure> {
        let own = self.named_projects(services).await?;
        let mut others = match self.usual_projects.as_slice() {
            [] => self.look_up(None).await?,
            names => self.named_projects(names).await?,
        };
        let are_too_many = self.usual_projects.is_empty() && others.len() > MAX_UNLISTED_PROJECTS;
        others.retain(|other| !are_too_many && own.iter().all(|own| own.id != other.id));
        Ok(Projects { own, others, are_too_many })
    }

    /// Those that exist. Each may be given by name or by id.
    async fn named_projects(&self, names: &[String]) -> Result<Vec<Project>, Failure> {
        let mut projects = Vec::<Project>::new();
        for name in names {
            let project = match Uuid::try_parse(name) {
                Ok(id) => Some(Project { id, name: name.clone(), tenant_id: None }),
                Err(_) => self.look_up(Some(name)).await?.into_iter().next(),
            };
            projects.extend(project.filter(|new| projects.iter().all(|known| known.id != new.id)));
        }
        Ok(projects)
    }

    /// The project of this name; or with none, enough of all projects to tell whether there are too many.
    async fn look_up(&self, name: Option<&str>) -> Result<Vec<Project>, Failure> {
        let (mut known, key) = (self.known_projects.lock().await, name.map(String::from));
        known.retain(|_, known| known.learnt.elapsed() < PROJECT_MEMORY);
        if let Some(known) = known.get(&key) {
            return Ok(known.projects.clone());
        }
        let request = self.directory.get(&["api", "v1", "sessions"]).query_if_some("name", name);
        let projects: Vec<Project> = send(request.query("limit", MAX_UNLISTED_PROJECTS + 1)).await?.json()?;
        known.insert(key, KnownProjects { learnt: Instant::now(), projects: projects.clone() });
        Ok(projects)
    }

    /// No times are sent, which on this endpoint means no limit.
    async fn trace_page(&self, trace_id: &str, project: &Project, cursor: Option<String>) -> Result<Page, Failure> {
        let request = self.runs.get(&["api", "v2", "traces", trace_id, "runs"]).query("project_id", project.id);
        let request = WHOLE_RUN.iter().fold(request, |request, field| request.query("selects", field));
        self.page(request.query_if_some("cursor", cursor), std::slice::from_ref(project)).await
    }

    async fn search_page(
        &self,
        search: &Search,
        projects: &[Project],
        cursor: Option<String>,
    ) -> Result<Page, Failure> {
        let [from, to] = search.window.rfc3339();
        let mut query = json!({
            "project_ids": projects.iter().map(|project| project.id).collect::<Vec<_>>(),
            "min_start_time": from,
            "max_start_time": to,
            "page_size": PAGE_SIZE,
            "selects": if search.target.extent().is_some() { WHOLE_RUN } else { PLACE_OF_RUN },
        });
        match &search.target {
            Target::Sessions(ids) => query["filter"] = json!(any(ids.iter().flat_map(|id| in_thread(id)))),
            Target::Values(values) => {
                query["run_type"] = json!("TOOL");
                query["filter"] = json!(any(values.iter().map(|value| format!("search({})", quoted(value)))));
            }
            Target::ToolCalls | Target::OtherServices => query["run_type"] = json!("TOOL"),
        }
        if let Some(cursor) = cursor {
            query["cursor"] = json!(cursor);
        }
        self.page(self.runs.post(&["api", "v2", "runs", "query"]).json(&query), projects).await
    }

    async fn page(&self, mut request: Request<'_>, projects: &[Project]) -> Result<Page, Failure> {
        // The v2 API may want a workspace with any key.
        if let Some(workspace) = projects.iter().find_map(|project| project.tenant_id).filter(|_| !self.has_workspace) {
            request = request.header("x-tenant-id", &workspace.to_string());
        }
        let reply = send(request).await?;
        let Runs { items, next_cursor } = reply.json()?;
        if items.is_none() && reply.json::<Map<String, Value>>()?.keys().any(|key| key != "next_cursor") {
            return Err(self.runs.fail(Reason::BadReply, "answered with something other than runs"));
        }
        let spans = items.into_iter().flatten().map(|json| {
            let SpanLocation { trace_id, start_time, project_id } =
                serde_json::from_str(json.get()).unwrap_or_default();
            let project = projects.iter().find(|project| project_id.is_none_or(|id| id == project.id));
            let start = start_time.as_deref().and_then(time);
            Span { json, trace_id, start, project: project.map(|project| project.name.clone()) }
        });
        Ok(Page { spans: spans.collect(), next: next_cursor, partial: false })
    }
}

/// In the function style, since servers with the older backend refuse the newer one.
fn any(conditions: impl Iterator<Item = String>) -> String {
    match Vec::from_iter(conditions).as_slice() {
        [only] => only.clone(),
        several => format!("or({})", several.join(", ")),
    }
}

/// The SDKs ask in the first way, and the documentation in the second.
fn in_thread(id: &str) -> [String; 2] {
    let (id, keys) = (quoted(id), r#"["session_id","conversation_id","thread_id"]"#);
    [format!("eq(thread_id, {id})"), format!("and(in(metadata_key, {keys}), eq(metadata_value, {id}))")]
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

/// One with no offset is in UTC.
fn time(text: &str) -> Option<DateTime<Utc>> {
    text.parse().or_else(|_| text.parse::<NaiveDateTime>().map(|time| time.and_utc())).ok()
}

#[derive(Deserialize)]
struct Runs {
    /// It may be left out where there are none.
    items: Option<Vec<Box<RawValue>>>,
    next_cursor: Option<String>,
}

#[derive(Default, Deserialize)]
struct SpanLocation {
    trace_id: Option<String>,
    start_time: Option<String>,
    project_id: Option<Uuid>,
}
