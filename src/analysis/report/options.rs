//! What an analysis is told besides the history and the manifest.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{Gap, QuestionLimits, RiskLevel, Stage};
use crate::analysis::redact::{Redactor, has_pseudonym};

/// How to analyse a history.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) now: DateTime<Utc>,
    pub(crate) risk_level: RiskLevel,
    pub(crate) scope: Scope,
    pub(crate) redactor: Option<Redactor>,
    /// Whether to fill in the report's `writes` and `tools`.
    pub(crate) tally: bool,
    /// Set if a model is to read what the rules leave.
    pub(crate) question_limits: Option<QuestionLimits>,
}

impl Options {
    /// The defaults. `now` dates the report, and decides which suppressions have run out.
    pub fn new(now: DateTime<Utc>) -> Self {
        Self {
            now,
            risk_level: RiskLevel::default(),
            scope: Scope::default(),
            redactor: None,
            tally: false,
            question_limits: None,
        }
    }

    /// Sets how much proof a finding needs to be reported.
    #[must_use]
    pub fn risk_level(self, risk_level: RiskLevel) -> Self {
        Self { risk_level, ..self }
    }

    /// Has the report redacted. It finds the same either way.
    pub(crate) fn redactor(self, redactor: Option<Redactor>) -> Self {
        Self { redactor, ..self }
    }
}

/// What an incident names, and how its history was fetched. The default suits files.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// Only what it names is then linked. Files and sweeps are about all that they hold.
    pub(crate) is_incident: bool,
    /// A named trace that is not in the history becomes a gap by itself, unless `gaps` has a failed source.
    pub(crate) named_traces: Vec<String>,
    pub(crate) named_sessions: Vec<String>,
    /// Whole names such as `inventory/SKU-42`, patterns such as `inventory/*`, or bare keys such as `SKU-42`.
    pub(crate) named_resources: Vec<String>,
    /// The sessions that were fetched whole; `None` if all were. In the others, a call's absence proves nothing.
    pub(crate) whole_sessions: Option<BTreeSet<String>>,
    /// The source keeps only a sample, so no session is known to be whole.
    pub(crate) sampled: bool,
    /// Where the traces came from, such as `Tempo`.
    pub(crate) sources: Vec<String>,
    pub(crate) window: Option<(DateTime<Utc>, DateTime<Utc>)>,
    pub(crate) records_searched_from: Option<DateTime<Utc>>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) gaps: Vec<Gap>,
}

impl Scope {
    pub(crate) fn is_whole(&self, session: &str) -> bool {
        !self.sampled && self.whole_sessions.as_ref().is_none_or(|whole| whole.contains(session))
    }

    /// Whether the incident's own words were redacted, so that only a redacted name can equal them.
    pub(crate) fn names_pseudonyms(&self) -> bool {
        self.named_sessions.iter().chain(&self.named_resources).any(|name| has_pseudonym(name))
    }

    /// The last part of each named resource, which is what a call would have in its arguments.
    pub(crate) fn named_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.named_resources.iter().filter_map(|name| name.rsplit('/').find(|part| !part.is_empty()));
        keys.filter(|key| !key.contains('*'))
    }

    pub(super) fn links_everything(&self) -> bool {
        !self.is_incident && self.names_nothing()
    }

    pub(super) fn names_nothing(&self) -> bool {
        self.named_traces.is_empty() && self.named_sessions.is_empty() && self.named_resources.is_empty()
    }
}
