//! Webhook senders: each proves that a request is its own, and then reads it into a [`Trigger`].

mod alertmanager;
mod anomaly;
mod clues;
mod datadog;
mod grafana_alerting;
mod grafana_irm;
mod incident_io;
mod langsmith;
mod loose;
mod opsgenie;
mod pagerduty;
mod proof;
mod records;
mod standard;
mod trigger;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

pub use self::alertmanager::Storm;
pub use self::anomaly::read_manual_request;
pub use self::clues::Clues;
pub use self::pagerduty::sign as sign_as_pagerduty;
pub use self::trigger::{Trigger, Window, check_id, is_plausible};
use crate::vendors::marker::digest;

/// A `[webhooks.NAME]` table.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "Webhook")]
pub enum Settings {
    Alertmanager(alertmanager::Alertmanager),
    Datadog(datadog::Datadog),
    GrafanaAlerting(grafana_alerting::GrafanaAlerting),
    GrafanaIrm(grafana_irm::GrafanaIrm),
    IncidentIo(incident_io::IncidentIo),
    Langsmith(langsmith::LangSmith),
    Opsgenie(opsgenie::Opsgenie),
    Pagerduty(pagerduty::PagerDuty),
    Standard(standard::Standard),
}

impl Settings {
    /// Verifies the request, and only then parses it.
    pub fn receive(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<WebhookEvent, Refusal> {
        self.sender().verify(request, now).map_err(Refusal::Unauthentic)?;
        self.sender().parse(request).map_err(Refusal::Malformed)
    }

    /// Whether the headers are those of an authentic sender whose bodies have no bound.
    pub fn may_be_batch(&self, request: &Request<'_>) -> bool {
        self.sender().may_be_batch(request)
    }

    fn sender(&self) -> &dyn Sender {
        match self {
            Self::Alertmanager(sender) => sender,
            Self::Datadog(sender) => sender,
            Self::GrafanaAlerting(sender) => sender,
            Self::GrafanaIrm(sender) => sender,
            Self::IncidentIo(sender) => sender,
            Self::Langsmith(sender) => sender,
            Self::Opsgenie(sender) => sender,
            Self::Pagerduty(sender) => sender,
            Self::Standard(sender) => sender,
        }
    }
}

/// Errors are sentences for whoever set the sender up.
trait Sender {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String>;
    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String>;

    fn may_be_batch(&self, _: &Request<'_>) -> bool {
        false
    }
}

/// A request as it came off the wire.
pub struct Request<'a> {
    /// The `NAME` of the webhook that it was sent to.
    pub webhook: &'a str,
    /// Looks a header up by its lower-case name.
    pub header: &'a dyn Fn(&str) -> Option<&'a str>,
    pub body: &'a [u8],
}

/// What an authentic request means.
#[derive(Debug)]
pub enum WebhookEvent {
    /// One or more.
    Incidents(Vec<Occurrence>),
    /// One or more: a post may hold the alerts of several services.
    Storms(Vec<Storm>),
    /// Nothing to investigate, and why.
    Ignored(&'static str),
}

/// Something to investigate once.
#[derive(Debug)]
pub struct Occurrence {
    /// The same on every repeat.
    pub id: String,
    pub trigger: Trigger,
}

impl Occurrence {
    /// For senders that post an incident again whenever it changes, even by our own note. Only a new clue is news.
    fn by_clues(trigger: Trigger) -> Self {
        let Clues { services, environment, trace_ids, session_ids, .. } = &trigger.clues;
        let records = trigger.clues.all_records();
        let mut clues: Vec<_> =
            [services, trace_ids, session_ids, &records].into_iter().flatten().chain(environment).collect();
        clues.sort();
        Self { id: digest([&trigger.incident.id].into_iter().chain(clues).map(String::as_str)), trigger }
    }
}

impl From<Occurrence> for WebhookEvent {
    fn from(occurrence: Occurrence) -> Self {
        Self::Incidents(vec![occurrence])
    }
}

/// Why a request was turned away.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unauthentic(String),
    #[error("{0}")]
    Malformed(String),
}

/// Parses a body. An error names the field at fault.
pub fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let not_json = |error: &serde_json::Error| format!("the body is not valid JSON: {error}");
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner().classify() {
        Category::Data if error.path().iter().len() == 0 => format!("the body: {:.300}", error.inner().to_string()),
        Category::Data => format!("`{:.100}`: {:.300}", error.path().to_string(), error.inner().to_string()),
        _ => not_json(error.inner()),
    })?;
    json.end().map_err(|error| not_json(&error))?;
    Ok(value)
}
