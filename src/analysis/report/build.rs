//! A report from its findings and its coverage: the verdict, the counts, and the sentence that sums them up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;

use super::{Coverage, CrossingCounts, Finding, Gap, Options, PendingQuestions, Report, Severity, Summary, Verdict};
use crate::analysis::detect::count;
use crate::analysis::redact::HistoryMask;
use crate::analysis::redact::Mask;
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;

const SCHEMA_VERSION: &str = "1";
const MAX_EXAMPLE_CHARS: usize = 300;
const MIN_BATCH: usize = 1024;

/// The findings that are reported, the most pressing first.
pub(crate) struct Reported {
    pub(crate) findings: Vec<Finding>,
    /// How many more there are at a lower risk level.
    pub(crate) held_back: usize,
    pub(crate) held_back_examples: Vec<String>,
    /// The named record of each of those that is on one.
    pub(crate) held_back_on: Vec<String>,
}

pub(crate) fn build(
    history: &History,
    Reported { findings, held_back, held_back_examples, held_back_on }: Reported,
    mut coverage: Coverage,
    (crossings, pending): (CrossingCounts, PendingQuestions),
    mask: Option<&HistoryMask>,
    options: &Options,
) -> Report {
    let redacted = |text: &str| mask.map_or(text.into(), |mask| mask.name(text)).into_owned();
    coverage.crossings = crossings;
    coverage.gaps.extend(pending.gap(crossings.open, None));
    coverage.gaps.sort_by_key(|gap| (!gap.inconclusive, gap.kind));
    // Stores' complaints and sessions' names end up here.
    for gap in &mut coverage.gaps {
        gap.cause = redacted(&gap.cause);
        for example in &mut gap.examples {
            *example = one_line(&redacted(example), MAX_EXAMPLE_CHARS);
        }
    }
    for record in &mut coverage.records {
        record.held_back = held_back_on.iter().filter(|name| **name == record.name).count();
        record.name = redacted(&record.name);
    }
    for stage in &mut coverage.stages {
        stage.detail = redacted(&stage.detail);
    }
    // A log without traces has its sessions' names for their ids.
    let trace_ids: Vec<String> = history.trace_ids.par_iter().with_min_len(MIN_BATCH).map(|id| redacted(id)).collect();
    let named_trace = options.scope.named_traces.first().map(|id| redacted(id));

    let summary = Summary { held_back_examples, ..summary(history, &findings, held_back) };
    Report {
        schema_version: SCHEMA_VERSION.to_owned(),
        detector_version: env!("CARGO_PKG_VERSION").to_owned(),
        trace_id: named_trace.or_else(|| trace_ids.first().cloned()),
        trace_ids,
        analysis_timestamp: options.now,
        verdict: verdict(&findings, &coverage),
        no_findings: findings.is_empty(),
        explanation: explanation(&findings, &summary, &coverage),
        findings,
        causes: Vec::new(),
        regressions: Vec::new(),
        summary,
        coverage,
        earlier_findings: Vec::new(),
        intent_mismatches: Vec::new(),
        writes: Vec::new(),
        tools: Vec::new(),
        prevented: Vec::new(),
        pending,
        reviews: BTreeMap::new(),
    }
}

impl Report {
    /// The trace and the id of each call in a finding.
    pub(crate) fn cited_calls(&self) -> impl Iterator<Item = (&str, &str)> {
        let calls = self.findings.iter().flat_map(|it| it.tool_calls_involved.iter().chain(&it.wider_witness));
        calls.map(|call| (&*call.trace_id, &*call.tool_call_id))
    }

    /// Becomes the report that there would be with only these findings.
    pub(crate) fn retain_findings(&mut self, keep: impl FnMut(&Finding) -> bool) {
        self.findings.retain(keep);
        self.refresh();
    }

    /// Adds a gap that is redacted already, unless the report has it.
    pub(crate) fn add_gap(&mut self, gap: Gap) {
        if self.coverage.gaps.iter().all(|known| known.cause != gap.cause) {
            self.coverage.gaps.push(gap);
            self.coverage.gaps.sort_by_key(|gap| (!gap.inconclusive, gap.kind));
            self.refresh();
        }
    }

    /// Brings the order, the counts and the verdict up to date with the findings and the gaps.
    pub(super) fn refresh(&mut self) {
        sort(&mut self.findings);
        self.regroup();
        let Self { findings, summary, coverage, .. } = self;
        summary.count(findings);
        self.explanation = explanation(findings, summary, coverage);
        (self.verdict, self.no_findings) = (verdict(findings, coverage), findings.is_empty());
    }
}

/// Linked findings first, then the gravest. A model's come after the rules' of the same gravity.
pub(super) fn sort(findings: &mut [Finding]) {
    findings
        .sort_by_cached_key(|it| (it.relevance, Reverse((it.severity, it.evidence)), it.model().is_some(), it.kind));
}

impl Summary {
    pub(super) fn count(&mut self, findings: &[Finding]) {
        let resources: BTreeSet<&String> = findings.iter().map(|finding| &finding.affected_resource).collect();
        self.resources_affected = resources.into_iter().cloned().collect();
        self.race_conditions_found = findings.len();
        self.high_severity_count = findings.iter().filter(|finding| finding.severity == Severity::High).count();
    }
}

fn verdict(findings: &[Finding], coverage: &Coverage) -> Verdict {
    if !findings.is_empty() {
        return Verdict::Findings;
    }
    if coverage.gaps.iter().any(|gap| gap.inconclusive) { Verdict::Inconclusive } else { Verdict::Clean }
}

fn summary(history: &History, findings: &[Finding], held_back: usize) -> Summary {
    let mut summary = Summary {
        total_tool_calls_reviewed: history.agent_calls().count(),
        parallel_execution_groups_identified: parallel_groups(history),
        race_conditions_found: 0,
        high_severity_count: 0,
        resources_affected: Vec::new(),
        held_back,
        held_back_examples: Vec::new(),
    };
    summary.count(findings);
    summary
}

fn parallel_groups(history: &History) -> usize {
    // For each session: when its latest group ends, and whether that group has been counted.
    let mut latest = HashMap::<&str, (i64, bool)>::default();
    let mut groups = 0;
    for call in history.agent_calls().filter(|call| !call.container) {
        let (end, counted) = latest.entry(&call.session).or_insert((i64::MIN, false));
        let joins = call.during.start < *end;
        groups += usize::from(joins && !*counted);
        (*end, *counted) = (call.during.end.max(*end), joins);
    }
    groups
}

pub(super) fn explanation(findings: &[Finding], summary: &Summary, coverage: &Coverage) -> String {
    let calls = count(summary.total_tool_calls_reviewed, "tool call");
    let blind_spot = coverage.gaps.iter().find(|gap| gap.inconclusive);
    let answer = match (findings.first(), blind_spot) {
        (Some(first), _) => format!("{} in {calls}. {}.", count(findings.len(), "finding"), first.title()),
        (None, Some(gap)) => format!("Cannot say whether calls raced. {} {}", gap.cause, gap.cure),
        (None, None) if summary.held_back > 0 => format!("Nothing to report in {calls} at this risk level."),
        (None, None) => format!("No race or stale write in {calls}."),
    };
    super::phrases::held_back(summary, coverage)
        .into_iter()
        .fold(answer, |answer, held_back| format!("{answer} {held_back}"))
}
