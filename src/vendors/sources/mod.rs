//! Trace stores, a file each.
//!
//! A store answers two questions: what is in this trace, and which traces match this search. It knows its vendor's
//! queries, envelopes and paging. Whatever the vendor, [`Source`] gives both answers as recordings.
//! racemark's own store stands behind the same [`TraceStore`], and the service supplies it.

mod datadog;
mod langsmith;
mod link;
mod otlp;
mod paging;
mod phoenix;
mod remote;
mod search;
mod spans;
mod tempo;

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use tokio::sync::Semaphore;

pub use self::link::LinkTemplate;
pub use self::otlp::DEFAULT_KEEP;
use self::remote::Remote;
pub use self::search::{Found, Hit, Search, Target, Window};
use self::spans::Documents;
pub use self::spans::{Extent, Spans};
use crate::vendors::http::{Api, BaseUrl, Budget, Client, Failure};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Above Datadog's own cap of 50 MB a page.
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_CONCURRENT_REQUESTS: u32 = 8;
const LONGEST_REACH: Duration = Duration::from_hours(7 * 24);
/// Each may cost a request, so a store with more must be told which hold agents.
pub const MAX_UNLISTED_PROJECTS: usize = 20;

/// A `[sources.NAME]` table: a store of agents' traces.
// Keys that are not here are its vendor's, which refuses those it does not know.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(rename = "Source", deny_unknown_fields)]
pub struct Settings {
    /// The store keeps only some traces, so a call's absence proves nothing, and fewer findings are proven. The default
    /// is `true` only for `datadog_apm`.
    #[serde(default)]
    sampled: Option<bool>,
    /// The most requests a minute, over all replicas. The default is 3000 for Tempo and Phoenix, 60 for Datadog and 900
    /// for LangSmith.
    #[serde(default)]
    requests_per_minute: Option<NonZeroU32>,
    /// How old a span must be before a search is sure to find it. The default is `30s` for Tempo and Datadog, `15s` for
    /// LangSmith, `5s` for Phoenix and `0s` for `otlp`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    search_lag: Option<Duration>,
    /// How far back a record that an incident names is searched, up to `7d`. The default is `7d` for `otlp`, Datadog and
    /// LangSmith, `24h` for Tempo and `6h` for Phoenix.
    #[serde(default, deserialize_with = "reach")]
    #[schemars(with = "Option<String>")]
    reach: Option<Duration>,
    /// The time limit of one request. The default is `30s`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    /// Where a person can see a span: a URL with `{trace_id}` or `{span_id}`, and perhaps `{project_id}`. The default
    /// suits the vendor.
    #[schemars(with = "Option<String>")]
    link: Option<LinkTemplate>,
    #[serde(flatten)]
    vendor: Vendor,
}

fn reach<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let reach = humantime_serde::deserialize(deserializer)?;
    if reach > Some(LONGEST_REACH) {
        return Err(de::Error::custom(r#"`reach` may be at most "7d""#));
    }
    Ok(reach)
}

impl Settings {
    /// The vendor's name and where it shows a span, if it does.
    pub fn link(&self) -> Option<(&'static str, LinkTemplate)> {
        Some((self.vendor.profile().name, self.link.clone().or_else(|| self.vendor.connector()?.usual_link())?))
    }

    /// For racemark's own store, how long it keeps a span.
    pub fn keep(&self) -> Option<Duration> {
        match &self.vendor {
            Vendor::Otlp(settings) => Some(settings.keep),
            _ => None,
        }
    }
}

/// The stores that `type` can name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Vendor {
    Otlp(otlp::Settings),
    Tempo(tempo::Settings),
    Langsmith(langsmith::Settings),
    DatadogLlm(datadog::llm::Settings),
    DatadogApm(datadog::apm::Settings),
    Phoenix(phoenix::Settings),
}

impl Vendor {
    /// `None` for racemark's own store.
    fn connector(&self) -> Option<&dyn Connect> {
        Some(match self {
            Self::Otlp(_) => return None,
            Self::Tempo(settings) => settings,
            Self::Langsmith(settings) => settings,
            Self::DatadogLlm(settings) => settings,
            Self::DatadogApm(settings) => settings,
            Self::Phoenix(settings) => settings,
        })
    }

    fn profile(&self) -> Profile {
        self.connector().map_or_else(otlp::profile, Connect::profile)
    }
}

/// What is usual for a vendor.
struct Profile {
    name: &'static str,
    requests_per_minute: u32,
    search_lag: Duration,
    reach: Duration,
    /// A search that finds more is made again in halves, so this is lower where pages come slowly.
    traces_per_search: usize,
    access: &'static str,
    sampled: bool,
    projects: Option<Vec<String>>,
}

impl Profile {
    fn new(name: &'static str, requests_per_minute: u32, search_lag: Duration, access: &'static str) -> Self {
        Self {
            name,
            requests_per_minute,
            search_lag,
            reach: LONGEST_REACH,
            traces_per_search: 4000,
            access,
            sampled: false,
            projects: None,
        }
    }
}

/// A vendor's settings.
trait Connect {
    fn profile(&self) -> Profile;
    fn usual_link(&self) -> Option<LinkTemplate>;
    fn connect(&self, link: &Connection<'_>) -> Box<dyn TraceStoreApi>;
}

/// What a store is reached through, so that each has the same limits.
struct Connection<'a> {
    client: &'a Client,
    vendor: &'static str,
    budget: Budget,
    timeout: Duration,
}

impl Connection<'_> {
    fn api(&self, url: &BaseUrl) -> Api {
        let api = self.client.api(self.vendor, url);
        api.budget(self.budget.clone()).timeout(self.timeout).max_reply_bytes(MAX_REPLY_BYTES)
    }
}

/// What every store answers.
pub trait TraceStore: Send + Sync {
    /// `text` as this store spells trace ids, or `None` if it cannot be one of them.
    fn trace_id(&self, text: &str) -> Option<String> {
        search::otel_trace_id(text)
    }

    /// `None` if the store does not have it.
    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Spans>, Failure>>;
    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>>;
    /// `None` if the store cannot tell.
    fn services(&self, window: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>>;
}

/// A vendor's API.
trait TraceStoreApi: Send + Sync {
    fn trace_id(&self, text: &str) -> Option<String>;
    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Documents>, Failure>>;
    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found<Documents>, Failure>>;

    fn services(&self, _: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        Box::pin(async { Ok(None) })
    }
}

/// A service or project that a store has traces of.
#[derive(Clone, Debug, Deserialize)]
pub struct Service {
    /// What people call it.
    pub name: String,
    id: Option<String>,
}

impl Service {
    pub fn named(name: String) -> Self {
        Self { name, id: None }
    }

    /// Whether this is its name or its id.
    pub fn has_name_or_id(&self, name: &str) -> bool {
        self.name == name || self.id.as_deref() == Some(name)
    }
}

/// A trace to fetch, and where to look in stores that cannot find one by its id alone.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    /// From [`Source::trace_id`] or a [`Hit`].
    pub trace_id: &'a str,
    /// The services that it may belong to.
    pub services: &'a [String],
    /// A time that surely holds all of it.
    pub window: Window,
}

/// A configured trace store.
pub struct Source {
    /// racemark's own is absent until its database is open.
    store: OnceLock<Arc<dyn TraceStore>>,
    turns: Semaphore,
    /// It is racemark's own, which answers at once, and holds redacted values.
    pub is_built_in: bool,
    /// The vendor's name, for people.
    pub vendor: &'static str,
    /// Whether the store keeps only some traces.
    pub sampled: bool,
    /// How old a span must be before a search is sure to find it.
    pub search_lag: Duration,
    /// How far back a record is searched.
    pub reach: Duration,
    pub requests_per_minute: NonZeroU32,
    /// The `limit` that suits a search of it.
    pub traces_per_search: usize,
    /// What to check when the store refuses the credentials.
    pub access_advice: &'static str,
    /// In a store that is divided into projects, those that its settings list.
    pub projects: Option<Vec<String>>,
}

impl Source {
    /// Sends nothing yet.
    pub fn new(settings: &Settings, client: &Client) -> Self {
        let (connector, profile) = (settings.vendor.connector(), settings.vendor.profile());
        let usual_rate = NonZeroU32::new(profile.requests_per_minute).unwrap_or(NonZeroU32::MIN);
        let rate = settings.requests_per_minute.unwrap_or(usual_rate);
        // Two seconds' worth at once: investigations then queue here in turn, and the budget need refuse none.
        let turns = (rate.get() / 30).clamp(1, MAX_CONCURRENT_REQUESTS);
        let timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let connection = Connection { client, vendor: profile.name, budget: Budget::per_minute(rate), timeout };
        let connect = |connector: &dyn Connect| Arc::new(Remote(connector.connect(&connection))) as Arc<dyn TraceStore>;
        Self {
            store: connector.map(connect).map(OnceLock::from).unwrap_or_default(),
            is_built_in: connector.is_none(),
            turns: Semaphore::new(turns as usize),
            vendor: profile.name,
            sampled: settings.sampled.unwrap_or(profile.sampled),
            search_lag: settings.search_lag.unwrap_or(profile.search_lag),
            reach: settings.reach.unwrap_or(profile.reach),
            requests_per_minute: rate,
            traces_per_search: profile.traces_per_search,
            access_advice: profile.access,
            projects: profile.projects,
        }
    }

    /// Supplies racemark's own store, if this is that and has none yet. Until then it is empty.
    pub fn supply(&self, built_in: Arc<dyn TraceStore>) {
        self.store.get_or_init(|| built_in);
    }

    /// `text` as this store spells trace ids, or `None` if it cannot be one of them.
    pub fn trace_id(&self, text: &str) -> Option<String> {
        self.store.get()?.trace_id(text.trim())
    }

    /// Fetches one trace whole. `None` if the store does not have it.
    pub async fn trace(&self, lookup: Lookup<'_>) -> Result<Option<Spans>, Failure> {
        let Some(store) = self.store.get() else { return Ok(None) };
        let _turn = self.turns.acquire().await;
        store.trace(lookup).await
    }

    /// Finds traces.
    pub async fn search(&self, search: &Search) -> Result<Found, Failure> {
        let Some(store) = self.store.get() else { return Ok(Found::default()) };
        let _turn = self.turns.acquire().await;
        store.search(search).await
    }

    /// The services that were active in `window`, or every project. `None` if the store cannot tell.
    pub async fn services(&self, window: Window) -> Result<Option<Vec<Service>>, Failure> {
        let Some(store) = self.store.get() else { return Ok(None) };
        let _turn = self.turns.acquire().await;
        store.services(window).await
    }
}
