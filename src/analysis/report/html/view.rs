//! A report, with all that its templates show worked out.

use std::collections::BTreeMap;

use serde::Serialize;

use super::finding_view::{FindingView, LongValue, LongValues};
use crate::analysis::report::lead::Lead;
use crate::analysis::report::{
    Cause, Coverage, EarlierFinding, Finding, IntentMismatch, InvolvedCall, KeptCalls, Note, Regression, Report,
    Verdict, phrases,
};

/// How many findings are drawn in a file. The rest get a line each.
const IN_A_FILE: usize = 100;
/// And in an overview, which links to the rest.
const IN_AN_OVERVIEW: usize = 12;
const OF_A_CAUSE_IN_AN_OVERVIEW: usize = 3;
const ON_A_PAGE: usize = 20;

/// Where a call's span can be seen in the vendor's own interface.
#[derive(Debug, Serialize)]
pub(crate) struct SpanLink {
    pub(crate) vendor: &'static str,
    pub(crate) url: String,
}

pub(super) type Linker<'a> = &'a dyn Fn(&InvolvedCall) -> Option<SpanLink>;

/// Which of a report's findings.
#[derive(Clone, Copy)]
pub(crate) enum Shown<'a> {
    /// All of them, as there is nowhere to link to.
    File,
    /// The first few of each cause.
    Overview,
    Cause {
        fingerprint: &'a str,
        offset: usize,
    },
    Finding(&'a str),
}

#[derive(Serialize)]
pub(crate) struct ReportView<'a> {
    verdict: Verdict,
    headline: String,
    /// Said only if no finding leads.
    lead: Option<String>,
    has_leading_finding: bool,
    total: usize,
    groups: Vec<Group<'a>>,
    long_values: Vec<LongValue>,
    checked: String,
    held_back: Option<String>,
    held_back_examples: &'a [String],
    coverage: &'a Coverage,
    regressions: Vec<String>,
    earlier_findings: &'a [EarlierFinding],
    intent_mismatches: &'a [IntentMismatch],
    detector_version: &'a str,
}

/// The findings of one cause.
#[derive(Serialize)]
struct Group<'a> {
    fingerprint: &'a str,
    title: String,
    /// `None` if all are suppressed.
    cause: Option<&'a Cause>,
    versions: Option<String>,
    total: usize,
    cards: Vec<FindingView<'a>>,
    rows: Vec<Row<'a>>,
    /// The offsets of the pages around these cards, where they are one.
    previous: Option<usize>,
    next: Option<usize>,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    title: String,
    summary: &'a str,
    is_suppressed: bool,
    trace_ids: Vec<&'a str>,
}

impl<'a> ReportView<'a> {
    pub(crate) fn new(report: &'a Report, calls: &KeptCalls, shown: Shown, link: Linker<'_>) -> Self {
        let Note { headline, lead, .. } = Note::new(report, None, None);
        let (all, mut long_values, mut groups) = (by_cause(report), LongValues::default(), Vec::new());
        let share = |budget: usize, place: usize| usize::from(place < budget) * (budget / all.len()).max(1);
        for (place, findings) in all.iter().enumerate() {
            let (start, most) = match shown {
                Shown::File => (0, share(IN_A_FILE, place)),
                Shown::Overview => (0, share(IN_AN_OVERVIEW, place).min(OF_A_CAUSE_IN_AN_OVERVIEW)),
                Shown::Cause { fingerprint, offset } if fingerprint == findings[0].fingerprint => (offset, ON_A_PAGE),
                Shown::Cause { .. } => continue,
                Shown::Finding(id) => match findings.iter().position(|finding| finding.finding_id == id) {
                    Some(place) => (place, 1),
                    None => continue,
                },
            };
            let (start, end) = (start.min(findings.len()), start.saturating_add(most).min(findings.len()));
            let (first, is_paged) = (findings[0], matches!(shown, Shown::Cause { .. }));
            let cause = report.causes.iter().find(|cause| cause.fingerprint == first.fingerprint);
            let card = |finding: &&'a Finding| FindingView::new(report, finding, calls, link, &mut long_values);
            let rest = if matches!(shown, Shown::File) { &findings[end..] } else { &[] };
            groups.push(Group {
                fingerprint: &first.fingerprint,
                title: Cause::of(first).title(),
                cause,
                versions: cause.and_then(Cause::by_version),
                total: findings.len(),
                cards: findings[start..end].iter().map(card).collect(),
                rows: rest.iter().map(|finding| Row::of(finding)).collect(),
                previous: (is_paged && start > 0).then(|| start.saturating_sub(ON_A_PAGE)),
                next: (is_paged && end < findings.len()).then_some(end),
            });
        }
        Self {
            verdict: report.lead().verdict(report),
            headline,
            lead,
            has_leading_finding: matches!(report.lead(), Lead::Linked(_)),
            total: report.findings.len(),
            groups,
            long_values: long_values.into_list(),
            checked: phrases::checked(report),
            held_back: phrases::held_back(&report.summary, &report.coverage),
            held_back_examples: &report.summary.held_back_examples,
            coverage: &report.coverage,
            regressions: report.regressions.iter().map(Regression::sentence).collect(),
            earlier_findings: &report.earlier_findings,
            intent_mismatches: &report.intent_mismatches,
            detector_version: &report.detector_version,
        }
    }

    pub(crate) fn findings_in_full(&self) -> impl Iterator<Item = &'a Finding> {
        self.groups.iter().flat_map(|group| &group.cards).map(|card| card.finding)
    }
}

/// In the report's order, but for the suppressed, which come last. No group is empty.
fn by_cause(report: &Report) -> Vec<Vec<&Finding>> {
    let suppressed = report.findings.iter().filter(|finding| finding.suppressed.is_some());
    let (mut groups, mut places) = (Vec::<Vec<&Finding>>::new(), BTreeMap::new());
    for finding in report.active_findings().chain(suppressed) {
        let place = *places.entry(&finding.fingerprint).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
}

impl<'a> Row<'a> {
    fn of(finding: &'a Finding) -> Self {
        let mut trace_ids = Vec::from_iter(finding.tool_calls_involved.iter().map(|call| call.trace_id.as_str()));
        trace_ids.sort_unstable();
        trace_ids.dedup();
        let is_suppressed = finding.suppressed.is_some();
        Self { id: &finding.finding_id, title: finding.title(), summary: &finding.summary, is_suppressed, trace_ids }
    }
}
