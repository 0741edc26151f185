//! Incidents, as the systems that track them know them.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An incident's id, and whose id it is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Incident {
    pub system: String,
    pub id: String,
}

impl Incident {
    pub const PAGERDUTY: &str = "pagerduty";

    pub fn new(system: impl Into<String>, id: impl Into<String>) -> Self {
        Self { system: system.into(), id: id.into() }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.system, self.id)
    }
}

/// What a tracker knows about an incident.
#[derive(Debug)]
pub struct IncidentDetails {
    /// Its id now, which is another's if it has been merged.
    pub id: String,
    pub alerts: Vec<Alert>,
}

#[derive(Debug)]
pub struct Alert {
    /// The key under which its sender deduplicates it.
    pub key: Option<String>,
    pub created_at: Option<DateTime<Utc>>,
    /// Its summary, labels, links and custom details, in whatever shape they came.
    pub details: Value,
}
