//! A finding, as the report publishes it.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, NaiveDate, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Repair};
use crate::analysis::meaning::{Manifest, StrongestEvidence, Suppression};
use crate::analysis::trace::text::one_line;

/// One cause, with the fewest calls that show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// Made from the witness, so it is the same in any window that holds those calls.
    pub finding_id: String,
    /// Made from the kind, the tools and the resource's pattern, so it is the same each time the fault recurs.
    pub fingerprint: String,
    /// The most specific rule that holds.
    pub kind: Kind,
    /// The other rules that hold for the same mutations.
    pub related_kinds: Vec<Kind>,
    /// The classic name for this shape of race.
    pub race_type: RaceType,
    /// How much attention it needs.
    pub severity: Severity,
    /// Whether the calls show harm, or only its possibility.
    pub evidence: Evidence,
    /// Whether it touches what the incident names.
    pub relevance: Relevance,
    /// What the calls met on, such as `inventory/SKU-42`.
    pub affected_resource: String,
    /// The same with `*` for each value in it, such as `inventory/*`.
    pub resource_pattern: String,
    /// What one of the tools does was guessed or learned from values, and not declared.
    pub inferred: bool,
    /// What each tool in the witness is taken to do, and how that is known.
    #[serde(default)]
    pub assumptions: Vec<String>,
    /// What happened, in the words of whoever found it.
    pub summary: String,
    /// The witness, in time order.
    pub tool_calls_involved: Vec<InvolvedCall>,
    /// How many more mutations have the same cause.
    pub further_mutations: usize,
    /// If there are any, the witness with up to three of them, the last among those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wider_witness: Vec<InvolvedCall>,
    /// The calls, one after another.
    pub timeline_description: String,
    /// What should have happened.
    pub expected_behavior: String,
    /// What did happen.
    pub observed_behavior: String,
    /// What may now be wrong.
    pub impact_assessment: String,
    /// How to stop it from happening again.
    pub recommendation: String,
    /// Whether versions and idempotency keys were there, and used rightly.
    pub safeguards: Safeguards,
    /// What the calls could have given, beside what they gave. Absent where values are unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial_check: Option<SerialCheck>,
    /// What it takes to put the record right, for a lost change or a duplicate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// Where the tool at fault is in its source code, if its span says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code_location: Option<String>,
    /// Set if the manifest knows this finding, which keeps it off notes and pages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suppressed: Option<Suppressed>,
    /// `rules`, or the name of the model that found it. What a model finds is never proven.
    #[serde(default = "found_by_rules")]
    pub found_by: String,
    /// Who wrote the five descriptions above: `detector`, or a model.
    pub explained_by: String,
    /// What a model adds. It changes nothing above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_explanation: Option<ModelExplanation>,
}

fn found_by_rules() -> String {
    Finding::RULES.to_owned()
}

/// A model's own account of a finding. Its ids, times and figures are checked; its judgement is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelExplanation {
    /// The model's name.
    pub model: String,
    /// The calls, one after another.
    pub timeline_description: String,
    /// What should have happened.
    pub expected_behavior: String,
    /// What did happen.
    pub observed_behavior: String,
    /// What may now be wrong.
    pub impact_assessment: String,
    /// How to stop it from happening again.
    pub recommendation: String,
}

impl ModelExplanation {
    /// What goes before its words wherever they are shown.
    pub(crate) fn label(&self) -> String {
        format!("Added by the model {}, not proven", one_line(&self.model, 60))
    }
}

impl Finding {
    /// Stands for the rules in `explained_by`.
    pub(crate) const DETECTOR: &str = "detector";

    /// Stands for the rules in `found_by`.
    pub(crate) const RULES: &str = "rules";

    /// The model that found it, unless the rules did.
    pub(crate) fn model(&self) -> Option<&str> {
        Some(self.found_by.as_str()).filter(|finder| *finder != Self::RULES)
    }

    /// Such as `HIGH: lost update on inventory/SKU-42 (proven)`.
    pub fn title(&self) -> String {
        let resource = one_line(&self.affected_resource, 120);
        format!("{}: {} on {resource} ({})", self.severity, self.kind.label(), self.certainty())
    }

    /// Its evidence, and the model that found it if one did.
    pub(crate) fn certainty(&self) -> String {
        let finder = self.model().map(|model| format!(", found by the model {}", one_line(model, 60)));
        format!("{}{}", self.evidence, finder.unwrap_or_default())
    }

    /// Its last call at fault that an agent made.
    pub(crate) fn culprit(&self) -> Option<&InvolvedCall> {
        self.tool_calls_involved.iter().rfind(|call| call.at_fault && !call.outside_change)
    }

    pub(crate) fn is_hidden_by(&self, entry: &Suppression, today: NaiveDate) -> bool {
        let Suppression { fingerprint, resource, service, evidence, until, .. } = entry;
        fingerprint.eq_ignore_ascii_case(&self.fingerprint)
            && until.is_none_or(|until| today <= until)
            && resource.as_ref().is_none_or(|resource| *resource == self.affected_resource)
            && (service.is_none() || service.as_ref() == self.culprit().and_then(|call| call.service.as_ref()))
            && (*evidence != Some(StrongestEvidence::Possible) || self.evidence == Evidence::Possible)
    }

    /// What the first of the manifest's entries that hides it says.
    pub(crate) fn suppression(&self, manifest: &Manifest, today: NaiveDate) -> Option<Suppressed> {
        let entry = manifest.suppress.iter().find(|entry| self.is_hidden_by(entry, today))?;
        Some(Suppressed { reason: entry.reason.clone(), until: entry.until })
    }

    pub(crate) fn tools_at_fault(&self) -> BTreeSet<&str> {
        let culprits = self.tool_calls_involved.iter().filter(|call| call.at_fault && !call.outside_change);
        culprits.map(|call| call.tool_name.as_str()).collect()
    }

    /// When its last call at fault was made.
    pub(crate) fn time_of_fault(&self) -> Option<DateTime<Utc>> {
        self.tool_calls_involved.iter().filter(|call| call.at_fault).filter_map(|call| call.timestamp).max()
    }
}

/// A call in a finding's witness.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InvolvedCall {
    /// The call's id, unique within its trace.
    pub tool_call_id: String,
    /// The tool that was called.
    pub tool_name: String,
    /// When it started, if that was recorded.
    pub timestamp: Option<DateTime<Utc>>,
    /// When it ended, if it did and that was recorded.
    pub end_timestamp: Option<DateTime<Utc>>,
    /// What it does to the resource.
    pub operation: Operation,
    /// Its arguments, on one line and cut if long.
    pub arguments_summary: String,
    /// The trace that holds it.
    pub trace_id: String,
    /// Its span, if it came from one.
    pub span_id: Option<String>,
    /// Its conversation, or else its trace.
    pub session: String,
    /// The service that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// That service's release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The id of the project that holds its trace, in a store that is divided into projects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_id: Option<String>,
    /// A short name for who made it, which tells this finding's actors apart.
    pub actor: String,
    /// What it did, such as `read 100`.
    pub action: String,
    /// Whether it is one of the calls at fault, and not only evidence of them.
    pub at_fault: bool,
    /// Whether it stands for a change that was made outside any agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outside_change: bool,
    /// Its part in the fault, such as `lost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
}

/// The classic name for a shape of race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum RaceType {
    /// A read began while a write was under way.
    ReadAfterWrite,
    /// A write made an earlier read untrue.
    WriteAfterRead,
    /// Two writes met.
    WriteAfterWrite,
    /// The outcome hung on which call ran first.
    NonDeterministicOrdering,
    /// Nothing kept the calls in step.
    MissingSynchronization,
}

/// How much attention a finding needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Severity {
    /// Usually harmless.
    #[serde(alias = "low")]
    Low,
    /// Data may be wrong.
    #[serde(alias = "medium")]
    Medium,
    /// Data is wrong, or very likely so.
    #[serde(alias = "high")]
    High,
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Low => "LOW",
            Self::Medium => "MEDIUM",
            Self::High => "HIGH",
        })
    }
}

/// What the recorded calls show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// Harm may have been done.
    Possible,
    /// Harm was done, whatever happened inside the overlaps.
    Proven,
}

impl fmt::Display for Evidence {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Possible => "possible",
            Self::Proven => "proven",
        })
    }
}

/// How a finding bears on the incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Relevance {
    /// It touches a trace, session or resource that the incident names. In files and sweeps, every finding is.
    Linked,
    /// It was found nearby.
    Background,
}

/// What a call does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// It reads or lists.
    Read,
    /// It creates or sends.
    Write,
    /// It changes what is there.
    Update,
    /// It removes.
    Delete,
}

/// The protections that a finding's mutations had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Safeguards {
    /// The version from a read, presented with a write.
    pub version: Safeguard,
    /// A key by which a repeat is recognised.
    pub idempotency_key: Safeguard,
}

/// The state of one protection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Safeguard {
    /// No call had one.
    Absent,
    /// One was to be had, and a write did not present it.
    Unused,
    /// It was presented and did not protect: one version was accepted twice, or a repeat had a new key.
    Misused,
    /// Every write presented it.
    Used,
    /// A model found the race, so the rules cannot say.
    Unknown,
}

/// The finding's mutations, replayed in every order that their times allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SerialCheck {
    /// The values that the writes, as they were sent, can leave.
    pub possible_results: Vec<String>,
    /// The value that a later read found.
    pub observed: Option<String>,
    /// The value after the last write seen, if each meant a change from what its author had read. It is a guess at intent, not a fact.
    pub intended: Option<String>,
}

/// Why a finding is kept off notes and pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Suppressed {
    /// The manifest's reason.
    pub reason: String,
    /// The last day on which it holds.
    pub until: Option<NaiveDate>,
}
