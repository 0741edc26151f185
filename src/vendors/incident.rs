//! Incidents, as the systems that track them know them.

use std::fmt;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::vendors::http::Failure;

/// An incident's id, and whose id it is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Incident {
    pub system: String,
    pub id: String,
}

impl Incident {
    pub const DATADOG: &str = "datadog";
    pub const GRAFANA_IRM: &str = "grafana_irm";
    pub const INCIDENT_IO: &str = "incident_io";
    pub const OPSGENIE: &str = "opsgenie";
    pub const PAGERDUTY: &str = "pagerduty";
    /// A run of a sweep, which no system tracks.
    pub const SWEEP: &str = "sweep";

    pub fn new(system: impl Into<String>, id: impl Into<String>) -> Self {
        Self { system: system.into(), id: id.into() }
    }

    pub fn is_sweep(&self) -> bool {
        self.system == Self::SWEEP
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.system, self.id)
    }
}

/// A question to a tracker, which may have no answer.
pub type TrackerLookup<'a, T> = BoxFuture<'a, Result<Option<T>, Failure>>;

/// A system that has incidents of its own.
pub trait Tracker: Send + Sync {
    /// The [`Incident::system`] of its incidents.
    fn system(&self) -> &'static str;

    /// Who may see an incident. A system that has no private incidents need not be asked.
    fn visibility<'a>(&'a self, _incident_id: &'a str) -> BoxFuture<'a, Result<Visibility, Failure>> {
        Box::pin(async { Ok(Visibility::Public) })
    }

    /// What it knows about an incident, if that is more than its webhooks say.
    fn details<'a>(&'a self, _incident_id: &'a str) -> TrackerLookup<'a, IncidentDetails> {
        Box::pin(async { Ok(None) })
    }

    /// Searches for the id of the open incident that has an alert with this key, if it can be searched.
    fn find<'a>(&'a self, _alert_key: &'a str) -> Option<TrackerLookup<'a, String>> {
        None
    }
}

/// Who may see an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// The whole organisation.
    Public,
    Private,
    /// The tracker's answer does not say.
    Unstated,
}

impl Visibility {
    /// Reads a tracker's field. Only its word for "public" counts as that, whatever others it may add.
    pub(super) fn of(field: &Value, public: &str) -> Self {
        match field.as_str() {
            Some(word) if word == public => Self::Public,
            Some(_) => Self::Private,
            None => Self::Unstated,
        }
    }
}

/// What a tracker knows about an incident.
#[derive(Debug)]
pub struct IncidentDetails {
    /// Its id now, which is another's if it has been merged.
    pub id: String,
    pub alerts: Vec<Alert>,
    pub is_test: bool,
}

#[derive(Debug)]
pub struct Alert {
    /// The key under which its sender deduplicates it.
    pub key: Option<String>,
    pub created_at: Option<DateTime<Utc>>,
    /// Its summary, labels, links and custom details, in whatever shape they came.
    pub details: Value,
}
