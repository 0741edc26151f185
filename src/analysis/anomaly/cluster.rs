//! Sessions that went wrong alike, and the detector's own grouping of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Flagged;
use super::checks::Anomaly;
use super::kind::AnomalyKind;
use super::sessions::normalized_message;
use crate::analysis::detect::count;
use crate::analysis::report::Severity;

const MAX_CAUSES: usize = 5;

/// How much a cluster matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Grade {
    Low,
    Medium,
    High,
    Critical,
}

impl Grade {
    pub(crate) fn scores(self) -> RangeInclusive<f64> {
        match self {
            Self::Low => 0.0..=0.3,
            Self::Medium => 0.3..=0.6,
            Self::High => 0.6..=0.8,
            Self::Critical => 0.8..=1.0,
        }
    }
}

impl fmt::Display for Grade {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_uppercase())
    }
}

/// In a model's own clusters, it writes the fields down to `frequency`. The rest are ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) pattern_cluster_id: String,
    pub(crate) cluster_name: String,
    pub(crate) description: String,
    pub(crate) severity: Grade,
    pub(crate) severity_score: f64,
    pub(crate) severity_justification: String,
    /// One for each session.
    pub(crate) related_trace_ids: Vec<String>,
    pub(crate) frequency: usize,
    /// The commonest things that were seen in it.
    #[serde(default)]
    pub(crate) causes: Vec<Cause>,
    /// How many more there were.
    #[serde(default)]
    pub(crate) more_causes: usize,
    /// No earlier summary had it.
    #[serde(default)]
    pub(crate) is_new: bool,
    /// Its frequency in each summary, this one last.
    #[serde(default)]
    pub(crate) trend: Vec<Point>,
    /// Of the sessions that a model put in it, by which like ones are put there again.
    #[serde(default)]
    pub(crate) signatures: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub(crate) tool: String,
    pub(crate) example: String,
    /// Where the example is from.
    pub(crate) trace_id: String,
    pub(crate) sessions: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) time: DateTime<Utc>,
    pub(crate) frequency: usize,
    /// Not everything could be seen then, so there may have been more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_partial: bool,
}

type Seen<'a> = (&'a Flagged, &'a Anomaly);

impl Cluster {
    /// Takes in another part of itself. The graver part's words stand.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        if other.severity_score > self.severity_score {
            std::mem::swap(self, &mut other);
        }
        self.related_trace_ids.append(&mut other.related_trace_ids);
        self.signatures.append(&mut other.signatures);
        self.frequency = self.related_trace_ids.len();
    }

    /// Raises a model's cluster to the rules' grade for its sessions, out of `reviewed` in all.
    pub(crate) fn raise_to_floor<'a>(&mut self, own: impl IntoIterator<Item = &'a Flagged>, reviewed: usize) {
        let by_rule = by_kind(own, usize::MAX, reviewed).into_iter();
        let Some(floor) = by_rule.max_by(|a, b| a.severity_score.total_cmp(&b.severity_score)) else { return };
        if floor.severity > self.severity {
            self.severity_justification =
                format!("The rules raised it from {}. {}", self.severity, floor.severity_justification);
            self.severity = floor.severity;
        }
        self.severity_score = self.severity_score.max(floor.severity_score);
    }

    /// Finds the causes in a model's cluster, and grades it once more now that it is whole.
    pub(crate) fn complete(&mut self, sessions: &[Flagged], reviewed: usize) {
        self.related_trace_ids.sort();
        let own = sessions.iter().filter(|session| self.related_trace_ids.binary_search(&session.trace_id).is_ok());
        let own = Vec::from_iter(own);
        (self.causes, self.more_causes) =
            causes(&Vec::from_iter(own.iter().map(|session| (*session, &session.anomalies[0]))));
        self.raise_to_floor(own, reviewed);
    }
}

/// One cluster for each kind among the first `depth` anomalies of each session, out of `reviewed` sessions in all.
pub(crate) fn by_kind<'a>(
    sessions: impl IntoIterator<Item = &'a Flagged>,
    depth: usize,
    reviewed: usize,
) -> Vec<Cluster> {
    let mut kinds = BTreeMap::<AnomalyKind, Vec<Seen>>::new();
    for session in sessions {
        session
            .anomalies
            .iter()
            .take(depth)
            .for_each(|anomaly| kinds.entry(anomaly.kind).or_default().push((session, anomaly)));
    }
    kinds.into_iter().map(|(kind, seen)| of_kind(kind, &seen, reviewed)).collect()
}

fn of_kind(kind: AnomalyKind, seen: &[Seen], reviewed: usize) -> Cluster {
    let sessions_where = |holds: &dyn Fn(&Anomaly) -> bool| -> BTreeSet<&String> {
        seen.iter().filter(|(_, anomaly)| holds(anomaly)).map(|(session, _)| &session.trace_id).collect()
    };
    let (all, proven) = (sessions_where(&|_| true), sessions_where(&|anomaly| anomaly.is_proven).len());
    let [high, medium] =
        [Severity::High, Severity::Medium].map(|floor| sessions_where(&|it| it.severity >= floor).len());
    let (severity, why) = match (kind, proven, high, medium) {
        (_, 2.., ..) => (Grade::Critical, format!("The calls prove harm in {proven} sessions.")),
        (_, 1, ..) => (Grade::High, "The calls prove harm in one session.".into()),
        (_, _, 1.., _) => (Grade::High, format!("Harm is likely in {}.", count(high, "session"))),
        (AnomalyKind::FailedUpdate, .., 0) => (Grade::Low, "Each time, the same tool worked later on.".into()),
        (AnomalyKind::FailedUpdate, ..) => (
            Grade::Medium,
            format!("In {medium} of them the tool never worked afterwards, so the task may not have been done."),
        ),
        (AnomalyKind::Finding(_), .., 1..) => {
            (Grade::Medium, "Data may be wrong, but the calls do not prove it.".into())
        }
        (.., 1..) => (Grade::Medium, "The user may not have got what they asked for.".into()),
        _ => (Grade::Low, "It costs time and tokens, and is unlikely to have done harm.".into()),
    };
    // Within its band, and never at the lower edge, a cluster scores by how widespread it is.
    let (share, scores) = (all.len() as f64 / reviewed.max(all.len()) as f64, severity.scores());
    let score = scores.start() + (scores.end() - scores.start()) * share.max(0.1);
    let (name, what) = kind.words();
    let (causes, more_causes) = causes(seen);
    Cluster {
        pattern_cluster_id: kind.id().into(),
        cluster_name: name.into(),
        description: format!("In {} of {}, {what}.", all.len(), count(reviewed, "session")),
        severity,
        severity_score: (score * 100.0).round() / 100.0,
        severity_justification: why,
        frequency: all.len(),
        related_trace_ids: all.into_iter().cloned().collect(),
        causes,
        more_causes,
        is_new: false,
        trend: Vec::new(),
        signatures: BTreeSet::new(),
    }
}

/// The commonest few, and how many more there are.
fn causes(seen: &[Seen]) -> (Vec<Cause>, usize) {
    let mut alike = BTreeMap::<_, (Seen, BTreeSet<&String>)>::new();
    for &(session, anomaly) in seen {
        // A finding's summary names its own actors and values, so no two are the same.
        let message = if matches!(anomaly.kind, AnomalyKind::Finding(_)) {
            anomaly.kind.id().into()
        } else {
            normalized_message(&anomaly.detail)
        };
        alike
            .entry((&anomaly.tool, message))
            .or_insert(((session, anomaly), BTreeSet::new()))
            .1
            .insert(&session.trace_id);
    }
    let cause = |((session, anomaly), sessions): (Seen, BTreeSet<_>)| Cause {
        tool: anomaly.tool.clone(),
        example: anomaly.detail.clone(),
        trace_id: session.trace_id.clone(),
        sessions: sessions.len(),
    };
    let mut causes: Vec<_> = alike.into_values().map(cause).collect();
    causes.sort_by_key(|cause| Reverse(cause.sessions));
    let more = causes.len().saturating_sub(MAX_CAUSES);
    causes.truncate(MAX_CAUSES);
    (causes, more)
}
