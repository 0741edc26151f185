//! The real service between doubles, on a clock that moves only when a test moves it.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;

use super::doubles::grafana::Grafana;
use super::doubles::pagerduty::{Incident, PagerDuty, ROUTING_KEY, alert};
use super::senders::{PAGERDUTY_SECRET, RAISED_AT, STANDARD_SECRET, Webhook, anomaly, client};
use crate::outbound::doubles::recorded::{MANIFEST, SKU42_VERCEL, Story};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Double, Vendor};
use crate::serve::running::App;
pub use crate::support::{assert_has, eventually, text};
use crate::telemetry::clock::Clock;

/// An incident whose alert names the trace that wrote 97, and not the other.
pub const INCIDENT: &str = "Q2RK7M4XW9TB1C";
pub const STORY: Story = SKU42_VERCEL;
pub const HEADLINE: &str = "HIGH: lost update on inventory/SKU-42 (proven)";
/// Of the same race, on an incident that names only the service.
pub const UNLINKED_HEADLINE: &str =
    "HIGH: lost update in update_inventory_count, on 1 record (proven), not linked to this incident";
pub const ACCESS_TOKEN: &str = "access-s3cret";

/// Everything outside racemark.
pub struct World {
    pub tempo: Double<Tempo>,
    pub pagerduty: Double<PagerDuty>,
    pub grafana: Double<Grafana>,
    clock: Clock,
    folder: TempDir,
    /// The URL of a PostgreSQL database, if the tests are to use one.
    pub postgres: Option<String>,
}

impl World {
    pub async fn new() -> Self {
        Self::at(RAISED_AT.parse().unwrap()).await
    }

    /// Late enough for Tempo to show all of the incident's window, so that the first fetch is the last.
    pub async fn settled() -> Self {
        Self::at(RAISED_AT.parse::<DateTime<Utc>>().unwrap() + Duration::from_mins(1)).await
    }

    pub async fn on_sqlite() -> Self {
        Self { postgres: None, ..Self::new().await }
    }

    pub async fn at(now: DateTime<Utc>) -> Self {
        let world = Self {
            tempo: Double::start(Tempo::holding(STORY)).await,
            pagerduty: Double::start(PagerDuty::default()).await,
            grafana: Double::start(Grafana::default()).await,
            clock: Clock::frozen_at(now),
            folder: tempfile::tempdir().unwrap(),
            postgres: postgres().await,
        };
        fs::write(world.path("manifest.toml"), MANIFEST).unwrap();
        world.open_incident(INCIDENT, json!({ "trace_id": STORY.overwriter }));
        world
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.clock.now()
    }

    pub fn clock(&self) -> Clock {
        self.clock.clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn open_incident(&self, id: &str, details: Value) {
        let incident = Incident { alerts: vec![alert("oversold", RAISED_AT, details)], ..Incident::default() };
        self.pagerduty.vendor().incidents.insert(id.into(), incident);
    }

    pub fn notes_on(&self, incident: &str) -> Vec<String> {
        self.pagerduty.vendor().incidents[incident].notes.clone()
    }

    /// The one note on [`INCIDENT`].
    #[track_caller]
    pub fn note(&self) -> String {
        let [note] = self.notes_on(INCIDENT).try_into().expect("exactly one note");
        note
    }

    pub fn siem(&self) -> Vec<Value> {
        let lines = fs::read_to_string(self.path("findings.jsonl")).unwrap_or_default();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Both senders, Tempo, a SIEM and, last so that a test can add to it, the sink `notes`.
    pub fn usual_config(&self) -> String {
        self.config_with_source(&self.tempo)
    }

    pub fn config_with_source(&self, source: &Double<impl Vendor>) -> String {
        format!(
            "public_url = 'https://racemark.example.com'
             manifest = 'manifest.toml'
             access.token = '{ACCESS_TOKEN}'
             webhooks.pd = {{ type = 'pagerduty', secrets = ['{PAGERDUTY_SECRET}', 'next-s3cret'] }}
             webhooks.anomalies = {{ type = 'standard', secrets = ['{STANDARD_SECRET}'] }}
             [sources.traces]\n{}
             [sinks.siem]\ntype = 'file'\npath = 'findings.jsonl'
             [sinks.notes]\n{}",
            source.settings(),
            self.pagerduty.settings(),
        )
    }

    pub async fn rows_in(&self, table: &str) -> i64 {
        let count = AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}"));
        let file = format!("sqlite://{}", self.path("racemark.db").display());
        // Not through `Any`, which has no drivers when the service is another process.
        let rows = match &self.postgres {
            Some(url) => sqlx::query_scalar(count).fetch_one(&mut PgConnection::connect(url).await.unwrap()).await,
            None => sqlx::query_scalar(count).fetch_one(&mut SqliteConnection::connect(&file).await.unwrap()).await,
        };
        rows.unwrap()
    }

    pub fn graphs_sink(&self) -> String {
        format!("\n[sinks.graphs]\n{}", self.grafana.settings())
    }

    pub fn pager_sink(&self) -> String {
        format!("\n[sinks.pager]\ntype = 'pagerduty_page'\nurl = '{}'\ntoken = '{ROUTING_KEY}'\n", self.pagerduty.url())
    }

    pub fn write_config(&self, config: &str) -> PathBuf {
        let mut top = String::from("listen = '127.0.0.1:0'\n");
        if let Some(url) = &self.postgres {
            top += &format!("database = '{url}'\n");
            if !config.contains("[redaction]") {
                top += "redaction.key = 'the same on every replica'\n";
            }
        }
        fs::write(self.path("racemark.toml"), top + config).unwrap();
        self.path("racemark.toml")
    }

    /// Starts racemark with the usual configuration, and then `more`.
    pub async fn start(self, more: &str) -> TestApp {
        let config = self.usual_config() + more;
        self.start_with_only(&config).await
    }

    pub async fn start_with_only(self, config: &str) -> TestApp {
        let app = App::start(&self.write_config(config), &|_| None, self.clock.clone()).await.unwrap();
        TestApp { app, world: self }
    }
}

async fn postgres() -> Option<String> {
    let (server, name) = (std::env::var("RACEMARK_TEST_POSTGRES").ok()?, uuid::Uuid::new_v4().simple());
    let mut admin = PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
    admin.execute(AssertSqlSafe(format!("CREATE DATABASE test_{name}"))).await.unwrap();
    Some(format!("{server}/test_{name}"))
}

pub struct TestApp {
    app: App,
    world: World,
}

impl Deref for TestApp {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl TestApp {
    pub async fn start(more_config: &str) -> Self {
        World::new().await.start(more_config).await
    }

    pub async fn stop(self) -> World {
        self.app.stop().await;
        self.world
    }

    /// Stops as if it had been killed: the work in hand is dropped where it stands.
    pub async fn crash(self) -> World {
        self.app.crash().await;
        self.world
    }

    pub async fn another_replica(&self) -> App {
        App::start(&self.path("racemark.toml"), &|_| None, self.clock()).await.unwrap()
    }

    pub fn url(&self) -> String {
        self.app.url()
    }

    pub async fn send(&self, webhook: &Webhook) -> (u16, Value) {
        webhook.post(&self.app.url()).await
    }

    pub async fn assert_refuses(&self, webhook: &Webhook, status: u16, cause: &str) {
        let (actual, reply) = self.send(webhook).await;
        assert!(actual == status && text(&reply["error"]).contains(cause), "wanted {status} {cause}: {actual} {reply}");
    }

    /// Sends a webhook that must be accepted, and returns its investigation's id.
    pub async fn fire(&self, webhook: &Webhook) -> String {
        let (status, reply) = self.send(webhook).await;
        assert_eq!(status, 202, "{reply}");
        text(&reply["id"]).to_owned()
    }

    /// Fires the webhook, lets all the time pass that it needs, and returns its investigation.
    pub async fn investigate(&self, webhook: &Webhook) -> Value {
        let id = self.fire(webhook).await;
        self.run_to_the_end().await;
        self.investigation(&id).await
    }

    pub async fn investigate_incident(&self) -> Value {
        self.investigate(&Webhook::triggered(INCIDENT)).await
    }

    pub async fn investigate_anomaly(&self, data: Value) -> Value {
        self.investigate(&Webhook::standard(&uuid::Uuid::new_v4().to_string(), self.now(), anomaly(data))).await
    }

    /// Waits until all that is due has been done. Returns how long it is until more is, if anything is left.
    pub async fn idle(&self) -> Option<Duration> {
        eventually(async || {
            Some(self.app.time_until_busy().await.unwrap()).filter(|wait| *wait != Some(Duration::ZERO))
        })
        .await
    }

    /// Jumps from one due time to the next, until no work is left.
    pub async fn run_to_the_end(&self) {
        while let Some(wait) = self.idle().await {
            self.app.advance(wait);
        }
    }

    pub async fn advance(&self, by: Duration) {
        self.app.advance(by);
        self.idle().await;
    }

    pub fn advance_without_waiting(&self, by: Duration) {
        self.app.advance(by);
    }

    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        client().request(method, self.app.url() + path)
    }

    pub async fn get(&self, path: &str) -> (u16, Value) {
        reply_to(self.request(reqwest::Method::GET, path).bearer_auth(ACCESS_TOKEN)).await
    }

    /// The text of a reply that must succeed.
    pub async fn page(&self, path: &str) -> String {
        let reply = self.request(reqwest::Method::GET, path).bearer_auth(ACCESS_TOKEN).send().await.unwrap();
        assert_eq!(reply.status(), 200, "{path}");
        reply.text().await.unwrap()
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        reply_to(self.request(reqwest::Method::POST, path).bearer_auth(ACCESS_TOKEN).json(&body)).await
    }

    pub async fn investigation(&self, id: &str) -> Value {
        self.get(&format!("/v1/investigations/{id}")).await.1
    }

    pub async fn audit(&self) -> Vec<Value> {
        self.app.audit().await.unwrap()
    }

    pub async fn audited(&self, event: &str) -> Vec<Value> {
        self.audit().await.into_iter().filter(|row| row["event"] == event).collect()
    }
}

pub async fn reply_to(request: reqwest::RequestBuilder) -> (u16, Value) {
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

/// The investigation's first delivery to this sink.
#[track_caller]
pub fn delivery<'a>(investigation: &'a Value, sink: &str) -> &'a Value {
    let found = investigation["deliveries"].as_array().unwrap().iter().find(|delivery| delivery["sink"] == sink);
    found.unwrap_or_else(|| panic!("no delivery to {sink} in {investigation:#}"))
}

pub fn count(double: &Double<impl Vendor>, method: &str, path_end: &str) -> usize {
    double
        .requests()
        .iter()
        .filter(|request| request.method == method && request.url.path().ends_with(path_end))
        .count()
}
