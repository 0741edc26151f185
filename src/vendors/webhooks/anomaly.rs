//! Our own description of an incident: the `standard` sender's `data`, and the body of `POST /v1/investigations`.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::clues::{self, MAX_CLUES};
use super::trigger::{LONGEST_WINDOW, check_id, is_plausible};
use super::{Clues, Trigger, read_json};
use crate::vendors::incident::Incident;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct Anomaly {
    id: Option<String>,
    title: Option<String>,
    service: Option<String>,
    env: Option<String>,
    trace_ids: Option<Vec<String>>,
    session_ids: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    started_at: Option<DateTime<Utc>>,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
    incident: Option<BTreeMap<String, String>>,
    /// Searched like an alert's custom details.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Reads a request to start an investigation by hand. `request_id` names its incident if nothing else does.
pub fn read_manual_request(body: &[u8], request_id: &str) -> Result<Trigger, String> {
    let trigger = read_json::<Anomaly>(body)?.into_trigger("api", request_id, None)?;
    let Trigger { clues, incident_by_sink, .. } = &trigger;
    if clues.services.is_empty()
        && clues.all_records().is_empty()
        && !clues.names_traces()
        && incident_by_sink.is_empty()
    {
        return Err(
            "nothing to investigate: give `service`, `trace_ids`, `session_ids`, `resources` or `incident`".into()
        );
    }
    Ok(trigger)
}

impl Anomaly {
    pub(super) fn into_trigger(
        self,
        system: &str,
        fallback_id: &str,
        raised_at: Option<DateTime<Utc>>,
    ) -> Result<Trigger, String> {
        self.check_times()?;
        let id = self.id.as_deref().unwrap_or(fallback_id);
        check_id("id", id)?;
        let incident_by_sink = self.incident.unwrap_or_default();
        checked("incident", incident_by_sink.iter().flat_map(|(sink, id)| [sink, id]).cloned())?;

        let mut clues = Clues {
            services: checked("service", self.service)?,
            environment: checked("env", self.env.filter(|env| !clues::is_blank(env)))?.pop(),
            trace_ids: checked("trace_ids", self.trace_ids.into_iter().flatten())?,
            session_ids: checked("session_ids", self.session_ids.into_iter().flatten())?,
            resources: checked("resources", self.resources.into_iter().flatten())?,
            began_at: self.started_at,
            ..Clues::default()
        };
        clues.scan(&self.rest.into());
        let trigger = Trigger::new(Incident::new(system, id), self.title.as_deref(), raised_at, clues);
        Ok(Trigger { incident_by_sink, from: self.from, to: self.to, ..trigger })
    }

    fn check_times(&self) -> Result<(), String> {
        for (field, time) in [("started_at", self.started_at), ("from", self.from), ("to", self.to)] {
            if time.is_some_and(|time| !is_plausible(&time)) {
                return Err(format!("`{field}` must be in the years 2000 to 2199"));
            }
        }
        match self.from.zip(self.to) {
            Some((from, to)) if from >= to => Err("`from` must be before `to`".into()),
            Some((from, to)) if to - from > LONGEST_WINDOW => {
                Err(format!("`from` and `to` may be at most {} hours apart", LONGEST_WINDOW.num_hours()))
            }
            _ => Ok(()),
        }
    }
}

/// The field's distinct values. An empty one is what a template leaves for "none".
fn checked(field: &str, values: impl IntoIterator<Item = String>) -> Result<Vec<String>, String> {
    let mut distinct = Vec::new();
    for (index, value) in values.into_iter().filter(|value| !value.is_empty()).enumerate() {
        if index == MAX_CLUES {
            return Err(format!("`{field}` may hold at most {MAX_CLUES} values"));
        }
        check_id(field, &value)?;
        clues::add(&mut distinct, value.trim());
    }
    Ok(distinct)
}
