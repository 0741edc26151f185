//! History to report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use wildmatch::WildMatch;

use super::redaction::HistoryMask;
use super::{
    Coverage, Evidence, Finding, Options, Redactor, Report, RiskLevel, Scope, Severity, Summary, Suppressed, Verdict,
    coverage,
};
use crate::detect::{self, Context, Mask, Unmasked, count};
use crate::manifest::{Access, Manifest};
use crate::trace::text::one_line;
use crate::trace::{History, ToolCall};

const SCHEMA_VERSION: &str = "1";
const MAX_EXAMPLE_CHARS: usize = 300;

/// Finds the races in a history. The same input always gives the same report.
pub fn analyze(history: &History, manifest: &Manifest, options: &Options) -> Report {
    let scope = &options.scope;
    let interpretation = manifest.interpret(history);
    let (is_whole, is_named) = (|session: &str| scope.is_whole(session), names(scope, options.redactor.as_ref()));
    let mask = options.redactor.as_ref().map(|redactor| HistoryMask::new(redactor, &history.calls));
    let mask_for = |calls: &[&ToolCall]| -> Box<dyn Mask> {
        mask.as_ref().map_or(Box::new(Unmasked), |mask| Box::new(mask.around(calls)))
    };
    let (mut findings, writes) = detect::detect(
        &interpretation.accesses,
        Context { history, manifest, is_whole: &is_whole, is_named: &is_named, mask_for: &mask_for },
        options.tally,
    );

    findings.retain(|finding| !comes_from_exporting(finding, history));
    let found = findings.len();
    findings.retain(|finding| match options.risk_level {
        RiskLevel::Low => true,
        RiskLevel::Medium => finding.severity >= Severity::Medium,
        RiskLevel::High => finding.evidence == Evidence::Proven,
    });
    for finding in &mut findings {
        let entry = manifest.suppression(&finding.fingerprint, options.now.date_naive());
        finding.suppressed = entry.map(|entry| Suppressed { reason: entry.reason.clone(), until: entry.until });
    }
    findings
        .sort_by_cached_key(|finding| (finding.relevance, Reverse((finding.severity, finding.evidence)), finding.kind));

    let mut coverage = coverage::of(history, &interpretation, options);
    let mut trace_ids: Vec<String> = history.trace_ids.iter().map(ToString::to_string).collect();
    let mut trace_id = scope.named_traces.first().or(trace_ids.first()).cloned();
    if let Some(mask) = &mask {
        mask.coverage(&mut coverage);
        // A log without traces has its sessions' names for their ids.
        mask.names(trace_ids.iter_mut().chain(&mut trace_id));
    }
    for example in coverage.gaps.iter_mut().flat_map(|gap| &mut gap.examples) {
        *example = one_line(example, MAX_EXAMPLE_CHARS);
    }

    let summary = summary(history, &findings, found - findings.len());
    Report {
        schema_version: SCHEMA_VERSION.to_owned(),
        detector_version: env!("CARGO_PKG_VERSION").to_owned(),
        trace_id,
        trace_ids,
        analysis_timestamp: options.now,
        verdict: verdict(&findings, &coverage),
        no_findings: findings.is_empty(),
        explanation: explanation(&findings, &summary, &coverage),
        findings,
        summary,
        coverage,
        earlier_findings: Vec::new(),
        intent_mismatches: Vec::new(),
        writes,
        reviews: BTreeMap::new(),
    }
}

impl Report {
    /// Becomes the report that there would be with only these findings.
    pub(crate) fn retain_findings(&mut self, keep: impl FnMut(&Finding) -> bool) {
        self.findings.retain(keep);
        let Self { findings, summary, coverage, .. } = self;
        summary.count(findings);
        self.explanation = explanation(findings, summary, coverage);
        (self.verdict, self.no_findings) = (verdict(findings, coverage), findings.is_empty());
    }
}

impl Summary {
    pub(super) fn count(&mut self, findings: &[Finding]) {
        let resources: BTreeSet<&String> = findings.iter().map(|finding| &finding.affected_resource).collect();
        self.resources_affected = resources.into_iter().cloned().collect();
        self.race_conditions_found = findings.len();
        self.high_severity_count = findings.iter().filter(|finding| finding.severity == Severity::High).count();
    }
}

/// An export leaves out most of a history. What shows only without the rest, such as a write with no read, never was.
fn comes_from_exporting(finding: &Finding, history: &History) -> bool {
    let calls = finding.tool_calls_involved.iter();
    let exported_for: Vec<_> = calls.map(|call| history.exported_for(&call.trace_id, &call.tool_call_id)).collect();
    if exported_for.is_empty() || exported_for.iter().any(|findings| findings.is_empty()) {
        return false;
    }
    let mut originals = exported_for[0].iter().filter(|original| original.kind == finding.kind.name());
    !originals.any(|original| exported_for.iter().all(|findings| findings.contains(original)))
}

fn verdict(findings: &[Finding], coverage: &Coverage) -> Verdict {
    match () {
        () if !findings.is_empty() => Verdict::Findings,
        () if coverage.gaps.iter().any(|gap| gap.inconclusive) => Verdict::Inconclusive,
        () => Verdict::Clean,
    }
}

/// Whether the incident names an access's trace, session or resource. One that names nothing is about everything.
fn names(scope: &Scope, redactor: Option<&Redactor>) -> impl Fn(&Access) -> bool {
    let patterns: Vec<WildMatch> = scope.named_resources.iter().map(|name| WildMatch::new(name)).collect();
    let redactor = redactor.filter(|_| scope.names_pseudonyms());
    move |Access { call, resource, .. }| {
        let in_either_form = |name: &str, is_named: &dyn Fn(&str) -> bool| {
            is_named(name) || redactor.is_some_and(|redactor| is_named(&redactor.text(name)))
        };
        let is_named_resource = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        scope.names_nothing()
            || scope.named_traces.iter().any(|id| **id == *call.trace_id)
            || in_either_form(&call.session, &|session| scope.named_sessions.iter().any(|id| id == session))
            || resource.keys.iter().chain([&resource.name]).any(|name| in_either_form(name, &is_named_resource))
    }
}

fn summary(history: &History, findings: &[Finding], held_back: usize) -> Summary {
    let mut summary = Summary {
        total_tool_calls_reviewed: history.agent_calls().count(),
        parallel_execution_groups_identified: parallel_groups(history),
        race_conditions_found: 0,
        high_severity_count: 0,
        resources_affected: Vec::new(),
        held_back,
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
