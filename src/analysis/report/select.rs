//! Which detections are reported, and in which order.

use rayon::prelude::*;
use wildmatch::WildMatch;

use super::build::{Reported, sort};
use super::{Evidence, Finding, Options, Relevance, RiskLevel, Scope, Severity, Suppressed};
use crate::analysis::detect::{self, Context, Detection};
use crate::analysis::meaning::Access;
use crate::analysis::redact::HistoryMask;
use crate::analysis::redact::Redactor;
use crate::analysis::redact::{Mask, Unmasked};
use crate::analysis::trace::History;

const MIN_BATCH: usize = 32;

/// Only those that the risk level lets through are put into words.
pub(crate) fn select(
    mut detections: Vec<Detection>,
    context: Context,
    mask: Option<&HistoryMask>,
    options: &Options,
) -> Reported {
    detections.retain(|detection| !comes_from_exporting(detection, context.history));
    let found = detections.len();
    detections.retain(|detection| match options.risk_level {
        RiskLevel::Low => true,
        RiskLevel::Medium => detection.severity() >= Severity::Medium,
        RiskLevel::High => detection.evidence() == Evidence::Proven,
    });

    let is_named = names(&options.scope, options.redactor.as_ref());
    let describe = |detection: &Detection| {
        let relevance = if detection.accesses().any(&is_named) { Relevance::Linked } else { Relevance::Background };
        let mask: Box<dyn Mask> = match mask {
            Some(mask) => Box::new(mask.around(&detection.witness())),
            None => Box::new(Unmasked),
        };
        let finding = detect::describe(detection, relevance, mask);
        let entry = context.manifest.suppression(&finding.fingerprint, options.now.date_naive());
        Finding {
            suppressed: entry.map(|entry| Suppressed { reason: entry.reason.clone(), until: entry.until }),
            ..finding
        }
    };
    let mut findings: Vec<Finding> = detections.par_iter().with_min_len(MIN_BATCH).map(describe).collect();
    sort(&mut findings);
    Reported { held_back: found - findings.len(), findings }
}

/// An export leaves out most of a history. What shows only without the rest, such as a write with no read, never was.
fn comes_from_exporting(detection: &Detection, history: &History) -> bool {
    let exported_for: Vec<_> =
        detection.witness().iter().map(|call| history.exported_for(&call.trace_id, &call.id)).collect();
    if exported_for.is_empty() || exported_for.iter().any(|findings| findings.is_empty()) {
        return false;
    }
    let mut originals = exported_for[0].iter().filter(|original| original.kind == detection.kind().name());
    !originals.any(|original| exported_for.iter().all(|findings| findings.contains(original)))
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
