//! LangSmith's two webhooks: an alert on a project's metric, and an automation rule's batch of runs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::clues::{self, MAX_CLUES};
use super::trigger::check_id;
use super::{Clues, Occurrence, Request, Sender, Trigger, WebhookEvent, loose, proof, read_json};
use crate::vendors::http::Secret;
use crate::vendors::incident::Incident;
use crate::vendors::marker::digest;
use crate::vendors::signing::Keys;

const SYSTEM: &str = "langsmith";

/// An alert or an automation rule of LangSmith.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LangSmith {
    /// Tokens, of which the webhook's headers send one.
    secrets: Keys<Secret>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Body {
    runs: Option<Vec<LangSmithRun>>,
    rule_id: Option<String>,
    #[serde(default, deserialize_with = "loose::time")]
    end_time: Option<DateTime<Utc>>,

    alert_rule_id: Option<String>,
    alert_rule_name: Option<String>,
    project_name: Option<String>,
    #[serde(default)]
    timestamp: Value,
    /// Whatever the user wrote in an alert's body.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "a run")]
struct LangSmithRun {
    trace_id: String,
    /// LangSmith's word for it is not ours: a conversation is a thread.
    #[serde(rename = "session_id")]
    project_id: String,
    #[serde(default, deserialize_with = "loose::time")]
    start_time: Option<DateTime<Utc>>,
}

impl Sender for LangSmith {
    fn may_be_batch(&self, request: &Request<'_>) -> bool {
        proof::token(&self.secrets, request).is_ok()
    }

    fn verify(&self, request: &Request<'_>, _now: DateTime<Utc>) -> Result<(), String> {
        proof::token(&self.secrets, request)
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        let mut body: Body = read_json(request.body)?;
        match (body.runs.take(), body.alert_rule_id.take()) {
            (Some(runs), _) if !runs.is_empty() => body.batch(&runs).map(WebhookEvent::Incidents),
            (None, Some(rule)) => body.alert(&rule).map(WebhookEvent::from),
            _ => Ok(WebhookEvent::Ignored("it is neither an alert nor an automation rule's runs")),
        }
    }
}

impl Body {
    fn alert(self, rule: &str) -> Result<Occurrence, String> {
        let project = self.project_name.unwrap_or_default();
        check_id("project_name", &project)?;
        if self.timestamp.is_null() {
            return Err("`timestamp` is missing, and nothing else tells one firing of a rule from the next".into());
        }
        let mut clues = Clues { services: vec![project], ..Clues::default() };
        clues.scan(&self.rest.into());
        let incident = Incident::new(SYSTEM, digest([rule, &self.timestamp.to_string()]));
        let raised_at = loose::time(self.timestamp).unwrap_or_default();
        Ok(Occurrence::by_clues(Trigger::new(incident, self.alert_rule_name.as_deref(), raised_at, clues)))
    }

    /// As many occurrences as it takes to name every trace.
    fn batch(&self, runs: &[LangSmithRun]) -> Result<Vec<Occurrence>, String> {
        let traces: BTreeMap<_, _> = runs.iter().map(|run| (&run.trace_id, run)).collect();
        traces.into_values().collect::<Vec<_>>().chunks(MAX_CLUES).map(|runs| self.occurrence(runs)).collect()
    }

    fn occurrence(&self, runs: &[&LangSmithRun]) -> Result<Occurrence, String> {
        let mut clues = Clues::default();
        for run in runs {
            check_id("runs.trace_id", &run.trace_id)?;
            check_id("runs.session_id", &run.project_id)?;
            clues::add(&mut clues.trace_ids, &run.trace_id);
            clues::add(&mut clues.services, &run.project_id);
            run.start_time.into_iter().for_each(|time| clues.began_by(time));
        }
        let incident = Incident::new(SYSTEM, digest(self.rule_id.iter().chain(&clues.trace_ids).map(String::as_str)));
        Ok(Occurrence::by_clues(Trigger::new(incident, Some("Runs matched an automation rule"), self.end_time, clues)))
    }
}
