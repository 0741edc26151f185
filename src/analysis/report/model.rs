//! The report, as `schemas/report.json` publishes it.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Cause, EarlierFinding, IntentMismatch, PendingQuestions, Regression, Review};
use crate::analysis::detect::{Evidence, Finding, Relevance, Severity};

/// What was found in a history, and what could not be seen. Readers must expect new kinds and fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub schema_version: String,
    /// The version of the rules.
    pub detector_version: String,
    /// The first trace named, or else the earliest.
    pub trace_id: Option<String>,
    /// Every trace that was looked at, earliest first.
    pub trace_ids: Vec<String>,
    /// When the analysis ran.
    pub analysis_timestamp: DateTime<Utc>,
    /// The answer in a word.
    pub verdict: Verdict,
    /// Whether `findings` is empty. That means `clean` only if `verdict` says so.
    pub no_findings: bool,
    /// The answer in a sentence or two.
    pub explanation: String,
    /// Linked findings first, then the worst first.
    #[serde(deserialize_with = "stored_findings")]
    pub findings: Vec<Finding>,
    /// The faults behind the findings that are not suppressed, in the same order.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// The causes that a person had resolved, and that this report reopened.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regressions: Vec<Regression>,
    /// Counts.
    pub summary: Summary,
    /// What was looked at, and what could not be checked.
    pub coverage: Coverage,
    /// What sweeps had already found on the same resources, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_findings: Vec<EarlierFinding>,
    /// Where a model thinks that an agent did not do what it said. These are no findings, and do not change the verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intent_mismatches: Vec<IntentMismatch>,
    /// Every write, for the metrics, if the options ask for them.
    #[serde(skip)]
    pub(crate) writes: Vec<crate::analysis::detect::Write>,
    /// What each service's tools were taken to do, likewise.
    #[serde(skip)]
    pub(crate) tools: Vec<crate::analysis::meaning::ServiceTool>,
    /// Every race that a store refused, whether or not its cause is in this report.
    #[serde(skip)]
    pub(crate) prevented: Vec<crate::analysis::detect::Prevented>,
    /// What is left for a model to read, if the options ask for that.
    #[serde(skip)]
    pub(crate) pending: PendingQuestions,
    /// The latest decision on each finding, by its id. They are stored apart, so that no report is ever rewritten.
    #[serde(skip)]
    pub(crate) reviews: BTreeMap<String, Review>,
}

fn stored_findings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Finding>, D::Error> {
    let mut findings = Vec::<Finding>::deserialize(deserializer)?;
    for finding in &mut findings {
        finding.set_model_words_apart();
        // Release 0.1.0 marked these only by their names.
        for call in finding.tool_calls_involved.iter_mut().filter(|call| call.tool_name == "(outside change)") {
            call.outside_change = true;
        }
    }
    Ok(findings)
}

impl Report {
    /// The findings that are not suppressed, in order.
    pub(crate) fn active_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.suppressed.is_none())
    }

    pub(crate) fn finding(&self, id: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.finding_id == id)
    }

    /// The worst severity among the findings that are not suppressed.
    pub(crate) fn worst_severity(&self) -> Option<Severity> {
        self.active_findings().map(|finding| finding.severity).max()
    }

    /// The same, among those that touch what the incident names.
    pub(crate) fn worst_linked_severity(&self) -> Option<Severity> {
        self.active_findings().filter(|found| found.relevance == Relevance::Linked).map(|found| found.severity).max()
    }

    /// Whether a finding is both proven and linked to the incident, and so is worth a note at once.
    pub(crate) fn has_linked_proof(&self) -> bool {
        self.active_findings().any(|found| found.relevance == Relevance::Linked && found.evidence == Evidence::Proven)
    }
}

/// The answer in a word, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The calls were seen, and none raced.
    Clean,
    /// Nothing was found, but something that matters could not be seen.
    Inconclusive,
    /// There are findings.
    Findings,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Clean => "clean",
            Self::Inconclusive => "inconclusive",
            Self::Findings => "findings",
        })
    }
}

/// How much proof a finding needs to be reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RiskLevel {
    /// Report everything.
    Low,
    /// Report MEDIUM and HIGH findings.
    #[default]
    Medium,
    /// Report only what is proven.
    High,
}

/// A report's counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// Every tool call, containers and failed calls too.
    pub total_tool_calls_reviewed: usize,
    /// Groups of calls of one session that ran at the same time.
    pub parallel_execution_groups_identified: usize,
    /// The findings in this report.
    pub race_conditions_found: usize,
    /// The HIGH ones among them.
    pub high_severity_count: usize,
    /// Their resources, sorted.
    pub resources_affected: Vec<String>,
    /// Findings that the risk level kept out of this report.
    pub held_back: usize,
    /// The titles of the first ten of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_back_examples: Vec<String>,
}

/// What was looked at, and what could not be checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Coverage {
    /// Where the traces came from.
    pub sources: Vec<String>,
    /// The start of the time that was searched, or else of the first call.
    pub from: Option<DateTime<Utc>>,
    /// The end of the time that was searched, or else of the last call.
    pub to: Option<DateTime<Utc>>,
    /// How many traces were looked at.
    pub traces: usize,
    /// How many sessions made tool calls.
    pub sessions: usize,
    /// How many resources the calls touched.
    pub resources: usize,
    /// How much proof was asked for.
    pub risk_level: RiskLevel,
    /// The tools whose effect was guessed, not declared.
    pub inferred_tools: Vec<String>,
    /// The places where calls could have raced, by how each was judged.
    #[serde(default)]
    pub crossings: CrossingCounts,
    /// The model that read calls, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_by: Option<String>,
    /// The records that the incident names, and that any call touched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<NamedRecord>,
    /// How far each stage of the fetch got. Empty for files.
    pub stages: Vec<Stage>,
    /// What could not be checked, the gravest first.
    pub gaps: Vec<Gap>,
}

/// A record that an incident names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NamedRecord {
    /// As the incident names it.
    pub name: String,
    /// How far back it was searched for, if that search got to its end.
    pub searched_from: Option<DateTime<Utc>>,
    /// How many calls touched it.
    pub calls: usize,
    /// How many of those did something that the rules do not understand.
    pub not_understood: usize,
    /// Findings on it that the risk level kept out of this report.
    pub held_back: usize,
}

/// How many crossings there are of each sort. A crossing is a few calls that could have raced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CrossingCounts {
    /// The rules judged them, and know what their tools do.
    pub settled: usize,
    /// The rules judged them on a guess at what their tools do, and no model read them.
    pub guessed: usize,
    /// A model judged them.
    pub read: usize,
    /// Nobody judged them. With no findings, they make the verdict `inconclusive`.
    pub open: usize,
}

/// One stage of fetching an incident's traces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stage {
    /// Which stage.
    pub name: String,
    /// How many traces it added.
    pub traces: usize,
    /// Whether it got all that it looked for.
    pub complete: bool,
    /// What it looked for, and why it stopped.
    pub detail: String,
}

/// Something that could not be checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Gap {
    /// What sort of gap.
    pub kind: GapKind,
    /// How many calls, spans or traces it concerns.
    pub count: usize,
    /// What is missing and why, in a sentence.
    pub cause: String,
    /// How to mend that, in a sentence.
    pub cure: String,
    /// A few of the tools, ids or errors.
    pub examples: Vec<String>,
    /// With no findings, it makes the verdict `inconclusive`.
    pub inconclusive: bool,
}

impl Gap {
    /// A gap that counts one thing, and bears on the verdict as its kind usually does.
    pub(crate) fn new(kind: GapKind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        use GapKind::{CutShort, NoResource, NoToolCalls, OpenCrossing, SourceFailed, TraceNotFound};
        let inconclusive =
            matches!(kind, SourceFailed | TraceNotFound | CutShort | NoToolCalls | NoResource | OpenCrossing);
        Self { kind, count: 1, cause: cause.into(), cure: cure.into(), examples: Vec::new(), inconclusive }
    }
}

/// A sort of gap, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapKind {
    /// A trace store could not be read.
    SourceFailed,
    /// A trace that the incident names was not found.
    TraceNotFound,
    /// The fetch stopped at a cap or a deadline.
    CutShort,
    /// There were no tool calls to check.
    NoToolCalls,
    /// A call could not be tied to a resource.
    NoResource,
    /// Calls could have raced, and neither the rules nor a model judged them.
    OpenCrossing,
    /// What a tool does is not known.
    UnknownTool,
    /// A call's arguments were not recorded.
    NoArguments,
    /// A call's arguments were cut short.
    CutArguments,
    /// A model was to read calls that the rules had judged, and did not.
    NotReadByModel,
    /// A span or line could not be read.
    UnreadableSpan,
    /// Some of a trace's spans are missing.
    PartialTrace,
    /// The trace store keeps only a sample.
    Sampled,
    /// The effect of a shell command, a SQL statement or an HTTP request is not known.
    UncheckedCommand,
    /// Calls have no times, so only their order within a session is known.
    NoTimes,
    /// A field that looks as if it matters has a name or a value that is not known.
    UnknownField,
    /// The unit or the zone of some times is in doubt.
    UnclearTime,
    /// A file has bytes that are not UTF-8.
    InvalidEncoding,
    /// An outside change matches no resource of the calls, or none of their time.
    UnmatchedChange,
    /// A call names more resources than are checked, or more tools were called than are inferred.
    OverLimit,
    /// A write cannot be tied to a read, since calls name no session, or the read was another agent's.
    NoSession,
    /// Several users share a session id, or tool spans have no parent.
    FaultyTracing,
    /// No call touched a record that the incident names.
    RecordNotFound,
}
