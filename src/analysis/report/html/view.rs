//! A report, with all that its templates show worked out.

use serde::Serialize;
use serde_json::Value;

use super::picture::Picture;
use crate::analysis::detect::{clock_time, duration};
use crate::analysis::report::lead::Lead;
use crate::analysis::report::{
    Coverage, EarlierFinding, Finding, IntentMismatch, InvolvedCall, KeptCalls, Note, Report, Review, Verdict, phrases,
};

/// The JSON report lists them all.
const MAX_FINDINGS: usize = 100;
const MAX_PAYLOAD_BYTES: usize = 4000;

/// Where a call's span can be seen in the vendor's own interface.
#[derive(Debug, Serialize)]
pub(crate) struct SpanLink {
    pub(crate) vendor: &'static str,
    pub(crate) url: String,
}

type Linker<'a> = &'a dyn Fn(&InvolvedCall) -> Option<SpanLink>;

#[derive(Serialize)]
pub(crate) struct ReportView<'a> {
    verdict: Verdict,
    headline: String,
    /// Said only if no finding leads.
    lead: Option<String>,
    has_leading_finding: bool,
    findings: Vec<FindingView<'a>>,
    unshown: usize,
    checked: String,
    held_back: Option<String>,
    coverage: &'a Coverage,
    earlier_findings: &'a [EarlierFinding],
    intent_mismatches: &'a [IntentMismatch],
    detector_version: &'a str,
}

#[derive(Serialize)]
struct FindingView<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    label: &'static str,
    lead: &'a str,
    fix: &'a str,
    review: Option<&'a Review>,
    review_sentence: Option<String>,
    picture: Picture,
    steps: Vec<StepView<'a>>,
}

#[derive(Serialize)]
struct StepView<'a> {
    #[serde(flatten)]
    call: &'a InvolvedCall,
    clock: Option<String>,
    took: Option<String>,
    payloads: Vec<(&'static str, String)>,
    link: Option<SpanLink>,
}

impl<'a> ReportView<'a> {
    pub(crate) fn new(report: &'a Report, calls: &KeptCalls, link: Linker<'_>) -> Self {
        let Note { headline, lead, .. } = Note::new(report, None, None);
        let suppressed = report.findings.iter().filter(|finding| finding.suppressed.is_some());
        let shown = report.active_findings().chain(suppressed).take(MAX_FINDINGS);
        Self {
            verdict: report.lead().verdict(report),
            headline,
            lead,
            has_leading_finding: matches!(report.lead(), Lead::Linked(_)),
            findings: shown.map(|finding| FindingView::new(report, finding, calls, link)).collect(),
            unshown: report.findings.len().saturating_sub(MAX_FINDINGS),
            checked: phrases::checked(report),
            held_back: phrases::held_back(&report.summary, &report.coverage),
            coverage: &report.coverage,
            earlier_findings: &report.earlier_findings,
            intent_mismatches: &report.intent_mismatches,
            detector_version: &report.detector_version,
        }
    }
}

impl<'a> FindingView<'a> {
    fn new(report: &'a Report, finding: &'a Finding, calls: &KeptCalls, link: Linker<'_>) -> Self {
        let step = |call: &'a InvolvedCall| {
            let nanos = call.timestamp.zip(call.end_timestamp).and_then(|(start, end)| (end - start).num_nanoseconds());
            StepView {
                call,
                clock: call.timestamp.map(clock_time),
                took: nanos.filter(|nanos| *nanos > 0).map(duration),
                payloads: calls.get(call).map(payloads).unwrap_or_default(),
                link: link(call),
            }
        };
        let ((lead, fix), review) = (report.words_for(finding), report.review_of(finding));
        Self {
            finding,
            label: finding.kind.label(),
            lead,
            fix,
            review,
            review_sentence: review.map(Review::sentence),
            picture: Picture::of(finding),
            steps: finding.tool_calls_involved.iter().map(step).collect(),
        }
    }
}

fn payloads(call: &Value) -> Vec<(&'static str, String)> {
    let parts = [("Arguments", "args"), ("Result", "result"), ("Error", "error")].into_iter();
    parts.filter(|(_, key)| !call[key].is_null()).map(|(label, key)| (label, readable(&call[key]))).collect()
}

fn readable(value: &Value) -> String {
    let mut text = value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
    if text.len() > MAX_PAYLOAD_BYTES {
        let whole = text.len();
        text.truncate(text.floor_char_boundary(MAX_PAYLOAD_BYTES));
        text = format!("{text}\n… and {} more bytes", whole - text.len());
    }
    text
}
