//! Picks out the sessions that go into a summary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::checks::{self, Anomaly, Schemas, SessionCall};
use super::events::{self, SessionEvent};
use super::kind::AnomalyKind;
use crate::analysis::meaning::{Interpretation, Manifest, plain_outcome};
use crate::analysis::report::{Detail, Evidence, Finding, Report, Severity};
use crate::analysis::trace::History;

const MAX_EVENTS: usize = 12;
const CALLS_AROUND: usize = 2;
const MAX_SHOWN_ANOMALIES: usize = 5;

/// Somebody's word that a session went wrong.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object with an `id`")]
pub(crate) struct Flag {
    /// Of a session, or of one of its traces.
    #[serde(alias = "trace_id", alias = "session_id")]
    pub(crate) id: String,
    pub(crate) reason: Option<String>,
}

/// What a model groups sessions by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dimension {
    /// How the agent went wrong.
    #[default]
    FailureMode,
    /// What the agent was trying to do.
    Capability,
    /// When it happened.
    TimeWindow,
}

/// A session that went wrong.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Flagged {
    /// The trace of its gravest anomaly, which stands for it. No other session has the same.
    pub(crate) trace_id: String,
    /// With its project, what a link to that anomaly needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) span_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) project_id: Option<String>,
    /// Sessions that went wrong alike have the same.
    pub(crate) signature: String,
    /// The gravest first. There is at least one.
    pub(crate) anomalies: Vec<Anomaly>,
    pub(crate) events: Vec<SessionEvent>,
}

impl Flagged {
    /// What a model is shown: a few anomalies, and the nearest events on their records.
    pub(crate) fn abridged(&self, max_events: usize, detail: Detail) -> Self {
        let mut shown = Self { span_id: None, project_id: None, ..self.clone() };
        let mut seen = BTreeSet::new();
        shown.anomalies.retain(|it| seen.len() < MAX_SHOWN_ANOMALIES && seen.insert((it.kind, it.detail.clone())));
        shown.events = shown.events.into_iter().filter_map(|event| event.for_model(detail)).collect();
        keep_nearest(&mut shown.events, max_events);
        if detail == Detail::Metadata {
            shown.anomalies.iter_mut().for_each(|anomaly| anomaly.detail.clear());
        }
        shown
    }
}

/// The flagged sessions of a history that `report` is about, and the flags that name none of its sessions.
pub(crate) fn flagged(
    (history, manifest, report): (&History, &Manifest, &Report),
    flags: &[Flag],
    dimension: Dimension,
) -> (Vec<Flagged>, Vec<Flag>) {
    let (interpretation, schemas) = (manifest.interpret(history), Schemas::of(history));
    let mut findings = HashMap::<(&str, &str), Vec<&Finding>>::default();
    for finding in report.active_findings() {
        let by_agents = finding.tool_calls_involved.iter().filter(|call| !call.outside_change);
        if let Some(call) = by_agents.max_by_key(|call| call.at_fault) {
            findings.entry((&call.trace_id, &call.tool_call_id)).or_default().push(finding);
        }
    }

    let (mut by_trace, mut used) = (BTreeMap::<String, Flagged>::new(), vec![false; flags.len()]);
    for (session, steps) in sessions(history, &interpretation) {
        let mut anomalies = checks::check(&steps, &schemas);
        for (place, SessionCall { call, .. }) in steps.iter().enumerate() {
            anomalies.extend(findings.get(&(&*call.trace_id, &*call.id)).into_iter().flatten().map(|finding| {
                let found =
                    Anomaly::at(&steps, place, AnomalyKind::Finding(finding.kind), finding.severity, &finding.summary);
                Anomaly { is_proven: finding.evidence == Evidence::Proven, ..found }
            }));
        }
        for (Flag { id, reason }, used) in flags.iter().zip(&mut used) {
            if let Some(place) = steps.iter().rposition(|step| session == id || *step.call.trace_id == **id) {
                let reason = reason.as_deref().unwrap_or("no reason was given");
                anomalies.push(Anomaly::at(&steps, place, AnomalyKind::Flagged, Severity::Medium, reason));
                *used = true;
            }
        }
        if let Some(mut new) = describe(&steps, anomalies, dimension) {
            // A log may put several sessions in one trace.
            if by_trace.contains_key(&new.trace_id) {
                new.trace_id = format!("{}/{session}", new.trace_id);
            }
            by_trace.insert(new.trace_id.clone(), new);
        }
    }
    let unused = flags.iter().zip(used).filter(|(_, used)| !used).map(|(flag, _)| flag.clone());
    (by_trace.into_values().collect(), unused.collect())
}

pub(super) fn sessions<'a>(
    history: &'a History,
    read: &'a Interpretation<'a>,
) -> BTreeMap<&'a str, Vec<SessionCall<'a>>> {
    let mut sessions = BTreeMap::<_, Vec<_>>::new();
    for (index, call) in history.calls.iter().enumerate().filter(|(_, call)| call.change.is_none() && !call.container) {
        let accesses = read.accesses_of(index);
        let outcome = accesses.first().map_or_else(|| plain_outcome(call), |access| access.outcome);
        sessions.entry(&*call.session).or_default().push(SessionCall {
            call,
            op: read.call_meanings[index].op,
            outcome,
            accesses,
        });
    }
    sessions
}

fn describe(steps: &[SessionCall], mut anomalies: Vec<Anomaly>, dimension: Dimension) -> Option<Flagged> {
    anomalies.sort_by_key(|it| (Reverse((it.severity, it.is_proven)), it.kind, it.place));
    let gravest = anomalies.first()?;
    let call = steps[gravest.place].call;
    let likeness = match (dimension, gravest.kind) {
        (Dimension::TimeWindow, _) => {
            call.start.map(|start| start.to_utc().format("%F %H").to_string()).unwrap_or_default()
        }
        (Dimension::Capability, _) => gravest.tool.clone(),
        (Dimension::FailureMode, kind @ AnomalyKind::Finding(_)) => format!("{} {}", kind.id(), gravest.tool),
        (Dimension::FailureMode, kind) => {
            format!("{} {} {}", kind.id(), gravest.tool, normalized_message(&gravest.detail))
        }
    };
    let places = Vec::from_iter(BTreeSet::from_iter(anomalies.iter().map(|anomaly| anomaly.place)));
    let mut events = events::around(steps, &places, CALLS_AROUND);
    keep_nearest(&mut events, MAX_EVENTS);
    events.iter_mut().for_each(|event| event.keep_to_records_of(&places, steps));
    let signature = hex::encode(&Sha256::digest(format!("{dimension:?} {likeness}"))[..4]);
    let [span_id, project_id] = [&call.span_id, &call.origin.project_id].map(|id| id.as_deref().map(str::to_owned));
    Some(Flagged { trace_id: call.trace_id.to_string(), span_id, project_id, signature, anomalies, events })
}

fn keep_nearest(events: &mut Vec<SessionEvent>, count: usize) {
    let mut ranks: Vec<_> = events.iter().enumerate().map(|(place, event)| (event.distance, place)).collect();
    ranks.sort_unstable();
    let (kept, mut places) = (BTreeSet::from_iter(ranks.into_iter().take(count).map(|(_, place)| place)), 0..);
    events.retain(|_| places.next().is_some_and(|place| kept.contains(&place)));
}

/// A message without the words that hold digits, so that the same complaint about another order is the same.
pub(super) fn normalized_message(message: &str) -> String {
    let words = message.split(' ').map(|word| if word.contains(|c: char| c.is_ascii_digit()) { "…" } else { word });
    words.collect::<Vec<_>>().join(" ")
}
